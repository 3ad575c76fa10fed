//! Where kubectl's reading of YAML differs from our library's: the type of an unquoted word, and merge keys.
//!
//! The library's parser finds those words, and each is respelled as JSON, which both read alike.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// Over all the merge keys of one input.
const MERGE_LIMIT: usize = 1_000_000;

/// YAML that means to the library what `text` means to kubectl.
pub fn from_kubectl(text: &str) -> anyhow::Result<String> {
    respell(text, |word, is_key| {
        let value = meaning(word)?;
        Ok(if is_key {
            key(&value).with_context(|| format!("put the key {word} in quotes"))?.into()
        } else {
            value
        })
    })
}

/// YAML that means to kubectl what `text`, which the library has written, means to the library.
pub fn for_kubectl(text: &str) -> anyhow::Result<String> {
    respell(text, |word, is_key| {
        // The library writes every value but a string as JSON does.
        Ok(serde_json::from_str(word).ok().filter(|_| !is_key).unwrap_or_else(|| word.into()))
    })
}

/// A mapping or a sequence that is being read.
#[derive(Default)]
struct Open {
    anchor: usize,
    is_mapping: bool,
    children: usize,
    /// The child that comes next is merged into this mapping, or this is a sequence of such.
    merges: bool,
    keys: BTreeSet<String>,
}

fn respell(text: &str, value: impl Fn(&str, bool) -> anyhow::Result<Value>) -> anyhow::Result<String> {
    let (mut out, mut copied, mut merged) = (String::new(), 0, 0);
    let (mut open, mut anchored) = (vec![Open::default()], HashMap::new());
    for event in Parser::new_from_str(text) {
        let (event, span) = event?;
        let at = || format!("line {}", span.start.line());
        let parent = open.last_mut().context("the YAML is unbalanced")?;
        let is_key = parent.is_mapping && parent.children % 2 == 0;
        let keys = match event {
            Event::MappingStart(_, anchor, ..) | Event::SequenceStart(_, anchor, ..) => {
                let is_mapping = matches!(event, Event::MappingStart(..));
                let merges = parent.merges && !is_mapping;
                open.push(Open { anchor, is_mapping, merges, ..Open::default() });
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                let Open { anchor, keys, .. } = open.pop().unwrap_or_default();
                // Zero is for what has no anchor.
                anchored.insert(anchor, keys);
                anchored.get(&anchor)
            }
            Event::Alias(anchor) => anchored.get(&anchor),
            Event::Scalar(word, style, _, tag) => {
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                if let Some(range) =
                    span.byte_range().filter(|it| is_plain && may_differ(&word) && text[it.clone()] == word)
                {
                    let value = value(&word, is_key).with_context(at)?;
                    if value != *word || !is_plainly_text(&word) {
                        out.extend([&text[copied..range.start], &value.to_string()]);
                        copied = range.end;
                    }
                }
                if is_key {
                    parent.children += 1;
                    parent.merges = is_plain && word == "<<";
                    parent.keys.extend((!parent.merges).then(|| word.into_owned()));
                    continue;
                }
                None
            }
            _ => continue,
        };
        let parent = open.last_mut().context("the YAML is unbalanced")?;
        for key in keys.into_iter().flatten().take_while(|_| parent.merges).cloned().collect::<Vec<_>>() {
            merged += 1;
            ensure!(merged <= MERGE_LIMIT, "{}: over {MERGE_LIMIT} keys are merged; split the input", at());
            if parent.is_mapping && parent.keys.contains(&key) {
                bail!(
                    "{}: kubectl lets `<<` override the key {key} above it, and YAML does not; put `<<` \
                     first, or remove {key}",
                    at()
                );
            }
            parent.keys.insert(key);
        }
        parent.children += 1;
        parent.merges &= !parent.is_mapping;
    }
    Ok(out + &text[copied..])
}

/// Whether either reader might take the word for something other than text.
fn may_differ(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit() || "+-._".contains(c)) || is_keyword(word)
}

fn is_keyword(word: &str) -> bool {
    ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "~"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(word))
}

/// Such as `--verbose` or `128Mi`, which need no quotes for either.
fn is_plainly_text(word: &str) -> bool {
    !is_keyword(word)
        && (word.starts_with("--")
            || word.contains(|c: char| !c.is_ascii_hexdigit() && !"+-._xXoOinINtyTY".contains(c)))
}

/// What kubectl takes an unquoted word for.
fn meaning(word: &str) -> anyhow::Result<Value> {
    Ok(match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        "~" | "null" | "Null" | "NULL" => Value::Null,
        _ if [".inf", ".Inf", ".INF"].contains(&word.strip_prefix(['+', '-']).unwrap_or(word))
            || [".nan", ".NaN", ".NAN"].contains(&word) =>
        {
            bail!("JSON has no number {word}; put it in quotes")
        }
        _ if word.starts_with('_') || (word.starts_with('.') && !separates_digits(word)) => word.into(),
        _ => number(&word.replace('_', "")).unwrap_or_else(|| word.into()),
    })
}

fn separates_digits(word: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    word.match_indices('_')
        .all(|(at, _)| word[..at].ends_with(is_digit) && word[at + 1..].starts_with(is_digit))
}

/// By Go's rules. A number that is too large, such as the commit hash 52e4871, is text.
fn number(word: &str) -> Option<Value> {
    if let Some(whole) = word.strip_prefix("0b").and_then(|signed| i64::from_str_radix(signed, 2).ok()) {
        return Some(whole.into());
    }
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    match u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+')) {
        Some(whole) if !word.starts_with('-') => Some(whole.into()),
        Some(whole) if whole <= 1 << 63 => Some(0_i64.wrapping_sub_unsigned(whole).into()),
        _ => serde_json::Number::from_f64(word.parse().ok()?).map(Into::into),
    }
}

/// kubectl turns a key that is not text into text again, and not always into what was written.
fn key(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Null => None,
        Value::Number(number) if number.is_f64() => {
            number.as_f64().filter(|it| (1e-4..1e6).contains(&it.abs())).map(|it| (it as f32).to_string())
        }
        other => Some(other.to_string()),
    }
}
