//! Keeps exactly one pod of a set active, and offers the same lease to programs as locks, run-once keys
//! and fenced state.

#[cfg(feature = "operator")]
pub mod agent;
#[cfg(feature = "operator")]
pub mod api;
#[cfg(feature = "operator")]
pub mod cli;
pub mod clock;
#[cfg(feature = "operator")]
pub mod controller;
pub mod lease;
#[cfg(feature = "operator")]
mod listen;
pub mod primitives;
#[cfg(feature = "operator")]
pub mod process;
pub mod store;
pub mod tls;
#[cfg(feature = "operator")]
pub mod webhook;
