//! Roles, secure connections, health checks, metrics, traces and the Python examples.

mod connections;
mod python;
mod reply_subjects;
pub mod roles;
mod storage_access;
mod stream_transfer;
mod telemetry;
