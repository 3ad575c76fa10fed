//! PostgreSQL 12 or later: one table with a versioned row for each record, and LISTEN and NOTIFY.

mod login;
mod url;

use std::error::Error as _;
use std::pin::pin;
use std::sync::Arc;

use futures::future::{BoxFuture, Either, join3, maybe_done, select};
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Error, Row};

use super::server::subscriptions::{Subscriptions, notice};
use super::server::{Address, Backend, Host, LONGEST_LEASE, StoreResult, Write, WriteOutcome, pack};
use super::{Change, Entry, Key, Kind, PAGE_SIZE, Page, StoreError, Version};

/// A row of kind `life` says since when the data has been whole. Its name is the table's oid, which a restored
/// dump changes, and its version is the server's start time, which a restart or a promotion changes.
const TABLE_ID: &str = "'singleton_v1'::regclass::oid::text";
const START: &str = "extract(epoch FROM pg_postmaster_start_time())::text";
/// Its value is the transaction that wrote it, which no longer matches once the row has been copied from a dump.
const THIS_TRANSACTION: &str = "(txid_current() % 4294967296)::text::json";
/// Release 0.1.0 wrote no transaction. Its row is trusted unless the table has been truncated.
const IS_ORIGINAL: &str = "(life.value::text = life.xmin::text OR life.value::text = 'null' \
    AND pg_relation_filenode('singleton_v1') = 'singleton_v1'::regclass::oid)";
/// A server that has replayed a log may have been a standby until a moment ago.
const SERVING_SINCE: &str =
    "CASE WHEN pg_last_wal_replay_lsn() IS NULL THEN pg_postmaster_start_time() ELSE now() END";
const NOTHING_DROPPED: &str = "current_setting('track_counts')::bool \
    AND pg_stat_get_tuples_deleted('pg_class'::regclass) + pg_stat_get_tuples_deleted('pg_database'::regclass) = 0";
const TABLE: &str = "CREATE TABLE IF NOT EXISTS singleton_v1 (kind text, name text, version text NOT NULL, \
    value json NOT NULL, updated_at timestamptz NOT NULL, PRIMARY KEY (kind, name))";
/// Users who each have a schema would each get a table, and all hold the same lock. A search path that the URL
/// sets is the user's word on which table is meant.
const REFUSE_SECOND_TABLE: &str = "DO $$ DECLARE other text := (SELECT min(relnamespace::regnamespace::text) \
    FROM pg_class WHERE relname = 'singleton_v1' AND NOT pg_table_is_visible(oid)); BEGIN \
    IF other IS NOT NULL AND (SELECT source FROM pg_settings WHERE name = 'search_path') <> 'client' THEN \
    RAISE invalid_schema_name USING MESSAGE = format('the table singleton_v1 is in schema %s, which this user \
    does not search; add options=-csearch_path%%3D%s to the URL to share its locks, or name another schema \
    there to keep them apart', other, other); END IF; END $$";
/// Nothing is set for longer than a transaction, as a pooler may hand the session to the application next.
///
/// No setting bounds a commit's wait for a synchronous standby. But a commit that notifies holds a lock for
/// which all others wait, so `lock_timeout` leaves one blocked backend however many clients give up.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s'; \
    SET LOCAL statement_timeout = '10s'; SET LOCAL idle_in_transaction_session_timeout = '30s'; \
    SELECT set_config('synchronous_commit', 'on', true) \
    WHERE current_setting('synchronous_commit') IN ('off', 'local')";

pub struct Postgres {
    client: Client,
    /// Keeps the three requests of a transaction together.
    sending: Mutex<()>,
    subscriptions: Arc<Subscriptions>,
}

impl Backend for Postgres {
    const NAME: &str = "PostgreSQL";
    const PORT: u16 = 5432;

    fn address(url: &str) -> Result<Address, String> {
        url::address(url, Self::PORT, |name| std::env::var(name).ok())
    }

    async fn connect(address: &Address, host: &Host) -> StoreResult<(Self, BoxFuture<'static, ()>)> {
        let (client, messages) = login::log_in(address, host).await?;
        let postgres = Self { client, sending: Mutex::default(), subscriptions: Arc::default() };
        let subscriptions = postgres.subscriptions.clone();
        let driver = messages.try_for_each(move |message| {
            if let AsyncMessage::Notification(notice) = message {
                subscriptions.publish(notice.channel(), notice.payload().as_bytes());
            }
            std::future::ready(Ok(()))
        });
        let driver = driver.map(drop).boxed();
        let Either::Left((prepared, driver)) = select(postgres.prepare(address).boxed(), driver).await else {
            return Err(StoreError::Unavailable("it closed the connection".into()));
        };
        prepared.map(|()| (postgres, driver))
    }

