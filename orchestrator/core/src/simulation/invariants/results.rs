//! Each revision of a run has one result, which is published and has the expected output.

use hopwise_protocol::views::{RunResult, Status};
use serde_json::{Value, json};

use super::checker::{InvariantChecker, RunHistory, Transition};
use crate::namespace::{Effect, OutboxMessage};

fn build_expected_output(history: &RunHistory) -> Value {
    let number: u64 = history.id.rsplit('-').next().unwrap().parse().unwrap();
    match &*history.workflow {
        "payment" => {
            let items = [0, 1, 2].map(|index| json!({ "i": index, "release": history.release }));
            json!({ "charged": number, "items": items })
        }
        "report" => {
            let time = jiff::Timestamp::from_millisecond(number as i64).unwrap().to_string();
            json!({ "time": time, "release": history.release })
        }
        "delegation" => json!(vec!["done"; 4]),
        _ => json!(vec!["done"; 3]),
    }
}

impl InvariantChecker {
    pub(super) fn check_results(&mut self, transition: &Transition) {
        for effect in &transition.effects {
            if let Effect::OutboxEnqueued(outbox_id) = effect
                && let OutboxMessage::Result(result) = &self.reference.shared.outbox[outbox_id]
            {
                self.check_result(*outbox_id, &result.clone());
            }
        }
    }

    fn check_result(&mut self, outbox_id: u64, result: &RunResult) {
        self.outbox_results.insert(outbox_id, serde_json::to_string(result).unwrap());
        let history = &mut self.histories[self.retained_runs[&result.run]];
        if result.status == Status::Rejected && self.reference.runs[&result.run].has_ended() {
            history.release = None;
        }
        let first_outbox_id = *history.result_outbox_ids.entry(result.revision).or_insert(outbox_id);
        if first_outbox_id != outbox_id {
            // A result that is republished after its expiry counts the dead letters that remain.
            let first: RunResult = serde_json::from_str(&self.outbox_results[&first_outbox_id]).unwrap();
            let expected = RunResult { dead_letter_count: result.dead_letter_count, ..first };
            return assert_eq!(json!(result), json!(expected), "guarantee 2: one revision has two results");
        }
        if result.status == Status::Succeeded {
            let output: Value = serde_json::from_str(result.output.as_ref().unwrap().get()).unwrap();
            assert_eq!(output, build_expected_output(history), "guarantees 1 and 6: {}", result.run);
        }
        self.record_coverage(
            result.reason.clone().unwrap_or_else(|| format!("{} succeeded", result.workflow)),
        );
    }

    pub fn check_published_message(&mut self, outbox_id: u64, message: &OutboxMessage) {
        if let OutboxMessage::Result(result) = message {
            let actual = serde_json::to_string(result).unwrap();
            assert_eq!(actual, self.outbox_results[&outbox_id], "guarantee 2: one revision has two results");
            self.published_outbox_ids.insert(outbox_id);
        }
    }

    pub(super) fn assert_results_published(&self, history: &RunHistory) {
        for revision in 1..=history.revision {
            let outbox_id = history.result_outbox_ids.get(&revision);
            let is_published = outbox_id.is_some_and(|id| self.published_outbox_ids.contains(id));
            assert!(is_published, "guarantee 1: revision {revision} of {} has no result", history.id);
        }
    }
}
