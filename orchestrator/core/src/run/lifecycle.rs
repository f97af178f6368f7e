//! The lifecycle of a run, and its deadline timer.

use serde::{Deserialize, Serialize};

use super::Failure;

/// A run that has a failure is "halted": it starts no node and makes no dispatch. A replay returns a run
/// to `Running` from any state.
#[derive(Clone, Debug)]
pub enum Lifecycle {
    Running,
    /// In-flight dispatches may finish, so that a replay need not repeat them.
    Draining(Failure),
    /// In-flight dispatches were cancelled, and the deadline timer measures their grace period.
    Cancelling(Failure),
    Ended {
        failure: Option<Failure>,
        /// The previous state was `Cancelling`.
        has_cancelled_dispatches: bool,
        /// The stream sequence of the run's record, once this revision's result is published.
        record_sequence: Option<u64>,
    },
}

impl Lifecycle {
    pub fn get_failure(&self) -> Option<&Failure> {
        match self {
            Self::Running => None,
            Self::Draining(failure) | Self::Cancelling(failure) => Some(failure),
            Self::Ended { failure, .. } => failure.as_ref(),
        }
    }

    pub fn has_cancelled_dispatches(&self) -> bool {
        matches!(self, Self::Cancelling(_) | Self::Ended { has_cancelled_dispatches: true, .. })
    }

    pub fn get_record_sequence(&self) -> Option<u64> {
        match self {
            Self::Running | Self::Draining(_) | Self::Cancelling(_) => None,
            Self::Ended { record_sequence, .. } => *record_sequence,
        }
    }

    /// Halts the run, replacing any earlier failure.
    pub fn set_failure(&mut self, new_failure: Failure) {
        match self {
            Self::Running => *self = Self::Draining(new_failure),
            Self::Draining(failure) | Self::Cancelling(failure) => *failure = new_failure,
            Self::Ended { failure, .. } => *failure = Some(new_failure),
        }
    }

    /// Moves from `Draining` to `Cancelling`, and returns whether the state changed.
    pub fn start_cancelling(&mut self) -> bool {
        let Self::Draining(failure) = self else { return false };
        *self = Self::Cancelling(failure.clone());
        true
    }

    pub fn end(&mut self) {
        *self = Self::Ended {
            failure: self.get_failure().cloned(),
            has_cancelled_dispatches: self.has_cancelled_dispatches(),
            record_sequence: None,
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeadlineTimer {
    #[serde(rename = "off")]
    Stopped,
    /// Holds the timestamp at which it fires.
    #[serde(rename = "due")]
    Running(u64),
    /// The run waits only for answers to questions. Holds the remaining milliseconds.
    #[serde(rename = "paused")]
    Paused(u64),
}