    async fn read(&self, key: &Key) -> StoreResult<Option<Entry>> {
        let query = "SELECT version, value::text FROM singleton_v1 WHERE kind = $1 AND name = $2";
        self.query(query, &[key.kind.as_str(), &key.name]).await?.first().map(entry).transpose()
    }

    async fn write(&self, write: &Write<'_>) -> StoreResult<WriteOutcome> {
        let outcome = self.try_write(write).await?;
        if outcome != WriteOutcome::TooEarly {
            return Ok(outcome);
        }
        let mark = format!(
            "INSERT INTO singleton_v1 AS life VALUES ('life', {TABLE_ID}, {START}, {THIS_TRANSACTION}, now()) \
             ON CONFLICT (kind, name) DO UPDATE SET version = {START}, value = {THIS_TRANSACTION}, \
             updated_at = CASE WHEN {IS_ORIGINAL} THEN {SERVING_SINCE} ELSE now() END \
             WHERE life.version <> {START} OR NOT {IS_ORIGINAL}"
        );
        self.query(&mark, &[]).await?;
        self.try_write(write).await
    }

    async fn watch(&self, key: &Key) -> StoreResult<BoxStream<'static, Change>> {
        let channel = &channel(key);
        let listen = |idle: Vec<String>| async move {
            let cancellations: String = idle.iter().map(|idle| format!("UNLISTEN {idle}; ")).collect();
            self.in_transaction(self.client.batch_execute(&format!("{cancellations}LISTEN {channel}"))).await
        };
        self.subscriptions.follow(channel, listen).await
    }

    async fn list(&self, kind: Kind, cursor: Option<&str>) -> StoreResult<Page> {
        let query = format!(
            "SELECT version, value::text, name FROM singleton_v1 WHERE kind = $1 AND name > $2 \
             ORDER BY name LIMIT {PAGE_SIZE}"
        );
        let rows = self.query(&query, &[kind.as_str(), cursor.unwrap_or_default()]).await?;
        let entries = rows.iter().map(|row| Ok((row.try_get(2).map_err(failure)?, entry(row)?)));
        let entries: Vec<(String, _)> = entries.collect::<StoreResult<_>>()?;
        Ok(Page { next: entries.get(PAGE_SIZE - 1).map(|(name, _)| name.clone()), entries })
    }

    async fn lossy_setting(&self) -> StoreResult<Option<String>> {
        let [syncs, is_logged] = self
            .flags(
                "SELECT current_setting('fsync')::bool, relpersistence = 'p' FROM pg_class \
                 WHERE oid = 'singleton_v1'::regclass",
                &[],
            )
            .await?;
        let unlogged = (!is_logged).then_some("the table singleton_v1 is UNLOGGED (set it to LOGGED)");
        Ok((!syncs).then_some("fsync is off (set it to on)").or(unlogged).map(Into::into))
    }
}

impl Postgres {
    async fn prepare(&self, address: &Address) -> StoreResult<()> {
        let survey = "SELECT pg_is_in_recovery() OR $1 = 'read-write' AND current_setting('transaction_read_only')::bool, \
                      to_regclass('singleton_v1') IS NOT NULL";
        match self.flags(survey, &[address.parameter("target_session_attrs").unwrap_or_default()]).await? {
            [true, _] => {
                Err(StoreError::Unavailable("it is a standby or read-only; name the primary".into()))
            }
            [_, true] => Ok(()),
            // The lock is there because two first users can both pass IF NOT EXISTS.
            _ => {
                let create = format!(
                    "SELECT pg_advisory_xact_lock(hashtext('singleton_v1')); {REFUSE_SECOND_TABLE}; {TABLE}; \
                     INSERT INTO singleton_v1 VALUES ('life', {TABLE_ID}, {START}, {THIS_TRANSACTION}, \
                     CASE WHEN {NOTHING_DROPPED} THEN {SERVING_SINCE} ELSE now() END) ON CONFLICT DO NOTHING"
                );
                self.in_transaction(self.client.batch_execute(&create)).await
            }
        }
    }

