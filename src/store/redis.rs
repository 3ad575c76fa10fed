//! Redis 6 or later: a hash for each kind of record, a script that swaps a field, and pub/sub.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};
use futures::stream::BoxStream;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, InfoDict, Msg, ProtocolVersion, PushInfo,
    RedisConnectionInfo, RedisError, cmd,
};

use super::server::subscriptions::{Subscriptions, notice};
use super::server::{
    Address, Backend, Host, LONGEST_LEASE, StoreResult, Write, WriteOutcome, dial, pack, unpack,
};
use super::{Change, Entry, Key, Kind, PAGE_SIZE, Page, StoreError};

pub struct Redis {
    connection: MultiplexedConnection,
    database: u32,
    assume_durable: bool,
    subscriptions: Arc<Subscriptions>,
}

impl Backend for Redis {
    const NAME: &str = "Redis";
    const PORT: u16 = 6379;
    const PARAMETERS: &[&str] = &["assume_durable"];

    async fn connect(address: &Address, host: &Host) -> StoreResult<(Self, BoxFuture<'static, ()>)> {
        let database = if address.path.is_empty() { Ok(0) } else { address.path.parse() };
        let database = database.map_err(|_| denied("the URL's path must be the number of a database"))?;
        let assume_durable = address.parameter("assume_durable").map_or(Ok(false), str::parse);
        let assume_durable = assume_durable.map_err(|_| denied("assume_durable must be true or false"))?;
        let login = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3);
        let login = login.set_skip_set_lib_name().set_db(database.into());
        let login = match (address.parameter("user"), address.password().map_err(StoreError::Denied)?) {
            (Some(user), Some(password)) => login.set_username(user).set_password(password),
            (None, Some(password)) => login.set_password(password),
            // As redis-cli reads it.
            (Some(password), None) => login.set_password(password),
            (None, None) => login,
        };
        let subscriptions = Arc::new(Subscriptions::default());
        let pushed = subscriptions.clone();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let config = config.set_push_sender(move |push: PushInfo| {
            if let Some(message) = Msg::from_push_info(push) {
                pushed.publish(message.get_channel_name(), message.get_payload_bytes());
            }
            Ok::<_, ()>(())
        });
        let stream = dial::stream(address, host, &[]).await?;
        let connected = MultiplexedConnection::new_with_config(&login, stream, config).await;
        let (connection, driver) = connected.map_err(|error| login_failure(&error))?;
        let redis = Self { connection, database, assume_durable, subscriptions };
        let Either::Left((replication, driver)) =
            select(redis.info("replication").boxed(), driver.boxed()).await
        else {
            return Err(StoreError::Unavailable("it closed the connection".into()));
        };
        if replication?.get::<String>("role").as_deref() != Some("master") {
            return Err(StoreError::Unavailable("it is a replica; name the primary".into()));
        }
        Ok((redis, driver))
    }

    async fn read(&self, key: &Key) -> StoreResult<Option<Entry>> {
        let packed: Option<Vec<u8>> = self.ask(cmd("HGET").arg(hash(key.kind)).arg(&key.name)).await?;
        packed.as_deref().map(unpack).transpose()
    }

    async fn write(&self, &Write { key, expected, next, is_claim }: &Write<'_>) -> StoreResult<WriteOutcome> {
        let packed = next.map(pack);
        let mut script = cmd("EVAL");
        script.arg(include_str!("redis.lua")).arg(1).arg(hash(key.kind)).arg(&key.name);
        script.arg(expected.map_or("", |version| &version.0)).arg(packed.as_deref().unwrap_or_default());
        script.arg(self.channel(key)).arg(notice(key, packed.as_deref()));
        script.arg(if is_claim { LONGEST_LEASE.as_secs() } else { 0 });
        Ok(match self.ask::<u8>(&script).await? {
            0 => WriteOutcome::Written,
            1 => WriteOutcome::Conflict,
            _ => WriteOutcome::TooEarly,
        })
    }

    async fn watch(&self, key: &Key) -> StoreResult<BoxStream<'static, Change>> {
        let (channel, mut connection) = (&self.channel(key), self.connection.clone());
        let subscribe = |idle: Vec<String>| async move {
            for idle in idle {
                connection.unsubscribe(idle).await.map_err(failure)?;
            }
            connection.subscribe(channel).await.map_err(failure)
        };
        self.subscriptions.follow(channel, subscribe).await
    }

    async fn list(&self, kind: Kind, cursor: Option<&str>) -> StoreResult<Page> {
        let mut scan = cmd("HSCAN");
        scan.arg(hash(kind)).arg(cursor.unwrap_or("0")).arg("MATCH").arg("[^#]*").arg("COUNT").arg(PAGE_SIZE);
        let (next, fields): (String, HashMap<String, Vec<u8>>) = self.ask(&scan).await?;
        let entries = fields.into_iter().map(|(name, packed)| Ok((name, unpack(&packed)?)));
        Ok(Page { entries: entries.collect::<StoreResult<_>>()?, next: (next != "0").then_some(next) })
    }

    async fn lossy_setting(&self) -> StoreResult<Option<String>> {
        if self.assume_durable {
            return Ok(None);
        }
        let mut asked = redis::pipe();
        for pattern in ["*append*", "maxmemory*"] {
            asked.cmd("CONFIG").arg("GET").arg(pattern);
        }
        match asked.query_async::<Vec<HashMap<String, String>>>(&mut self.connection.clone()).await {
            Ok(settings) => Ok(lossy_among(&settings.into_iter().flatten().collect())),
            Err(error) if error.is_io_error() => Err(failure(error)),
            Err(_) => Ok(Some(
                "CONFIG GET is refused, so appendonly, appendfsync and maxmemory-policy are unknown; allow it, \
                 or check them and add assume_durable=true to the URL"
                    .into(),
            )),
        }
    }
}

