//! The NATS connection, stream provisioning, group commit, blobs, and the typed API that the CLI and
//! the dashboard call.
//!
//! This crate never depends on workflows or models.

mod api;
mod background;
mod byte_budget;
mod clock;
mod connection;
mod error;
mod provision;

pub use api::*;
pub use background::run_blocking;
pub use byte_budget::{ByteBudget, Reservation};
pub use clock::{get_unix_millis, get_unix_time};
pub use connection::{
    BatchWriter, BlobName, CheckpointLog, ChunkHash, ChunkSweep, ConnectArgs, Manifest, NatsConnection,
    StoredMessage, StreamDescription, StreamReader, WriteReceipt, build_compare_and_set_headers,
    decode_chunk, decode_object_name, encode_object_name, get_stored_size, retry_transient,
};
pub use error::{Error, Result};
pub use provision::{provision_queue, provision_streams};
