//! `memory`: key-value stores that agents access through served tools.
//!
//! Stores are derived from the journal, so writes are totally ordered and a stale write is rejected rather
//! than lost. A store with `scope: run` is part of its scope node, and a keyed store is namespace state.

pub mod store;
pub mod tools;
