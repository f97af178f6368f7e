//! Counts the work of one validation, and stops it at its limit.
//!
//! One unit is about one access to the instance. `jsonschema` has no way to interrupt a validation
//! and passes no context to an instance, so the meter is thread-local and stops it by unwinding.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use crate::decimal::Decimal;
use crate::document::{DocumentNode, NodeView, NumberNode};

const BASE_UNITS: u64 = 10_000_000;
const UNITS_PER_VALUE: u64 = 100;
const MAX_UNITS: u64 = 250_000_000;
/// Reading this much text costs one unit.
const BYTES_PER_UNIT: usize = 8;
/// `jsonschema` expands a number to at most this many digits.
const MAX_EXPANDED_DIGITS: u64 = 10_000;

/// Once errors use this much memory, containers appear empty, so that error collection ends.
const TRUNCATION_BYTES: usize = 4 << 20;
/// At this size, errors are discarded.
const MAX_ERROR_BYTES: usize = 16 << 20;
const BYTES_PER_ERROR: usize = 512;

/// A multiple of the work that one validation may do.
#[derive(Clone, Copy, Debug)]
pub struct WorkLimit(pub u64);

impl WorkLimit {
    pub const DEFAULT: Self = Self(1);

    /// The minimum for any instance. It suffices for most validations, which avoids the traversal in `compute_units`.
    pub(crate) fn get_base_units(self) -> u64 {
        BASE_UNITS.saturating_mul(self.0)
    }

    pub(crate) fn compute_units(self, instance: DocumentNode<'_>) -> u64 {
        (UNITS_PER_VALUE * measure_size(instance)).clamp(BASE_UNITS, MAX_UNITS).saturating_mul(self.0)
    }
}

/// The number of values in `value`, plus the units of its text.
pub(crate) fn measure_size(value: DocumentNode<'_>) -> u64 {
    match value.to_view() {
        NodeView::String(text) => measure_text(text),
        NodeView::Number(number) => measure_number(number),
        NodeView::Array(array) => 1 + array.iter_items().map(measure_size).sum::<u64>(),
        NodeView::Object(object) => {
            1 + object.iter_entries().map(|(key, item)| measure_text(key) + measure_size(item)).sum::<u64>()
        }
        NodeView::Null | NodeView::Bool(_) => 1,
    }
}

pub(crate) fn measure_number(number: NumberNode<'_>) -> u64 {
    match number {
        NumberNode::SmallInteger(_) => 1,
        NumberNode::Digits(digits) => measure_text(digits),
    }
}

pub(crate) fn measure_text(text: &str) -> u64 {
    1 + (text.len() / BYTES_PER_UNIT) as u64
}

/// The cost of big-number arithmetic on a JSON number, which is quadratic in its digits.
pub(crate) fn measure_expansion(number: &str) -> u64 {
    let digit_count = Decimal::parse(number).count_expanded_digits().min(MAX_EXPANDED_DIGITS);
    let exponent_length = number.split_once(['e', 'E']).map_or(0, |(_, exponent)| exponent.len() as u64);
    number.len() as u64 + (digit_count.pow(2) + exponent_length.pow(2)) / 32
}

/// The limit that stopped a validation.
#[derive(Clone, Debug)]
pub(crate) enum Interruption {
    WorkLimit,
    DepthLimit,
    /// Matching this pattern would exceed the work limit.
    Pattern(Arc<str>),
}

/// The work of all validations in one call of [`with_work_cap`].
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkReport {
    pub used_units: u64,
    /// A validation was stopped before its own limit, so its result is meaningless.
    pub is_capped: bool,
}

struct Counters {
    /// What remains of the `max_units` of [`with_work_cap`].
    cap: Cell<Option<u64>>,
    is_capped: Cell<bool>,
    is_exhausted: Cell<bool>,
    remaining_units: Cell<u64>,
    /// Multiplies every charge.
    unit_weight: Cell<u64>,
    max_depth: Cell<usize>,
    error_bytes: Cell<usize>,
    /// The address of the value that the first error is about, or else of the last one entered.
    error_address: Cell<usize>,
}

