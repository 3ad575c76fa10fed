//! A Gate standby passes connections on to the active pod, so that the app's Service needs no change.

mod connection;
mod copy;
mod listeners;
mod scrape;

use std::time::Duration;

use futures::stream::{self, StreamExt};
use prometheus_client::metrics::counter::Counter;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

pub use self::listeners::Listeners;
use super::lease_handle::{LeaseHandle, LeaseStatus};
use crate::listen::accept;

const MAX_CONNECTIONS: usize = 10_000;
/// Once this many connections have come and gone, their memory is worth returning.
const CROWD: usize = 128;
/// From an app's being ready, or a pod's termination, until the Services have followed.
const ROUTING_LAG: Duration = Duration::from_secs(3);
/// How long a terminating pod waits for its replacement to start, which may in turn be waiting for its volume.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(8);
/// How long the line gets to claim a free Lease.
const VACANCY: Duration = Duration::from_millis(1500);
/// How long it waits at last for its connections to end.
const LAST_CONNECTIONS: Duration = Duration::from_secs(3);
/// A port can stay taken for a minute after the app has stopped.
const BIND_PAUSE: Duration = Duration::from_secs(1);

pub struct Relay {
    listeners: Listeners,
    connections: JoinSet<()>,
    limit: usize,
    lease: LeaseHandle,
    handoff: Duration,
    refused: Counter,
}

impl Relay {
    /// `handoff` is how long the old app may take to stop and the new one to start.
    pub fn open(mut listeners: Listeners, lease: &LeaseHandle, handoff: Duration, refused: &Counter) -> Self {
        listeners.inherit();
        for (port, cause) in listeners.bind() {
            warn!(port, %cause, "cannot relay this port yet; see spec.forwardPorts");
        }
        Self {
            listeners,
            connections: JoinSet::new(),
            limit: MAX_CONNECTIONS,
            lease: lease.clone(),
            handoff,
            refused: refused.clone(),
        }
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(&mut self) -> ! {
        while !self.listeners.bind().is_empty() {
            let _ = timeout(BIND_PAUSE, self.serve_bound()).await;
        }
        self.serve_bound().await
    }

    async fn serve_bound(&mut self) -> ! {
        let mut arrivals = stream::select_all(self.listeners.bound.iter().map(|(port, listener)| {
            stream::repeat(()).then(move |()| async move { (*port, accept(listener).await) }).boxed()
        }));
        let mut peak = 0;
        loop {
            peak = peak.max(self.connections.len());
            if peak >= CROWD && self.connections.len() < peak / 8 {
                give_memory_back();
                peak = 0;
            }
            tokio::select! {
                Some((port, client)) = arrivals.next() => {
                    // Until it ends well, dropping a connection resets it, which leaves nothing on the port.
                    let _ = client.set_zero_linger();
                    if self.connections.len() < self.limit {
                        let (lease, refused) = (self.lease.clone(), self.refused.clone());
                        self.connections.spawn(connection::pass_on(client, port, lease, self.handoff, refused));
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
        self.listeners.bound.clear();
        self.connections.shutdown().await;
    }

    /// Serves the last connections of a container that is ending. Its Services may have no other pod to send
    /// them to, so this lasts until a successor has taken its place.
    ///
    /// Services drop a deleted pod by themselves. Any other must `withdraw` from them.
    pub async fn drain(mut self, until: Instant, withdraw: Option<&dyn Fn()>) {
        if self.listeners.bound.is_empty() {
            return;
        }
        let lease = self.lease.clone();
        let drain = async {
            let is_succeeded = tokio::select! {
                is_succeeded = await_successor(&lease, withdraw) => is_succeeded,
                never = self.serve() => never,
            };
            self.listeners.bound.clear();
            let last = async { while is_succeeded && self.connections.join_next().await.is_some() {} };
            let _ = timeout(LAST_CONNECTIONS, last).await;
        };
        let _ = timeout_at(until, drain).await;
    }
}

/// glibc keeps freed memory, which would go on counting against the app's limit.
fn give_memory_back() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Says whether another pod's app became ready. With none on its way this returns at once, as the next one may
/// be waiting for this container to end.
async fn await_successor(lease: &LeaseHandle, withdraw: Option<&dyn Fn()>) -> bool {
    let when = |holds: fn(&LeaseStatus) -> bool| lease.until(move |status| holds(status).then_some(()));
    let _ =
        timeout(REPLACEMENT_WAIT, when(|status| status.peers.has_other || !status.peers.awaits_other)).await;
    loop {
        let _ = timeout(VACANCY, when(|status| status.holder.is_some() || !status.peers.has_other)).await;
        if lease.status.borrow().holder.is_none() {
            return false;
        }
        when(|status| status.holder.is_none() || status.peers.holder_is_ready).await;
        if lease.status.borrow().holder.is_some() {
            if let Some(withdraw) = withdraw {
                sleep(ROUTING_LAG / 2).await;
                withdraw();
            }
            sleep(ROUTING_LAG).await;
            return true;
        }
    }
}

#[cfg(test)]
mod tests;
