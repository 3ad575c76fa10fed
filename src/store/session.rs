//! Carries an [`Elector`]'s requests to a store, and the store's news back.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::{Change, Entry, Key, Store, StoreError, Version};
use crate::clock;
use crate::lease::{
    Admission, Backoff, Elector, Member, Moment, Observation, Outcome, Packet, Reason, Record, Request, Role,
};

/// A watch that has not reported a version which we know to exist is replaced after this long.
const WATCH_SILENCE: Duration = Duration::from_secs(2);
const WATCH_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_REWATCH: Duration = Duration::from_millis(50);
const SLOWEST_REWATCH: Duration = Duration::from_secs(2);

/// A connection is closed between two reads that are at least this far apart.
const IDLE: Duration = Duration::from_millis(250);

type Answer = Result<Answered, StoreError>;

enum Answered {
    Read(Option<Entry>),
    Written(Version),
}

/// One participant's connection to one record. It has no task of its own: the owner calls
/// [`advance`](Self::advance) in a loop, and follows the [`role`](Self::role) after each call.
///
/// The agent, the controller's election and the primitives all drive the protocol through this type. A method
/// without a comment is the [`Elector`]'s of the same name, at the present time.
pub struct Session {
    elector: Elector,
    store: Arc<dyn Store>,
    key: Key,
    request: Option<BoxFuture<'static, Answer>>,
    changes: BoxStream<'static, Change>,
    is_watching: bool,
    last_watched: Option<Version>,
    rewatch_at: Option<Moment>,
    /// When to read, in place of a watch.
    poll_at: Option<Moment>,
    trouble: Option<StoreError>,
}

impl Session {
    pub fn new(store: Arc<dyn Store>, key: Key, me: Member, admission: Admission) -> Self {
        Self {
            elector: Elector::new(me, clock::random_id(), admission),
            changes: follow(store.clone(), key.clone()),
            store,
            key,
            request: None,
            is_watching: true,
            last_watched: None,
            rewatch_at: None,
            poll_at: None,
            trouble: None,
        }
    }

    /// Puts the watch off for `span`, or until [`watch_now`](Self::watch_now): a short stay needs none.
    #[must_use]
    pub fn watching_after(self, span: Duration) -> Self {
        Self {
            changes: stream::pending().boxed(),
            rewatch_at: Some(clock::now() + span),
            is_watching: false,
            ..self
        }
    }

    pub fn watch_now(&mut self) {
        if !self.is_watching {
            self.rewatch();
        }
    }

    pub fn watch_within(&mut self, span: Duration) {
        if !self.is_watching {
            self.rewatch_at.get_or_insert(clock::now() + span);
        }
    }

    /// Drops the watch, and reads the record `interval` after the latest answer. The owner calls this again
    /// before each [`advance`](Self::advance), or [`watch_now`](Self::watch_now) to go back.
    pub fn poll_after(&mut self, interval: Duration) {
        (self.changes, self.rewatch_at, self.is_watching) = (stream::pending().boxed(), None, false);
        self.poll_at.get_or_insert(clock::now() + interval);
    }

    pub fn poll_interval(&self) -> Option<Duration> {
        self.elector.poll_interval(clock::now())
    }

    fn rewatch(&mut self) {
        (self.rewatch_at, self.poll_at, self.is_watching) = (None, None, true);
        self.changes = follow(self.store.clone(), self.key.clone());
    }

    pub fn me(&self) -> &Member {
        self.elector.me()
    }

    pub fn role(&mut self) -> Role {
        self.elector.role(clock::now())
    }

    pub fn record(&self) -> Option<&Record> {
        self.elector.record()
    }

    pub fn has_read(&self) -> bool {
        self.elector.has_read()
    }

    pub fn vacant_at(&self) -> Option<Moment> {
        self.elector.vacant_at()
    }

    pub fn other_holder(&self) -> Option<&Member> {
        self.elector.other_holder()
    }

    pub fn has_left(&self) -> bool {
        self.elector.has_left()
    }

    pub fn set_willing(&mut self, willing: bool) {
        self.elector.set_willing(willing);
    }

    pub fn set_note(&mut self, note: Option<serde_json::Value>) {
        self.elector.set_note(note);
    }

    pub fn handle_serving(&mut self) {
        self.elector.handle_serving(clock::now());
    }

    pub fn resign(&mut self, reason: Reason) {
        self.elector.resign(reason);
    }

    pub fn leave(&mut self, reason: Reason) {
        self.elector.leave(reason);
    }

    pub fn handle_stopped(&mut self) {
        self.elector.handle_stopped();
    }

    pub fn handle_read(&mut self, seen: Observation) {
        self.elector.handle_read(clock::now(), seen);
    }

    pub fn handle_packet(&mut self, packet: &Packet) -> Option<Packet> {
        self.elector.handle_packet(clock::now(), packet)
    }

    pub fn poll_packet(&mut self) -> Option<(SocketAddr, Packet)> {
        self.elector.poll_packet(clock::now())
    }

