//! One task for each workload, which plans and applies whenever something has happened to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::{Id, JoinSet};
use tracing::{Instrument, debug, error, error_span, warn};

use super::Context;
use super::apply::{Applied, Applier, ApplyError};
use super::metrics::Series;
use super::observe::{Key, LeaseView, PodView, Seen, Snapshot, WorkloadView};
use super::plan::{self, Clock, Memory, Target, Write};
use crate::clock;
use crate::lease::{Backoff, Moment};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
/// More than any sequence of steps needs. It stops a fight with another writer from spinning.
const MAX_STEPS: usize = 24;
/// A refusal shows in the status once it has failed this many passes in a row.
const LASTING_FAILURES: u32 = 3;

/// Starts and wakes the workers. Dropping the future stops them all.
pub async fn supervise(context: Arc<Context>) {
    let mut wakers: HashMap<Key, Arc<Notify>> = HashMap::new();
    let mut keys: HashMap<Id, Key> = HashMap::new();
    let mut tasks = JoinSet::new();
    let following = context.cache.follow();
    loop {
        let touched = tokio::select! {
            touched = following.touched() => Vec::from_iter(touched),
            Some(ended) = tasks.join_next_with_id() => {
                let id = ended.as_ref().map_or_else(|failure| failure.id(), |(id, ())| *id);
                let Some(key) = keys.remove(&id) else { continue };
                wakers.remove(&key);
                if let Err(failure) = ended {
                    error!(key.namespace, workload = key.name, %failure, "restarting on the next change");
                    continue;
                }
                // The workload may have come back while its worker was ending.
                vec![key]
            }
        };
        for key in touched {
            if let Some(waker) = wakers.get(&key) {
                waker.notify_one();
            } else if context.cache.observe(&key).is_some_and(|seen| needs_worker(&seen)) {
                let waker = wakers.entry(key.clone()).or_default().clone();
                let span = error_span!("workload", namespace = key.namespace, name = key.name);
                let task = tasks.spawn(Worker::new(context.clone(), key.clone()).run(waker).instrument(span));
                keys.insert(task.id(), key);
            }
        }
    }
}

fn needs_worker(seen: &Seen) -> bool {
    !matches!(seen, Seen::Absent { orphans } if orphans.iter().all(|pod| !pod.marks.finalizer))
}

struct Worker {
    context: Arc<Context>,
    key: Key,
    uid: Option<String>,
    memory: Memory,
    /// A Lease of the workload's name that the watch does not cover.
    unwatched: Option<Arc<LeaseView>>,
    /// The decoding error that is in the status already.
    reported: Option<String>,
    series: Series,
    failures: u32,
    refusal_shown_at: Moment,
}

/// How a pass ended.
#[derive(Default)]
struct Pass {
    wake: Option<Moment>,
    failed: bool,
}

impl Worker {
    fn new(context: Arc<Context>, key: Key) -> Self {
        let series = Series::new(context.metrics.clone(), &key);
        Self {
            context,
            key,
            uid: None,
            memory: Memory::default(),
            unwatched: None,
            reported: None,
            series,
            failures: 0,
            refusal_shown_at: Moment::default(),
        }
    }

    async fn run(mut self, waker: Arc<Notify>) {
        let mut backoff = Backoff::new(FIRST_RETRY);
        while let Some(seen) = self.context.cache.observe(&self.key).filter(needs_worker) {
            self.context.metrics.count_reconcile();
            // Boxed, so that a thousand idle workers do not each keep room for their requests.
            let pass = match seen {
                Seen::Present(seen) => Box::pin(self.reconcile(seen)).await,
                Seen::Undecodable(view) => Box::pin(self.report_undecodable(&view)).await,
                Seen::Absent { orphans } => Box::pin(self.release(&orphans)).await,
            };
            self.failures = if pass.failed { self.failures.saturating_add(1) } else { 0 };
            if !pass.failed {
                backoff.reset();
            } else if self.failures == LASTING_FAILURES {
                // Writes that are planned from a stale cache keep conflicting.
                self.context.cache.doubt_watches();
            }
            let retry = pass.failed.then(|| clock::now() + backoff.next(SLOWEST_RETRY, clock::random_id()));
            tokio::select! {
                () = waker.notified() => {}
                () = clock::sleep_until(pass.wake.into_iter().chain(retry).min()) => {}
            }
        }
    }

