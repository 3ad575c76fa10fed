//! `singleton handoff`: asks the active pod to step down, and shows the steps as they happen.

use std::pin::pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::connection::Connection;
use super::output::{inert, print};
use super::words;
use super::workloads::{Choice, Workloads, decode};
use crate::api::conditions::{BLOCKED, PROGRESSING, READY, Reason};
use crate::api::{SingletonWorkload, SingletonWorkloadStatus, names};

#[derive(clap::Args)]
pub struct Args {
    /// The SingletonWorkload
    #[arg(value_name = "NAME", value_parser = words::workload)]
    workload: String,
    /// The standby to promote [default: the next in line]
    #[arg(long, value_name = "POD", value_parser = |name: &str| words::bare(name, &["po", "pod", "pods"]))]
    to: Option<String>,
    /// Declare that the active pod is dead, and promote without proof. If it is not, two pods act at once
    #[arg(long)]
    force: bool,
    /// How long to wait for the result. The request stands after that
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = words::positive_duration)]
    timeout: Duration,
}

pub async fn run(connection: &Connection, args: Args) -> anyhow::Result<ExitCode> {
    let (name, to) = (args.workload.as_str(), args.to.as_deref());
    let named = Workloads::connect(connection, Choice::one(name)).await?;
    let namespace = named.client.default_namespace();
    let workloads = Api::<SingletonWorkload>::default_namespaced(named.client.clone());
    let mut progress = Progress { began: Instant::now(), shown: Vec::new() };

    let handoff = async {
        let found = named.read().await?.first().map(decode).transpose()?;
        let status = found.and_then(|workload| workload.status).unwrap_or_default();
        if let Some(pod) = to.filter(|to| status.active_pod.as_deref() == Some(to) && !args.force) {
            progress.show(format!("pod {pod} is active already"));
            return Ok(());
        } else if status.active_pod.is_none() && !(args.force && status.holding(BLOCKED).is_some()) {
            let cause =
                status.condition(READY).map_or("the operator has not seen it yet", |ready| &ready.message);
            bail!("no pod of {name} is active, so there is nothing to hand off: {cause}");
        }
        let from = status.active_pod.as_deref();
        let request = Handoff { token: status.token.unwrap_or_default(), from, to, force: args.force };
        request.send(&workloads, name).await?;
        let holder = from.map_or("the holder".into(), |pod| format!("pod {pod}"));
        progress.show(if args.force {
            format!("declared {holder} dead")
        } else {
            format!("asked {holder} to step down")
        });
        request.follow(workloads, name, &mut progress).await
    };
    match tokio::time::timeout(args.timeout, handoff).await {
        Ok(outcome) => outcome.map(|()| ExitCode::SUCCESS),
        Err(_) => Err(match progress.shown.len() {
            0 => anyhow!("the API server did not answer in {:?}", args.timeout),
            1 => anyhow!(
                "the request stands, but nothing has happened in {:?}; check that the operator is running",
                args.timeout
            ),
            _ => anyhow!(
                "the handoff has not finished in {:?}, and goes on; see `kubectl describe sw {name} -n {namespace}`",
                args.timeout
            ),
        }),
    }
}

/// A request names the term that it ends, so it cannot hit a pod that has just taken over.
struct Handoff<'a> {
    token: u64,
    from: Option<&'a str>,
    to: Option<&'a str>,
    force: bool,
}

