//! Divides the process's memory limit between open runs, parked runs and the index.

use hopwise_core::namespace::MemoryUsage;

/// Restoring a run takes milliseconds, so a larger cache of parked runs would gain little.
const MAX_PARKED_BYTES: usize = 32 << 20;

/// A run is also copied into messages, records and snapshots.
const RESIDENT_COPY_COUNT: usize = 2;

/// Dead letters are stored at a low priority, so a flood of rejections outruns them, and each snapshot copies
/// the outbox. Both limits must be passed, so that a few large results or many small ones stop no submission.
const MAX_OUTBOX_BYTES: usize = 16 << 20;
const MAX_OUTBOX_MESSAGES: usize = 1024;

pub fn is_outbox_backlogged(usage: MemoryUsage) -> bool {
    usage.outbox_bytes > MAX_OUTBOX_BYTES && usage.outbox_message_count > MAX_OUTBOX_MESSAGES
}

#[derive(Clone, Copy)]
pub struct MemoryPolicy {
    limit_bytes: usize,
}

impl MemoryPolicy {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes: limit_bytes.try_into().unwrap_or(usize::MAX) }
    }

    pub fn get_max_parked_bytes(self) -> usize {
        (self.limit_bytes / 32).min(MAX_PARKED_BYTES)
    }

    /// The last quarter of the limit is for the program, and for the growth of the runs that were admitted.
    pub fn admits_submissions(self, usage: MemoryUsage) -> bool {
        estimate_total_bytes(usage) < self.limit_bytes / 4 * 3
    }

    /// A backlog of submissions never stops evicted runs, and they can end even if the index fills the memory.
    pub fn admits_restores(self, usage: MemoryUsage) -> bool {
        estimate_total_bytes(usage) < self.limit_bytes / 8 * 7 || usage.resident_bytes < self.limit_bytes / 16
    }
}

fn estimate_total_bytes(usage: MemoryUsage) -> usize {
    usage.index_bytes + RESIDENT_COPY_COUNT * usage.resident_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_large_messages_are_an_outbox_backlog() {
        for (outbox_bytes, outbox_message_count, expected) in
            [(64 << 20, 1, false), (1 << 20, 50_000, false), (20 << 20, 2000, true)]
        {
            let usage = MemoryUsage { outbox_bytes, outbox_message_count, ..MemoryUsage::default() };
            assert_eq!(is_outbox_backlogged(usage), expected, "{usage:?}");
        }
    }

    #[test]
    fn a_full_index_stops_submissions_but_not_restores() {
        let policy = MemoryPolicy::new(1600);
        for (index_bytes, resident_bytes, expected) in [
            (0, 599, (true, true)),
            (0, 600, (false, true)),
            (0, 700, (false, false)),
            (1400, 99, (false, true)),
            (1400, 100, (false, false)),
        ] {
            let usage = MemoryUsage { index_bytes, resident_bytes, ..MemoryUsage::default() };
            assert_eq!(
                (policy.admits_submissions(usage), policy.admits_restores(usage)),
                expected,
                "{usage:?}"
            );
        }
    }
}
