//! `review`: alternates drafts and verdicts until the reviewer approves or the last round ends.

mod feedback;
mod rounds;
mod state;
mod verdict;

pub use feedback::{build_feedback, get_enclosing_revision, get_issues};
pub use rounds::{on_child_ended, on_retry, spawn_reviewer, start};
pub use state::ReviewState;
pub use verdict::{VerdictError, parse_verdict};
