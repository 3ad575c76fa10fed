//! From a host to a session, over TLS where that is asked for or offered.

use std::error::Error as _;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::net::UnixStream;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{failure, url};
use crate::store::StoreError;
use crate::store::server::dial::{self, Stream};
use crate::store::server::{Address, Host, StoreResult, Tls};

/// The client works while the stream is polled.
type Session = (Client, BoxStream<'static, Result<AsyncMessage, Error>>);

pub async fn log_in(address: &Address, host: &Host) -> StoreResult<Session> {
    let mode = match address.tls {
        _ if host.is_socket() => SslMode::Disable,
        Tls::Off => SslMode::Disable,
        Tls::Preferred => SslMode::Prefer,
        Tls::Verified => SslMode::Require,
    };
    match try_log_in(address, host, mode).await? {
        // As in libpq: the handshake has failed, or pg_hba.conf may allow this user only without TLS.
        Err(first)
            if mode == SslMode::Prefer
                && (io_cause(&first).is_some()
                    || first.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)) =>
        {
            let second = try_log_in(address, host, SslMode::Disable).await?;
            second.map_err(|second| match (explain(first), explain(second)) {
                (first, StoreError::Denied(second)) if first.to_string() != second => {
                    StoreError::Denied(format!("{first}; and without TLS: {second}"))
                }
                (_, second) => second,
            })
        }
        session => session.map_err(explain),
    }
}

async fn try_log_in(address: &Address, host: &Host, mode: SslMode) -> StoreResult<Result<Session, Error>> {
    let mut config = url::config(address).map_err(StoreError::Denied)?;
    if let Some(password) = address.password().map_err(StoreError::Denied)? {
        config.password(password);
    }
    let mut tls = dial::tls_config(address)?;
    // A server insists on this where the handshake comes first.
    tls.alpn_protocols = vec![b"postgresql".into()];
    config.ssl_mode(mode);
    let tls = MakeRustlsConnect::new(tls);
    Ok(if host.is_socket() {
        let path = format!("{}/.s.PGSQL.{}", host.name, host.port);
        start(&config, UnixStream::connect(path).await.map_err(dial::unreachable)?, tls, host).await
    } else {
        start(&config, dial::tcp(host).await?, tls, host).await
    })
}

async fn start<S: Stream + 'static>(
    config: &Config,
    socket: S,
    mut tls: MakeRustlsConnect,
    host: &Host,
) -> Result<Session, Error> {
    let Ok(tls) = MakeTlsConnect::<S>::make_tls_connect(&mut tls, &host.name);
    let (client, mut connection) = config.connect_raw(socket, tls).await?;
    Ok((client, stream::poll_fn(move |context| connection.poll_message(context)).boxed()))
}

fn io_cause(error: &Error) -> Option<&std::io::Error> {
    error.source()?.downcast_ref()
}

fn explain(error: Error) -> StoreError {
    match (error.as_db_error(), io_cause(&error)) {
        (Some(refusal), _) if *refusal.code() == SqlState::TOO_MANY_CONNECTIONS => {
            StoreError::NotReady(refusal.message().into())
        }
        (Some(refusal), _) if matches!(refusal.code().code().get(..2), Some("28" | "3D")) => {
            StoreError::Denied(refusal.message().into())
        }
        (_, Some(cause)) if cause.get_ref().is_some() => dial::handshake_failure(cause),
        // The client's own refusals, such as a missing password.
        (None, None) if error.source().is_some() => StoreError::Denied(super::with_cause(&error)),
        _ => failure(error),
    }
}
