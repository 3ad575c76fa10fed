//! What makes a scenario a few lines long. Start at [`Scenario`].

mod api;
mod app;
mod audit;
mod clients;
mod commands;
mod faults;
mod journal;
mod nodes;
mod operator;
mod pods;
mod pool;
mod processes;
pub mod programs;
mod scenario;
mod servers;
#[path = "../../protocol/setting.rs"]
mod setting;
mod shell;
mod user;
mod wait;
mod witnesses;
mod workloads;

pub use app::App;
pub use audit::Request;
pub use clients::{Clients, Outcome};
pub use commands::{Output, singleton_path};
pub use faults::{Direction, Target};
pub use journal::{Entry, Journal, Term, now};
pub use nix::sys::signal::Signal;
pub use operator::{CHART, OPERATOR, OPERATOR_NAMESPACE};
pub use pods::Pod;
pub use processes::Process;
pub use scenario::Scenario;
pub use serde_json::{Value, json};
pub use servers::{Product, Server, free_port};
pub use setting::setting;
pub use shell::{Background, Shell, code_blocks, objects, read, tool};
pub use user::User;
pub use wait::{PATIENCE, Truthy, holds_for, millis, secs, stretched, wait_for, wait_up_to};
