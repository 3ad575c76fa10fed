//! Prometheus metrics. Only the elected replica reports on workloads, and their series go when they do.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::observe::Key;
use crate::api::conditions::{BLOCKED, READY, ROLLOUT_STALLED, Reason};
use crate::api::{SingletonWorkload, SingletonWorkloadStatus as Status};

type Labels = Vec<(&'static str, String)>;
type Reading = fn(&SingletonWorkload, &Status) -> i64;

const BLOCKED_GAUGE: &str = "workload_blocked";
const GAUGES: [(&str, &str, Reading); 9] = [
    ("workload_active", "Whether a pod holds the role", |_, status| status.active_pod.is_some().into()),
    ("workload_ready", "Whether the workload is Ready", |_, status| status.holding(READY).is_some().into()),
    (BLOCKED_GAUGE, "Whether the role cannot move without help", |_, status| {
        status.holding(BLOCKED).is_some().into()
    }),
    ("workload_suspended", "Whether nobody is meant to be active", |workload, _| {
        workload.spec.suspend.into()
    }),
    ("workload_standbys", "Pods that could take over", |_, status| {
        status.standbys.unwrap_or_default().into()
    }),
    ("workload_rollout_stalled", "Whether a rollout will not finish by itself", |_, status| {
        status.holding(ROLLOUT_STALLED).is_some().into()
    }),
    ("workload_crash_looping", "Whether the app has exited in every pod", |_, status| {
        status.condition(READY).is_some_and(|ready| ready.reason == Reason::CrashLoop.to_string()).into()
    }),
    ("workload_failover_seconds", "How long a silent holder is waited for", |_, status| {
        status.failover_time.map_or(0, |wait| Duration::from(wait).as_secs().try_into().unwrap_or(i64::MAX))
    }),
    ("workload_witnesses", "Pods that answer the holder's heartbeats", |_, status| {
        status.witnesses.len().try_into().unwrap_or_default()
    }),
];

pub struct Metrics {
    registry: Registry,
    leading: Gauge,
    reconciles: Counter,
    errors: Family<Labels, Counter>,
    gauges: [Family<Labels, Gauge>; GAUGES.len()],
    handoffs: Family<Labels, Counter>,
    gaps: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("singleton"),
            leading: Gauge::default(),
            reconciles: Counter::default(),
            errors: Family::default(),
            gauges: Default::default(),
            handoffs: Family::default(),
            // From 4 ms to 9 minutes.
            gaps: Histogram::new(exponential_buckets(0.004, 2.0, 18)),
        };
        let Self { registry, leading, reconciles, errors, gauges, handoffs, gaps } = &mut metrics;
        registry.register("controller_leader", "Whether this replica is the elected one", leading.clone());
        registry.register("reconciles", "Passes over a workload", reconciles.clone());
        registry.register(
            "reconcile_errors",
            "Requests that failed, other than by a conflict",
            errors.clone(),
        );
        registry.register("handoffs", "Changes of the active pod", handoffs.clone());
        registry.register(
            "handoff_gap_seconds",
            "Time from the old app's last sign of life until the new one was ready",
            gaps.clone(),
        );
        for ((name, help, _), gauge) in GAUGES.iter().zip(gauges) {
            registry.register(*name, *help, gauge.clone());
        }
        metrics
    }
}

impl Metrics {
    pub(super) fn encode(&self) -> String {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &self.registry);
        page
    }

    pub(super) fn set_leading(&self, leading: bool) {
        self.leading.set(leading.into());
    }

    pub(super) fn count_reconcile(&self) {
        self.reconciles.inc();
    }

    pub(super) fn count_error(&self, action: &str) {
        self.errors.get_or_create(&vec![("action", action.into())]).inc();
    }
}

/// One workload's series, which are removed when this is dropped.
pub struct Series {
    metrics: Arc<Metrics>,
    labels: Labels,
    reasons: BTreeSet<String>,
}

impl Series {
    pub fn new(metrics: Arc<Metrics>, key: &Key) -> Self {
        let labels = vec![("namespace", key.namespace.clone()), ("workload", key.name.clone())];
        Self { metrics, labels, reasons: BTreeSet::new() }
    }

    pub fn describe(&self, workload: &SingletonWorkload) {
        let Some(status) = &workload.status else { return };
        for ((_, _, reading), gauge) in GAUGES.iter().zip(&self.metrics.gauges) {
            gauge.get_or_create(&self.labels).set(reading(workload, status));
        }
    }

    /// Nothing is known of such a workload, except that it is blocked.
    pub fn describe_undecodable(&self) {
        for ((name, ..), gauge) in GAUGES.iter().zip(&self.metrics.gauges) {
            match *name {
                BLOCKED_GAUGE => _ = gauge.get_or_create(&self.labels).set(1),
                _ => _ = gauge.remove(&self.labels),
            }
        }
    }

    /// Counts a handoff when the status first lists it, and its gap when that is first known.
    pub fn count(&mut self, old: Option<&Status>, new: &Status) {
        let Some(handoff) = new.handoffs.first() else { return };
        let known = old.and_then(|old| old.handoffs.first()).filter(|known| known.token == handoff.token);
        if known.is_none() {
            self.reasons.insert(handoff.reason.clone());
            self.metrics.handoffs.get_or_create(&self.with_reason(&handoff.reason)).inc();
        }
        if let Some(gap) = handoff.gap.filter(|_| known.is_none_or(|known| known.gap.is_none())) {
            self.metrics.gaps.observe(Duration::from(gap).as_secs_f64());
        }
    }

    fn with_reason(&self, reason: &str) -> Labels {
        self.labels.iter().cloned().chain([("reason", reason.into())]).collect()
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        for gauge in &self.metrics.gauges {
            gauge.remove(&self.labels);
        }
        for reason in &self.reasons {
            self.metrics.handoffs.remove(&self.with_reason(reason));
        }
    }
}
