//! Buffers the verdicts that a standby computes.
//!
//! Verdicts are not part of the state, so a standby cannot tell whether the leader published them. After a
//! takeover, it publishes those that a client may still be waiting for.

use std::collections::VecDeque;

use hopwise_client::get_unix_millis;
use hopwise_core::{namespace::Effect, run::to_millis};
use hopwise_protocol::limits::VERDICT_TIMEOUT;

/// `Effect::Verdict`s, oldest first, each with the time of its journal entry.
#[derive(Default)]
pub struct VerdictBuffer(VecDeque<(u64, Effect)>);

impl VerdictBuffer {
    /// Ignores the `effects` that are not verdicts.
    pub fn push_verdicts(&mut self, time: u64, effects: Vec<Effect>) {
        let verdicts = effects.into_iter().filter(|effect| matches!(effect, Effect::Verdict(..)));
        self.0.extend(verdicts.map(|verdict| (time, verdict)));
        self.remove_expired();
    }

    pub fn take_verdicts(&mut self) -> impl Iterator<Item = Effect> + use<> {
        self.remove_expired();
        std::mem::take(&mut self.0).into_iter().map(|(_, verdict)| verdict)
    }

    fn remove_expired(&mut self) {
        while self
            .0
            .pop_front_if(|(time, _)| *time + to_millis(VERDICT_TIMEOUT) < get_unix_millis())
            .is_some()
        {}
    }
}
