//! One connection at a time to one of a store's hosts, replaced when it fails or falls silent.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::{Address, Backend, Host};
use crate::clock;
use crate::lease::Backoff;
use crate::store::StoreError;
use crate::store::timeout::detect_timeout;

/// For each host, from the name look-up to the login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(7);
/// How long a host has before the next one is tried as well.
const HEAD_START: Duration = Duration::from_millis(500);
/// Each attempt costs a server that has no room some work, so the next one must not follow at once.
const FULL_PAUSE: Duration = Duration::from_millis(200);

/// It is shared, so that an attempt outlives a caller whose timeout is shorter.
type Attempt<B> = Shared<BoxFuture<'static, Result<Arc<Connection<B>>, StoreError>>>;

pub struct Connector<B> {
    address: Arc<Address>,
    /// Counts the attempts, so that each begins with another host.
    turn: AtomicUsize,
    latest: Mutex<Option<Attempt<B>>>,
}

pub struct Connection<B> {
    pub backend: B,
    host: Host,
    is_discarded: watch::Sender<bool>,
    driver: AbortHandle,
}

impl<B: Backend> Connector<B> {
    pub fn new(address: Address) -> Self {
        Self { address: address.into(), turn: 0.into(), latest: Mutex::default() }
    }

    /// An error here means that nothing was sent.
    pub async fn current(&self) -> Result<Arc<Connection<B>>, StoreError> {
        let attempt = {
            let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
            latest.take_if(|attempt| match attempt.peek() {
                Some(Ok(connection)) => *connection.is_discarded.borrow(),
                outcome => outcome.is_some(),
            });
            let begin = || {
                connect_to_any(self.address.clone(), self.turn.fetch_add(1, Ordering::Relaxed))
                    .boxed()
                    .shared()
            };
            latest.get_or_insert_with(begin).clone()
        };
        attempt.await
    }

    /// Closes the connection, unless a request or a watch has it.
    pub fn disconnect_if_idle(&self) {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|attempt| matches!(attempt.peek(), Some(Ok(open)) if Arc::strong_count(open) == 1));
    }
}

/// The hosts are tried in turn, but a slow one is not waited for.
async fn connect_to_any<B: Backend>(
    address: Arc<Address>,
    first: usize,
) -> Result<Arc<Connection<B>>, StoreError> {
    let mut untried =
        address.hosts.iter().cycle().skip(first % address.hosts.len()).take(address.hosts.len());
    let (mut attempts, mut causes, mut is_denied) = (FuturesUnordered::new(), Vec::new(), true);
    let mut is_full = false;
    loop {
        attempts.extend(untried.next().map(|host| connect(&address, host)));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(connection))) => return Ok(Arc::new(connection)),
            Ok(Some(Err(error))) => {
                is_denied &= matches!(error, StoreError::Denied(_));
                is_full |= matches!(error, StoreError::NotReady(_));
                causes.push(error.to_string());
            }
            Ok(None) if is_denied => return Err(StoreError::Denied(causes.join("; "))),
            Ok(None) if is_full => {
                tokio::time::sleep(Backoff::new(FULL_PAUSE).next(FULL_PAUSE, clock::random_id())).await;
                return Err(StoreError::NotReady(causes.join("; ")));
            }
            Ok(None) => return Err(StoreError::Unavailable(causes.join("; "))),
            Err(_slow) => {}
        }
    }
}

async fn connect<B: Backend>(address: &Address, host: &Host) -> Result<Connection<B>, StoreError> {
    let limit = address.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
    let silent = || format!("no answer in {limit:?}; check the address, and whether it needs TLS");
    let connected = tokio::time::timeout(limit, B::connect(address, host)).await;
    let connected = connected.unwrap_or_else(|_| Err(StoreError::Unavailable(silent())));
    let (backend, driver) = connected.map_err(|error| name_server::<B>(host, error))?;
    Ok(Connection::new(backend, host.clone(), driver))
}

/// Says which server the error is about.
fn name_server<B: Backend>(host: &Host, mut error: StoreError) -> StoreError {
    if let StoreError::Denied(cause)
    | StoreError::Unavailable(cause)
    | StoreError::NotReady(cause)
    | StoreError::Unknown(cause) = &mut error
    {
        *cause = format!("{} at {host}: {cause}", B::NAME);
    }
    error
}

impl<B: Backend> Connection<B> {
    fn new(backend: B, host: Host, driver: BoxFuture<'static, ()>) -> Self {
        let is_discarded = watch::Sender::new(false);
        let report = is_discarded.clone();
        let driver = tokio::spawn(driver.map(move |()| report.send_replace(true))).abort_handle();
        Self { backend, host, is_discarded, driver }
    }

    /// Awaits a request to this connection's backend, and discards the connection if that fails or is given up on.
    pub async fn request<T>(
        &self,
        request: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let discard = || _ = self.is_discarded.send_replace(true);
        detect_timeout(request, discard).await.map_err(|error| {
            discard();
            self.name_server(error)
        })
    }

    pub fn name_server(&self, error: StoreError) -> StoreError {
        name_server::<B>(&self.host, error)
    }

    /// Resolves when new requests no longer use this connection.
    pub fn discarded(&self) -> impl Future<Output = ()> + use<B> {
        let mut is_discarded = self.is_discarded.subscribe();
        async move { drop(is_discarded.wait_for(|is_discarded| *is_discarded).await) }
    }
}

impl<B> Drop for Connection<B> {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