    /// Takes the plan's first step and plans again, until nothing is left that can be done.
    async fn reconcile(&mut self, mut seen: Box<Snapshot>) -> Pass {
        let mut refused: Vec<(Target, String)> = Vec::new();
        for _ in 0..MAX_STEPS {
            let plan = self.plan(&mut seen);
            let untried = |step: Vec<Write>| -> Vec<Write> {
                step.into_iter()
                    .filter(|write| refused.iter().all(|(target, _)| *target != write.target()))
                    .collect()
            };
            let Some(step) = plan.steps.into_iter().map(untried).find(|step| !step.is_empty()) else {
                let lasting = refused.first().filter(|_| self.failures >= LASTING_FAILURES);
                return Pass {
                    wake: if self.show_refusal(lasting) { Some(clock::now()) } else { plan.wake },
                    failed: !refused.is_empty(),
                };
            };

            let applier = self.applier();
            let answers =
                join_all(step.iter().map(|write| applier.bounded(applier.apply(&seen, write)))).await;
            let (mut read, mut interrupted) = (None, false);
            for (write, answer) in step.iter().zip(answers) {
                match answer.inspect_err(|failure| self.note(&write.target(), failure)) {
                    Ok(applied) => read = self.learn(&seen, write, applied).or(read),
                    Err(ApplyError::Outdated | ApplyError::Unreachable(_)) => interrupted = true,
                    // Then it is the API server that is silent, which is not worth showing once it is back.
                    Err(ApplyError::TimedOut) if matches!(write, Write::Status(..)) => {
                        (self.memory.refused, interrupted) = (None, true);
                    }
                    Err(failure) => {
                        self.memory.namespace_terminating |=
                            matches!(failure, ApplyError::NamespaceTerminating);
                        refused.push((write.target(), failure.to_string()));
                    }
                }
            }
            seen = match read.map(Seen::Present).or_else(|| self.context.cache.observe(&self.key)) {
                Some(Seen::Present(seen)) if !interrupted => seen,
                _ => return Pass { wake: None, failed: interrupted },
            };
        }
        Pass { wake: None, failed: true }
    }

    /// Says whether the status must change. A cause that is worded anew each time is shown afresh only now and
    /// then, as each change of the status starts another pass.
    fn show_refusal(&mut self, lasting: Option<&(Target, String)>) -> bool {
        let message =
            lasting.map(|(target, cause)| format!("the API server refuses {}: {cause:.512}", target.object));
        let is_reworded = message.is_some() && self.memory.refused.is_some();
        if message == self.memory.refused
            || (is_reworded && clock::now() < self.refusal_shown_at + SLOWEST_RETRY)
        {
            return false;
        }
        (self.memory.refused, self.refusal_shown_at) = (message, clock::now());
        true
    }

    fn plan(&mut self, seen: &mut Snapshot) -> plan::Plan {
        if self.uid != seen.workload.metadata.uid {
            (self.uid, self.memory) = (seen.workload.metadata.uid.clone(), Memory::default());
        }
        match &seen.lease {
            Some(lease) if lease.is_watched() => self.unwatched = None,
            Some(_) => {}
            None => seen.lease.clone_from(&self.unwatched),
        }
        self.reported = None;
        self.series.describe(&seen.workload);
        plan::plan(
            seen,
            &mut self.memory,
            Clock { now: clock::now(), wall: Timestamp::now(), entropy: clock::random_id() },
        )
    }

    /// Returns the observation to plan from next, if the request made one.
    fn learn(&mut self, seen: &Snapshot, write: &Write, applied: Applied) -> Option<Box<Snapshot>> {
        match applied {
            Applied::Read(read) => {
                self.memory.confirmed_at = Some(clock::now());
                self.unwatched = read.lease.clone().filter(|lease| !lease.is_watched());
                return Some(read);
            }
            Applied::SecretExists => self.memory.secret_seen_at = Some(clock::now()),
            Applied::EvictionRefused(cause) => self.memory.eviction_refused(clock::now(), cause),
            Applied::NamespaceUid(uid) => self.memory.namespace_uid = Some(uid.unwrap_or_default()),
            Applied::Done => {}
        }
        if let Write::Status(status, _) = write {
            self.series.count(seen.workload.status.as_ref(), status);
        }
        None
    }

    async fn report_undecodable(&mut self, view: &WorkloadView) -> Pass {
        self.series.describe_undecodable();
        let Some(error) = view.decoded.as_ref().err().filter(|error| self.reported.as_ref() != Some(error))
        else {
            return Pass::default();
        };
        let (status, events) = plan::undecodable(error, view.generation, Timestamp::now());
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": view.reference.resource_version}, "status": status}),
        );
        let applier = self.applier();
        let reported = applier.bounded(applier.report(&view.reference, &patch, &events)).await;
        self.reported = reported.is_ok().then(|| error.clone());
        self.conclude("status", "the status", reported)
    }

    /// A workload that was removed by force must hold no pod back.
    async fn release(&self, orphans: &[Arc<PodView>]) -> Pass {
        let applier = self.applier();
        let writes: Vec<_> = orphans.iter().filter_map(plan::remove_finalizer).collect();
        let released = applier.bounded(async {
            if applier.workload_exists().await? {
                return Err(ApplyError::Outdated);
            }
            try_join_all(writes.iter().map(|write| applier.mark(write))).await.map(drop)
        });
        self.conclude("mark", "the pods of a removed workload", released.await)
    }

    fn conclude(&self, action: &'static str, object: &str, outcome: Result<(), ApplyError>) -> Pass {
        let failed = outcome
            .inspect_err(|failure| self.note(&Target { action, object: object.into() }, failure))
            .is_err();
        Pass { wake: None, failed }
    }

    fn note(&self, Target { action, object }: &Target, failure: &ApplyError) {
        if matches!(failure, ApplyError::Outdated | ApplyError::NamespaceTerminating) {
            return debug!(object, %failure, "will plan again");
        }
        self.context.metrics.count_error(action);
        if self.failures == 0 || self.failures.is_power_of_two() {
            warn!(object, %failure, "request failed; retrying");
        }
    }

    fn applier(&self) -> Applier<'_> {
        Applier { context: &self.context, key: &self.key }
    }
}
