//! A connection to one namespace, with typed reads and writes.

mod batch_writer;
mod blob_content;
mod blob_name;
mod blobs;
mod checkpoint_log;
mod chunk_sweep;
mod chunked_objects;
mod chunks;
mod connect_args;
mod deletion;
mod invalid_headers;
mod manifest;
mod messages;
mod multipart_reply;
mod nats_connection;
mod objects;
mod retry;
mod server_time;
mod stream_reader;
mod transfer;

pub use batch_writer::{BatchWriter, WriteReceipt};
pub use blob_name::BlobName;
pub use checkpoint_log::CheckpointLog;
pub use chunk_sweep::ChunkSweep;
pub use chunks::{ChunkHash, decode_chunk};
pub use connect_args::ConnectArgs;
pub use manifest::{Manifest, get_stored_size};
pub use messages::build_compare_and_set_headers;
pub use nats_connection::NatsConnection;
pub use objects::{decode_object_name, encode_object_name};
pub use retry::retry_transient;
pub use stream_reader::{StoredMessage, StreamReader};
pub use transfer::StreamDescription;
