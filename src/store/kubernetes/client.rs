//! A Kubernetes client fit for compare-and-swap.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tokio::sync::watch;
use tower::{BoxError, ServiceBuilder};

use crate::store::timeout::detect_timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE_IDLE: Duration = Duration::from_secs(3);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
const KEEPALIVE_PROBES: u32 = 3;

/// A client that never repeats a request, sends at once, and notices a dead connection in about 6 s.
pub fn client(mut config: Config) -> Result<Client, kube::Error> {
    // A repeated write can conflict with its own first attempt, which would then pass for never applied.
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE_IDLE));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    // An idle connection is kept, so that a claim does not wait for a handshake.
    let connector = config.rustls_https_connector_with_connector(tcp)?;
    let new_pool = move || {
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        builder.timer(TokioTimer::new()).pool_idle_timeout(None).build::<_, Body>(connector.clone())
    };
    let pool = watch::Sender::new(new_pool());
    let http = tower::service_fn(move |request: http::Request<Body>| {
        let answer = pool.borrow().request(request);
        let (pool, new_pool) = (pool.clone(), new_pool.clone());
        // Connections fall silent together, and trying each idle one in turn would use up a lease.
        detect_timeout(answer, move || drop(pool.send_replace(new_pool())))
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
