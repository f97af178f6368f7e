//! The HTTP client, secret redaction, memory accounting and limit settings that models and tools share.
//! This crate depends on neither of them, nor on NATS.

mod blocking;
pub mod http;
pub mod json_text;
mod limits;
pub mod memory;
mod redactor;
mod secret;
mod secret_detection;
mod tls;
mod truncate;

pub use blocking::{LARGE_VALUE_BYTES, run_blocking};
pub use limits::{InvalidTimeout, Rate, Timeout};
pub use redactor::Redactor;
pub use secret::Secret;
pub use truncate::sanitize_and_truncate;
