//! The SingletonState resource, in which the Kubernetes store keeps a state document.

#![allow(clippy::duplicated_attributes, reason = "columns of the CRD share a type")]

use schemars::transform::RecursiveTransform;
use serde::{Deserialize, Serialize};

use crate::primitives::Document;

#[derive(Clone, Debug, Serialize, Deserialize, kube::CustomResource, schemars::JsonSchema)]
#[kube(
    group = "singleton.rs",
    version = "v1alpha1",
    kind = "SingletonState",
    namespaced,
    doc = "A document that each holder of a SingletonWorkload or a lock finds as the last one left it.",
    printcolumn(name = "Version", type_ = "integer", json_path = ".spec.current.version"),
    printcolumn(name = "Schema", type_ = "integer", json_path = ".spec.current.schema"),
    printcolumn(name = "Token", type_ = "integer", json_path = ".spec.fence"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(transform = RecursiveTransform(drop_number_format))]
pub struct SingletonStateSpec(Document);

/// Kubernetes warns of formats such as `uint64`, which it does not know.
fn drop_number_format(schema: &mut schemars::Schema) {
    schema.remove("format");
}
