use super::{Holder, Moment, Record};

/// When an observer first saw the holder's latest renewal, which is when its wait begins.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RenewalClock {
    epoch: u64,
    holder: Holder,
    token: u64,
    renewal: u64,
    since: Moment,
}

impl RenewalClock {
    /// `now` must be read after the record has arrived.
    pub fn new(record: &Record, now: Moment) -> Self {
        let Record { epoch, token, renewal, .. } = *record;
        Self { epoch, holder: record.holder.clone(), token, renewal, since: now }
    }

    /// Starts the wait again if the holder has written. Anyone else's write leaves it running.
    pub fn observe(&mut self, record: &Record, now: Moment) {
        if *self != Self::new(record, self.since) {
            *self = Self::new(record, now);
        }
    }

    pub fn since(&self) -> Moment {
        self.since
    }

    /// From when the holder of `record`, which must be the last one observed, is certain to have stopped.
    pub fn vacant_at(&self, record: &Record) -> Moment {
        match record.holder {
            Holder::Free => self.since,
            Holder::Unknown | Holder::Held { .. } => self.since + record.terms.duration,
        }
    }
}
