use serde_json::Value;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::participant::Participant;
use super::{Access, Error, Snapshot, State, Update};
use crate::clock;
use crate::lease::{Grant, Record, Role};

/// A held lock. A task renews it, whatever the work does, until it is released or dropped.
///
/// Nothing can stop a thread from outside, so pass the [`token`](Self::token) to whatever the work changes.
#[must_use = "dropping a guard releases its lock"]
pub struct Guard {
    subject: String,
    /// A run has none.
    state: Option<State>,
    standing: watch::Receiver<Standing>,
    /// Takes a last note for the record, if there is one. Dropping it releases too.
    stop: oneshot::Sender<Option<Value>>,
    task: JoinHandle<Result<Option<Record>, Error>>,
}

/// A holder's deadlines, for callers that fence a process with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub grant: Grant,
    /// The work must stop. This is final.
    pub ending: bool,
}

impl Guard {
    pub(super) fn new(participant: Participant, grant: Grant, state: Option<State>) -> Self {
        let (report, standing) = watch::channel(Standing { grant, ending: false });
        let (stop, stopped) = oneshot::channel();
        let subject = participant.subject.clone();
        Self { subject, state, standing, stop, task: tokio::spawn(hold(participant, report, stopped)) }
    }

    /// The fencing token: higher than that of every earlier holder, and below 2^53.
    pub fn token(&self) -> u64 {
        self.standing.borrow().grant.token
    }

    /// Whether the work may go on. It reads the clock, so it is right even just after a pause.
    pub fn is_held(&self) -> bool {
        let Standing { grant, ending } = *self.standing.borrow();
        !ending && clock::now() < grant.notice_at
    }

    /// Resolves when the work must stop, which is about a fifth of a lease before anyone else can begin.
    pub async fn lost(&self) {
        let mut standing = self.standing();
        while self.is_held() {
            let notice_at = standing.borrow_and_update().grant.notice_at;
            tokio::select! {
                Ok(()) = standing.changed() => {}
                () = clock::sleep_until(Some(notice_at)) => {}
            }
        }
    }

    /// Follows each renewal.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// Reads the lock's state, and shuts every earlier holder out of it. With the store away, this returns the
    /// last value of this term, marked stale, or else tries again for as long as the lock is held.
    pub async fn read_state(&self) -> Result<Snapshot, Error> {
        self.state()?.read_while(Access::Holder(self.token()), || self.is_exclusive()).await
    }

    /// Changes the lock's state, and returns its new version. Work that is stopping may still save, until
    /// its deadline. With the store away, this tries again until then, and the change is made at most once.
    pub async fn write_state(&self, update: Update) -> Result<u64, Error> {
        if !self.is_exclusive() {
            return Err(self.loss());
        }
        self.state()?.write_while(Access::Holder(self.token()), update, || self.is_exclusive()).await
    }

    /// Whether nobody else can have begun, which stays true for a while after the notice to stop.
    pub(super) fn is_exclusive(&self) -> bool {
        clock::now() < self.standing.borrow().grant.kill_at
    }

    fn state(&self) -> Result<&State, Error> {
        let refusal = || format!("{} has a result, and no state; keep state under a lock", self.subject);
        self.state.as_ref().ok_or_else(|| Error::Invalid(refusal()))
    }

    /// Releases the lock and waits for the store's answer. After an error it expires by itself.
    pub async fn release(self) -> Result<(), Error> {
        self.release_with(None).await.map(drop)
    }

    /// The error that says that this lock was lost.
    pub fn loss(&self) -> Error {
        Error::Lost { subject: self.subject.clone() }
    }

    pub(super) async fn release_with(self, note: Option<Value>) -> Result<Option<Record>, Error> {
        let _ = self.stop.send(note);
        self.task.await.unwrap_or(Err(Error::Lost { subject: self.subject }))
    }

    /// Runs `work`, and cancels it if the lock is lost. Work that blocks its thread may still end after that.
    pub(super) async fn protect<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.lost() => Err(self.loss()),
            done = work => Ok(done),
        }
    }
}

fn hold(
    mut participant: Participant,
    report: watch::Sender<Standing>,
    mut stopped: oneshot::Receiver<Option<Value>>,
) -> impl Future<Output = Result<Option<Record>, Error>> {
    // Taken before the task first runs, so that a flush right after a drop waits for it.
    let pending = participant.client.pending_releases.subscribe();
    async move {
        let _pending = pending;
        participant.watch_soon();
        let note = loop {
            let now = match participant.session().role() {
                Role::Active(grant) => Standing { grant, ending: false },
                Role::Demoting(grant, _) => Standing { grant, ending: true },
                Role::Standby => Standing { ending: true, ..*report.borrow() },
            };
            report.send_if_modified(|standing| std::mem::replace(standing, now) != now);
            tokio::select! {
                biased;
                note = &mut stopped => break note.ok().flatten(),
                () = participant.session().advance() => {}
            }
        };
        if note.is_some() {
            participant.release_note = note;
        }
        participant.leave().await
    }
}
