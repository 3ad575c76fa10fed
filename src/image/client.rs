//! The part of the OCI distribution protocol that reads a manifest or a small blob.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, LOCATION, USER_AGENT, WWW_AUTHENTICATE};
use http::{Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use ring::digest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use url::{Position, Url, form_urlencoded};

use super::credentials::Login;
use super::reference::{self, DOCKER_HUB, Reference};
use super::{Failure, Registries, decode};

/// What registries themselves allow for a manifest.
const BODY_LIMIT: usize = 4 << 20;
const REDIRECT_LIMIT: usize = 5;
const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

/// One repository, as one user.
pub struct Repository<'a> {
    transport: &'a Transport<'a>,
    source: &'a Reference,
    login: Option<&'a Login>,
    authorization: Option<String>,
}

impl<'a> Repository<'a> {
    pub fn new(transport: &'a Transport<'a>, source: &'a Reference, login: Option<&'a Login>) -> Self {
        Self { transport, source, login, authorization: None }
    }

    /// Reads one of the `manifests` or `blobs`, and checks it against its digest.
    pub async fn get(&mut self, kind: &str, version: &str) -> Result<Bytes, Failure> {
        let url = self.url(kind, version)?;
        let (mut from, mut response) = self.follow(&url).await?;
        // A challenge from where a redirect led must not get the registry's login.
        if response.status() == StatusCode::UNAUTHORIZED && from.origin() == url.origin() {
            self.authorization = Some(self.authorize(&url, &response).await?);
            (from, response) = self.follow(&url).await?;
        }
        let body = self.accept(&from, response)?;
        verify(&body, version)?;
        Ok(body)
    }

    fn url(&self, kind: &str, version: &str) -> anyhow::Result<Url> {
        let Reference { registry, repository, .. } = self.source;
        ensure!(reference::is_version(version), "the image's manifest holds a malformed digest");
        let scheme = if self.transport.insecure.contains(registry) { "http" } else { "https" };
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let url = format!("{scheme}://{host}/v2/{repository}/{kind}/{version}");
        url.parse().with_context(|| format!("{registry} is not a registry's address"))
    }

    /// The first answer that is no redirect, and where it came from. Only the registry gets the authorization.
    async fn follow(&self, start: &Url) -> Result<(Url, Response<Bytes>), Failure> {
        let mut url = start.clone();
        for _ in 0..=REDIRECT_LIMIT {
            let mut request = Request::builder().header(ACCEPT, MEDIA_TYPES);
            if let Some(authorization) =
                self.authorization.as_ref().filter(|_| url.origin() == start.origin())
            {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = self.transport.send(&url, request, String::new()).await?;
            let location = response.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match location.filter(|_| response.status().is_redirection()) {
                Some(next) => url = next,
                None => return Ok((url, response)),
            }
        }
        Err(anyhow!("{} redirected more than {REDIRECT_LIMIT} times", host(start)).into())
    }

    /// Answers a challenge: with the login itself, or with a token from the service that the registry names.
    async fn authorize(&self, registry: &Url, refusal: &Response<Bytes>) -> Result<String, Failure> {
        let basic = match self.login {
            Some(Login::Password(pair)) => Some(format!("Basic {}", BASE64_STANDARD.encode(pair))),
            _ => None,
        };
        let mut challenges = refusal.headers().get_all(WWW_AUTHENTICATE).iter().flat_map(|it| it.to_str());
        let Some(challenge) = challenges.find(|it| it.to_ascii_lowercase().starts_with("bearer ")) else {
            return basic.ok_or_else(|| self.denial(registry));
        };
        let realm = parameter(challenge, "realm").and_then(|realm| registry.join(realm).ok());
        let mut realm = realm.with_context(|| format!("{} names no token service", host(registry)))?;
        let scope = format!("repository:{}:pull", self.source.repository);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(parameter(challenge, "service").map(|service| ("service", service)));
        let (request, form) = if let Some(Login::Refresh(token)) = self.login {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "singleton"),
            ]);
            let post =
                Request::builder().method("POST").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            (post, form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish())
        } else {
            realm.query_pairs_mut().extend_pairs(fields);
            (
                basic.iter().fold(Request::builder(), |get, basic| get.header(AUTHORIZATION, basic)),
                String::new(),
            )
        };
        let response = self.transport.send(&realm, request, form).await?;
        let answer: Value = decode(&self.accept(&realm, response)?, "token")?;
        let token =
            ["token", "access_token"].iter().find_map(|key| answer[key].as_str().filter(|it| !it.is_empty()));
        token.map(|token| format!("Bearer {token}")).ok_or_else(|| self.denial(&realm))
    }

    fn accept(&self, from: &Url, response: Response<Bytes>) -> Result<Bytes, Failure> {
        let answered = format!("{} answered {}", host(from), response.status());
        match response.status().as_u16() {
            200 => Ok(response.into_body()),
            401 | 403 => Err(self.denial(from)),
            404 => Err(anyhow!("{} has no such image", host(from)).into()),
            400 if from.scheme() == "http" => {
                Err(anyhow!("{answered}, perhaps because it speaks TLS").into())
            }
            429 | 500.. => Err(Failure::Unreachable(answered)),
            _ => Err(anyhow!(answered).into()),
        }
    }

    fn denial(&self, from: &Url) -> Failure {
        let what = if self.login.is_some() { "refused the login" } else { "wants a login" };
        Failure::Denied(format!("{} {what}", host(from)))
    }
}

