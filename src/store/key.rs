//! From what users call things to names that every store accepts.

use std::fmt::{self, Write};

use ring::digest::{SHA256, digest};

/// Names of this length or less can be a SingletonWorkload's. Derived names are always longer.
const LONGEST_PLAIN: usize = 63;
const LONGEST_HINT: usize = 40;

/// Names a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    /// A valid Kubernetes object name: at most 253 of `a-z`, `0-9`, `-` and `.`.
    pub name: String,
}

/// Records of different kinds never mix. On Kubernetes a lock and a workload cannot have the same name,
/// because they would share one state: the record of whichever comes second reads as empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// The lease record of a workload or of the controller's election.
    Lease,
    /// The lease record of a lock.
    Lock,
    /// The lease record of a run-once key, with its attempts and result. It must never be lost.
    Run,
    /// The state document of a workload or a lock. It must never be lost.
    State,
}

impl Key {
    /// `name` must be a valid object name.
    pub fn lease(name: impl Into<String>) -> Self {
        Self { kind: Kind::Lease, name: name.into() }
    }

    /// The key for any text. Different texts give different keys.
    pub fn of(kind: Kind, text: &str) -> Self {
        let name = match kind {
            Kind::Run => format!("once.{}", derived_name(text)),
            _ if is_plain(text) => text.to_owned(),
            _ => derived_name(text),
        };
        Self { kind, name }
    }

    /// The key of a record that goes with this one. No text gives it, as it is long and ends in `suffix`.
    pub fn companion(&self, suffix: &str) -> Self {
        Self { kind: self.kind, name: format!("{}.{suffix}", derived_name(&self.name)) }
    }
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lease => "lease",
            Self::Lock => "lock",
            Self::Run => "run",
            Self::State => "state",
        }
    }
}

pub(super) fn is_plain(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_label =
        |part: &str| !part.is_empty() && part.trim_matches('-') == part && part.bytes().all(is_allowed);
    text.len() <= LONGEST_PLAIN && text.split('.').all(is_label)
}

/// A hint for people, then the text's SHA-256.
fn derived_name(text: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut hint = words.join("-").to_ascii_lowercase();
    hint.truncate(LONGEST_HINT);
    let mut name = format!("{}.", if hint.is_empty() { "x" } else { hint.trim_end_matches('-') });
    for byte in digest(&SHA256, text.as_bytes()).as_ref() {
        let _ = write!(name, "{byte:02x}");
    }
    name
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_workload_keeps_its_name_and_lookalikes_do_not_get_it() {
        assert_eq!(Key::of(Kind::State, "billing.eu-1").name, "billing.eu-1");
        let derived = Key::of(Kind::Lock, "a/b").name;
        let texts = ["a-b", "a/b", "A-b", "a_b", "a-b ", "a--b", "a-b\n", &derived];
        let names: std::collections::BTreeSet<_> = texts.map(|text| Key::of(Kind::Lock, text).name).into();
        assert_eq!(names.len(), texts.len());
    }

    proptest! {
        #[test]
        fn any_text_gives_a_valid_object_name(text in "[-.a-zA-Z0-9 /é]{0,80}|.*") {
            for kind in [Kind::Lock, Kind::Run] {
                let name = Key::of(kind, &text).name;
                prop_assert!(name.len() <= 253);
                for label in name.split('.') {
                    let is_digest = label.len() == 64 && label.bytes().all(|byte| byte.is_ascii_hexdigit());
                    prop_assert!(is_digest || is_plain(label), "{name}");
                }
            }
        }
    }
}
