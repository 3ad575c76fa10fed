//! Successes that this process has seen, so that asking again costs no request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Run, Status};
use crate::clock;
use crate::lease::Moment;

/// How long it can take to notice that an operator has forgotten a key.
const LIFETIME: Duration = Duration::from_secs(300);
const MAX_KEYS: usize = 256;

type Results = HashMap<String, (Arc<[u8]>, Moment)>;

#[derive(Default)]
pub struct Finished(Mutex<Results>);

impl Finished {
    pub(super) fn get(&self, key: &str) -> Option<Arc<[u8]>> {
        self.results().get(key).filter(|(_, until)| clock::now() < *until).map(|(result, _)| result.clone())
    }

    pub(super) fn remember(&self, run: &Run) {
        if run.status() != Some(Status::Succeeded) || run.truncated {
            return;
        }
        let left = run.expires_at.map(|at| Duration::from_millis(at.saturating_sub(clock::wall_ms())));
        let until = clock::now() + left.unwrap_or(LIFETIME).min(LIFETIME);
        let mut results = self.results();
        if results.len() >= MAX_KEYS {
            let soonest = results.values().map(|(_, until)| *until).min();
            results.retain(|_, (_, until)| Some(*until) != soonest);
        }
        results.insert(run.key.clone(), (run.result.as_slice().into(), until));
    }

    pub(super) fn forget(&self, key: &str) {
        self.results().remove(key);
    }

    fn results(&self) -> MutexGuard<'_, Results> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
