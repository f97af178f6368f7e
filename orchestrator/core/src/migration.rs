//! Run behaviour that differs between stored formats.
//!
//! The journal's tail is applied again after an upgrade, and must produce the state that the previous
//! release computed and acted on. An orchestrator exits at an event of a newer format than its own, so
//! each entry is applied under the format of the newest event up to it, whichever program wrote it.
//! The wording of failure messages is not preserved.

use hopwise_protocol::wire::{BASE_FORMAT, CURRENT_FORMAT};
use hopwise_workflow::{Diagnostics, Source, Workflow, format_1};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalFormat(u32);

/// A snapshot of format 1 does not record its format.
impl Default for JournalFormat {
    fn default() -> Self {
        Self(BASE_FORMAT)
    }
}

impl JournalFormat {
    pub fn raise_to(&mut self, event_format: u32) {
        self.0 = self.0.max(event_format.min(CURRENT_FORMAT));
    }

    /// Runs `apply_entry` with this format's expression semantics.
    pub fn with_semantics<T>(self, apply_entry: impl FnOnce() -> T) -> T {
        if self.0 >= 2 { apply_entry() } else { format_1::with_semantics(apply_entry) }
    }

    /// Compiles `source` with the checks that a deploy had under this format.
    pub fn compile(self, source: &Source) -> Result<Workflow, Diagnostics> {
        if self.0 >= 2 { Workflow::compile(source) } else { Workflow::load(source) }
    }

    /// Format 1 loaded every blob that a journal message refers to, whatever their total size.
    pub fn limits_blobs_of_message(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 copied all submissions in order, so one cursor covered them.
    pub fn orders_blob_submissions_separately(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 retried a non-idempotent call after a definite failure, and replayed it in bulk.
    pub fn guards_failed_calls(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 released a cancelled run's locks without waiting for its calls.
    pub fn tracks_cancelled_calls(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 acquired a step's lock even while its run waited for admission.
    pub fn defers_locks_until_admission(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 read only the `pause` of a suspension, and kept a record of every paused dispatch.
    pub fn tracks_pauses(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 had no limit on the size of a run, and a finished task kept its input.
    pub fn bounds_run_size(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 replayed all failed items of a `for_each` at once, regardless of `concurrency`.
    pub fn limits_replay_concurrency(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 did all the work that an entry caused within that entry.
    pub fn limits_entry_work(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 treated a submission as a duplicate even if its id belonged to a run of another workflow.
    pub fn rejects_id_conflicts(self) -> bool {
        self.0 >= 2
    }

    /// Format 1 ignored `Command.store_version`, `Submission.child_versions`, `Letters.cause`,
    /// `Letters.until` and requests to verify citations, which a newer client or worker may have sent.
    pub fn reads_format_2_requests(self) -> bool {
        self.0 >= 2
    }
}