    async fn try_write(
        &self,
        &Write { key, expected, next, is_claim }: &Write<'_>,
    ) -> StoreResult<WriteOutcome> {
        let this_row = "kind = $1 AND name = $2 AND version = $3 AND (TABLE allowed)";
        let change = match (expected, next) {
            (_, None) => format!("DELETE FROM singleton_v1 WHERE {this_row}"),
            (Some(_), _) => {
                format!(
                    "UPDATE singleton_v1 SET version = $4, value = $5::json, updated_at = now() WHERE {this_row}"
                )
            }
            (None, _) => "INSERT INTO singleton_v1 SELECT $1, $2, $4, $5::json, now() WHERE (TABLE allowed) \
                          ON CONFLICT DO NOTHING"
                .into(),
        };
        let statement = format!(
            "WITH allowed AS (SELECT NOT {is_claim} OR EXISTS (SELECT FROM singleton_v1 life WHERE kind = 'life' \
             AND {IS_ORIGINAL} \
             AND name = {TABLE_ID} AND version = {START} AND updated_at <= now() - interval '{} s')), \
             changed AS ({change} RETURNING pg_notify($6, $7)::text) \
             SELECT (TABLE allowed), EXISTS (TABLE changed)",
            LONGEST_LEASE.as_secs()
        );
        let text =
            |bytes| str::from_utf8(bytes).map_err(|_| StoreError::Denied(format!("{key} is not JSON")));
        let (version, value) = next.map_or(("", &[][..]), |next| (&next.version.0, &next.value));
        let (expected, packed) = (expected.map_or("", |version| &version.0), next.map(pack));
        let (channel, notice) = (channel(key), text(notice(key, packed.as_deref()))?);
        let arguments = [key.kind.as_str(), &key.name, expected, version, text(value)?, &channel, notice];
        Ok(match self.flags(&statement, &arguments).await? {
            [false, _] => WriteOutcome::TooEarly,
            [_, false] => WriteOutcome::Conflict,
            _ => WriteOutcome::Written,
        })
    }

    /// Takes one round trip, and leaves no prepared statement behind.
    async fn query(&self, statement: &str, arguments: &[&str]) -> StoreResult<Vec<Row>> {
        let typed: Vec<_> = arguments.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
        self.in_transaction(self.client.query_typed(statement, &typed)).await
    }

    /// `request` must send all that it has to when it is first polled, so that this takes one round trip.
    async fn in_transaction<T>(&self, request: impl Future<Output = Result<T, Error>>) -> StoreResult<T> {
        let requests = join3(self.client.batch_execute(BEGIN), request, self.client.batch_execute("COMMIT"));
        let mut requests = pin!(maybe_done(requests));
        {
            let _turn = self.sending.lock().await;
            let _ = futures::poll!(&mut requests);
        }
        requests.as_mut().await;
        let (begun, answer, committed) = requests.take_output().expect("it has just ended");
        begun.and(answer).and_then(|answer| committed.map(|()| answer)).map_err(failure)
    }

    /// For a statement that returns one row of two booleans.
    async fn flags(&self, statement: &str, arguments: &[&str]) -> StoreResult<[bool; 2]> {
        let rows = self.query(statement, arguments).await?;
        let row = rows.first().ok_or_else(|| StoreError::Unknown("it answered with no row".into()))?;
        Ok([row.try_get(0).map_err(failure)?, row.try_get(1).map_err(failure)?])
    }
}

fn entry(row: &Row) -> StoreResult<Entry> {
    let text = |column| row.try_get::<_, String>(column).map_err(failure);
    Ok(Entry { version: Version(text(0)?), value: text(1)?.into() })
}

/// An identifier of at most 63 bytes, which needs no quotes.
fn channel(key: &Key) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, key.to_string().as_bytes());
    digest.as_ref()[..16].iter().fold("singleton_".into(), |name, byte| format!("{name}{byte:02x}"))
}

fn with_cause(error: &Error) -> String {
    error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"))
}

fn failure(error: Error) -> StoreError {
    let Some(refusal) = error.as_db_error() else { return StoreError::Unknown(with_cause(&error)) };
    let (code, message) = (refusal.code().code(), refusal.message().to_owned());
    match code.get(..2) {
        // A session can be ended after its commit, while it waits for a standby.
        _ if refusal.parsed_severity() != Some(Severity::Error) => StoreError::Unknown(message),
        // The table was dropped, and the next connection makes it again.
        _ if code == "42P01" => StoreError::Unavailable(message),
        _ if matches!(code, "25006" | "53100") => {
            StoreError::Denied(format!("it takes no writes: {message}"))
        }
        _ if code == "55P03" => StoreError::Unavailable(format!(
            "{message}; look for a blocked session, or a synchronous standby that is missing"
        )),
        Some("22" | "3F" | "42") => StoreError::Denied(message),
        Some("25" | "40" | "53" | "55") => StoreError::Unavailable(message),
        _ => StoreError::Unknown(message),
    }
}
