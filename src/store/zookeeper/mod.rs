//! ZooKeeper 3.6 or later: a node for each record, and one for its version.
//!
//! A node's own version starts again when the node is made again, so a swap is a transaction that deletes the
//! node `versions/OLD` and creates `versions/NEW`. That node also holds what does not fit in one request.
//!
//! A record that is deleted by hand leaves its version's node behind. So a swap first reads the record, and
//! its transaction checks that the record has been neither changed nor made again since. The latter is counted
//! by the version of one of the nodes `versions/created-N`.

mod tunnel;

use std::collections::HashMap;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;
use zookeeper_client::{
    Acls, AddWatchMode, Client, Connector, CreateMode, CreateOptions, Error, EventType, MultiWriteError,
    PersistentWatcher,
};

use super::server::{
    Address, Backend, Host, LONGEST_LEASE, StoreResult, Tls, Write, WriteOutcome, dial, pack, unpack,
};
use super::{Change, Entry, Key, Kind, PAGE_SIZE, Page, StoreError, Version};

/// The most that a record's own node holds. By default a request is limited to 1 MiB.
const HEAD: usize = 900 * 1024;
/// The client allows two fifths of this for connecting.
const SESSION_TIMEOUT: Duration = Duration::from_secs(20);
const CREATION_COUNTERS: u8 = 32;
/// How soon a server that has no room closes a connection.
const HANG_UP: Duration = Duration::from_millis(250);

pub struct ZooKeeper {
    client: Client,
    root: String,
    creation: CreateOptions<'static>,
    /// The sorted names of each listing that is under way, as the server can only send them all at once.
    listings: Mutex<HashMap<Kind, Vec<String>>>,
}

enum Attempt {
    Done(WriteOutcome),
    /// Something changed between the read and the transaction, perhaps only another record's creation.
    Overtaken,
    /// A node that [`ZooKeeper::prepare`] makes is missing.
    Unprepared,
}

impl Backend for ZooKeeper {
    const NAME: &str = "ZooKeeper";
    const PORT: u16 = 2181;

    async fn connect(address: &Address, host: &Host) -> StoreResult<(Self, BoxFuture<'static, ()>)> {
        let login = address.login().map_err(StoreError::Denied)?;
        let login = login.map(|(user, password)| format!("{user}:{password}"));
        let rights = if login.is_some() { Acls::creator_all() } else { Acls::anyone_all() };
        let connector = || Client::connector().with_session_timeout(SESSION_TIMEOUT).with_fail_eagerly();
        // A login that is sent along with the greeting sometimes breaks a connection to the Netty server, so it
        // goes that way only to a server which takes nothing without one.
        let connected = match (start_first_session(connector, address, host).await?, &login) {
            (Err(Error::AuthFailed), Some(login)) => {
                start_session(connector().with_auth("digest", login.as_bytes()), address, host).await?
            }
            (connected, _) => connected,
        };
        let (client, mut tunnel) = connected.map_err(failure)?;
        if let Some(login) = login {
            tokio::select! {
                answer = client.auth("digest", login.as_bytes()) => answer.map_err(failure)?,
                () = &mut tunnel => return Err(failure(Error::ConnectionLoss)),
            }
        }
        // Any change is a lost connection. The next one may be to another host.
        let mut state = client.state_watcher();
        let driver = async move {
            tokio::select! {
                _ = state.changed() => {}
                () = tunnel => {}
            }
        };
        let root = address.root();
        let creation = CreateMode::Persistent.with_acls(rights);
        Ok((Self { client, root, creation, listings: Mutex::default() }, driver.boxed()))
    }

    async fn read(&self, key: &Key) -> StoreResult<Option<Entry>> {
        // A follower may lag. Requests are answered in the order in which they are made.
        let (synced, path) = (self.client.sync("/"), self.path(key));
        let found = self.fetch(&path).await;
        synced.await.map_err(failure).and(found)
    }

    async fn write(&self, write: &Write<'_>) -> StoreResult<WriteOutcome> {
        let packed = write.next.map(pack).unwrap_or_default();
        let (head, tail) =
            packed.split_at_checked(HEAD).map_or((&*packed, None), |(head, tail)| (head, Some(tail)));
        let mut is_prepared = false;
        loop {
            match self.try_write(write, head, tail).await? {
                Attempt::Done(outcome) => return Ok(outcome),
                Attempt::Overtaken => {}
                Attempt::Unprepared if is_prepared => {
                    return Err(StoreError::Unavailable(format!("{} is being deleted", self.root)));
                }
                Attempt::Unprepared if self.prepare(write.key).await? || !write.is_claim => {
                    is_prepared = true
                }
                Attempt::Unprepared => return Ok(WriteOutcome::TooEarly),
            }
        }
    }

