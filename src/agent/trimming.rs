//! Keeps an idle agent small.

use std::time::Duration;

use crate::clock;
use crate::lease::{Moment, Record};
use crate::process;

/// A request or a change of role touches much of the binary, and heartbeats need little of it. The rest is
/// unmapped this long after the record has changed.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Trimming {
    sequence: Option<u64>,
    settled_at: Option<Moment>,
}

impl Trimming {
    pub fn follow(&mut self, record: Option<&Record>) {
        let newest = record.map(|record| record.sequence);
        if std::mem::replace(&mut self.sequence, newest) != newest {
            self.settled_at = Some(clock::now() + SETTLING);
        }
    }

    /// It is safe to cancel.
    pub async fn trim_when_settled(&mut self) {
        clock::sleep_until(self.settled_at).await;
        self.settled_at = None;
        process::shed_code();
    }
}
