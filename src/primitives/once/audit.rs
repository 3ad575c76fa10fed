//! Reading, resolving and forgetting the records of runs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Run, Turn};
use crate::clock;
use crate::lease::{Holder, Moment, Record, Timings, Version};
use crate::primitives::client::with_timeout;
use crate::primitives::{Client, Error, Options, options};
use crate::store::{Key, Kind, StoreError};

/// Its time is that of the last sweep. The cursor of an unfinished one is the key of a run with no attempt, which
/// no listing shows. No key has this name.
const SWEEP_RECORD: &str = "once.last-sweep";
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
/// A sweep delays its caller, so what is left after this long waits for the next one.
const SWEEP_BUDGET: Duration = Duration::from_secs(3);

impl Client {
    /// The key's record, or [`Error::NotFound`] if it has never run or has expired.
    pub async fn run(&self, key: &str) -> Result<Run, Error> {
        let (record, _) = self.record(&options::key(Kind::Run, key)?).await?.ok_or_else(|| never_ran(key))?;
        Run::of(&record, clock::wall_ms())?.filter(is_shown).ok_or_else(|| never_ran(key))
    }

    /// Every key's record, oldest first, without the results.
    pub async fn runs(&self) -> Result<Vec<Run>, Error> {
        let (mut runs, mut cursor) = (BTreeMap::new(), None);
        loop {
            for (_, _, mut run) in
                self.page_of_runs(&mut cursor).await?.into_iter().filter(|(.., run)| is_shown(run))
            {
                run.result = Vec::new();
                runs.insert(run.key.clone(), run);
            }
            if cursor.is_none() {
                let mut runs: Vec<_> = runs.into_values().collect();
                runs.sort_by_key(|run| run.attempts.last().map(|last| last.started_at));
                return Ok(runs);
            }
        }
    }

    /// Gives a run that has ended the outcome that an operator has established. Zero is success.
    pub async fn resolve_run(&self, key: &str, exit_code: u8) -> Result<(), Error> {
        let (name, record, version, mut run) = self.ended_run(key).await?;
        run.resolve(exit_code, &self.identity);
        let resolved = Record { note: Some(run.note()), ..record.successor() };
        with_timeout(&name, self.store.swap(&name, Some(&version), resolved.encode())).await?;
        Ok(())
    }

    /// Removes the record of a run that has ended, so that the key can run again.
    pub async fn forget_run(&self, key: &str) -> Result<(), Error> {
        let (name, _, version, _) = self.ended_run(key).await?;
        Ok(with_timeout(&name, self.store.remove(&name, &version)).await?)
    }

    /// Removes the records that have expired, and counts them.
    pub async fn prune_runs(&self) -> Result<usize, Error> {
        Ok(self.prune_from(&mut None, None).await?.0)
    }

    /// Also says whether it came to the end before `deadline`. If not, `cursor` is where to go on.
    async fn prune_from(
        &self,
        cursor: &mut Option<String>,
        deadline: Option<Moment>,
    ) -> Result<(usize, bool), Error> {
        let (mut removed, is_late) = (0, || deadline.is_some_and(|deadline| clock::now() >= deadline));
        loop {
            let mut next = cursor.clone();
            let page = self.page_of_runs(&mut next).await?;
            for (key, version, _) in page.into_iter().filter(|(.., run)| run.is_expired(clock::wall_ms())) {
                match with_timeout(&key, self.store.remove(&key, &version)).await {
                    Ok(()) => removed += 1,
                    Err(StoreError::Conflict) => {}
                    Err(error) => return Err(error.into()),
                }
                if is_late() {
                    return Ok((removed, false));
                }
            }
            *cursor = next;
            if cursor.is_none() || is_late() {
                return Ok((removed, cursor.is_none()));
            }
        }
    }

    /// Prunes, unless someone has lately. Whoever makes records that expire also clears them away.
    pub(super) async fn sweep_runs(&self, expire: Duration) -> Result<(), Error> {
        let (key, wall_ms) = (Key { kind: Kind::Run, name: SWEEP_RECORD.into() }, clock::wall_ms());
        let (deadline, mut cursor) = (clock::now() + SWEEP_BUDGET, None);
        let is_due = self.update_record(&key, |last| {
            let last =
                last.unwrap_or_else(|| Record::free(clock::random_id(), Timings::plain(SWEEP_INTERVAL)));
            cursor = Run::of(&last, wall_ms).ok().flatten().map(|unfinished| unfinished.key);
            let is_due =
                Duration::from_millis(wall_ms.abs_diff(last.renewed_at)) >= expire.min(SWEEP_INTERVAL);
            is_due.then(|| Record { renewed_at: wall_ms, note: None, ..last.successor() })
        });
        if is_due.await? && !self.prune_from(&mut cursor, Some(deadline)).await?.1 {
            // With no time, the rest is due at once.
            let note = cursor.map(|cursor| Run::new(&cursor).note());
            let unfinished = |last: Record| Record { renewed_at: 0, note: note.clone(), ..last.successor() };
            self.update_record(&key, |last| last.map(unfinished)).await?;
        }
        Ok(())
    }

    /// One page of runs. It moves `cursor` on, to `None` after the last.
    async fn page_of_runs(&self, cursor: &mut Option<String>) -> Result<Vec<(Key, Version, Run)>, Error> {
        let key = |name| Key { kind: Kind::Run, name };
        let page =
            with_timeout(&key("records".into()), self.store.list(Kind::Run, cursor.as_deref())).await?;
        *cursor = page.next;
        let runs = page.entries.into_iter().filter_map(|(name, entry)| {
            let record = Record::decode(&entry.value).map_err(|error| error.to_string());
            let run = record
                .and_then(|record| Run::of(&record, clock::wall_ms()).map_err(|error| error.to_string()));
            let run = run.inspect_err(|error| tracing::warn!(name, error, "skipped a record"));
            Some((key(name), entry.version, run.ok()??))
        });
        Ok(runs.collect())
    }

    /// The key's record once it is free. A holder that seems dead is watched until that is certain.
    async fn ended_run(&self, key: &str) -> Result<(Key, Record, Version, Run), Error> {
        match self.follow_run(key, Options::new().wait(Duration::ZERO), false).await? {
            Turn::Finished(run) if run.status().is_some() => {}
            _ => return Err(never_ran(key)),
        }
        let name = options::key(Kind::Run, key)?;
        let (record, version) = self.record(&name).await?.ok_or_else(|| never_ran(key))?;
        let run = Run::of(&record, clock::wall_ms())?.filter(|_| record.holder == Holder::Free);
        Ok((name, record, version, run.ok_or(StoreError::Conflict)?))
    }
}

fn never_ran(key: &str) -> Error {
    Error::NotFound(format!("there is no run of {key:?}; check the key and the namespace"))
}

fn is_shown(run: &Run) -> bool {
    run.status().is_some() && !run.is_expired(clock::wall_ms())
}
