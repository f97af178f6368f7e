use std::fmt::Display;

use hopwise_protocol::DecodeError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach NATS: {0}; check --server (NATS_URL) and that the server is running")]
    Unreachable(String),
    #[error("NATS refused the connection: {0}; check the credentials and TLS options")]
    ConnectionRefused(String),
    #[error(
        "nats-server {0} cannot fsync each write and loses acknowledgements in a crash; \
         install nats-server 2.10 or later and set `sync_interval: always`"
    )]
    UnsupportedServer(String),
    #[error("permission denied by NATS ({0}); use credentials of a role that may do this")]
    PermissionDenied(String),
    /// A transient failure: the server is disconnected, electing a leader or out of storage, or the stream
    /// does not exist yet.
    #[error("{0}")]
    Unavailable(String),
    #[error("no orchestrator answers in namespace `{0}`; start hopwise-orchestrator or `hopwise dev`")]
    NoOrchestrator(String),
    #[error("compare-and-set failed: the subject's last sequence is not the expected sequence")]
    Conflict,
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(
        "{0}; continuing would lose acknowledged runs or repeat their calls. Restore the store from a \
         backup, or start with no runs in another --namespace"
    )]
    StoreCorrupted(String),
    /// The orchestrator or the server rejected a request for this reason.
    #[error("{0}")]
    Rejected(String),
}

impl Error {
    /// Whether a retry of the same call may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unavailable(_) | Self::NoOrchestrator(_))
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(format!("JetStream is unavailable: {cause}"))
    }

    pub fn malformed(cause: impl Display) -> Self {
        DecodeError::malformed(cause).into()
    }
}
