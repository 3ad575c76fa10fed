//! TCP and TLS, the same for every server.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Address, Host, Tls};
use crate::store::StoreError;

const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(3))
    .with_interval(Duration::from_secs(1))
    .with_retries(3);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection to `host`, with TLS if `address` asks for it. `protocols` are offered by ALPN.
pub async fn stream(
    address: &Address,
    host: &Host,
    protocols: &[&str],
) -> Result<Box<dyn Stream>, StoreError> {
    if address.tls == Tls::Off {
        return Ok(Box::new(tcp(host).await?));
    }
    let mut config = tls_config(address)?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
    let name =
        ServerName::try_from(host.name.clone()).map_err(|error| StoreError::Denied(error.to_string()))?;
    let secured = TlsConnector::from(Arc::new(config)).connect(name, tcp(host).await?).await;
    Ok(Box::new(secured.map_err(|error| handshake_failure(&error))?))
}

pub async fn tcp(host: &Host) -> Result<TcpStream, StoreError> {
    let connect = async {
        let stream = TcpStream::connect((host.name.as_str(), host.port)).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(stream)
    };
    connect.await.map_err(unreachable)
}

pub fn unreachable(cause: std::io::Error) -> StoreError {
    StoreError::Unavailable(format!("cannot connect: {cause}; check the address and that the server runs"))
}

/// A certificate that is refused will be refused again. Anything else may pass.
pub fn handshake_failure(error: &std::io::Error) -> StoreError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(cause)) => {
            StoreError::Denied(format!("its certificate is not trusted ({cause}); {}", remedy(cause)))
        }
        _ => StoreError::Unavailable(format!("TLS failed: {error}; check that this port speaks it")),
    }
}

/// OpenSSL's clients, such as libpq, accept the first three of these.
fn remedy(cause: &CertificateError) -> &'static str {
    // The verifier's own errors are of a type that rustls does not export.
    let is = |name| format!("{cause:?}").contains(name);
    match cause {
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "it has no subjectAltName, and a common name alone does not count; issue one that has"
        }
        _ if is("CaUsedAsEndEntity") => {
            "it is marked CA:TRUE, which a server's must not be; issue one without"
        }
        _ if is("UnsupportedCertVersion") => "it is of X.509 version 1; issue one with a subjectAltName",
        _ => "check the host name, and give its CA in sslrootcert",
    }
}

/// The files are read for each connection, so that they can be rotated.
pub fn tls_config(address: &Address) -> Result<ClientConfig, StoreError> {
    let builder = ClientConfig::builder_with_provider(crate::tls::provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| unusable("TLS", error))?;
    let builder = match address.tls {
        Tls::Off => builder.with_root_certificates(RootCertStore::empty()),
        #[cfg(feature = "postgres")]
        Tls::Preferred => {
            // Channel binding proves nothing unless the server has the certificate's key.
            let checks_key = address.parameter("channel_binding") == Some("require");
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(crate::tls::AnyCertificate { checks_key }))
        }
        Tls::Verified => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match address.parameter("sslrootcert") {
                None | Some("system") => rustls_native_certs::load_native_certs().certs,
                Some(file) => certificates("sslrootcert", file)?,
            });
            builder.with_root_certificates(roots)
        }
    };
    match (address.parameter("sslcert"), address.parameter("sslkey")) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable("sslkey", error))?;
            let config = builder.with_client_auth_cert(certificates("sslcert", chain)?, key);
            config.map_err(|error| unusable("sslkey", error))
        }
        _ => Err(StoreError::Denied("give both sslcert and sslkey, or neither".into())),
    }
}

fn certificates(parameter: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(parameter, "the file has no certificate in PEM")),
        found => found.map_err(|error| unusable(parameter, error)),
    }
}

fn unusable(parameter: &str, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Denied(format!("{parameter} is unusable: {cause}"))
}
