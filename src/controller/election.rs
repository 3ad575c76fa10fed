//! Chooses the replica that does the work, with the same protocol as the agents.

use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use tracing::{info, warn};

use super::Context;
use crate::lease::{Admission, Reason, Role};
use crate::store::Session;

/// Long enough for writes that take 3 s.
pub const ADMISSION: Admission = Admission::Queue { duration: Duration::from_secs(9) };
/// How long a replica that is shutting down tries to pass the Lease on.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs `work` during each of this replica's terms, and stands by between them.
pub(super) async fn lead<Work: Future<Output = ()>>(
    mut session: Session,
    Context { metrics, cache, .. }: &Context,
    work: impl Fn() -> Work,
    shutdown: impl Future<Output = ()>,
) {
    let mut shutdown = pin!(shutdown);
    let (mut working, mut troubled) = (None, false);
    loop {
        match session.role() {
            Role::Active(grant) if working.is_none() => {
                info!(token = grant.token, "elected");
                cache.doubt_watches();
                working = Some(Box::pin(work()));
            }
            Role::Demoting(_, reason) => {
                warn!(%reason, "lost the election; standing by");
                working = None;
                session.handle_stopped();
            }
            Role::Active(_) | Role::Standby => {}
        }
        metrics.set_leading(working.is_some());
        if let Some(error) = session.trouble().filter(|_| !troubled) {
            warn!(%error, "cannot take part in the election; retrying");
            cache.doubt_watches();
        }
        troubled = session.trouble().is_some();
        tokio::select! {
            () = &mut shutdown => break,
            () = session.advance() => {}
            Some(()) = OptionFuture::from(working.as_mut()) => working = None,
        }
    }

    drop(working);
    match session.close(Reason::Terminated, RELEASE_TIMEOUT).await {
        true => info!("left the election"),
        false => warn!("could not leave the election; the other replicas wait for the Lease to expire"),
    }
}