    async fn watch(&self, key: &Key) -> StoreResult<BoxStream<'static, Change>> {
        let watch = self.client.watch(&self.path(key), AddWatchMode::Persistent).await.map_err(failure)?;
        let changes = stream::unfold(watch, async |mut watch: PersistentWatcher| {
            (watch.changed().await.event_type != EventType::Session).then_some((Change::Unspecified, watch))
        });
        Ok(changes.boxed())
    }

    async fn list(&self, kind: Kind, cursor: Option<&str>) -> StoreResult<Page> {
        let folder = format!("{}/{}", self.root, kind.as_str());
        let names = {
            let mut listings = self.listings.lock().await;
            if cursor.is_none() || !listings.contains_key(&kind) {
                self.client.sync("/").await.map_err(failure)?;
                let mut all = found(self.client.list_children(&folder).await)?.unwrap_or_default();
                all.sort_unstable();
                listings.insert(kind, all);
            }
            let all = &listings[&kind];
            let later = &all[all.partition_point(|name| Some(name.as_str()) <= cursor)..];
            let names: Vec<_> = later.iter().take(PAGE_SIZE).cloned().collect();
            if names.len() < PAGE_SIZE {
                listings.remove(&kind);
            }
            names
        };
        let paths: Vec<_> = names.iter().map(|name| format!("{folder}/{name}")).collect();
        let entries = try_join_all(paths.iter().map(|path| self.fetch(path))).await?;
        let next = names.get(PAGE_SIZE - 1).cloned();
        Ok(Page {
            entries: names
                .into_iter()
                .zip(entries)
                .filter_map(|(name, entry)| Some((name, entry?)))
                .collect(),
            next,
        })
    }
}

impl ZooKeeper {
    fn path(&self, key: &Key) -> String {
        format!("{}/{}/{}", self.root, key.kind.as_str(), key.name)
    }

    fn version_path(&self, version: &Version) -> String {
        format!("{}/versions/{}", self.root, version.0)
    }

    async fn fetch(&self, path: &str) -> StoreResult<Option<Entry>> {
        let mut superseded = None;
        loop {
            let Some((head, _)) = found(self.client.get_data(path).await)? else { return Ok(None) };
            let mut entry = unpack(&head)?;
            if head.len() < HEAD {
                return Ok(Some(entry));
            }
            if let Some((tail, _)) = found(self.client.get_data(&self.version_path(&entry.version)).await)? {
                entry.value.extend(tail);
                return Ok(Some(entry));
            }
            if superseded.replace(entry.version.clone()) == Some(entry.version) {
                return Err(StoreError::Denied(format!(
                    "a part of {path} was deleted; delete that node too"
                )));
            }
        }
    }

