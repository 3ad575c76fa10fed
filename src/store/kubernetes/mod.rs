//! Records as objects of one Kubernetes namespace: state in SingletonStates, and all else in Leases.

mod client;
mod lease;
mod object;
mod plugin;

use std::error::Error;

pub use client::client;
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, FutureExt, StreamExt};
use http::{Method, header};
use kube::core::Request;
use kube::core::params::ListParams;
use kube::{Client, Config};
pub use lease::{RECORD_ANNOTATION, new_lease, record_of, record_patch, version_of};
pub use object::KIND_LABEL;
use object::{List, Object, WatchEvent};
pub use plugin::plugin_failure;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::{Change, Entry, Key, Kind, PAGE_SIZE, Page, Reply, Store, StoreError, Version};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
/// Spares the answer to a write from repeating a large state.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// Keeps records in the API server.
#[derive(Clone)]
pub struct KubernetesStore {
    client: Client,
}

impl KubernetesStore {
    /// A store in the configuration's default namespace. It connects on first use.
    pub fn new(config: Config) -> Result<Self, kube::Error> {
        client(config).map(|client| Self { client })
    }

    fn collection(&self, kind: Kind) -> String {
        let namespace = self.client.default_namespace();
        match kind {
            Kind::State => format!("/apis/{}/namespaces/{namespace}/singletonstates", object::STATE_API),
            _ => format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
        }
    }

    fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(key.kind), key.name)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: String,
        body: Option<(&str, Value)>,
    ) -> Result<T, kube::Error> {
        self.client.request(request(method, path, body)?).await
    }

    /// The version of a SingletonState that holds nothing yet, which this creates if need be.
    ///
    /// RBAC can confine a creation to one name only if it is an apply, and an apply cannot be made
    /// conditional on absence. So it carries nothing, and a conditional patch follows.
    async fn blank_state(&self, key: &Key) -> Result<Version, StoreError> {
        let path = format!("{}?fieldManager=singleton-create", self.path(key));
        let blank = self.call::<Object>(Method::PATCH, path, Some((APPLY_PATCH, object::blank_state(key))));
        let blank = blank.await.map_err(|error| match self.explain(key, &error) {
            StoreError::Unknown(message) => StoreError::Unavailable(message),
            other => other,
        })?;
        let version = version_of(&blank.metadata);
        blank.into_entry(key.kind).map_or(Ok(version), |_| Err(StoreError::Conflict))
    }

    /// Explains the failure of a conditional request, for which a missing object is a conflict.
    fn explain_conditional(&self, key: &Key, error: &kube::Error) -> StoreError {
        if is_missing(key, error) { StoreError::Conflict } else { self.explain(key, error) }
    }

    fn explain(&self, key: &Key, error: &kube::Error) -> StoreError {
        let subject = format!("{key} in namespace {}", self.client.default_namespace());
        let causes = || std::iter::successors(Some(error as &dyn Error), |&error| error.source());
        if let kube::Error::Api(status) = error {
            let message = format!("{subject}: {}", status.message);
            return match status.code {
                409 => StoreError::Conflict,
                401 | 403 => StoreError::Denied(format!("{message}; check the credentials and their RBAC")),
                404 if key.kind == Kind::State
                    && status.details.as_ref().is_none_or(|it| it.name.is_empty()) =>
                {
                    StoreError::Denied(format!(
                        "{subject}: the cluster lacks the SingletonState CRD; install the chart"
                    ))
                }
                // A state's write may still have been applied. For a lease record that does no harm.
                _ if key.kind != Kind::State && message.contains("database space exceeded") => {
                    StoreError::Denied(message)
                }
                429 => StoreError::Unavailable(message),
                400..500 if status.code != 408 => StoreError::Denied(message),
                _ => StoreError::Unknown(message),
            };
        }
        if let Some(cause) = causes().find_map(plugin_failure) {
            return StoreError::Unavailable(format!("{subject}: {cause}"));
        }
        let cause = causes().last().map(ToString::to_string).unwrap_or_default();
        let message = format!("{subject}: {cause}; check that the API server is up and reachable");
        let mut transport =
            causes().filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>());
        if transport.any(|error| error.is_connect()) {
            StoreError::Unavailable(message)
        } else {
            StoreError::Unknown(message)
        }
    }
}

