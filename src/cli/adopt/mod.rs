//! `singleton adopt`: guard a running app in safe steps, or release it again.

mod advice;
mod entrypoint;
mod guard;
mod owner;
mod release;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::entrypoint::Resolver;
use self::owner::{Owner, Target};
use super::connection::Connection;
use super::output::{describe, inert, print, warn};
use super::words;
use super::workloads::{in_time, list};
use crate::api::injection::{Injection, STOP_SIGNAL_ANNOTATION};
use crate::api::{Mode, SingletonWorkload, SingletonWorkloadSpec, names};
use crate::image::Registries;
use crate::webhook::{AgentImage, documents, patch};

/// On a SingletonWorkload that this verb created: an [`Adoption`] as JSON.
const ADOPTED: &str = "singleton.rs/adopted";
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The Deployment, StatefulSet or DaemonSet, such as deploy/mailer
    #[arg(value_name = "KIND/NAME")]
    target: Target,
    /// The name of the SingletonWorkload [default: NAME]
    #[arg(long, value_parser = words::workload, conflicts_with = "undo")]
    name: Option<String>,
    /// The container to guard [default: the only one, or kubectl's default container]
    #[arg(short, long, conflicts_with = "undo")]
    container: Option<String>,
    /// How many pods to end with [default: at least 2, unless a standby could do harm]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "undo")]
    replicas: Option<u32>,
    /// Change nothing, and print the manifests
    #[arg(long, conflicts_with = "undo")]
    dry_run: bool,
    /// Go back to one unguarded replica
    #[arg(long)]
    undo: bool,
    /// How long each step may take. After that, what was there is restored
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = words::positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    registries: Registries,
}

/// What `--undo` has to take back, beside the label.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Adoption {
    format: u32,
    had_stop_signal: bool,
}

/// One run of the verb, on one owner of pods and its SingletonWorkload.
struct Run {
    owner: Owner,
    workloads: Api<SingletonWorkload>,
    name: String,
    timeout: Duration,
}

