use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::lease::{Record, Version};
use crate::store::{self, Key, MemoryStore, Reply, Store, StoreError};

/// How long a request outside the lease protocol may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const SLOWEST_BYTES_PER_SECOND: usize = 64 * 1024;

/// The way to locks, run-once keys and state. Clones are cheap and share one connection.
#[derive(Clone)]
pub struct Client {
    pub(super) store: Arc<dyn Store>,
    pub(super) identity: Arc<str>,
    /// Each lock that is held or being given up has a receiver.
    pub(super) pending_releases: watch::Sender<()>,
}

impl Client {
    /// Uses the store in `SINGLETON_STORE`, or else the current Kubernetes context or the pod's cluster.
    pub async fn connect() -> Result<Self, super::Error> {
        let url = std::env::var_os(store::ENV_STORE).unwrap_or(store::DEFAULT_STORE.into());
        Self::open(&url.to_string_lossy()).await
    }

    /// Uses the store at `url`.
    pub async fn open(url: &str) -> Result<Self, super::Error> {
        Ok(Self::new(store::open(url).await?))
    }

    /// Uses a store that only this client and its clones can see. For tests.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(MemoryStore::new()))
    }

    pub fn new(store: Arc<dyn Store>) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let user = std::env::var("USER").map(|user| user + "@").unwrap_or_default();
        let client = Self { store, identity: "".into(), pending_releases: watch::Sender::new(()) };
        client.with_identity(&format!("{user}{}", host.to_string_lossy()))
    }

    /// Who records name as the holder, cut to 128 characters. The default is `$USER@hostname`.
    #[must_use]
    pub fn with_identity(self, identity: &str) -> Self {
        Self { identity: identity.chars().take(128).collect::<String>().into(), ..self }
    }

    /// Waits until every guard has been dropped, and it and every abandoned wait have left the store or given
    /// up on it. Call it before the program exits; otherwise others wait for them to expire.
    pub async fn flush(&self) {
        self.pending_releases.closed().await;
    }

    /// The lease record at `key`.
    pub(super) async fn record(&self, key: &Key) -> Result<Option<(Record, Version)>, StoreError> {
        let Some(entry) = with_timeout(key, self.store.read(key)).await? else { return Ok(None) };
        match Record::decode(&entry.value) {
            Ok(record) => Ok(Some((record, entry.version))),
            Err(error) => Err(StoreError::unreadable(key, &entry.value, error)),
        }
    }

    /// Replaces a lease record with what `change` makes of it, if anything, and says whether it did.
    pub(super) async fn update_record(
        &self,
        key: &Key,
        mut change: impl FnMut(Option<Record>) -> Option<Record>,
    ) -> Result<bool, StoreError> {
        loop {
            let (record, version) = self.record(key).await?.unzip();
            let Some(changed) = change(record) else { return Ok(false) };
            match with_timeout(key, self.store.swap(key, version.as_ref(), changed.encode())).await {
                Err(StoreError::Conflict) => {}
                written => return written.map(|_| true),
            }
        }
    }
}

pub(super) async fn with_timeout<T>(key: &Key, request: Reply<'_, T>) -> Result<T, StoreError> {
    with_timeout_for(0, key, request).await
}

/// For a request that carries this many bytes.
pub(super) async fn with_timeout_for<T>(
    bytes: usize,
    key: &Key,
    request: Reply<'_, T>,
) -> Result<T, StoreError> {
    let limit = REQUEST_TIMEOUT + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
    let answer = tokio::time::timeout(limit, request).await;
    answer.unwrap_or_else(|_| Err(StoreError::silent(key, limit)))
}
