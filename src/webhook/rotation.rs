//! Keeping a certificate in the Secret, trusted by the API server and served by this replica.
//!
//! Every replica runs the same steps, and every write is conditional, so no leader is needed. A new
//! certificate is trusted first, served a moment later, and its predecessors are distrusted last: no request
//! meets a certificate that it does not trust.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, Client, Resource};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::certificate::{self, Certificate};
use super::server::Served;

/// How long the API servers get to load a new bundle.
const SETTLING: Duration = Duration::from_secs(3);
/// How long the other replicas get to move on. Longer than [`RECHECK`], in case a watch has gone silent.
const OVERLAP: Duration = Duration::from_secs(150);
const RECHECK: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(2);
const STEP_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Rotation {
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    name: String,
    secret_name: String,
    host: String,
    served: Arc<Served>,
    ready: watch::Sender<bool>,
    /// The Secret's certificate, and since when this replica has known it to be trusted.
    trusted: Option<(String, Instant)>,
}

impl Rotation {
    pub fn new(
        client: &Client,
        namespace: &str,
        name: &str,
        served: Arc<Served>,
        ready: watch::Sender<bool>,
    ) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            configurations: Api::all(client.clone()),
            name: name.into(),
            secret_name: format!("{name}-tls"),
            host: format!("{name}.{namespace}.svc"),
            served,
            ready,
            trusted: None,
        }
    }

    pub async fn run(mut self) {
        // Errors surface in the step, which reads both objects afresh.
        let mut changes = pin!(stream::select(
            watch_object(self.secrets.clone(), &self.secret_name).default_backoff().map(drop),
            watch_object(self.configurations.clone(), &self.name).default_backoff().map(drop),
        ));
        loop {
            let step = timeout(STEP_TIMEOUT, self.step()).await.context("the API server did not answer");
            let pause = step.flatten().unwrap_or_else(|error| {
                let lost_race =
                    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409);
                if !lost_race {
                    warn!(error = format!("{error:#}"), "cannot maintain the webhook's certificate");
                }
                RETRY
            });
            tokio::select! {
                Some(()) = changes.next() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Returns how long the next step can wait.
    async fn step(&mut self) -> anyhow::Result<Duration> {
        let configuration = self.configurations.get(&self.name).await;
        let configuration =
            configuration.with_context(|| format!("reading MutatingWebhookConfiguration {}", self.name))?;
        let certificate =
            self.current(&configuration).await.with_context(|| format!("Secret {}", self.secret_name))?;
        let webhooks = configuration.webhooks.as_deref().unwrap_or_default();
        let is_trusted =
            |certificate: &Certificate| webhooks.iter().all(|hook| certificate.is_in(bundle_of(hook)));

        let known =
            self.trusted.take().filter(|(pem, _)| *pem == certificate.pem && is_trusted(&certificate));
        let age = known.as_ref().map_or(Duration::ZERO, |(_, since)| since.elapsed());
        self.publish(&configuration, &certificate, age < OVERLAP).await?;
        self.trusted = known.or_else(|| Some((certificate.pem.clone(), Instant::now())));

        let serving = self.served.get();
        if age < SETTLING && serving.as_ref().is_some_and(|old| old.pem != certificate.pem && is_trusted(old))
        {
            return Ok(SETTLING - age);
        }
        self.served.set(certificate);
        self.ready.send_replace(true);
        Ok(RECHECK)
    }

    /// The Secret's certificate, after replacing it if it is missing, unusable or due.
    async fn current(&self, owner: &MutatingWebhookConfiguration) -> anyhow::Result<Certificate> {
        let now = Timestamp::now().as_second();
        let mut secret = self.secrets.get_opt(&self.secret_name).await?.unwrap_or_default();
        let data = secret.data.get_or_insert_default();
        let file = |name| data.get(name).map_or(&[][..], |bytes| &bytes.0);
        let reason = match Certificate::read(file("tls.crt"), file("tls.key"), &self.host) {
            Ok(certificate) if !certificate.is_due(now) => return Ok(certificate),
            Ok(_) => "the last one was due".into(),
            Err(error) => error.to_string(),
        };
        let (pem, key) = certificate::issue(&self.host, now)?;
        let certificate = Certificate::read(pem.as_bytes(), key.as_bytes(), &self.host)?;
        data.extend([("tls.crt".into(), ByteString(pem.into())), ("tls.key".into(), ByteString(key.into()))]);
        if secret.metadata.uid.is_some() {
            self.secrets.replace(&self.secret_name, &PostParams::default(), &secret).await?;
        } else {
            secret.metadata.name = Some(self.secret_name.clone());
            // The chart does not know this Secret, so it goes when the configuration does.
            secret.metadata.owner_references = Some(owner.owner_ref(&()).into_iter().collect());
            secret.type_ = Some("kubernetes.io/tls".into());
            self.secrets.create(&PostParams::default(), &secret).await?;
        }
        info!(reason, "issued a certificate for the webhook");
        Ok(certificate)
    }

    async fn publish(
        &self,
        configuration: &MutatingWebhookConfiguration,
        certificate: &Certificate,
        overlap: bool,
    ) -> anyhow::Result<()> {
        let changes = configuration.webhooks.iter().flatten().filter_map(|hook| {
            let bundle = certificate.bundle(bundle_of(hook), overlap);
            (bundle != bundle_of(hook))
                .then(|| json!({"name": hook.name, "clientConfig": {"caBundle": ByteString(bundle)}}))
        });
        let changes: Vec<_> = changes.collect();
        if !changes.is_empty() {
            let patch = json!({"metadata": {"resourceVersion": configuration.metadata.resource_version}, "webhooks": changes});
            let written = self
                .configurations
                .patch(&self.name, &PatchParams::default(), &Patch::Strategic(patch))
                .await;
            written.with_context(|| {
                format!("writing the caBundle of MutatingWebhookConfiguration {}", self.name)
            })?;
        }
        Ok(())
    }
}

fn bundle_of(hook: &MutatingWebhook) -> &[u8] {
    hook.client_config.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0)
}
