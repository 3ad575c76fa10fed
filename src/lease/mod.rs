//! The lease protocol, with no I/O: callers pass the time in and carry the decisions out.
//!
//! A [`Record`] lives in a store that offers compare-and-swap. Each participant runs an [`Elector`].
//! The holder counts its time from when it *sent* a write and everyone else from when they *saw* it, so
//! the holder's time always ends first, provided that clocks run at the same rate within 1%.

mod backoff;
mod elector;
mod moment;
mod packet;
mod queue;
mod record;
mod renewal_clock;
mod standby;
mod term;
mod witness_set;

pub(crate) use backoff::Backoff;
pub use elector::{Admission, Elector, Observation, Outcome, Request, Role};
pub use moment::Moment;
pub use packet::{Packet, PacketError, PacketKey, PacketKind};
pub use record::{
    FORMAT, Handover, Holder, MAX_DURATION, MAX_LINE, MAX_TOKEN, Member, Reason, Record, RecordError,
    StepDown, Terms, Timings, Version,
};
pub use renewal_clock::RenewalClock;
pub use term::Grant;
