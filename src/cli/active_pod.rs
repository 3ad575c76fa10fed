//! Finding a workload's active pod, for `logs` and `exec`.
//!
//! Agents fail over without the controller, and then only the Lease is right. Not every reader may see the
//! Lease, so the status is read too.

use anyhow::{Context, anyhow, ensure};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, ResourceExt};

use super::connection::Connection;
use super::output::{inert, warn};
use super::words;
use super::workloads::{Choice, Workloads, decode, in_time};
use crate::api::SingletonWorkloadStatus;
use crate::api::conditions::READY;
use crate::api::injection::{DEFAULT_CONTAINER, Injection};
use crate::lease::Record;
use crate::store::kubernetes::record_of;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The SingletonWorkload
    #[arg(value_name = "NAME", value_parser = words::workload)]
    workload: String,
    /// The container [default: the guarded one, or else the one that kubectl would choose]
    #[arg(short, long)]
    container: Option<String>,
}

/// One pod's time as the active one.
#[derive(Clone)]
pub struct Tenure {
    pub pod: String,
    pub token: u64,
    pub since: Option<Timestamp>,
}

impl Tenure {
    fn in_status(status: &SingletonWorkloadStatus) -> Option<Self> {
        let since = status.since.as_ref().map(|time| time.0);
        Some(Self { pod: status.active_pod.clone()?, token: status.token?, since })
    }

    fn in_record(record: &Record) -> Option<Self> {
        let since = record.acquired_at.try_into().ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
        Some(Self { pod: record.member()?.name.clone(), token: record.token, since })
    }
}

pub struct ActivePod {
    pub pods: Api<Pod>,
    workloads: Workloads,
    leases: Api<Lease>,
    args: Args,
}

impl ActivePod {
    pub async fn connect(connection: &Connection, args: Args) -> anyhow::Result<Self> {
        let workloads = Workloads::connect(connection, Choice::one(&args.workload)).await?;
        let client = || workloads.client.clone();
        let (pods, leases) = (Api::default_namespaced(client()), Api::default_namespaced(client()));
        Ok(Self { pods, workloads, leases, args })
    }

    /// The inner error says why nobody is active.
    pub async fn now(&self) -> anyhow::Result<anyhow::Result<Tenure>> {
        let name = &self.args.workload;
        let workload = self.workloads.read().await?.first().map(decode).transpose()?;
        let status = workload.and_then(|workload| workload.status).unwrap_or_default();
        let lease = in_time(self.leases.get(name)).await.ok();
        let record = lease.as_ref().and_then(|lease| self.record(lease));
        let record = record.filter(|record| Some(record.token) >= status.token);
        let found = record.as_ref().map_or_else(|| Tenure::in_status(&status), Tenure::in_record);
        Ok(found.ok_or_else(|| {
            let cause =
                status.condition(READY).map_or("the operator has not seen it yet", |ready| &ready.message);
            let last = record.and_then(|record| record.last).map(|last| last.name);
            let last = last.or_else(|| Some(status.handoffs.first()?.to.clone()));
            let hint = last.map(|pod| format!(". Pod {pod} was active last")).unwrap_or_default();
            anyhow!(inert(&format!("no pod of {name} is active: {cause}{hint}")))
        }))
    }

    /// The present tenure and each later one. They come from two sources, so they repeat and can be out of date.
    pub fn watch(&self) -> impl Stream<Item = anyhow::Result<Tenure>> {
        let name = &self.args.workload;
        let statuses = watch_object(self.workloads.api.clone(), name).default_backoff().map(move |change| {
            let Ok(object) = change.inspect_err(|error| warn(format!("cannot watch, retrying: {error}")))
            else {
                return Ok(None);
            };
            let object = object.with_context(|| format!("SingletonWorkload {name} was deleted"))?;
            Ok(decode(&object)?.status.as_ref().and_then(Tenure::in_status))
        });
        let records = watch_object(self.leases.clone(), name).default_backoff().map(|change| {
            let record = change.ok().flatten().and_then(|lease| self.record(&lease));
            Ok(record.as_ref().and_then(Tenure::in_record))
        });
        stream::select(statuses, records).filter_map(async |found| found.transpose())
    }

    /// A lock can have taken the workload's name.
    fn record(&self, lease: &Lease) -> Option<Record> {
        let is_ours = lease.labels().get(crate::api::names::WORKLOAD) == Some(&self.args.workload);
        record_of(lease).ok().filter(|_| is_ours)
    }

    pub async fn read(&self, pod: &str) -> anyhow::Result<Pod> {
        in_time(self.pods.get(pod)).await.with_context(|| format!("cannot read pod {pod}"))
    }

    pub fn container(&self, pod: &Pod) -> anyhow::Result<String> {
        let all = pod
            .spec
            .iter()
            .flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
        let names: Vec<_> = all.map(|container| container.name.as_str()).collect();
        let preferred = pod.annotations().get(DEFAULT_CONTAINER).map(String::as_str);
        let usual = preferred.filter(|name| names.contains(name)).or(names.first().copied());
        let wanted = self.args.container.clone().or_else(|| Some(Injection::of(pod)?.container));
        let chosen = wanted.unwrap_or_else(|| usual.unwrap_or_default().into());
        ensure!(
            names.contains(&chosen.as_str()),
            "pod {} has no container {chosen}; it has {}",
            pod.name_any(),
            names.join(", ")
        );
        Ok(chosen)
    }
}