impl Store for KubernetesStore {
    fn read<'a>(&'a self, key: &'a Key) -> Reply<'a, Option<Entry>> {
        async move {
            match self.call::<Object>(Method::GET, self.path(key), None).await {
                Ok(object) => Ok(object.into_entry(key.kind)),
                Err(error) if is_missing(key, &error) => Ok(None),
                Err(error) => Err(self.explain(key, &error)),
            }
        }
        .boxed()
    }

    fn swap<'a>(&'a self, key: &'a Key, expected: Option<&'a Version>, value: Vec<u8>) -> Reply<'a, Version> {
        async move {
            let expected = match expected {
                None if key.kind == Kind::State => Some(self.blank_state(key).await?),
                other => other.cloned(),
            };
            let body = object::body(key, expected.as_ref(), &value)?;
            let patch = if key.kind == Kind::State { JSON_PATCH } else { MERGE_PATCH };
            let written = match expected {
                Some(_) => self.call::<Object>(Method::PATCH, self.path(key), Some((patch, body))),
                None => self.call(Method::POST, self.collection(key.kind), Some((JSON, body))),
            };
            let written = written.await.map_err(|error| match expected {
                Some(_) => self.explain_conditional(key, &error),
                None => self.explain(key, &error),
            })?;
            Ok(version_of(&written.metadata))
        }
        .boxed()
    }

    fn watch<'a>(&'a self, key: &'a Key) -> Reply<'a, BoxStream<'static, Change>> {
        // With no timeout of ours the server ends a watch after 30 to 60 minutes, so idling is nearly free.
        let query = format!("watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{}", key.name);
        let kind = key.kind;
        let lines = async move {
            let request = request(Method::GET, format!("{}?{query}", self.collection(kind)), None)?;
            self.client.request_stream(request).await.map(AsyncBufReadExt::lines)
        };
        lines
            .map(move |lines| {
                let lines = lines.map_err(|error| self.explain(key, &error))?;
                // An error of any kind ends the stream, and the next watch starts from the current state.
                let changes = lines.scan((), move |(), line| {
                    let event = line.ok().and_then(|line| serde_json::from_str::<WatchEvent>(&line).ok());
                    std::future::ready(event.map(|event| event.into_change(kind)))
                });
                Ok(changes.boxed())
            })
            .boxed()
    }

    fn remove<'a>(&'a self, key: &'a Key, expected: &'a Version) -> Reply<'a, ()> {
        let options = json!({"preconditions": lease::precondition(expected)});
        self.call::<IgnoredAny>(Method::DELETE, self.path(key), Some((JSON, options)))
            .map(|removed| removed.map(drop).map_err(|error| self.explain_conditional(key, &error)))
            .boxed()
    }

    fn list<'a>(&'a self, kind: Kind, cursor: Option<&'a str>) -> Reply<'a, Page> {
        let page = move |continue_token| async move {
            let parameters = ListParams {
                label_selector: object::label(kind).map(|value| format!("{KIND_LABEL}={value}")),
                limit: PAGE_SIZE.try_into().ok(),
                continue_token,
                ..Default::default()
            };
            let request = Request::new(self.collection(kind)).list(&parameters);
            self.client.request::<List>(request.map_err(kube::Error::BuildRequest)?).await
        };
        let list = async move {
            match page(cursor.map(Into::into)).await {
                // A cursor expires within minutes. The refusal holds one for the same place in today's data.
                Err(kube::Error::Api(status)) if status.code == 410 => {
                    page(status.metadata.and_then(|list| list.continue_)).await
                }
                listed => listed,
            }
        };
        let all = Key { kind, name: "records".into() };
        list.map(move |list| {
            list.map(|list| list.into_page(kind)).map_err(|error| self.explain(&all, &error))
        })
        .boxed()
    }
}

/// Whether the object is missing, as opposed to its whole resource.
fn is_missing(key: &Key, error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.code == 404 && status.details.as_ref().is_some_and(|details| details.name == key.name)
}

/// `body` comes with its content type.
fn request(
    method: Method,
    path: String,
    body: Option<(&str, Value)>,
) -> Result<http::Request<Vec<u8>>, kube::Error> {
    let (content, body) =
        body.map_or((JSON, Vec::new()), |(content, body)| (content, body.to_string().into()));
    let request = http::Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content);
    let request = request.header(
        header::ACCEPT,
        if matches!(content, MERGE_PATCH | JSON_PATCH) { METADATA_ONLY } else { JSON },
    );
    request.body(body).map_err(kube::Error::HttpError)
}
