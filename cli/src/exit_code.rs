//! The process's exit codes, ordered by severity.

use hopwise_protocol::views::Status;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExitCode {
    Success = 0,
    /// The command completed, but the run or check that it reports did not succeed.
    Failure = 1,
    /// Invalid usage, an invalid file or a connection error.
    Error = 2,
}

impl ExitCode {
    pub fn from_success(succeeded: bool) -> Self {
        if succeeded { Self::Success } else { Self::Failure }
    }

    pub fn from_status(status: Status) -> Self {
        Self::from_success(status == Status::Succeeded)
    }
}
