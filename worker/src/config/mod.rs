//! Reads and validates the worker configuration.

mod capabilities;
mod discovery;
mod file;
mod models;
mod secrets;
#[cfg(test)]
mod tests;
mod worker_config;

pub use capabilities::WorkerCapabilities;
pub(crate) use models::NamedModel;
pub use worker_config::{WorkerConfig, WorkerConfigError};
