//! The files in crds/ are generated. `UPDATE_CRDS=1 cargo test --test crds` rewrites them.
#![cfg(feature = "operator")]

use std::path::Path;
use std::{env, fs};

use kube::CustomResourceExt;
use serde_json::Value;
use singleton_operator::api::{SingletonState, SingletonWorkload};

/// Joins the lines of each description, which were wrapped for the source and not for `kubectl explain`.
fn unwrap_descriptions(schema: &mut Value) {
    match schema {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| match field {
            Value::String(text) if name == "description" => *text = text.replace('\n', " "),
            other => unwrap_descriptions(other),
        }),
        Value::Array(items) => items.iter_mut().for_each(unwrap_descriptions),
        _ => {}
    }
}

fn assert_current<K: CustomResourceExt>(adjust: fn(&mut Value)) {
    let mut crd = serde_json::to_value(K::crd()).unwrap();
    unwrap_descriptions(&mut crd);
    adjust(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("crds/{}.yaml", K::crd_name()));
    if env::var_os("UPDATE_CRDS").is_some() {
        let header = "# Generated from src by `UPDATE_CRDS=1 cargo test --test crds`.";
        fs::write(&file, format!("{header}\n{}", serde_saphyr::to_string(&crd).unwrap())).unwrap();
    }
    let stored: Value = serde_saphyr::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
    assert!(stored == crd, "{} is stale; run UPDATE_CRDS=1 cargo test --test crds", file.display());
}

#[test]
fn the_workload_definition_matches_its_types() {
    assert_current::<SingletonWorkload>(|_| {});
}

#[test]
fn the_state_definition_matches_its_types() {
    // The store creates the object empty, and then fills it by compare-and-swap.
    assert_current::<SingletonState>(|schema| _ = schema.as_object_mut().unwrap().remove("required"));
}