impl Redis {
    async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> StoreResult<T> {
        command.query_async(&mut self.connection.clone()).await.map_err(failure)
    }

    async fn info(&self, section: &str) -> StoreResult<InfoDict> {
        self.ask(cmd("INFO").arg(section)).await
    }

    /// Channels are common to all databases.
    fn channel(&self, key: &Key) -> String {
        format!("{}:{}:{}", hash(key.kind), self.database, key.name)
    }
}

fn hash(kind: Kind) -> String {
    format!("singleton:v1:{}", kind.as_str())
}

fn lossy_among(settings: &HashMap<String, String>) -> Option<String> {
    let value = |name: &str| settings.get(name).map_or("unknown", String::as_str);
    // The volatile policies take only keys that expire, and ours do not.
    let evicts = value("maxmemory-policy").starts_with("allkeys");
    let needs = [("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];
    let needs = needs.into_iter().chain(evicts.then_some(("maxmemory-policy", "noeviction")));
    let unmet = needs.filter(|(name, needed)| value(name) != *needed);
    let unmet: Vec<_> =
        unmet.map(|(name, needed)| format!("{name} is {} (set it to {needed})", value(name))).collect();
    (!unmet.is_empty()).then(|| unmet.join(" and "))
}

/// The server's own words are left out, because an old one repeats the command, password and all.
fn login_failure(error: &RedisError) -> StoreError {
    match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("WRONGPASS" | "NOAUTH")) => {
            denied("authentication failed; check the user and the password")
        }
        _ if error.to_string().contains("max number of clients") => {
            StoreError::NotReady("it has no room for another client; raise maxclients".into())
        }
        (_, None) => {
            StoreError::Unavailable(format!("{error}; check whether it needs TLS or a client certificate"))
        }
        _ => StoreError::Unavailable(format!(
            "it refused the login ({}); it must be Redis 6 or later, with room for a client and this database",
            error.category()
        )),
    }
}

fn failure(error: RedisError) -> StoreError {
    match error.code() {
        Some("NOAUTH" | "NOPERM" | "WRONGTYPE") => StoreError::Denied(error.to_string()),
        Some("MOVED" | "ASK") => denied("Redis Cluster is not supported; name a single primary"),
        Some("ERR") if error.to_string().contains("can't run this command") => denied(&error.to_string()),
        Some("READONLY" | "LOADING" | "BUSY" | "MASTERDOWN") => StoreError::Unavailable(error.to_string()),
        // Redis 6 wraps the errors of a script in one of its own.
        _ if ["OOM", "MISCONF", "NOREPLICAS"].iter().any(|code| error.to_string().contains(code)) => {
            denied(&format!("it takes no writes: {error}"))
        }
        _ => StoreError::Unknown(error.to_string()),
    }
}

fn denied(cause: &str) -> StoreError {
    StoreError::Denied(cause.into())
}
