//! The planner against a model of the API server: chosen cases, and random schedules.

mod agents;
mod causes;
mod label;
mod node_loss;
mod rollouts;
mod schedules;
mod service;
mod world;
