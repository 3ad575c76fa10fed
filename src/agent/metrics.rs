//! The agent's Prometheus metrics. They carry no labels but their scrape target's.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Registry, Unit};

use crate::clock;
use crate::lease::{Grant, Moment, Record};
use crate::listen::OPEN_METRICS;

/// Clones share their values.
#[derive(Clone)]
pub struct Metrics {
    pub self_fences: Counter,
    pub malformed_packets: Counter,
    pub unauthentic_packets: Counter,
    pub refused_connections: Counter,
    dropped_packets: Family<[(&'static str, &'static str); 1], Counter>,
    renewals: Counter,
    active: Gauge,
    witnesses: Gauge,
    margin: Gauge<f64, AtomicU64>,
    latest: Arc<Mutex<Latest>>,
}

#[derive(Default)]
struct Latest {
    deadline: Moment,
    /// The token and number of the last renewal counted.
    renewal: (u64, u64),
}

impl Metrics {
    pub fn new() -> Self {
        let dropped_packets = Family::default();
        Self {
            self_fences: Counter::default(),
            malformed_packets: dropped_packets.get_or_create_owned(&[("reason", "malformed")]),
            unauthentic_packets: dropped_packets.get_or_create_owned(&[("reason", "unauthentic")]),
            refused_connections: Counter::default(),
            dropped_packets,
            renewals: Counter::default(),
            active: Gauge::default(),
            witnesses: Gauge::default(),
            margin: Gauge::default(),
            latest: Arc::default(),
        }
    }

    pub fn follow(&self, grant: Option<Grant>, record: Option<&Record>) {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.deadline = grant.map(|grant| grant.deadline).unwrap_or_default();
        let own = record.filter(|record| grant.is_some_and(|grant| grant.token == record.token));
        self.active.set(grant.is_some().into());
        self.witnesses.set(own.map_or(0, |record| record.terms.witnesses.len() as i64));
        if let Some(&Record { token, renewal: renewal @ 1.., .. }) = own
            && std::mem::replace(&mut latest.renewal, (token, renewal)) != (token, renewal)
        {
            self.renewals.inc();
        }
    }

    /// Serves `/metrics`.
    pub fn router(&self) -> Router {
        let this = self.clone();
        Router::new()
            .route("/metrics", get(move || async move { ([(CONTENT_TYPE, OPEN_METRICS)], this.text()) }))
    }

    fn text(self) -> String {
        let deadline = self.latest.lock().unwrap_or_else(PoisonError::into_inner).deadline;
        self.margin.set(deadline.since(clock::now()).as_secs_f64());
        let mut all = Registry::with_prefix("singleton_agent");
        all.register("active", "Whether this pod holds the Lease", self.active);
        all.register("witnesses", "Witnesses that this pod has listed as the holder", self.witnesses);
        all.register_with_unit(
            "deadline_margin",
            "Time left before the app must be dead",
            Unit::Seconds,
            self.margin,
        );
        all.register("renewals", "Stored renewals of the Lease", self.renewals);
        all.register("self_fences", "Terms ended because a deadline was near", self.self_fences);
        all.register("dropped_packets", "Packets that were not authentic heartbeats", self.dropped_packets);
        all.register(
            "refused_connections",
            "Connections that a standby could not relay",
            self.refused_connections,
        );
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &all);
        text
    }
}
