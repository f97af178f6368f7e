//! How much work a journal entry may do before the rest is left to a continuation.

use hopwise_workflow::meter;

use crate::{migration::JournalFormat, run::WorkLimit};

/// In the units of [`meter`], of which an optimized build does about 20,000 in a millisecond. They decide
/// where runs yield, so they are part of the journal format, and only tests use other values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WorkLimits {
    pub entry_units: u64,
    /// A message can hold thousands of entries. Once they have used this much, each further one gets
    /// `reduced_entry_units`, which covers an ordinary step.
    pub message_units: u64,
    pub reduced_entry_units: u64,
    /// For the part of a continuation that the leader computes on another thread.
    pub slice_units: u64,
}

impl Default for WorkLimits {
    fn default() -> Self {
        Self { entry_units: 50_000, message_units: 500_000, reduced_entry_units: 2_500, slice_units: 500_000 }
    }
}

#[derive(Clone, Copy, Default)]
pub struct WorkBudget {
    pub limits: WorkLimits,
    /// What the previous entries of the current message have used.
    used_message_units: u64,
    /// The meter's total when the current entry started.
    entry_start: u64,
}

impl WorkBudget {
    pub fn start_message(&mut self) {
        self.used_message_units = 0;
    }

    /// Disregards all work that this thread has done since [`Self::finish_entry`].
    pub fn start_entry(&mut self) {
        self.entry_start = meter::get_total();
    }

    pub fn finish_entry(&mut self) {
        self.used_message_units += meter::get_total() - self.entry_start;
    }

    pub fn get_entry_limit(&self, format: JournalFormat) -> WorkLimit {
        let WorkLimits { entry_units, message_units, reduced_entry_units, .. } = self.limits;
        if !format.limits_entry_work() {
            return WorkLimit::Unlimited;
        }
        let units = if self.used_message_units < message_units { entry_units } else { reduced_entry_units };
        WorkLimit::Inline(self.entry_start + units)
    }
}
