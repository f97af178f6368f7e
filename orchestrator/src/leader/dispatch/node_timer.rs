//! Ends a `LeaderWait`.

use hopwise_core::namespace::Timer;
use hopwise_protocol::wire::{TimerFired, event};

use crate::leader::event_writer::EventWriter;

/// Fires `timer` although it is not yet due.
pub fn fire_timer(event_writer: &EventWriter, timer: &Timer) {
    let fired = TimerFired { node: timer.node.map(|node| node as u32), due: timer.due };
    event_writer.write_event(Some(&timer.run_id), event::Kind::TimerFired(fired));
}