    /// Releases the record or leaves its queue, and says whether that was done within `limit`. The work must
    /// have stopped.
    pub async fn close(&mut self, reason: Reason, limit: Duration) -> bool {
        self.leave(reason);
        self.handle_stopped();
        let left = async {
            while !self.has_left() {
                self.advance().await;
            }
        };
        tokio::time::timeout(limit, left).await.is_ok()
    }

    /// Why the latest request failed or the record cannot be used, if so.
    pub fn trouble(&self) -> Option<&StoreError> {
        self.trouble.as_ref()
    }

    /// Waits until anything may have changed. It is safe to cancel.
    pub async fn advance(&mut self) {
        if let Some(request) = self.elector.poll_request(clock::now(), clock::wall_ms()) {
            // Nothing is sent until the next call, by when the owner has seen a grant that this shortens.
            self.request = Some(send(self.store.clone(), self.key.clone(), request).boxed());
            return;
        }
        let wake = self.elector.next_wake(clock::now());
        let is_far = |at: Moment| at >= clock::now() + IDLE;
        if self.request.is_none() && self.poll_at.is_some_and(is_far) && wake.is_none_or(is_far) {
            self.store.disconnect_if_idle();
        }
        tokio::select! {
            biased;
            Some(answer) = OptionFuture::from(self.request.as_mut()) => self.handle_answer(answer),
            Some(change) = self.changes.next() => self.handle_change(change),
            () = clock::sleep_until(wake) => {}
            () = clock::sleep_until(self.rewatch_at) => self.rewatch(),
            () = clock::sleep_until(self.poll_at), if self.request.is_none() => {
                self.poll_at = None;
                self.elector.refresh(clock::now());
            }
        }
    }

    fn handle_answer(&mut self, answer: Answer) {
        (self.request, self.poll_at) = (None, None);
        self.trouble = answer.as_ref().err().filter(|error| **error != StoreError::Conflict).cloned();
        let outcome = match answer {
            Ok(Answered::Read(entry)) => Outcome::Read(self.decode(entry)),
            Ok(Answered::Written(version)) => Outcome::Written(version),
            Err(StoreError::Conflict) => Outcome::Conflict,
            Err(StoreError::Denied(_) | StoreError::Unavailable(_) | StoreError::NotReady(_)) => {
                Outcome::Refused
            }
            Err(StoreError::Unknown(_)) => Outcome::Unknown,
        };
        if let Outcome::Written(version) | Outcome::Read(Observation::Found(_, version)) = &outcome
            && self.last_watched.as_ref() != Some(version)
        {
            self.rewatch_at.get_or_insert(clock::now() + WATCH_SILENCE);
        }
        self.elector.handle_outcome(clock::now(), outcome);
    }

    fn handle_change(&mut self, change: Change) {
        self.rewatch_at = None;
        let entry = match change {
            Change::Stored(entry) => Some(entry),
            Change::Removed => None,
            Change::Unspecified => return self.elector.refresh(clock::now()),
        };
        self.last_watched = entry.as_ref().map(|entry| entry.version.clone());
        let seen = self.decode(entry);
        self.elector.handle_notification(clock::now(), seen);
    }

    fn decode(&mut self, entry: Option<Entry>) -> Observation {
        let Some(Entry { value, version }) = entry else { return Observation::Missing };
        match Record::decode(&value) {
            Ok(record) => Observation::Found(Box::new(record), version),
            Err(error) => {
                self.trouble = Some(StoreError::unreadable(&self.key, &value, error));
                Observation::Unreadable
            }
        }
    }
}

async fn send(store: Arc<dyn Store>, key: Key, request: Request) -> Answer {
    let (Request::Read { timeout } | Request::Write { timeout, .. }) = request;
    let answer = async {
        match request {
            Request::Read { .. } => store.read(&key).await.map(Answered::Read),
            Request::Write { expected, record, .. } => {
                store.swap(&key, expected.as_ref(), record.encode()).await.map(Answered::Written)
            }
        }
    };
    tokio::time::timeout(timeout, answer).await.unwrap_or_else(|_| Err(StoreError::silent(&key, timeout)))
}

/// The record's changes, from one watch after another.
fn follow(store: Arc<dyn Store>, key: Key) -> BoxStream<'static, Change> {
    let first = (None, Backoff::new(FIRST_REWATCH));
    let watches = stream::unfold(first, move |(previous, mut backoff): (Option<Moment>, Backoff)| {
        let (store, key) = (store.clone(), key.clone());
        async move {
            if let Some(began) = previous {
                if clock::now().since(began) >= 2 * WATCH_CONNECT_TIMEOUT {
                    backoff.reset();
                }
                tokio::time::sleep(backoff.next(SLOWEST_REWATCH, clock::random_id())).await;
            }
            let began = clock::now();
            let watch = tokio::time::timeout(WATCH_CONNECT_TIMEOUT, store.watch(&key)).await;
            Some((watch.ok().and_then(Result::ok), (Some(began), backoff)))
        }
    });
    watches.flat_map(|watch| stream::iter(watch).flatten()).boxed()
}
