//! The custom resources and the names that the parts share.

pub mod advice;
pub mod conditions;
pub mod injection;
pub mod launch;
pub mod names;
pub mod note;
pub mod probe_times;
pub mod rights;
mod selector;
mod spec;
mod state;
mod status;

pub use selector::{Labels, Operator, Requirement, Selector};
pub use spec::{Fencing, Hooks, Mode, SingletonWorkload, SingletonWorkloadSpec};
pub use state::SingletonState;
pub use status::{Handoff, LeaseStatus, RevisionState, RevisionStatus, SingletonWorkloadStatus};
