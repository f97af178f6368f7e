//! Detects an agent that repeats tool calls without progress.
//!
//! A turn is stale if each of its calls duplicates an earlier call and returns the same result. The
//! result of a non-idempotent call is ignored: a second refund has a new id, but is not progress.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use hopwise_http::json_text::parse_tree;
use hopwise_protocol::wire::{ToolCall, tool_result::Answer};

use super::{CallState, CallStatus, json_hash::hash_json};

/// A single stale turn is often a legitimate recheck, or a retry after an error.
const STALE_TURN_THRESHOLD: u32 = 2;

#[derive(Default)]
pub struct LoopDetector {
    /// The hash of the last result, by call fingerprint.
    result_hashes: HashMap<u64, u64>,
    /// The fingerprints of the non-idempotent calls that a tool may have received.
    side_effects: HashSet<u64>,
    stale_turn_count: u32,
    has_warned: bool,
}

impl LoopDetector {
    pub(super) fn record_turn(&mut self, calls: &[CallState]) {
        let mut is_stale = true;
        for call in calls {
            let CallStatus::Done(result) = &call.status else { continue };
            let result_hash = match &result.answer {
                Some(Answer::ResultJson(json)) => hash_json(json),
                error => compute_hash(error),
            };
            let fingerprint = compute_fingerprint(&call.request);
            self.side_effects.extend(call.may_have_had_effect().then_some(fingerprint));
            let previous_hash = self.result_hashes.insert(fingerprint, result_hash);
            is_stale &= previous_hash.is_some_and(|hash| hash == result_hash || call.is_non_idempotent);
        }
        if is_stale {
            self.stale_turn_count += 1;
        } else {
            self.reset_stale_turns();
        }
    }

    pub(super) fn reset_stale_turns(&mut self) {
        (self.stale_turn_count, self.has_warned) = (0, false);
    }

    pub(super) fn mark_warned(&mut self) {
        self.has_warned = true;
    }

    pub fn needs_warning(&self) -> bool {
        self.stale_turn_count >= STALE_TURN_THRESHOLD && !self.has_warned
    }

    /// Whether an earlier turn's non-idempotent call with the same tool and arguments may have had an effect.
    pub(super) fn duplicates_side_effect(&self, call: &CallState) -> bool {
        self.side_effects.contains(&compute_fingerprint(&call.request))
    }

    /// Whether the agent was warned, and each of `calls` still duplicates an earlier call.
    pub fn is_looping(&self, calls: &[CallState]) -> bool {
        self.has_warned
            && calls.iter().all(|call| self.result_hashes.contains_key(&compute_fingerprint(&call.request)))
    }
}

/// Independent of the arguments' whitespace, key order and number notation.
fn compute_fingerprint(call: &ToolCall) -> u64 {
    match parse_tree(&call.arguments_json) {
        Ok(mut arguments) => {
            arguments.sort_all_objects();
            compute_hash(&(&call.tool, hash_json(&arguments.to_string())))
        }
        Err(_) => compute_hash(&(&call.tool, &call.arguments_json)),
    }
}

fn compute_hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
