//! One relayed connection: held until an app is ready, and then copied both ways.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::copy::copy;
use super::scrape;
use crate::agent::lease_handle::{LeaseHandle, LeaseStatus};
use crate::lease::Member;

/// How long a connection waits where no handoff is under way.
pub const CONNECT_WAIT: Duration = Duration::from_secs(10);
pub const CONNECT_PAUSE: Duration = Duration::from_millis(20);
/// How long a connection outlives its holder once a successor is ready, to deliver what was sent already.
pub const AFTERMATH: Duration = Duration::from_secs(10);
/// How long a client gets to close first, once the app has closed.
const CLOSE_WAIT: Duration = Duration::from_millis(25);

/// `handoff` is how long the old app may take to stop and the new one to start.
pub async fn pass_on(
    mut client: TcpStream,
    port: u16,
    lease: LeaseHandle,
    handoff: Duration,
    refused: Counter,
) {
    // Most connections are through long before there is any need to look at them or to time them.
    let waiting = async {
        sleep(CONNECT_PAUSE).await;
        tokio::select! {
            true = scrape::is_scrape(&client) => true,
            () = give_up(&lease, handoff) => false,
        }
    };
    let app = tokio::select! {
        biased;
        app = Box::pin(connect(port, &lease)) => Some(app),
        is_scrape = Box::pin(waiting) => if is_scrape { None } else {
            refused.inc();
            return;
        },
    };
    let is_scrape = match app {
        None => true,
        Some((app, holder)) => tokio::select! {
            outcome = join(&client, &app) => match outcome {
                Ok(is_scrape) => is_scrape,
                Err(_) => return,
            },
            () = abandoned(&lease, &holder) => return,
        },
    };
    if !is_scrape || Box::pin(scrape::answer(&mut client)).await.is_ok() {
        let _ = close_without_trace(&client);
    }
}

fn ready_holder(status: &LeaseStatus) -> Option<&Member> {
    status.holder.as_ref().filter(|_| status.peers.holder_is_ready)
}

async fn connect(port: u16, lease: &LeaseHandle) -> (TcpStream, Member) {
    loop {
        let (ip, holder) = lease
            .until(|status| ready_holder(status).and_then(|it| Some((it.address?.ip(), it.clone()))))
            .await;
        let retry_at = Instant::now() + CONNECT_PAUSE;
        let attempt = async {
            let app = TcpStream::connect((ip, port)).await;
            if app.is_err() {
                sleep_until(retry_at).await;
            }
            app
        };
        tokio::select! {
            app = attempt => if let Ok(app) = app { return (app, holder) },
            () = lease.until(|status| (ready_holder(status) != Some(&holder)).then_some(())) => {}
        }
    }
}

/// Resolves when a connection has waited for as long as makes sense.
async fn give_up(lease: &LeaseHandle, handoff: Duration) {
    let is_hopeless = |status: &LeaseStatus| status.peers.is_closed || ready_holder(status).is_some();
    let hopeless = async {
        loop {
            lease.until(|status| is_hopeless(status).then_some(())).await;
            let hope = lease.until(|status| (!is_hopeless(status)).then_some(()));
            if timeout(CONNECT_WAIT, hope).await.is_err() {
                return;
            }
        }
    };
    let chosen = lease.status.borrow().peers.start_timeout_ms.map_or(Duration::ZERO, Duration::from_millis);
    let _ = timeout(handoff.saturating_add(chosen).saturating_add(CONNECT_WAIT), hopeless).await;
}

/// A lost node sends no reset, so a successor stands in for one.
async fn abandoned(lease: &LeaseHandle, holder: &Member) {
    let is_replaced =
        |status: &LeaseStatus| status.peers.is_closed || ready_holder(status).is_some_and(|it| it != holder);
    loop {
        lease.until(|status| is_replaced(status).then_some(())).await;
        Box::pin(sleep(AFTERMATH)).await;
        // A holder that took a lost Lease back was never replaced.
        if lease.status.borrow().holder.as_ref() != Some(holder) {
            return;
        }
    }
}

/// Returns whether the client turned out to be a scrape, of which nothing is passed on.
async fn join(client: &TcpStream, app: &TcpStream) -> io::Result<bool> {
    app.set_nodelay(true)?;
    // The app may speak first, so the replies do not wait for this.
    let up = async {
        if scrape::is_scrape(client).await {
            return Ok(true);
        }
        copy(client, app).await?;
        SockRef::from(app).shutdown(Shutdown::Write).map(|()| false)
    };
    let down = copy(app, client);
    tokio::pin!(up, down);
    tokio::select! {
        sent = &mut up => if sent? { return Ok(true) } else { down.await? },
        received = &mut down => {
            received?;
            let _ = Box::pin(timeout(CLOSE_WAIT, up)).await;
        }
    }
    Ok(false)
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
