//! Notes the time at which a watch reports each change.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use crate::support::{Scenario, now, secs, wait_for, wait_up_to};

pub struct Recorder<K> {
    seen: Arc<Mutex<Vec<(Duration, K)>>>,
    task: JoinHandle<()>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Recorder<K> {
    pub fn start(t: &Scenario, api: Api<K>, config: watcher::Config) -> Self {
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let log = seen.clone();
        let changes = watcher(api, config).default_backoff().applied_objects();
        let record = changes.for_each(move |object| {
            log.lock().unwrap().extend(object.map(|object| (now(), object)));
            async {}
        });
        let mut task = None;
        t.block_on(async { task = Some(tokio::spawn(record)) });
        Self { seen, task: task.unwrap() }
    }

    /// Waits for the first change after `since` that `matches`.
    pub fn first(&self, since: Duration, what: &str, matches: impl Fn(&K) -> bool) -> (Duration, K) {
        wait_for(what, || self.after(since, |seen| seen.iter().find(|(_, object)| matches(object)).cloned()))
    }

    /// Waits until `count` different objects have matched after `since`, and says when the last one first did.
    pub fn nth_object(
        &self,
        since: Duration,
        count: usize,
        what: &str,
        matches: impl Fn(&K) -> bool,
    ) -> Duration {
        wait_up_to(secs(300), what, || {
            self.after(since, |seen| {
                let mut names = HashSet::new();
                let mut new =
                    seen.iter().filter(|(_, object)| matches(object) && names.insert(object.name_any()));
                new.nth(count - 1).map(|(at, _)| *at)
            })
        })
    }

    pub fn after<T>(&self, since: Duration, read: impl FnOnce(&[(Duration, K)]) -> T) -> T {
        let seen = self.seen.lock().unwrap();
        read(&seen[seen.partition_point(|(at, _)| *at < since)..])
    }
}

impl<K> Drop for Recorder<K> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
