//! The `httpGet` action.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::HTTPGetAction;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::Instant;
use url::{Position, Url};

use super::{ActionError, PROBE_AGENT, host_or, port_number, tls, within};

const HOOK_AGENT: &str = "kube-lifecycle/1.33";
/// The kubelet's limits: requests in a chain of redirects, and bytes read of a body.
const REQUEST_LIMIT: usize = 10;
const BODY_LIMIT: usize = 10 * 1024;

/// Passes on a status from 200 to 399.
pub async fn probe(action: &HTTPGetAction, pod_ip: IpAddr, deadline: Instant) -> Result<(), ActionError> {
    let mut get = Get::new(action, pod_ip, PROBE_AGENT)?;
    let response = within(deadline, get.follow_redirects()).await?;
    let status = response.status();
    let body = within(deadline, skim(response.into_body())).await;
    body.map_err(|cause| ActionError::Inconclusive(format!("reading the response: {cause}")))?;
    if status.is_success() || status.is_redirection() {
        return Ok(());
    }
    Err(ActionError::Failed(format!("HTTP status {status}")))
}

/// Passes on any answer.
pub async fn hook(action: &HTTPGetAction, pod_ip: IpAddr) -> Result<(), ActionError> {
    let mut get = Get::new(action, pod_ip, HOOK_AGENT)?;
    get.falls_back_to_http = true;
    let _ = skim(get.follow_redirects().await?.into_body()).await;
    Ok(())
}

async fn skim(mut body: Incoming) -> Result<(), ActionError> {
    let mut read = 0;
    while read < BODY_LIMIT
        && let Some(frame) = body.frame().await
    {
        read += frame.map_err(ActionError::of)?.data_ref().map_or(0, Bytes::len);
    }
    Ok(())
}

struct Get {
    https: bool,
    host: String,
    port: u16,
    target: String,
    headers: HeaderMap,
    falls_back_to_http: bool,
    /// Dropping these closes the connections.
    connections: JoinSet<hyper::Result<()>>,
}

impl Get {
    fn new(action: &HTTPGetAction, pod_ip: IpAddr, agent: &'static str) -> Result<Self, ActionError> {
        let mut headers = HeaderMap::new();
        for header in action.http_headers.iter().flatten() {
            let name = HeaderName::try_from(&header.name).map_err(ActionError::of)?;
            let value = HeaderValue::try_from(header.value.trim()).map_err(ActionError::of)?;
            headers.try_append(name, value).map_err(ActionError::of)?;
        }
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(agent));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers.entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        // An empty value is how a probe switches a default off.
        for name in [USER_AGENT, ACCEPT, HOST] {
            if headers.get(&name).is_some_and(HeaderValue::is_empty) {
                headers.remove(name);
            }
        }
        let path = action.path.as_deref().unwrap_or_default();
        Ok(Self {
            https: action.scheme.as_deref() == Some("HTTPS"),
            host: host_or(action.host.as_deref(), pod_ip),
            port: port_number(&action.port)?,
            // Of a whole URL, the kubelet keeps the path and the query.
            target: absolute(path).map_or_else(|| escape(path), |url| target_of(&url)),
            headers,
            falls_back_to_http: false,
            connections: JoinSet::new(),
        })
    }

    /// The first response that is not a redirect to the same host.
    async fn follow_redirects(&mut self) -> Result<Response<Incoming>, ActionError> {
        for _ in 0..REQUEST_LIMIT {
            let response = self.send().await?;
            let redirects = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(LOCATION).filter(|to| redirects && !to.is_empty())
            else {
                return Ok(response);
            };
            if !self.move_to(&String::from_utf8_lossy(location.as_bytes())) {
                return Ok(response);
            }
        }
        Err(ActionError::Failed(format!("stopped after {REQUEST_LIMIT} redirects")))
    }

    /// Aims at `location`, unless that is on another host.
    fn move_to(&mut self, location: &str) -> bool {
        let scheme = if self.https { "https" } else { "http" };
        let current = Url::parse(&format!("{scheme}://{}{}", self.authority(), self.target));
        let Ok((current, url)) = current.and_then(|current| Ok((current.clone(), current.join(location)?)))
        else {
            return false;
        };
        if url.host() != current.host() {
            return false;
        }
        self.https = url.scheme() == "https";
        self.port = url.port_or_known_default().unwrap_or(80);
        self.target = escape(&url[Position::BeforePath..]);
        // As in the kubelet, the probe's own Host header follows only a relative redirect.
        if location.starts_with("//") || absolute(location).is_some() {
            self.headers.remove(HOST);
        }
        true
    }

    async fn send(&mut self) -> Result<Response<Incoming>, ActionError> {
        if self.https {
            match tls::connect(&self.host, self.connect().await?).await {
                Ok(stream) => return self.exchange(stream).await,
                Err(error) if self.falls_back_to_http && tls::met_plain_text(&error) => {
                    self.https = false;
                    self.headers.remove(AUTHORIZATION);
                }
                Err(error) => return Err(ActionError::of(error)),
            }
        }
        let stream = self.connect().await?;
        self.exchange(stream).await
    }

    async fn connect(&self) -> Result<TcpStream, ActionError> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await;
        stream.map_err(|error| ActionError::Failed(format!("connecting to {}: {error}", self.authority())))
    }

    async fn exchange(
        &mut self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Response<Incoming>, ActionError> {
        let mut request = Request::get(&self.target).body(Empty::<Bytes>::new()).map_err(ActionError::of)?;
        request.headers_mut().clone_from(&self.headers);
        request.headers_mut().entry(HOST).or_insert(self.authority().try_into().map_err(ActionError::of)?);
        let mut builder = http1::Builder::new();
        builder.title_case_headers(true).allow_obsolete_multiline_headers_in_responses(true);
        let (mut sender, connection) =
            builder.handshake(TokioIo::new(stream)).await.map_err(ActionError::of)?;
        // The request is queued first: a server that answers without reading it would otherwise be an error.
        let response = sender.send_request(request);
        self.connections.spawn(connection);
        response.await.map_err(ActionError::of)
    }

    fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

fn absolute(url: &str) -> Option<Uri> {
    url.replace(' ', "%20").parse().ok().filter(|url: &Uri| url.scheme().is_some())
}

fn target_of(url: &Uri) -> String {
    escape(url.path_and_query().map_or("", |target| target.as_str()))
}

/// A request target from a path as people write it: rooted, without a fragment, and with odd bytes escaped.
fn escape(path: &str) -> String {
    let mut target = String::from(if path.starts_with('/') { "" } else { "/" });
    for byte in path.bytes().take_while(|&byte| byte != b'#') {
        if byte.is_ascii_graphic() && !b"\"<>`".contains(&byte) {
            target.push(byte.into());
        } else {
            target.push_str(&format!("%{byte:02X}"));
        }
    }
    target
}
