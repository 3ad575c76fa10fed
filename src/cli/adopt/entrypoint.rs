//! Reading an image's entrypoint from the user's machine, for a pod that cannot.

use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, ServiceAccount};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::api::injection::STOP_SIGNAL_ANNOTATION;
use crate::api::launch::{self, Image};
use crate::cli::doctor::OPERATOR_LABEL;
use crate::cli::workloads::{in_time, list};
use crate::image::credentials::Keyring;
use crate::image::{Failure, Lookup, Registries};

pub const PINNED: &str = "the pods cannot read their image's entrypoint, so it was read with your Docker \
    credentials and put in spec.command. Update that if a later image starts differently";
const TIMEOUT: Duration = Duration::from_secs(10);
const ARCHITECTURE: &str = "kubernetes.io/arch";

pub struct Resolver {
    /// `None` if the pod or its workload names the command.
    image: Option<String>,
    has_args: bool,
    has_pull_secrets: bool,
    architecture: String,
    registries: Registries,
}

/// How the image starts and stops, as a SingletonWorkload and a pod template would say it.
pub struct Start {
    pub command: Vec<String>,
    signal: Option<&'static str>,
}

impl Start {
    /// What to merge into the template's metadata.
    pub fn annotate(&self, template: &Value) -> Value {
        let is_named = template["metadata"]["annotations"].get(STOP_SIGNAL_ANNOTATION).is_some();
        let signal = self.signal.filter(|signal| !is_named && *signal != "SIGTERM");
        signal.map_or(json!({}), |signal| json!({"annotations": {STOP_SIGNAL_ANNOTATION: signal}}))
    }
}

impl Resolver {
    /// Takes the pod as it would be injected. What the user may not read of the cluster is done without.
    pub async fn new(client: Client, pod: &Pod, container: &str, mut registries: Registries) -> Self {
        let spec = pod.spec.clone().unwrap_or_default();
        let app = spec.containers.iter().find(|it| it.name == container).cloned().unwrap_or_default();
        let operators = Api::<Deployment>::all(client.clone());
        for operator in
            list(&operators, ListParams::default().labels(OPERATOR_LABEL)).await.unwrap_or_default()
        {
            let containers = operator.spec.and_then(|spec| spec.template.spec).unwrap_or_default().containers;
            for variable in containers.into_iter().flat_map(|it| it.env).flatten() {
                registries.add_variable(&variable.name, &variable.value.unwrap_or_default());
            }
        }
        let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
        let account = in_time(accounts.get(spec.service_account_name.as_deref().unwrap_or("default"))).await;
        let of_account = account.ok().and_then(|account| account.image_pull_secrets);
        Self {
            image: app.image.filter(|_| app.command.iter().flatten().any(|word| word == launch::ENTRYPOINT)),
            has_args: app.args.is_some_and(|args| !args.is_empty()),
            has_pull_secrets: spec.image_pull_secrets.iter().chain(&of_account).flatten().next().is_some(),
            architecture: architecture(client, &spec).await.unwrap_or_else(|| "amd64".into()),
            registries,
        }
    }

    /// Looks at the image before anything is changed. Returns its start if the pod has no login for it.
    pub async fn beyond_the_pod(&self) -> anyhow::Result<Option<Start>> {
        let Some(name) = &self.image else { return Ok(None) };
        match self.read(name, &Keyring::default()).await {
            Ok(image) => self.start(name, &image).map(|_| None),
            Err(Failure::Denied(_)) if !self.has_pull_secrets => self.as_user().await.map(Some),
            // The pod has other logins and another network.
            Err(_) => Ok(None),
        }
    }

    pub async fn as_user(&self) -> anyhow::Result<Start> {
        let name = self.image.as_ref().context("the pod needs no entrypoint from its image")?;
        let keyring = Keyring::of_user(&self.registries.sources(&name.parse()?)).await?;
        let image = self.read(name, &keyring).await.map_err(|failure| {
            let log_in = if matches!(failure, Failure::Denied(_)) {
                "Run `docker login` for it, or create"
            } else {
                "Create"
            };
            anyhow!(
                "cannot read the entrypoint of image {name} from this machine: {failure}. {log_in} the \
                 SingletonWorkload first, with the entrypoint in spec.command"
            )
        })?;
        self.start(name, &image)
    }

    async fn read(&self, name: &str, keyring: &Keyring) -> Result<Image, Failure> {
        Lookup { registries: &self.registries, keyring, architecture: &self.architecture, timeout: TIMEOUT }
            .read(name)
            .await
    }

    fn start(&self, name: &str, image: &Image) -> anyhow::Result<Start> {
        image.check(self.has_args).with_context(|| format!("image {name} cannot be guarded as it is"))?;
        let command: Vec<_> = image.command(self.has_args).iter().map(|word| launch::escape(word)).collect();
        anyhow::ensure!(
            !command.is_empty(),
            "image {name} has no ENTRYPOINT; move the container's args to its command"
        );
        Ok(Start { command, signal: image.signal().map(|signal| signal.as_str()) })
    }
}

async fn architecture(client: Client, pod: &PodSpec) -> Option<String> {
    if let Some(chosen) = pod.node_selector.as_ref().and_then(|selector| selector.get(ARCHITECTURE)) {
        return Some(chosen.clone());
    }
    let nodes =
        in_time(Api::<Node>::all(client).list_metadata(&ListParams::default().limit(1))).await.ok()?;
    nodes.items.first()?.labels().get(ARCHITECTURE).cloned()
}
