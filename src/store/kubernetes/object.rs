//! Each kind of record as an object, and back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::lease::{self, new_lease, record_patch, version_of};
use crate::lease::Record;
use crate::store::{Change, Entry, Key, Kind, Page, StoreError, Version};

/// Marks a Lease as a lock's or a run's.
pub const KIND_LABEL: &str = "singleton.rs/kind";
pub(super) const STATE_API: &str = "singleton.rs/v1alpha1";

#[derive(Deserialize)]
pub(super) struct Object {
    #[serde(default)]
    pub metadata: ObjectMeta,
    spec: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct List {
    metadata: ListMeta,
    items: Vec<Object>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub(super) enum WatchEvent {
    Added(Object),
    Modified(Object),
    Deleted(serde::de::IgnoredAny),
}

/// The value of [`KIND_LABEL`] on a kind's objects.
pub(super) fn label(kind: Kind) -> Option<&'static str> {
    matches!(kind, Kind::Lock | Kind::Run).then(|| kind.as_str())
}

pub(super) fn blank_state(key: &Key) -> Value {
    json!({"apiVersion": STATE_API, "kind": "SingletonState", "metadata": {"name": key.name}})
}

/// A patch that is conditional on `expected`, or without one, a new Lease. A state's is a JSON patch.
pub(super) fn body(key: &Key, expected: Option<&Version>, value: &[u8]) -> Result<Value, StoreError> {
    let record = || Record::decode(value).map_err(|error| StoreError::Denied(format!("{key}: {error}")));
    Ok(match expected {
        // The API server takes much longer to merge a large state than to replace it.
        Some(version) if key.kind == Kind::State => {
            let spec: Value = serde_json::from_slice(value)
                .map_err(|error| StoreError::Denied(format!("{key}: {error}")))?;
            let set = |path: &str, value: Value| {
                Value::from_iter([("op", "add".into()), ("path", path.into()), ("value", value)])
            };
            let mut metadata = lease::precondition(version);
            let conditions = ["uid", "resourceVersion"]
                .map(|field| set(&format!("/metadata/{field}"), metadata[field].take()));
            conditions.into_iter().chain([set("/spec", spec)]).collect()
        }
        Some(version) => record_patch(&record()?, version),
        None => {
            let labels = label(key.kind).map(|value| [(KIND_LABEL.into(), value.into())].into());
            let metadata = ObjectMeta { name: Some(key.name.clone()), labels, ..Default::default() };
            json!(new_lease(&record()?, metadata))
        }
    })
}

impl Object {
    /// A Lease that is not of this kind has an empty value, which nobody takes as free or overwrites.
    pub fn into_entry(self, kind: Kind) -> Option<Entry> {
        let marked = self.metadata.labels.as_ref().and_then(|labels| labels.get(KIND_LABEL));
        let value = match kind {
            Kind::State => self.spec?.to_string().into(),
            _ if marked.map(String::as_str) == label(kind) => lease::encoded(&self.metadata).into(),
            _ => Vec::new(),
        };
        Some(Entry { value, version: version_of(&self.metadata) })
    }
}

impl List {
    pub fn into_page(self, kind: Kind) -> Page {
        let named = |object: Object| Some((object.metadata.name.clone()?, object.into_entry(kind)?));
        let entries = self.items.into_iter().filter_map(named).filter(|(_, entry)| !entry.value.is_empty());
        Page { entries: entries.collect(), next: self.metadata.continue_.filter(|next| !next.is_empty()) }
    }
}

impl WatchEvent {
    pub fn into_change(self, kind: Kind) -> Change {
        match self {
            Self::Added(object) | Self::Modified(object) => {
                object.into_entry(kind).map_or(Change::Removed, Change::Stored)
            }
            Self::Deleted(_) => Change::Removed,
        }
    }
}