pub async fn run(connection: &Connection, args: Args) -> anyhow::Result<ExitCode> {
    let client = Client::try_from(connection.config().await?)?;
    let owner = Owner::find(client.clone(), &args.target).await?;
    let label = patch::requested_workload(owner.template()).and_then(Value::as_str).map(String::from);
    if let (Some(label), Some(name)) = (&label, &args.name) {
        ensure!(label == name, "{owner} belongs to SingletonWorkload {label} already; leave out --name");
    }
    ensure!(
        label.is_some() || !args.undo,
        "{owner} is not guarded: its pods lack the label {}",
        names::WORKLOAD
    );
    owner.check_rolls_out()?;
    let name = label.or(args.name.clone()).unwrap_or_else(|| args.target.name.clone());
    let run = Run { owner, workloads: Api::default_namespaced(client.clone()), name, timeout: args.timeout };
    match args.undo {
        true => run.undo().await?,
        false => run.adopt(client, args).await?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Run {
    async fn adopt(&self, client: Client, args: Args) -> anyhow::Result<()> {
        let Self { owner, name, .. } = self;
        let existing = self.workload().await?;
        let mut workload = existing.clone().unwrap_or_else(|| self.new_workload(args.container.clone()));
        self.check_workload(&workload, args.container.as_deref()).await?;
        let mut change = json!({"labels": {names::WORKLOAD: name}});
        let mut template = owner.template().clone();
        json_patch::merge(&mut template["metadata"], &change);
        let injected = patch::inject(&template, &workload, &AgentImage::default());
        let injected: Pod =
            serde_json::from_value(injected.with_context(|| format!("{owner} cannot be guarded"))?)?;
        let container = Injection::of(&injected).context("its pods would not get the agent")?.container;

        // Whoever may not list Services only misses the advice about them.
        let services = list(&Api::<Service>::default_namespaced(client.clone()), ListParams::default()).await;
        let advice = advice::review(&owner.before, &container, &services.unwrap_or_default())?;
        advice.iter().for_each(|it| warn(format!("warning: {}", inert(&it.text))));
        let standbys_are_safe = !advice.iter().any(|it| it.rules_out_standbys);
        ensure!(
            owner.replicas().is_some() || args.replicas.is_none(),
            "a DaemonSet has no replicas; leave out --replicas"
        );
        let usual = |now: u32| if standbys_are_safe { now.max(2) } else { now };
        let replicas = args.replicas.or(owner.replicas().map(usual));

        let resolver = Resolver::new(client, &injected, &container, args.registries).await;
        if let Some(start) = resolver.beyond_the_pod().await? {
            warn(format!("warning: {}", entrypoint::PINNED));
            json_patch::merge(&mut change, &start.annotate(&template));
            workload.spec.command = Some(start.command);
        }
        if args.dry_run {
            return self.print_manifests(workload, &change, replicas);
        }
        ensure!(
            owner.replicas() != Some(0),
            "{owner} has no replicas, so nothing would show that it works; scale it to 1"
        );

        match &existing {
            None => {
                let created = in_time(self.workloads.create(&PostParams::default(), &workload)).await;
                created.with_context(|| format!("cannot create SingletonWorkload {name}"))?;
                say(format!("created SingletonWorkload {name}"))?;
            }
            Some(old) if old.spec != workload.spec => {
                self.change_spec(json!({"command": workload.spec.command})).await?
            }
            Some(_) => say(format!("using SingletonWorkload {name}"))?,
        }
        if let Err(cause) = interruptible(self.guard(&change, &resolver)).await {
            let was_guarded = patch::requested_workload(owner.template()).is_some();
            ensure!(
                !was_guarded,
                "{owner} had the label already, and is left as it is: {}",
                describe(&cause)
            );
            warn(format!("{owner} did not come up guarded: {}", inert(&describe(&cause))));
            let restored = interruptible(self.restore(existing.as_ref())).await;
            restored
                .with_context(|| format!("restoring {owner} failed too; see `singleton status {name}`"))?;
            return Err(cause.context(format!("{owner} is as it was before")));
        }
        self.add_standbys(replicas).await?;
        if !standbys_are_safe && replicas == Some(1) {
            say("left it at one replica, because of the warnings above; --replicas 2 adds a standby")?;
        }
        say(format!("{owner} is guarded; see `singleton status {name}`"))
    }

    fn new_workload(&self, container: Option<String>) -> SingletonWorkload {
        let spec = SingletonWorkloadSpec { container, ..SingletonWorkloadSpec::new(Mode::Gate) };
        let mut workload = SingletonWorkload::new(&self.name, spec);
        let had_stop_signal =
            self.owner.template()["metadata"]["annotations"].get(STOP_SIGNAL_ANNOTATION).is_some();
        workload
            .annotations_mut()
            .insert(ADOPTED.into(), json!(Adoption { format: 1, had_stop_signal }).to_string());
        workload
    }

    async fn check_workload(
        &self,
        workload: &SingletonWorkload,
        container: Option<&str>,
    ) -> anyhow::Result<()> {
        let Self { owner, name, .. } = self;
        ensure!(
            name.len() <= 63,
            "a SingletonWorkload's name has at most 63 characters; choose one with --name"
        );
        ensure!(
            workload.spec.mode.has_agent(),
            "SingletonWorkload {name} has mode Label; choose another with --name"
        );
        ensure!(
            !workload.spec.suspend,
            "SingletonWorkload {name} is suspended; run `singleton resume {name}` first"
        );
        ensure!(
            container.is_none() || container == workload.spec.container.as_deref(),
            "SingletonWorkload {name} exists; set its spec.container in place of --container"
        );
        if let Some(pod) = owner.stranger(name).await? {
            bail!(
                "SingletonWorkload {name} also has pod {pod}, which is not of {owner}; choose another with \
                 --name"
            );
        }
        Ok(())
    }

    fn print_manifests(
        &self,
        mut workload: SingletonWorkload,
        change: &Value,
        replicas: Option<u32>,
    ) -> anyhow::Result<()> {
        workload.metadata = Default::default();
        (workload.metadata.name, workload.metadata.namespace) =
            (Some(self.name.clone()), self.workloads.namespace().map(Into::into));
        workload.status = None;
        print(documents::write(&[json!(workload), self.owner.manifest(change)])?)?;
        if let Some(replicas) = replicas.filter(|_| replicas != self.owner.replicas()) {
            print(format!(
                "# Once this has rolled out, set replicas to {replicas} in a change of its own.\n"
            ))?;
        }
        Ok(())
    }

    async fn add_standbys(&self, replicas: Option<u32>) -> anyhow::Result<()> {
        let owner = &self.owner;
        let Some((before, after)) = owner.replicas().zip(replicas).filter(|(before, after)| before != after)
        else {
            return Ok(());
        };
        owner.scale(after).await?;
        say(format!("scaled {owner} to {after} replicas"))?;
        if let Err(cause) = interruptible(self.wait("the standbys", async || owner.rollout().await)).await {
            owner.scale(before).await?;
            return Err(cause.context(format!("{owner} is guarded, but was scaled back to {before}")));
        }
        Ok(())
    }

    async fn workload(&self) -> anyhow::Result<Option<SingletonWorkload>> {
        let found = in_time(self.workloads.get_opt(&self.name)).await;
        found.with_context(|| format!("cannot read SingletonWorkload {}", self.name))
    }

    async fn change_spec(&self, spec: Value) -> anyhow::Result<()> {
        let (name, patch) = (&self.name, Patch::Merge(json!({"spec": spec})));
        let changed = in_time(self.workloads.patch(name, &PatchParams::default(), &patch)).await;
        changed.with_context(|| format!("cannot change SingletonWorkload {name}"))?;
        say(format!("set {spec} in SingletonWorkload {name}"))
    }

    /// Repeats a check until it passes, and shows each new reason why it does not.
    async fn wait(
        &self,
        what: &str,
        mut check: impl AsyncFnMut() -> anyhow::Result<Progress>,
    ) -> anyhow::Result<()> {
        let (start, mut shown) = (Instant::now(), String::new());
        loop {
            let reason = match check().await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(reason)) => reason,
                Err(error) if is_passing(&error) => describe(&error),
                Err(error) => return Err(error),
            };
            ensure!(start.elapsed() < self.timeout, "waited {:?} for {what}: {reason}", self.timeout);
            if reason != shown && start.elapsed() >= POLL {
                say(format!("waiting for {what}: {}", inert(&reason)))?;
                shown = reason;
            }
            sleep(POLL).await;
        }
    }
}

/// Done, or why not yet.
type Progress = Result<(), String>;

/// Whether a request may succeed if it is sent again.
fn is_passing(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => matches!(status.code, 409 | 429 | 500..),
        other => other.is_some(),
    }
}

async fn interruptible(steps: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::select! {
        result = steps => result,
        Ok(()) = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

fn say(line: impl AsRef<str>) -> anyhow::Result<()> {
    print(format!("{}\n", line.as_ref())).map(drop)
}
