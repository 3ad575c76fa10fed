//! The one place where a URL becomes a store.

use std::sync::Arc;

use kube::Config;

use super::kubernetes::plugin_failure;
use super::{KubernetesStore, Store, StoreError, key};

/// The variable that holds the URL of the store to use.
pub const ENV_STORE: &str = "SINGLETON_STORE";

/// The current Kubernetes context, or the pod's own cluster.
pub const DEFAULT_STORE: &str = "kubernetes://";

/// Whether `url` asks for the default store.
pub fn is_kubernetes(url: &str) -> bool {
    matches!(url.trim(), "kubernetes" | DEFAULT_STORE)
}

/// Opens the store that `url` names. Errors never repeat the URL, which may hold a password.
pub async fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    if is_kubernetes(url) {
        let unconfigured = |error| StoreError::Denied(format!("no cluster found: {error}; set KUBECONFIG"));
        return open_kubernetes(Config::infer().await.map_err(unconfigured)?);
    }
    // An unset variable must not give each site a lock of its own.
    if url.trim().is_empty() {
        return Err(StoreError::Denied(format!(
            "the URL in --store or {ENV_STORE} is empty; name a store, or {DEFAULT_STORE} for this cluster"
        )));
    }
    let scheme = url.trim().split_once("://").map_or("", |(scheme, _)| scheme);
    let foreign = |form, remedy| StoreError::Denied(format!("the store's URL is in {form} form; {remedy}"));
    if scheme.to_ascii_lowercase().starts_with("jdbc:") {
        return Err(foreign("JDBC", "leave out jdbc: and any parameter that only its driver knows"));
    } else if scheme.starts_with("postgres") && scheme.contains('+') {
        return Err(foreign("SQLAlchemy", "leave out the + and the driver's name after it"));
    }
    let scheme = if scheme.chars().all(char::is_alphanumeric) { scheme } else { "" };
    let feature = match scheme.to_ascii_lowercase().as_str() {
        "redis" | "rediss" => "redis",
        "postgres" | "postgresql" => "postgres",
        "etcd" => "etcd",
        "zookeeper" | "zk" => "zookeeper",
        "kubernetes" => {
            return Err(StoreError::Denied("kubernetes:// takes no address; use a kubeconfig".into()));
        }
        _ => {
            let known = "kubernetes://, redis://, postgres://, etcd:// or zookeeper://";
            return Err(StoreError::Denied(format!(
                "there is no store with the scheme {scheme:?}; use {known}"
            )));
        }
    };
    #[allow(clippy::match_single_binding, reason = "a build may have none of these stores")]
    match feature {
        #[cfg(feature = "redis")]
        "redis" => super::server::open::<super::redis::Redis>(url),
        #[cfg(feature = "postgres")]
        "postgres" => super::server::open::<super::postgres::Postgres>(url),
        #[cfg(feature = "etcd")]
        "etcd" => super::server::open::<super::etcd::Etcd>(url),
        #[cfg(feature = "zookeeper")]
        "zookeeper" => super::server::open::<super::zookeeper::ZooKeeper>(url),
        _ => Err(StoreError::Denied(format!(
            "this build has no {feature}://; build it with --features {feature}"
        ))),
    }
}

/// Opens the configuration's default namespace.
pub fn open_kubernetes(config: Config) -> Result<Arc<dyn Store>, StoreError> {
    // It goes into the path of every request.
    if !key::is_plain(&config.default_namespace) {
        return Err(StoreError::Denied(format!(
            "{:?} is not the name of a namespace",
            config.default_namespace
        )));
    }
    let unusable = |error: kube::Error| {
        let cause = plugin_failure(&error).unwrap_or_else(|| error.to_string());
        StoreError::Denied(format!("the cluster's settings are unusable: {cause}"))
    };
    Ok(Arc::new(KubernetesStore::new(config).map_err(unusable)?))
}
