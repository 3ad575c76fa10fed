//! etcd 3.4 or later: a key for each record, swapped by a transaction.

use etcd_client::{
    Channel, Client, Compare, CompareOp, ConnectOptions, Error, EventType, GetOptions, KvClient, PutOptions,
    Txn, TxnOp, TxnOpResponse, WatchStream,
};
use futures::future::{BoxFuture, Either, select};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use http::{Request, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::Code;
use tonic::body::Body;
use tower::BoxError;
use tower::util::BoxCloneSyncService;

use super::server::{
    Address, Backend, Host, LONGEST_LEASE, StoreResult, Tls, Write, WriteOutcome, dial, pack, unpack,
};
use super::{Change, Entry, Key, Kind, PAGE_SIZE, Page, StoreError};

/// A page of the largest values.
const LARGEST_ANSWER: usize = PAGE_SIZE * 1536 * 1024;
const NO_SPACE: &str = "database space exceeded";

pub struct Etcd {
    client: Client,
    prefix: String,
    /// The key `life` holds the id of the cluster that the data has been whole in. When that is written, so is
    /// the key `young`, under a lease, and claims wait for it to expire.
    cluster: String,
}

impl Backend for Etcd {
    const NAME: &str = "etcd";
    const PORT: u16 = 2379;
    const HAS_FEW_CONNECTIONS: bool = false;

    async fn connect(address: &Address, host: &Host) -> StoreResult<(Self, BoxFuture<'static, ()>)> {
        let options = ConnectOptions::new().with_require_leader(true);
        let options = match address.login().map_err(StoreError::Denied)? {
            Some((user, password)) => options.with_user(user, password),
            None => options,
        };
        let prefix = address.root() + "/";
        let (channel, driver) = channel(address, host).await?;
        let log_in = async {
            let mut client = Client::from_channel(channel, Some(options)).await?;
            let any =
                client.get(format!("{prefix}life"), Some(GetOptions::new().with_serializable())).await?;
            let cluster = format!("{:x}", any.header().map_or(0, |header| header.cluster_id()));
            Ok(Self { client, prefix, cluster })
        };
        let Either::Left((etcd, driver)) = select(log_in.boxed(), driver).await else {
            return Err(hung_up("it closed the connection"));
        };
        let etcd = etcd.map_err(|error| match failure(error) {
            StoreError::Unknown(cause) => hung_up(&cause),
            refusal => refusal,
        });
        Ok((etcd?, driver))
    }

    async fn read(&self, key: &Key) -> StoreResult<Option<Entry>> {
        let found = self.keys().get(self.path(key), None).await.map_err(failure)?;
        found.kvs().first().map(|pair| unpack(pair.value())).transpose()
    }

    async fn write(&self, &Write { key, expected, next, is_claim }: &Write<'_>) -> StoreResult<WriteOutcome> {
        let (path, life, young) =
            (self.path(key), self.prefix.clone() + "life", self.prefix.clone() + "young");
        let is_absent = |key: &str| Compare::version(key, CompareOp::Equal, 0);
        // Revisions come back after a restore. A value between these two begins with the version and a space.
        let mut conditions = expected.map_or(vec![is_absent(&path)], |version| {
            let bounds =
                [(CompareOp::Greater, version.0.clone()), (CompareOp::Less, format!("{}!", version.0))];
            bounds.map(|(order, bound)| Compare::value(&*path, order, bound)).into()
        });
        let mut survey = Vec::new();
        if is_claim {
            conditions.extend([Compare::value(&*life, CompareOp::Equal, &*self.cluster), is_absent(&young)]);
            survey.extend([TxnOp::get(&*life, None), TxnOp::get(&*young, None)]);
        }
        let change = next.map_or(TxnOp::delete(&*path, None), |next| TxnOp::put(&*path, pack(next), None));
        let swap = Txn::new().when(conditions).and_then([change]).or_else(survey);
        let answer = match self.keys().txn(swap).await.map_err(failure) {
            // Even a write that is answered so may have been applied, but it cannot be applied later.
            Err(StoreError::Unknown(cause)) if cause.contains(NO_SPACE) => {
                let stored = self.read(key).await.map_err(|_| StoreError::Unknown(cause.clone()))?;
                return match stored.as_ref().map(|entry| &entry.version) {
                    found if found == next.map(|next| &next.version) => Ok(WriteOutcome::Written),
                    found if found == expected => Err(StoreError::Denied(format!(
                        "{cause}; compact and defragment it, and disarm its alarm"
                    ))),
                    _ => Err(StoreError::Unknown(cause)),
                };
            }
            answer => answer?,
        };
        if answer.succeeded() {
            return Ok(WriteOutcome::Written);
        }
        let [TxnOpResponse::Get(marked), TxnOpResponse::Get(waiting)] = &answer.op_responses()[..] else {
            return Ok(WriteOutcome::Conflict);
        };
        let marked = marked.kvs().first();
        if marked.is_some_and(|marked| marked.value() == self.cluster.as_bytes()) {
            return Ok(if waiting.kvs().is_empty() {
                WriteOutcome::Conflict
            } else {
                WriteOutcome::TooEarly
            });
        }
        let seconds = LONGEST_LEASE.as_secs().cast_signed();
        let lease = self.client.lease_client().grant(seconds, None).await.map_err(failure)?;
        let unchanged =
            Compare::mod_revision(&*life, CompareOp::Equal, marked.map_or(0, |old| old.mod_revision()));
        let expiring = PutOptions::new().with_lease(lease.id());
        let marks = [TxnOp::put(life, &*self.cluster, None), TxnOp::put(young, "", Some(expiring))];
        self.keys().txn(Txn::new().when([unchanged]).and_then(marks)).await.map_err(failure)?;
        Ok(WriteOutcome::TooEarly)
    }

    async fn watch(&self, key: &Key) -> StoreResult<BoxStream<'static, Change>> {
        let watches = self.client.watch_client();
        let mut watch = watches
            .max_decoding_message_size(LARGEST_ANSWER)
            .watch(self.path(key), None)
            .await
            .map_err(failure)?;
        // The first message says that the watch is in place.
        if watch.message().await.map_err(failure)?.is_none_or(|first| first.canceled()) {
            return Err(StoreError::Unavailable(format!("it refused to watch {key}")));
        }
        let changes = stream::unfold(watch, async |mut watch: WatchStream| {
            let message = watch.message().await.ok()?.filter(|message| !message.canceled())?;
            let change = message.events().last().map(|event| match (event.event_type(), event.kv()) {
                (EventType::Put, Some(pair)) => {
                    unpack(pair.value()).map_or(Change::Unspecified, Change::Stored)
                }
                _ => Change::Removed,
            });
            Some((stream::iter(change), watch))
        });
        Ok(changes.flatten().boxed())
    }

    async fn list(&self, kind: Kind, cursor: Option<&str>) -> StoreResult<Page> {
        let folder = format!("{}{}/", self.prefix, kind.as_str());
        let range = GetOptions::new().with_range(format!("{folder}~")).with_limit(PAGE_SIZE as i64);
        let after = format!("{folder}{}\0", cursor.unwrap_or_default());
        let found = self.keys().get(after, Some(range)).await.map_err(failure)?;
        let name =
            |key: &[u8]| String::from_utf8_lossy(key.get(folder.len()..).unwrap_or_default()).into_owned();
        let entries = found.kvs().iter().map(|pair| Ok((name(pair.key()), unpack(pair.value())?)));
        let next = found.kvs().last().filter(|_| found.more()).map(|pair| name(pair.key()));
        Ok(Page { entries: entries.collect::<StoreResult<_>>()?, next })
    }
}

