//! The bound on the work of one [`super::Run::apply`] call, in the units of [`meter`].
//!
//! The units decide where a run yields, so they are part of the journal format.

use hopwise_workflow::meter;

/// The fixed cost of a job, of a continuation and of delivering an event.
pub const UNITS_PER_JOB: u64 = 100;

/// Each value is the [`meter::get_total`] at which the run yields.
#[derive(Clone, Copy, Debug)]
pub enum WorkLimit {
    Unlimited,
    /// On the journal's thread. The run starts nothing that is expected to pass the limit.
    Inline(u64),
    /// On any thread. The run completes at least one item of work, whatever that costs.
    Slice(u64),
}

impl WorkLimit {
    /// Whether an item of work that is expected to cost `estimated_units` must wait for the next slice.
    pub fn excludes(self, estimated_units: u64) -> bool {
        match self {
            Self::Unlimited => false,
            Self::Inline(total) => meter::get_total().saturating_add(estimated_units) >= total,
            Self::Slice(total) => meter::get_total() >= total,
        }
    }

    /// Returns the units that an expression may use before it is abandoned and left to a slice.
    pub fn get_inline_allowance(self) -> Option<u64> {
        match self {
            Self::Inline(total) => Some(total.saturating_sub(meter::get_total())),
            Self::Unlimited | Self::Slice(_) => None,
        }
    }
}
