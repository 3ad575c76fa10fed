//! Scenarios on real clusters. Run them with `make test` or `make cluster-test`; see docs/testing.md.

pub mod support;

mod agent;
mod chaos;
mod chart;
mod controller;
mod demo;
mod faults;
mod gitops;
mod harness;
mod manual;
mod monitoring;
mod plugin;
mod primitives;
mod security;
mod side_by_side;
mod stores;
mod upgrade;
mod webhook;