impl Handoff<'_> {
    async fn send(&self, workloads: &Api<SingletonWorkload>, name: &str) -> anyhow::Result<()> {
        let token = self.token.to_string();
        let mut annotations = json!({});
        if self.force {
            annotations[names::FORCE] = json!(token);
        }
        if !self.force || self.to.is_some() {
            let to = self.to.unwrap_or(names::NEXT);
            annotations[names::HANDOFF] = json!(to);
            annotations[names::HANDOFF_TOKEN] = json!(format!("{token}:{to}"));
        }
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        workloads
            .patch(name, &PatchParams::default(), &patch)
            .await
            .with_context(|| format!("cannot annotate {name}"))?;
        Ok(())
    }

    async fn follow(
        &self,
        workloads: Api<SingletonWorkload>,
        name: &str,
        progress: &mut Progress,
    ) -> anyhow::Result<()> {
        let mut changes = pin!(watch_object(workloads, name).default_backoff());
        while let Some(change) = changes.next().await {
            let workload = match change {
                Ok(workload) => workload.with_context(|| format!("SingletonWorkload {name} was deleted"))?,
                Err(error) => {
                    progress.show(format!("cannot watch, retrying: {error}"));
                    continue;
                }
            };
            let pending =
                [names::HANDOFF, names::FORCE].iter().any(|name| workload.annotations().contains_key(*name));
            if self.review(&workload.status.unwrap_or_default(), pending, progress)? {
                break;
            }
        }
        Ok(())
    }

    /// Shows what is new in the status, and returns whether the handoff is complete.
    fn review(
        &self,
        status: &SingletonWorkloadStatus,
        pending: bool,
        progress: &mut Progress,
    ) -> anyhow::Result<bool> {
        let has = |kind, reason: Reason| {
            status.condition(kind).filter(|condition| condition.reason == reason.to_string())
        };
        let token = status.token.unwrap_or_default();
        if let Some(pod) = status
            .active_pod
            .as_ref()
            .filter(|_| token > self.token && has(READY, Reason::Electing).is_none())
        {
            let gap = status
                .handoffs
                .first()
                .filter(|handoff| handoff.token == token)
                .and_then(|handoff| handoff.gap);
            let gap = gap.map(|gap| format!(", after a gap of {gap}")).unwrap_or_default();
            progress.show(format!("pod {pod} is active with token {token}{gap}"));
            if let Some(ready) = status.condition(READY).filter(|ready| ready.status != "True") {
                progress.show(ready.message.clone());
                return Ok(false);
            }
            return match self.to.filter(|to| to != pod) {
                Some(to) => bail!("pod {pod} took over, and not {to}"),
                None if self.from == Some(pod) && !self.force => {
                    bail!("pod {pod} is active again: the handoff was called off, or no standby took over")
                }
                None => {
                    progress.show(format!("pod {pod} is ready"));
                    Ok(true)
                }
            };
        }
        if let Some(step) = status.holding(PROGRESSING) {
            progress.show(step.message.clone());
        }
        // Until the controller has seen a forced request, the status shows the block that it lifts.
        if let Some(block) = status.holding(BLOCKED).filter(|_| !(self.force && pending)) {
            progress.show(format!("blocked: {}", block.message));
        }
        if pending {
            return Ok(false);
        } else if let Some(refusal) = has(PROGRESSING, Reason::HandoffRefused) {
            bail!("{}", refusal.message);
        } else if token == self.token && has(READY, Reason::Active).is_some() {
            bail!("the request was withdrawn");
        }
        let idle = has(READY, Reason::NoCandidate)
            .or(has(READY, Reason::InitFailed))
            .or(has(READY, Reason::CannotStart))
            .or(has(READY, Reason::CrashLoop))
            .or(has(READY, Reason::Suspended));
        idle.inspect(|idle| progress.show(format!("released; {}", idle.message)));
        if !self.force && has(READY, Reason::Suspended).is_some() {
            bail!("the workload was suspended, so nobody takes over");
        }
        Ok(self.force && idle.is_some())
    }
}

struct Progress {
    began: Instant,
    shown: Vec<String>,
}

impl Progress {
    fn show(&mut self, step: String) {
        if !self.shown.contains(&step) {
            // A closed pipe must not interrupt the wait.
            let _ = print(format!("{:>6.2}s  {}\n", self.began.elapsed().as_secs_f32(), inert(&step)));
            self.shown.push(step);
        }
    }
}
