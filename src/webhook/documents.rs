//! Reading and writing streams of manifests.

use std::io::Read;

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use super::dialect;

const SIZE_LIMIT: usize = 64 << 20;
const DOCUMENT_LIMIT: usize = 10_000;

/// The objects in a stream of YAML or JSON documents, read by kubectl's rules. Lists are unpacked.
pub fn read(input: impl Read) -> anyhow::Result<Vec<Value>> {
    let mut bytes = Vec::new();
    input.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= SIZE_LIMIT, "the input is over {} MiB; split it", SIZE_LIMIT >> 20);
    let mut text = String::new();
    let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&bytes[..]);
    decoder.read_to_string(&mut text).context("the input is not text; save it as UTF-8")?;
    // JSON objects may follow one another with no `---`, as jq prints them. That is not YAML.
    let json = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Value>, _>>();
    let documents = json.or_else(|_| read_yaml(dialect::from_kubectl(&text)?.as_bytes()))?;
    ensure!(documents.len() <= DOCUMENT_LIMIT, "the input has over {DOCUMENT_LIMIT} documents; split it");
    unpack(documents)
}

fn read_yaml(mut input: &[u8]) -> anyhow::Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        // As in `!!int 0400`.
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: Some(SIZE_LIMIT),
            max_documents: DOCUMENT_LIMIT,
            max_nodes: SIZE_LIMIT / 16,
            max_events: SIZE_LIMIT / 8,
        },
    };
    Ok(serde_saphyr::read_with_options(&mut input, options).collect::<Result<_, _>>()?)
}

fn unpack(documents: Vec<Value>) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (index, mut document) in documents.into_iter().enumerate() {
        drop_zero_fractions(&mut document);
        let Some(kind) = document["kind"].as_str() else {
            let keys: Vec<_> =
                document.as_object().into_iter().flat_map(|fields| fields.keys()).take(8).collect();
            bail!(
                "document {} is not a Kubernetes object: it has no kind among its keys {keys:?}",
                index + 1
            );
        };
        let (of_items, version) =
            (kind.strip_suffix("List").map(String::from), document["apiVersion"].clone());
        match (document.get_mut("items"), of_items) {
            (Some(Value::Array(items)), Some(kind)) => {
                // In a list such as the API's DeploymentList, the items name no kind.
                for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| !kind.is_empty()) {
                    item.entry("kind").or_insert(kind.as_str().into());
                    item.entry("apiVersion").or_insert(version.clone());
                }
                objects.extend(
                    unpack(std::mem::take(items))
                        .with_context(|| format!("in the items of document {}", index + 1))?,
                );
            }
            _ => objects.push(document),
        }
    }
    Ok(objects)
}

/// To kubectl, `8080.0` is a port like any other.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) => {
            if let Some(whole) = number.to_string().strip_suffix(".0").and_then(|digits| digits.parse().ok())
            {
                *number = whole;
            }
        }
        _ => {}
    }
}

pub fn write(objects: &[Value]) -> anyhow::Result<String> {
    // kubectl cannot read some of the block scalars that this library writes, such as one that starts with a tab.
    let options = serde_saphyr::ser_options! { compact_list_indent: true, prefer_block_scalars: false };
    let documents =
        objects.iter().map(|object| serde_saphyr::to_string_with_options(object, options.clone()));
    dialect::for_kubectl(&documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}
