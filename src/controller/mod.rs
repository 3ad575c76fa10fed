//! The controller: observe, plan, apply.
//!
//! Every replica keeps a cache of the cluster (`observe`). The elected one runs a task for each workload
//! (`worker`), which asks the pure planner what to write (`plan`) and sends it (`apply`). The election only
//! saves work: the plans are safe even when two controllers run, or one wakes from a long pause.
//! Every replica is also a `witness` for holders that have no other.

mod apply;
mod election;
mod health;
mod metrics;
mod observe;
mod plan;
mod witness;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::FutureExt;
use futures::future::try_join;
pub use health::serve_health;
use kube::api::ListParams;
use kube::runtime::events::Reporter;
use kube::{Client, Config, CustomResourceExt};
pub use metrics::Metrics;
pub(crate) use observe::PodView;
use observe::{Cache, Summary, WorkloadView};
use tokio::sync::{Semaphore, oneshot};

use crate::api::{SingletonWorkload, names};
use crate::lease::Member;
use crate::store::{self, KubernetesStore, Session};

/// How many requests the workers have in flight at most.
const CONCURRENT_REQUESTS: usize = 32;
const STARTUP_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Settings {
    /// The namespaces to serve; none for all.
    pub namespaces: Vec<String>,
    /// The name of the election's Lease, in the configuration's default namespace.
    pub election: String,
    /// This replica.
    pub identity: Member,
    /// Whether the identity is that of a pod in the default namespace. Only such a replica can be a witness.
    pub is_in_pod: bool,
}

/// What the workers share.
struct Context {
    client: Client,
    cache: Arc<Cache>,
    metrics: Arc<Metrics>,
    requests: Semaphore,
    reporter: Reporter,
}

/// Runs until `shutdown`, and then gives up the election. It outlasts any outage of the API server.
pub async fn run(
    config: Config,
    settings: Settings,
    metrics: Arc<Metrics>,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let Settings { namespaces, election, identity, is_in_pod } = settings;
    let client = store::kubernetes::client(config.clone()).context("cannot set up the API client")?;
    require_definition(&client, namespaces.first()).await?;
    let context = Arc::new(Context {
        client,
        cache: Arc::default(),
        metrics,
        requests: Semaphore::new(CONCURRENT_REQUESTS),
        reporter: Reporter {
            controller: names::CONTROLLER.into(),
            instance: Some(identity.name.chars().take(128).collect()),
        },
    });
    let (leave, leaving) = oneshot::channel();
    let witness =
        witness::run(config.clone(), context.cache.clone(), election.clone(), identity.clone(), leaving);
    let witness = async { if is_in_pod { witness.await } else { Ok(()) } };
    let shutdown = async {
        shutdown.await;
        drop(leave);
    };
    let session = Session::new(
        Arc::new(KubernetesStore::new(config)?),
        store::Key::lease(election),
        identity,
        election::ADMISSION,
    );
    let lead = election::lead(session, &context, || worker::supervise(context.clone()), shutdown);
    tokio::select! {
        () = observe::follow(&context.client, &context.cache, &namespaces) => {}
        ended = try_join(witness, lead.map(Ok)) => drop(ended?),
    }
    Ok(())
}

/// Any other failure may pass, and is left to the watches.
async fn require_definition(client: &Client, namespace: Option<&String>) -> anyhow::Result<()> {
    let workloads = WorkloadView::api(client.clone(), namespace.map(String::as_str));
    match tokio::time::timeout(STARTUP_CHECK_TIMEOUT, workloads.list(&ListParams::default().limit(1))).await {
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => bail!(
            "the CustomResourceDefinition {} is not installed; install the chart, or run `kubectl apply -f crds/`",
            SingletonWorkload::crd_name()
        ),
        _ => Ok(()),
    }
}
