//! A Gate standby passes connections on to the active pod, so that the app's Service needs no change.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use prometheus_client::metrics::counter::Counter;
use socket2::SockRef;
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::lease_handle::LeaseHandle;
use crate::lease::Member;
use crate::listen::{self, accept};

const MAX_CONNECTIONS: usize = 1024;
/// How long a connection waits for an active pod that listens.
const CONNECT_WAIT: Duration = Duration::from_secs(10);
const CONNECT_PAUSE: Duration = Duration::from_millis(20);
/// How long a connection outlives its holder's term, to deliver what was sent already.
const AFTERMATH: Duration = Duration::from_secs(10);
/// How long a client gets to close first, once the app has closed.
const CLOSE_WAIT: Duration = Duration::from_millis(25);
/// A terminating pod goes on relaying this long, because its Service takes a moment to let go of it.
const ROUTING_LAG: Duration = Duration::from_secs(2);
/// A port can stay taken for a minute after the app has stopped.
const BIND_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_DRAIN: Duration = Duration::from_secs(5);

pub struct Relay {
    listeners: Vec<(u16, TcpListener)>,
    unbound: Vec<u16>,
    connections: JoinSet<()>,
    lease: LeaseHandle,
    refused: Counter,
}

impl Relay {
    pub fn open(ports: &[u16], lease: &LeaseHandle, refused: &Counter) -> Self {
        let (listeners, connections) = (Vec::new(), JoinSet::new());
        let (unbound, lease, refused) = (ports.to_vec(), lease.clone(), refused.clone());
        let mut relay = Self { listeners, unbound, connections, lease, refused };
        for (port, cause) in relay.bind() {
            warn!(port, %cause, "cannot relay this port yet; see spec.forwardPorts");
        }
        relay
    }

    /// Returns the ports that are still unbound, and why.
    fn bind(&mut self) -> Vec<(u16, io::Error)> {
        let mut failures = Vec::new();
        for port in self.unbound.drain(..) {
            match listen::everywhere(port) {
                Ok(listener) => self.listeners.push((port, listener)),
                Err(cause) => failures.push((port, cause)),
            }
        }
        self.unbound.extend(failures.iter().map(|(port, _)| port));
        failures
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(&mut self) -> ! {
        while !self.unbound.is_empty() {
            let _ = timeout(BIND_PAUSE, self.serve_bound()).await;
            self.bind();
        }
        self.serve_bound().await
    }

    async fn serve_bound(&mut self) -> ! {
        let mut arrivals = stream::select_all(self.listeners.iter().map(|(port, listener)| {
            stream::repeat(()).then(move |()| async move { (*port, accept(listener).await) }).boxed()
        }));
        loop {
            tokio::select! {
                Some((port, client)) = arrivals.next() => {
                    // Until it ends well, dropping a connection resets it, which leaves nothing on the port.
                    let _ = client.set_zero_linger();
                    if self.connections.len() < MAX_CONNECTIONS {
                        self.connections.spawn(pass_on(client, port, self.lease.clone(), self.refused.clone()));
                    } else {
                        self.refused.inc();
                    }
                }
                Some(_) = self.connections.join_next() => {}
                else => std::future::pending().await,
            }
        }
    }

    /// Frees the ports for the app.
    pub async fn close(mut self) {
        self.listeners.clear();
        self.connections.shutdown().await;
    }

    /// Serves the last connections of a terminating pod, within `limit`.
    pub async fn drain(mut self, limit: Duration) {
        if self.listeners.is_empty() {
            return;
        }
        let drain = async {
            let _ = timeout(ROUTING_LAG, self.serve()).await;
            self.listeners.clear();
            while self.connections.join_next().await.is_some() {}
        };
        let _ = timeout(limit.min(LONGEST_DRAIN), drain).await;
    }
}

async fn pass_on(client: TcpStream, port: u16, lease: LeaseHandle, refused: Counter) {
    let Ok((app, holder)) = timeout(CONNECT_WAIT, connect(port, &lease)).await else {
        refused.inc();
        return;
    };
    // A lost node sends no reset, so the end of the term stands in for one.
    let abandoned = async {
        loop {
            replaced(&lease, &holder).await;
            sleep(AFTERMATH).await;
            // A holder that took a lost Lease back was never replaced.
            if lease.status.borrow().holder.as_ref() != Some(&holder) {
                break;
            }
        }
    };
    tokio::select! {
        _ = splice(client, app) => {}
        () = abandoned => {}
    }
}

async fn connect(port: u16, lease: &LeaseHandle) -> (TcpStream, Member) {
    loop {
        let (ip, holder) =
            lease.until(|status| status.holder.clone().and_then(|it| Some((it.address?.ip(), it)))).await;
        let retry_at = Instant::now() + CONNECT_PAUSE;
        let attempt = async {
            let app = TcpStream::connect((ip, port)).await;
            if app.is_err() {
                tokio::time::sleep_until(retry_at).await;
            }
            app
        };
        tokio::select! {
            app = attempt => if let Ok(app) = app { return (app, holder) },
            () = replaced(lease, &holder) => {}
        }
    }
}

async fn replaced(lease: &LeaseHandle, holder: &Member) {
    lease.until(|status| (status.holder.as_ref() != Some(holder)).then_some(())).await;
}

async fn splice(mut client: TcpStream, mut app: TcpStream) -> io::Result<()> {
    app.set_nodelay(true)?;
    {
        let ((mut requests, mut to_client), (mut replies, mut to_app)) = (client.split(), app.split());
        let up = async {
            copy(&mut requests, &mut to_app).await?;
            to_app.shutdown().await
        };
        let down = copy(&mut replies, &mut to_client);
        tokio::pin!(up, down);
        tokio::select! {
            sent = &mut up => {
                sent?;
                down.await?;
            }
            received = &mut down => {
                received?;
                let _ = timeout(CLOSE_WAIT, up).await;
            }
        }
    }
    close_without_trace(&client)
}

/// Whoever closes first keeps the port in TIME_WAIT for a minute, and an app that does not set SO_REUSEADDR
/// could not bind it after a promotion. With this, the socket is gone once all its data is acknowledged.
fn close_without_trace(client: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let (never, size): (libc::c_int, _) = (-1, size_of::<libc::c_int>() as libc::socklen_t);
        // SAFETY: the descriptor is open, and the value outlives the call.
        let result = unsafe {
            libc::setsockopt(
                client.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_LINGER2,
                (&raw const never).cast(),
                size,
            )
        };
        nix::errno::Errno::result(result)?;
    }
    SockRef::from(client).set_linger(None)
}

#[cfg(test)]
mod tests;
