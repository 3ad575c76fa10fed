//! The stored form of a state, and the rules for changing it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Update;
use crate::primitives::{Error, base64_bytes};

const FORMAT: u32 = 1;
/// Writes are slowed to 20 a second and 1 MB a second, once they have used up this much credit.
const BURST_MS: u64 = 5000;
const MS_PER_WRITE: u64 = 50;
const BYTES_PER_MS: usize = 1000;

/// The state of the SingletonWorkload or lock of the same name. Change it with `singleton state`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "operator", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Document {
    /// The version of this layout.
    format: u32,
    /// The workload's or lock's name, as it was given.
    name: String,
    /// The token of the latest holder to have read or written. Lower ones cannot write.
    pub fence: u64,
    /// The value.
    pub current: Option<Revision>,
    /// The value before it.
    pub previous: Option<Revision>,
    /// The rate limit's clock, in Unix milliseconds. It is stored so that it holds across processes.
    paced_until: u64,
}

/// One value of a state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "operator", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// 1 for the first write, and one more for each after it.
    pub version: u64,
    /// The writer's own number for the layout of the data.
    pub schema: u32,
    /// The writer's token, or 0 if it was not a holder.
    pub token: u64,
    /// The writer's clock, in Unix milliseconds.
    pub written_at: u64,
    /// The bytes, which are stored as base64.
    #[serde(with = "base64_bytes")]
    #[cfg_attr(feature = "operator", schemars(with = "String"))]
    pub data: Vec<u8>,
}

/// Tells one write from all others, without its data.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub version: u64,
    digest: u64,
}

impl Stamp {
    pub fn of(revision: &Revision) -> Self {
        Self {
            version: revision.version,
            digest: BuildHasherDefault::<DefaultHasher>::new().hash_one(revision),
        }
    }
}

impl Document {
    pub(super) fn empty(name: &str) -> Self {
        Self { format: FORMAT, name: name.into(), fence: 0, current: None, previous: None, paced_until: 0 }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a document holds only plain data")
    }

    pub(super) fn decode(value: &[u8]) -> Result<Self, String> {
        match serde_json::from_slice::<Self>(value) {
            Ok(document) if document.format == FORMAT => Ok(document),
            Ok(Self { format, .. }) => Err(format!("it has format {format}; upgrade this program")),
            Err(error) => Err(format!("it is malformed: {error}; repair or delete it")),
        }
    }

    pub(super) fn fenced(&self, token: u64) -> Self {
        Self { fence: token, ..self.clone() }
    }

    /// The version that one of `writes` has stored, if any has. It fails if that can no longer be told.
    pub(super) fn landed(&self, writes: &[Stamp]) -> Result<Option<u64>, Error> {
        let kept = || self.previous.iter().chain(&self.current);
        if let Some(write) = writes.iter().find(|write| kept().any(|kept| Stamp::of(kept) == **write)) {
            return Ok(Some(write.version));
        }
        let oldest = kept().next().map_or(0, |oldest| oldest.version);
        if writes.iter().any(|write| write.version < oldest) {
            return Err(Error::Busy(format!("state {:?} has been written twice meanwhile", self.name)));
        }
        Ok(None)
    }

    /// The next document, and how long to wait before storing it. `token` is `None` for an outsider.
    pub(super) fn updated(
        &self,
        token: Option<u64>,
        update: &Update,
        wall_ms: u64,
    ) -> Result<(Self, Duration), Error> {
        let name = self.name.clone();
        let (actual, schema) =
            self.current.as_ref().map_or((0, 0), |current| (current.version, current.schema));
        if let Some(token) = token.filter(|token| *token < self.fence) {
            return Err(Error::StaleToken { name, token, current: self.fence });
        }
        if let Some(expected) = update.version.filter(|expected| *expected != actual) {
            return Err(Error::StaleVersion { name, expected, actual });
        }
        let (data, schema) = match (&update.data, &self.previous) {
            (Some(data), _) => (data.clone(), update.schema.unwrap_or(schema)),
            (None, Some(previous)) => (previous.data.clone(), previous.schema),
            (None, None) => return Err(Error::NotFound(format!("state {name:?} has no previous value"))),
        };
        // Another writer's clock may be far ahead, and must not cost more than one write's wait.
        let start = self.paced_until.clamp(wall_ms, wall_ms + BURST_MS);
        let paced_until = start + MS_PER_WRITE.max((data.len() / BYTES_PER_MS) as u64);
        let version = actual.saturating_add(1);
        let current = Revision { version, schema, token: token.unwrap_or(0), written_at: wall_ms, data };
        let (fence, previous) = (token.unwrap_or(self.fence), self.current.clone());
        let next = Self { format: FORMAT, name, fence, current: Some(current), previous, paced_until };
        Ok((next, Duration::from_millis(paced_until.saturating_sub(wall_ms + BURST_MS))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::primitives::{MAX_NAME, MAX_STATE};

    /// How long `count` writes of `size` bytes are held up in all.
    fn delay(count: usize, size: usize) -> u64 {
        let (mut document, mut wall_ms) = (Document::empty("a"), 0);
        for _ in 0..count {
            let wait;
            (document, wait) = document.updated(None, &Update::set(vec![0; size]), wall_ms).unwrap();
            wall_ms += u64::try_from(wait.as_millis()).unwrap();
        }
        wall_ms
    }

    #[test]
    fn a_loop_is_slowed_after_its_burst() {
        assert_eq!(delay(100, 10), 0);
        assert_eq!(delay(300, 10), 10_000);
        assert_eq!(delay(20, 500_000), 5000);
    }

    #[test]
    fn a_writer_with_a_fast_clock_costs_the_next_one_little() {
        let (document, _) = Document::empty("a").updated(None, &Update::set("x"), 600_000).unwrap();
        assert_eq!(document.updated(None, &Update::set("y"), 0).unwrap().1, Duration::from_millis(50));
    }

    #[test]
    fn the_largest_document_leaves_room_in_an_etcd_request() {
        let write =
            |document: Document| document.updated(Some(1), &Update::set(vec![255; MAX_STATE]), 0).unwrap().0;
        let document = write(write(Document::empty(&"\u{1}".repeat(MAX_NAME))));
        assert!(document.encode().len() < (1536 - 128) * 1024);
        assert_eq!(Document::decode(&document.encode()), Ok(document));
    }
}
