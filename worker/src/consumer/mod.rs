//! Pulls dispatches from the queues, sends progress acks while they run, and acks each one after its
//! outcome is stored.

mod clock;
mod delayed_acks;
mod delivery;
mod event_loop;
mod holder_probe;
mod pull_scheduler;
mod queue;

pub use event_loop::{Consumer, ConsumerEvent};