thread_local! {
    static COUNTERS: Counters = const {
        Counters {
            cap: Cell::new(None),
            is_capped: Cell::new(false),
            is_exhausted: Cell::new(false),
            remaining_units: Cell::new(0),
            unit_weight: Cell::new(1),
            max_depth: Cell::new(0),
            error_bytes: Cell::new(0),
            error_address: Cell::new(0),
        }
    };
}

/// Runs `body`, whose validations may use `max_units` together. Calls do not nest.
pub fn with_work_cap<T>(max_units: u64, body: impl FnOnce() -> T) -> (T, WorkReport) {
    COUNTERS.with(|counters| {
        counters.cap.set(Some(max_units));
        let result = catch_unwind(AssertUnwindSafe(body));
        let used_units = max_units - counters.cap.take().unwrap_or(0);
        let report = WorkReport { used_units, is_capped: counters.is_capped.take() };
        (result.unwrap_or_else(|panic| resume_unwind(panic)), report)
    })
}

/// Runs `body` until it returns or has been charged `units`. Calls do not nest.
pub(crate) fn run_metered<T>(
    units: u64,
    unit_weight: u64,
    max_depth: usize,
    body: impl FnOnce() -> T,
) -> Result<T, Interruption> {
    let cap = COUNTERS.with(|counters| counters.cap.get());
    let granted_units = units.min(cap.unwrap_or(u64::MAX));
    COUNTERS.with(|counters| {
        counters.is_exhausted.set(false);
        counters.remaining_units.set(granted_units);
        counters.unit_weight.set(unit_weight);
        counters.max_depth.set(max_depth);
        counters.error_bytes.set(0);
        counters.error_address.set(0);
    });
    // A validator keeps no state between calls, so unwinding leaves it intact.
    let result = catch_unwind(AssertUnwindSafe(body));
    COUNTERS.with(|counters| {
        counters.cap.set(cap.map(|cap| cap - (granted_units - counters.remaining_units.get())));
        counters
            .is_capped
            .update(|is_capped| is_capped || (granted_units < units && counters.is_exhausted.get()));
    });
    result.map_err(|payload| *payload.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

/// Unwinds to [`run_metered`] without calling the panic hook.
#[cold]
pub(crate) fn interrupt(reason: Interruption) -> ! {
    resume_unwind(Box::new(reason))
}

/// Returns false, and charges nothing, if `units` exceeds the remaining units.
#[inline]
pub(crate) fn try_charge(units: u64) -> bool {
    COUNTERS.with(|counters| {
        let cost = units.saturating_mul(counters.unit_weight.get());
        let remaining_units = counters.remaining_units.get().checked_sub(cost);
        match remaining_units {
            Some(remaining_units) => counters.remaining_units.set(remaining_units),
            None => counters.is_exhausted.set(true),
        }
        remaining_units.is_some()
    })
}

#[inline]
pub(crate) fn charge(units: u64) {
    if !try_charge(units) {
        interrupt(Interruption::WorkLimit);
    }
}

/// Charges for descending to `value` at `depth`. Returns false once errors are truncated.
#[inline]
pub(crate) fn enter_value(value: DocumentNode<'_>, depth: usize) -> bool {
    charge(1);
    COUNTERS.with(|counters| {
        if counters.error_bytes.get() == 0 {
            counters.error_address.set(value.get_address());
        }
        if depth > counters.max_depth.get() {
            interrupt(Interruption::DepthLimit);
        }
        counters.error_bytes.get() < TRUNCATION_BYTES
    })
}

/// Counts the memory of an error about `value`. Returns false if errors were already truncated.
pub(crate) fn record_error(value: DocumentNode<'_>, copied_bytes: usize) -> bool {
    let bytes = BYTES_PER_ERROR + copied_bytes;
    COUNTERS.with(|counters| {
        let earlier_bytes = counters.error_bytes.replace(counters.error_bytes.get() + bytes);
        match earlier_bytes {
            0 => counters.error_address.set(value.get_address()),
            MAX_ERROR_BYTES.. => interrupt(Interruption::WorkLimit),
            _ => {}
        }
        earlier_bytes < TRUNCATION_BYTES
    })
}

/// The address of the value at which the last [`run_metered`] found its first error or was stopped.
pub(crate) fn get_error_address() -> usize {
    COUNTERS.with(|counters| counters.error_address.get())
}