impl Etcd {
    fn keys(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(LARGEST_ANSWER)
    }

    fn path(&self, key: &Key) -> String {
        format!("{}{}/{}", self.prefix, key.kind.as_str(), key.name)
    }
}

/// One HTTP/2 connection. The client's own channel would reconnect unseen, perhaps to another cluster.
async fn channel(address: &Address, host: &Host) -> StoreResult<(Channel, BoxFuture<'static, ()>)> {
    let stream = TokioIo::new(dial::stream(address, host, &["h2"]).await?);
    let opened = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await;
    let (sender, driver) = opened.map_err(|error| hung_up(&error.to_string()))?;
    let origin = format!("{}://{host}", if address.tls == Tls::Off { "http" } else { "https" });
    let service = tower::service_fn(move |mut request: Request<Body>| {
        let (mut sender, uri) = (sender.clone(), format!("{origin}{}", request.uri().path()).parse::<Uri>());
        async move {
            *request.uri_mut() = uri?;
            Ok::<_, BoxError>(sender.send_request(request).await?.map(Body::new))
        }
    });
    Ok((Channel::Custom(BoxCloneSyncService::new(service)), driver.map(drop).boxed()))
}

fn hung_up(cause: &str) -> StoreError {
    StoreError::Unavailable(format!(
        "{cause}; check its health, and whether it needs TLS or a client certificate"
    ))
}

fn failure(error: Error) -> StoreError {
    let Error::GRpcStatus(status) = &error else { return StoreError::Unknown(error.to_string()) };
    let message = status.message().to_owned();
    match status.code() {
        // The token has expired, and the next connection logs in again.
        Code::Unauthenticated => StoreError::Unavailable(message),
        Code::InvalidArgument if message.contains("revision of auth store") => {
            StoreError::Unavailable(message)
        }
        Code::InvalidArgument if message.contains("user name is empty") => {
            StoreError::Denied("authentication is on; give a user and a password".into())
        }
        Code::InvalidArgument | Code::PermissionDenied | Code::FailedPrecondition => {
            StoreError::Denied(message)
        }
        _ => StoreError::Unknown(message),
    }
}
