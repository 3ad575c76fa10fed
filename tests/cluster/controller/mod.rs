//! The controller, with the chart's own rights.

mod agents;
mod causes;
mod faults;
mod input;
mod label;
mod node_loss;
mod recovery;
mod service;
