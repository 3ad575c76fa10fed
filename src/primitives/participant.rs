//! One caller's part in one lease record, from waiting to releasing. Locks and runs share it.

use std::time::Duration;

use serde_json::Value;

use super::priority::PriorityStore;
use super::wait_policy::{WaitPolicy, WaitStatus};
use super::{Client, Error, Options};
use crate::clock;
use crate::lease::{Admission, Grant, Holder, Member, Observation, Reason, Record, Role, Version};
use crate::store::{Key, Kind, Session, StoreError};

/// How long to try to leave. After that the record expires by itself.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// A caller that finds the record free, and is gone again by then, never opens a watch.
const WATCH_DELAY: Duration = Duration::from_millis(250);

/// Dropping it leaves the record in the background.
pub(super) struct Participant {
    /// Present until it leaves.
    session: Option<Session>,
    wait_policy: WaitPolicy,
    /// Callers of a key have no queue that would limit how many of them watch, so on some stores none does.
    polls: bool,
    pub client: Client,
    pub subject: String,
    pub id: String,
    /// The note to store with a release.
    pub release_note: Option<Value>,
}

impl Participant {
    pub fn new(client: &Client, key: Key, subject: String, options: &Options) -> Result<Self, Error> {
        options.check()?;
        let id = format!("{:x}", clock::random_id());
        let me = Member { name: client.identity.to_string(), uid: id.clone(), ..Default::default() };
        let admission = Admission::Queue { duration: options.lease };
        let limits = client.store.limits();
        if let Some(longest) = limits.longest_lease.filter(|longest| options.lease > *longest) {
            return Err(StoreError::lease_too_long(options.lease, longest).into());
        }
        let store =
            if key.kind == Kind::Lock { PriorityStore::new(client, &key, &id) } else { client.store.clone() };
        let polls = key.kind == Kind::Run && limits.has_few_connections;
        Ok(Self {
            session: Some(Session::new(store, key, me, admission).watching_after(WATCH_DELAY)),
            wait_policy: WaitPolicy::new(subject.clone(), clock::now(), options.wait),
            client: client.clone(),
            subject,
            id,
            release_note: None,
            polls,
        })
    }

    pub fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("only leaving takes the session, and that consumes the stay")
    }

    /// The grant, once a claim has succeeded.
    pub fn granted(&mut self) -> Option<Grant> {
        match self.session().role() {
            Role::Active(grant) => return Some(grant),
            // The term ended before any work began.
            Role::Demoting(..) => self.session().handle_stopped(),
            Role::Standby => {}
        }
        None
    }

    /// For a new holder, which may have waited without a watch.
    pub fn watch_soon(&mut self) {
        self.session().watch_within(WATCH_DELAY);
    }

    /// Whether the record is free, or its holder is certain to have stopped.
    pub fn is_vacant(&mut self) -> bool {
        self.session().vacant_at().is_none_or(|vacant_at| vacant_at <= clock::now())
    }

    /// Takes in what a read outside the session found, during which the session was not advanced.
    pub fn observe(&mut self, found: Option<(Record, Version)>) {
        let seen = found
            .map_or(Observation::Missing, |(record, version)| Observation::Found(record.into(), version));
        self.session().handle_read(seen);
    }

    /// Whether the record names this caller as its holder.
    pub fn holds(&self, record: &Record) -> bool {
        record.member().is_some_and(|member| member.uid == self.id)
    }

    /// Fails if it is time to give up. `trouble` is that of a request outside the session.
    pub fn check_wait(&mut self, trouble: Option<&StoreError>) -> Result<(), Error> {
        let is_vacant = self.is_vacant();
        let Some(session) = &self.session else { return Ok(()) };
        let status = WaitStatus {
            has_read: session.has_read(),
            occupied: session.record().filter(|record| !is_vacant && !self.holds(record)),
            queued_at_token: session
                .record()
                .filter(|record| record.line.first().is_some_and(|first| first.uid != self.id))
                .map(|record| record.token),
            trouble: trouble.or(session.trouble()),
        };
        self.wait_policy.check(clock::now(), clock::wall_ms(), &status)?;
        if let Some(trouble) = self.wait_policy.news(clock::now(), status.trouble) {
            tracing::warn!("still waiting for {}: {trouble}", self.subject);
        }
        Ok(())
    }

    /// Waits until anything may have changed. `was_vacant` is what the caller last acted on.
    pub async fn advance(&mut self, was_vacant: bool) {
        let is_contended = |record: &Record| record.holder != Holder::Free || !record.line.is_empty();
        if self.session().record().is_some_and(is_contended) {
            let interval =
                self.polls.then(|| self.wait_policy.run_poll_interval(clock::now(), clock::random_id()));
            match interval.or(self.session().poll_interval()) {
                Some(interval) => {
                    let interval = self.wait_policy.before_deadline(clock::now(), interval);
                    self.session().poll_after(interval);
                }
                None => self.session().watch_now(),
            }
        }
        let vacancy = self.session().vacant_at().filter(|_| !was_vacant);
        let wake = vacancy.into_iter().chain(self.wait_policy.next_wake(clock::now())).min();
        tokio::select! {
            biased;
            () = self.session().advance() => {}
            () = clock::sleep_until(wake) => {}
        }
    }

    /// Releases or dequeues. The work must have stopped. Returns the record as it was then left.
    pub async fn leave(mut self) -> Result<Option<Record>, Error> {
        let release = self.release();
        release.expect("a participant leaves once").await
    }

    fn release(&mut self) -> Option<impl Future<Output = Result<Option<Record>, Error>> + use<>> {
        let mut session = self.session.take()?;
        session.set_note(self.release_note.take());
        let (pending, subject) = (self.client.pending_releases.subscribe(), self.subject.clone());
        Some(async move {
            let _pending = pending;
            match session.close(Reason::Exited, RELEASE_TIMEOUT).await {
                true => Ok(session.record().cloned()),
                false => Err(session
                    .trouble()
                    .cloned()
                    .unwrap_or(StoreError::silent(subject, RELEASE_TIMEOUT))
                    .into()),
            }
        })
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        if let (Some(release), Ok(runtime)) = (self.release(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(release);
        }
    }
}