/// HTTP with one connection for each request.
pub struct Transport<'a> {
    tls: TlsConnector,
    insecure: &'a [String],
}

impl<'a> Transport<'a> {
    pub fn new(registries: &'a Registries) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let private = registries.ca.as_deref().unwrap_or_default();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(private.as_bytes()).flatten());
        let config = ClientConfig::builder_with_provider(crate::tls::provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        Ok(Self { tls: Arc::new(config.with_no_client_auth()).into(), insecure: &registries.insecure })
    }

    async fn send(
        &self,
        url: &Url,
        request: request::Builder,
        body: String,
    ) -> Result<Response<Bytes>, Failure> {
        let host = host(url);
        let is_listed = |listed: &String| listed == host || *listed == format!("{host}:80");
        if url.scheme() != "https" && !self.insecure.iter().any(is_listed) {
            return Err(Failure::Untrusted(format!("the registry refers to {host} without TLS")));
        }
        let request = request.uri(&url[Position::BeforePath..Position::AfterQuery]).header(HOST, host);
        let request = request.header(USER_AGENT, "singleton-operator").body(Full::from(body));
        let request = request.context("the registry's answer cannot be used in a request")?;

        let unreachable = |error| Failure::Unreachable(format!("cannot reach {host}: {error}"));
        let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_or_known_default().unwrap_or_default();
        let stream = TcpStream::connect((name, port)).await.map_err(unreachable)?;
        if url.scheme() != "https" {
            return exchange(stream, request, host).await;
        }
        let name = ServerName::try_from(name.to_owned()).with_context(|| format!("cannot verify {host}"))?;
        match self.tls.connect(name, stream).await {
            Ok(stream) => exchange(stream, request, host).await,
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(Failure::Untrusted(format!("TLS with {host} failed: {error}")))
            }
            Err(error) => Err(unreachable(error)),
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
    host: &str,
) -> Result<Response<Bytes>, Failure> {
    let broken =
        |error: &dyn std::error::Error| Failure::Unreachable(format!("cannot read from {host}: {error}"));
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(|error| broken(&error))?;
    // Dropping it closes the connection.
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    let (head, body) = sender.send_request(request).await.map_err(|error| broken(&error))?.into_parts();
    match Limited::new(body, BODY_LIMIT).collect().await {
        Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(anyhow!("the answer of {host} is over {} MiB", BODY_LIMIT >> 20).into())
        }
        Err(error) => Err(broken(&*error)),
    }
}

/// All that a message may show of a URL: its query can hold a signature.
fn host(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// A parameter of a challenge such as `Bearer realm="https://auth.example",service="registry"`.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let mut quoted = false;
    let mut fields = challenge.split(|c| {
        quoted ^= c == '"';
        !quoted && (c == ',' || c == ' ')
    });
    let field =
        fields.find_map(|field| field.split_once('=').filter(|(key, _)| key.eq_ignore_ascii_case(name)));
    field.map(|(_, value)| value.trim_matches('"'))
}

fn verify(body: &[u8], version: &str) -> anyhow::Result<()> {
    let Some((algorithm, expected)) = version.split_once(':') else { return Ok(()) };
    let algorithm = if algorithm == "sha512" { &digest::SHA512 } else { &digest::SHA256 };
    let found: String =
        digest::digest(algorithm, body).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(found == expected, "the registry's answer does not match the digest {version}");
    Ok(())
}
