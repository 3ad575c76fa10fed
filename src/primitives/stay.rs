//! One caller's stay in one record, from waiting to leaving. Locks and runs share it.

use std::time::Duration;

use serde_json::Value;

use super::patience::{Outlook, Patience};
use super::{Client, Error, Options};
use crate::clock;
use crate::lease::{Admission, Grant, Holder, Member, Observation, Reason, Record, Role, Version};
use crate::store::{Key, Session, StoreError};

/// How long to try to leave. After that the record expires by itself.
const DEPARTURE: Duration = Duration::from_secs(3);

/// A caller that finds the record free, and is gone again by then, never opens a watch.
const SHORT_STAY: Duration = Duration::from_millis(250);

/// Dropping it leaves the record in the background.
pub(super) struct Stay {
    /// Present until it leaves.
    session: Option<Session>,
    patience: Patience,
    pub client: Client,
    pub subject: String,
    pub id: String,
    /// The note to store with a release.
    pub parting_note: Option<Value>,
}

impl Stay {
    pub fn new(client: &Client, key: Key, subject: String, options: &Options) -> Result<Self, Error> {
        options.check()?;
        let id = format!("{:x}", clock::random_id());
        let me = Member { name: client.identity.to_string(), uid: id.clone(), ..Default::default() };
        let admission = Admission::Queue { duration: options.lease };
        Ok(Self {
            session: Some(Session::new(client.store.clone(), key, me, admission).watching_after(SHORT_STAY)),
            patience: Patience::new(subject.clone(), clock::now(), options.wait),
            client: client.clone(),
            subject,
            id,
            parting_note: None,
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
    pub fn check_patience(&mut self, trouble: Option<&StoreError>) -> Result<(), Error> {
        let is_vacant = self.is_vacant();
        let Some(session) = &self.session else { return Ok(()) };
        let outlook = Outlook {
            has_read: session.has_read(),
            occupied: session.record().filter(|record| !is_vacant && !self.holds(record)),
            trouble: trouble.or(session.trouble()),
        };
        self.patience.check(clock::now(), clock::wall_ms(), &outlook)
    }

    /// Waits until anything may have changed. `was_vacant` is what the caller last acted on.
    pub async fn advance(&mut self, was_vacant: bool) {
        let is_contended = |record: &Record| record.holder != Holder::Free || !record.line.is_empty();
        if self.session().record().is_some_and(is_contended) {
            self.session().watch_now();
        }
        let vacancy = self.session().vacant_at().filter(|_| !was_vacant);
        let wake = vacancy.into_iter().chain(self.patience.next_wake(clock::now())).min();
        tokio::select! {
            biased;
            () = self.session().advance() => {}
            () = clock::sleep_until(wake) => {}
        }
    }

    /// Releases or dequeues. The work must have stopped. Returns the record as it was then left.
    pub async fn leave(mut self) -> Result<Option<Record>, Error> {
        let departure = self.departure();
        departure.expect("a stay leaves once").await
    }

    fn departure(&mut self) -> Option<impl Future<Output = Result<Option<Record>, Error>> + use<>> {
        let mut session = self.session.take()?;
        session.set_note(self.parting_note.take());
        let (pending, subject) = (self.client.departures.subscribe(), self.subject.clone());
        Some(async move {
            let _pending = pending;
            match session.close(Reason::Exited, DEPARTURE).await {
                true => Ok(session.record().cloned()),
                false => {
                    Err(session.trouble().cloned().unwrap_or(StoreError::silent(subject, DEPARTURE)).into())
                }
            }
        })
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        if let (Some(departure), Ok(runtime)) = (self.departure(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(departure);
        }
    }
}
