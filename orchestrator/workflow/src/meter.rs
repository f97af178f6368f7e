//! A deterministic count of the work that this thread does on expressions and values.
//!
//! One unit is about one template instruction. Filling a cache is never charged, so every orchestrator
//! counts the same units for the same journal entry.

use std::cell::Cell;

/// Serializing or parsing this much JSON costs one unit.
const JSON_BYTES_PER_UNIT: usize = 8;

#[derive(Clone, Copy)]
struct SoftLimit {
    /// The value of [`get_total`] at which the limit is reached.
    max_total: u64,
    is_exceeded: bool,
}

thread_local! {
    static TOTAL: Cell<u64> = const { Cell::new(0) };
    static SOFT_LIMIT: Cell<Option<SoftLimit>> = const { Cell::new(None) };
}

pub fn charge(units: u64) {
    TOTAL.set(TOTAL.get().saturating_add(units));
}

/// Returns the units for serializing or parsing `byte_count` bytes of JSON.
pub fn measure_json(byte_count: usize) -> u64 {
    (byte_count / JSON_BYTES_PER_UNIT) as u64
}

/// Returns all units that this thread has been charged.
pub fn get_total() -> u64 {
    TOTAL.get()
}

/// Runs `body`, in which an evaluation, serialization or validation fails early, with an unspecified error,
/// if it needs more than what remains of `units`. Returns `true` if one did; the caller must then discard
/// the result. Otherwise the result is the same as without the limit. An inner call replaces the limit.
pub fn with_soft_limit<T>(units: u64, body: impl FnOnce() -> T) -> (T, bool) {
    struct RestoreGuard(Option<SoftLimit>);
    impl Drop for RestoreGuard {
        fn drop(&mut self) {
            SOFT_LIMIT.set(self.0);
        }
    }
    let limit = SoftLimit { max_total: get_total().saturating_add(units), is_exceeded: false };
    let _guard = RestoreGuard(SOFT_LIMIT.replace(Some(limit)));
    let result = body();
    (result, SOFT_LIMIT.get().is_some_and(|limit| limit.is_exceeded))
}

/// Returns `u64::MAX` outside [`with_soft_limit`].
pub(crate) fn get_remaining() -> u64 {
    SOFT_LIMIT.get().map_or(u64::MAX, |limit| limit.max_total.saturating_sub(get_total()))
}

pub(crate) fn mark_exceeded() {
    SOFT_LIMIT.set(SOFT_LIMIT.get().map(|limit| SoftLimit { is_exceeded: true, ..limit }));
}

/// Whether `units` more are within the soft limit. If not, the limit is marked as exceeded.
pub fn admit_work(units: u64) -> bool {
    let is_admitted = units <= get_remaining();
    if !is_admitted {
        mark_exceeded();
    }
    is_admitted
}
