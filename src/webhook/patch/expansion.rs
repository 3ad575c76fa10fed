//! The kubelet's `$(VAR)` syntax, as it applies to exec probes.

use k8s_openapi::api::core::v1::EnvVar;

/// Only literal values count, as they are written: a variable with `valueFrom` is empty, and one from
/// `envFrom` is unknown, which leaves the reference as it is. `$$` stands for `$`.
pub fn expand(text: &str, variables: &[EnvVar]) -> String {
    crate::api::launch::expand(text, |name| {
        let variable = variables.iter().rfind(|variable| variable.name == name)?;
        Some(variable.value.clone().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn references_expand_as_in_the_kubelet() {
        let variables: Vec<_> = from_value(json!([
            {"name": "A", "value": "old"}, {"name": "A", "value": "1"},
            {"name": "B", "value": "$(A)"}, {"name": "SECRET", "valueFrom": {}},
        ]))
        .unwrap();
        for (text, expanded) in [
            ("$(A)é$(A)", "1é1"),
            ("$(B)", "$(A)"),
            ("<$(SECRET)>", "<>"),
            ("$(date +%s $$)", "$(date +%s $$)"),
            ("$$(A) $$$(A) $$", "$(A) $1 $"),
            ("$A ${A} $() $", "$A ${A} $() $"),
            ("$(A $$", "$(A $"),
        ] {
            assert_eq!(super::expand(text, &variables), expanded);
        }
    }
}