    /// Records share these, so that none is left behind by a record that is removed.
    fn creation_counter(&self, key: &Key) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, key.name.as_bytes());
        format!("{}/versions/created-{}", self.root, digest.as_ref()[0] % CREATION_COUNTERS)
    }

    async fn try_write(&self, write: &Write<'_>, head: &[u8], tail: Option<&[u8]>) -> StoreResult<Attempt> {
        let (path, next) = (self.path(write.key), write.next.map(|next| self.version_path(&next.version)));
        let counter = self.creation_counter(write.key);
        let mut steps = self.client.new_multi_writer();
        let gate = format!("{}/{}", self.root, if write.is_claim { "open" } else { "life" });
        steps.add_check_version(&gate, -1).map_err(failure)?;
        if let Some(expected) = write.expected {
            // The counter is read before the record.
            let reads =
                (self.client.sync("/"), self.client.check_stat(&counter), self.client.get_data(&path));
            let (synced, created, stored) = tokio::join!(reads.0, reads.1, reads.2);
            synced.map_err(failure)?;
            let is_expected =
                |(data, _): &(Vec<u8>, _)| data.starts_with(format!("{} ", expected.0).as_bytes());
            let Some((_, node)) = found(stored)?.filter(is_expected) else {
                return Ok(Attempt::Done(WriteOutcome::Conflict));
            };
            let Some(created) = created.map_err(failure)? else { return Ok(Attempt::Unprepared) };
            steps.add_check_version(&counter, created.version).map_err(failure)?;
            steps.add_delete(&self.version_path(expected), None).map_err(failure)?;
            match next {
                Some(_) => steps.add_set_data(&path, head, Some(node.version)),
                None => steps.add_delete(&path, Some(node.version)),
            }
        } else {
            steps
                .add_set_data(&counter, &[], None)
                .and_then(|()| steps.add_create(&path, head, &self.creation))
        }
        .map_err(failure)?;
        let sent_ahead = next.as_ref().zip(tail);
        if let Some((next, tail)) = sent_ahead {
            if found(self.client.create(next, tail, &self.creation).await)?.is_none() {
                return Ok(Attempt::Unprepared);
            }
        } else if let Some(next) = &next {
            steps.add_create(next, &[], &self.creation).map_err(failure)?;
        }
        let attempt = match steps.commit().await {
            Ok(_) => return Ok(Attempt::Done(WriteOutcome::Written)),
            Err(MultiWriteError::OperationFailed { index, source }) => match source {
                Error::NoNode if write.expected.is_some() && matches!(index, 2 | 3) => {
                    Attempt::Done(WriteOutcome::Conflict)
                }
                Error::NoNode => Attempt::Unprepared,
                Error::NodeExists => Attempt::Done(WriteOutcome::Conflict),
                Error::BadVersion => Attempt::Overtaken,
                other => return Err(failure(other)),
            },
            Err(error) => return Err(failure(error.into())),
        };
        if let Some((next, _)) = sent_ahead {
            found(self.client.delete(next, None).await)?;
        }
        Ok(attempt)
    }

    /// Makes the folders and the node `life`. Once that is old enough by the leader's clock, which stamps each
    /// change to it, this makes the node `open`, and returns true.
    async fn prepare(&self, key: &Key) -> StoreResult<bool> {
        let kinds = [Kind::Lease, Kind::Lock, Kind::Run, Kind::State].map(Kind::as_str);
        let make =
            async |name: &str| self.client.mkdir(&format!("{}/{name}", self.root), &self.creation).await;
        for name in kinds.into_iter().chain(["versions", "life"]) {
            make(name).await.map_err(failure)?;
        }
        self.client.mkdir(&self.creation_counter(key), &self.creation).await.map_err(failure)?;
        let life = self.client.set_data(&format!("{}/life", self.root), &[], None).await.map_err(failure)?;
        let is_old = u64::try_from(life.mtime - life.ctime)
            .is_ok_and(|age| Duration::from_millis(age) >= LONGEST_LEASE);
        if is_old {
            make("open").await.map_err(failure)?;
        }
        Ok(is_old)
    }
}

/// A server that has reached `maxClientCnxns` hangs up without a word, just like one that expects TLS. But it
/// does so before the client has said anything.
async fn start_first_session(
    connector: impl Fn() -> Connector,
    address: &Address,
    host: &Host,
) -> StoreResult<Result<(Client, BoxFuture<'static, ()>), Error>> {
    let mut tries = 0;
    loop {
        let started = start_session(connector(), address, host).await;
        tries += 1;
        if !matches!(
            started,
            Ok(Err(Error::NoHosts | Error::ConnectionLoss)) | Err(StoreError::Unavailable(_))
        ) {
            return started;
        }
        let mut probe = dial::tcp(host).await?;
        if tokio::time::timeout(HANG_UP, probe.read_u8()).await.is_ok() {
            return Err(StoreError::NotReady(
                "it hangs up at once; check its maxClientCnxns, and any proxy".into(),
            ));
        } else if tries == 3 {
            return started;
        }
    }
}

/// The client, and the tunnel that must be polled for it to work.
async fn start_session(
    connector: Connector,
    address: &Address,
    host: &Host,
) -> StoreResult<Result<(Client, BoxFuture<'static, ()>), Error>> {
    let (endpoint, mut tunnel) = match address.tls != Tls::Off {
        true => tunnel::open(address, host).await?,
        false => (host.to_string(), std::future::pending().boxed()),
    };
    let client = tokio::select! {
        client = connector.connect(&endpoint) => client,
        () = &mut tunnel => Err(Error::NoHosts),
    };
    Ok(client.map(|client| (client, tunnel)))
}

fn found<T>(answer: Result<T, Error>) -> StoreResult<Option<T>> {
    match answer {
        Err(Error::NoNode) => Ok(None),
        answer => answer.map(Some).map_err(failure),
    }
}

fn failure(error: Error) -> StoreError {
    match error {
        Error::NoAuth | Error::AuthFailed => {
            StoreError::Denied("authentication failed; check the user and the password".into())
        }
        Error::InvalidAcl | Error::BadArguments(_) | Error::QuotaExceeded => {
            StoreError::Denied(error.to_string())
        }
        Error::NoHosts => StoreError::Unavailable(
            "cannot connect; check the address, that the server runs, and whether it needs TLS".into(),
        ),
        _ => StoreError::Unknown(error.to_string()),
    }
}
