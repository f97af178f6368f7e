//! Size limits and timeouts that all programs share.

use std::time::Duration;

/// The maximum size of an input, an output or a tool result, as JSON text.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

/// The maximum total size of the blobs that a journal message or a submission refers to. It allows for a
/// value of `MAX_VALUE_BYTES` and the rest of its envelope.
pub const MAX_ENTRY_BYTES: u64 = 4 * MAX_VALUE_BYTES as u64;

/// The server redelivers a task that has had no progress ack for this long. A shorter value detects a dead
/// worker sooner, and requires more progress acks.
pub const ACK_WAIT: Duration = Duration::from_secs(3);

/// How long a client waits for the `Verdict` on a command or an answer.
pub const VERDICT_TIMEOUT: Duration = Duration::from_secs(15);

/// The capacity of the stream that buffers submissions until a leader reads them. When it is full, publishes
/// fail.
pub const MAX_SUBMISSION_STREAM_BYTES: i64 = 512 << 20;
