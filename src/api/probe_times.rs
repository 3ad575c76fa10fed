//! How long a container's probes let its app take to start.

use std::time::Duration;

use k8s_openapi::api::core::v1::Probe;

use super::injection::Gate;

/// The API server's defaults, for a manifest that was injected offline.
const DEFAULT_PERIOD_SECONDS: u32 = 10;
const DEFAULT_FAILURE_THRESHOLD: u32 = 3;
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(60);
/// An app without a startup or readiness probe gets this long to listen on one of its ports.
pub const LISTEN_WAIT: Duration = Duration::from_secs(10);

/// A probe's settings, with their defaults.
#[derive(Clone, Copy)]
pub struct ProbeTimes {
    pub initial_delay: Duration,
    pub period: Duration,
    pub successes: u32,
    pub failures: u32,
}

impl ProbeTimes {
    pub fn of(probe: &Probe) -> Self {
        let or = |value: Option<i32>, default| value.filter(|&it| it > 0).map_or(default, i32::unsigned_abs);
        Self {
            initial_delay: Duration::from_secs(or(probe.initial_delay_seconds, 0).into()),
            period: Duration::from_secs(or(probe.period_seconds, DEFAULT_PERIOD_SECONDS).into()),
            successes: or(probe.success_threshold, 1),
            failures: or(probe.failure_threshold, DEFAULT_FAILURE_THRESHOLD),
        }
    }

    /// How long after its start an app may keep failing the probe.
    pub fn allowance(self) -> Duration {
        self.after(self.failures)
    }

    fn after(self, periods: u32) -> Duration {
        // Far beyond any start, and small enough to add to a clock.
        self.initial_delay
            .saturating_add(self.period.saturating_mul(periods))
            .min(Duration::from_secs(1 << 31))
    }
}

impl Gate {
    /// The default of `spec.startTimeout`: what the startup or liveness probe allows, or else a minute. It is
    /// never too short for the readiness probe to pass.
    pub fn start_timeout(&self) -> Duration {
        let limit = self.startup.as_ref().or(self.liveness.as_ref());
        let allowed = limit.map_or(DEFAULT_START_TIMEOUT, |probe| ProbeTimes::of(probe).allowance());
        let needed = match self.readiness.as_ref().map(ProbeTimes::of) {
            Some(times) => times.after(times.successes),
            None if self.startup.is_none() => LISTEN_WAIT + Duration::from_secs(2),
            None => Duration::ZERO,
        };
        allowed.max(needed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_start_timeout_follows_the_probes() {
        let slow = json!({"initialDelaySeconds": 5, "periodSeconds": 10, "failureThreshold": 30});
        for (probes, seconds) in [
            (json!({}), 60),
            (json!({"readiness": {}}), 60),
            (json!({"liveness": {}, "readiness": {}}), 30),
            (json!({"liveness": {}, "startup": slow}), 305),
            (json!({"liveness": {}, "readiness": {"initialDelaySeconds": 90}}), 100),
            (json!({"startup": {"periodSeconds": i32::MAX, "failureThreshold": i32::MAX}}), 1 << 31),
        ] {
            assert_eq!(
                from_value::<Gate>(probes.clone()).unwrap().start_timeout().as_secs(),
                seconds,
                "{probes}"
            );
        }
    }
}
