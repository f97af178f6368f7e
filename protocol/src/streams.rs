//! The names of the streams and buckets of a namespace.

use crate::Namespace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    Submissions,
    Journal,
    Tasks,
    Checkpoints,
    /// Results and questions, which external services read.
    Results,
    /// Finished runs.
    Records,
    DeadLetters,
    /// The lease, the snapshot pointer and the rate counters. Only each subject's last message is kept.
    State,
    Blobs,
    Snapshots,
}

impl StreamKind {
    pub const ALL: [Self; 10] = [
        Self::Submissions,
        Self::Journal,
        Self::Tasks,
        Self::Checkpoints,
        Self::Results,
        Self::Records,
        Self::DeadLetters,
        Self::State,
        Self::Blobs,
        Self::Snapshots,
    ];

    fn as_str(self) -> &'static str {
        match self {
            Self::Submissions => "SUBMIT",
            Self::Journal => "JOURNAL",
            Self::Tasks => "TASKS",
            Self::Checkpoints => "TURNS",
            Self::Results => "RESULTS",
            Self::Records => "RECORDS",
            Self::DeadLetters => "DEAD",
            Self::State => "STATE",
            Self::Blobs => "BLOBS",
            Self::Snapshots => "SNAPSHOTS",
        }
    }

    fn is_bucket(self) -> bool {
        matches!(self, Self::Blobs | Self::Snapshots)
    }
}

impl Namespace {
    /// The name of a stream, such as `hopwise_JOURNAL`, or of an object bucket.
    pub fn format_store_name(&self, kind: StreamKind) -> String {
        format!("{self}_{}", kind.as_str())
    }

    /// The name of the JetStream stream. That of an object bucket has the prefix `OBJ_`.
    pub fn format_stream_name(&self, kind: StreamKind) -> String {
        format!("{}{}", if kind.is_bucket() { "OBJ_" } else { "" }, self.format_store_name(kind))
    }
}
