//! Keeps exactly one pod of a set active, and offers the same lease to programs as locks, run-once keys
//! and fenced state.

// The hidden modules are public only for the binary and the tests.
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod agent;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod api;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod clock;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod controller;
#[cfg(feature = "operator")]
mod image;
#[cfg(feature = "operator")]
mod key_agreement;
pub mod lease;
#[cfg(feature = "operator")]
mod listen;
pub mod primitives;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod process;
pub mod store;
#[cfg(feature = "operator")]
mod supervisor;
#[doc(hidden)]
pub mod tls;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod webhook;
