//! Whether a failed task's next attempt would repeat a non-idempotent call.

use hopwise_protocol::wire::Task;

use super::{CallAction, CallState, TaskState};

impl TaskState {
    /// Whether the next attempt would send a non-idempotent call that its tool may already have received.
    pub fn repeats_side_effect(&self, task: &Task) -> bool {
        let is_pending = |call: &CallState| matches!(call.get_next_action(task), CallAction::Send { .. });
        self.calls.iter().any(|call| match &self.conversation {
            // An agent's finished calls are never sent again, but its model may have requested a duplicate.
            Some(conversation) => {
                is_pending(call)
                    && (call.may_have_had_effect() || conversation.loop_detector.duplicates_side_effect(call))
            }
            None => {
                call.may_have_had_effect()
                    && (is_pending(call)
                        || call.get_fault().is_some()
                        || self.find_output_rejection(task).is_some())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::wire::{
        Claim, ModelReply, Opening, Reply, ToolCall,
        ToolFault::{Permanent, PutOff, Transient},
        ToolIntent,
        entry::Kind,
        reply::Answer,
    };

    use super::*;
    use crate::state::{entries, format_call_id};

    fn build_call(number: usize, arguments_json: &str) -> ToolCall {
        ToolCall {
            call_id: format_call_id(number),
            tool: "pay".into(),
            arguments_json: arguments_json.into(),
        }
    }

    fn build_intent(idempotent: bool) -> Kind {
        Kind::ToolIntent(ToolIntent { call: Some(build_call(1, "{}")), idempotent, ..ToolIntent::default() })
    }

    fn fold_entries(entries: impl IntoIterator<Item = Kind>) -> TaskState {
        let mut state = TaskState::default();
        entries.into_iter().for_each(|entry| state.apply_entry(entry, 1));
        state
    }

    #[test]
    fn a_tool_step_repeats_a_side_effect_only_if_its_tool_may_have_received_the_call() {
        let sent = || build_intent(false);
        let failed = |fault, message| entries::build_error("call-1", fault, message);
        let unreceived = |fault| entries::build_error_without_effect("call-1", fault, "");
        let retry = || Kind::Claim(Claim { attempt: 2, ..Claim::default() });
        for (case, entries, expected) in [
            ("no call", vec![], false),
            ("idempotent", vec![build_intent(true), failed(Transient, "")], false),
            ("transient failure", vec![sent(), failed(Transient, "")], true),
            ("permanent failure", vec![sent(), failed(Permanent, "")], true),
            ("not sent", vec![sent(), unreceived(Transient)], false),
            ("throttled", vec![sent(), unreceived(PutOff)], false),
            ("throttled, then failed", vec![sent(), unreceived(PutOff), sent(), failed(Transient, "")], true),
            ("failed, then pending again", vec![sent(), failed(Transient, ""), retry()], true),
            (
                "failed, then not sent",
                vec![sent(), failed(Transient, ""), retry(), sent(), unreceived(Transient)],
                true,
            ),
            ("succeeded", vec![sent(), entries::build_result("call-1", "1".into())], false),
            ("the next attempt stops at an in-flight call", vec![sent()], false),
            ("older worker, 429", vec![sent(), failed(PutOff, "HTTP 429 Too Many Requests: ")], false),
            ("older worker, not sent", vec![sent(), failed(PutOff, "not sent yet")], false),
            ("older worker, 503", vec![sent(), failed(PutOff, "HTTP 503 Service Unavailable: 429")], true),
        ] {
            assert_eq!(fold_entries(entries).repeats_side_effect(&Task::default()), expected, "{case}");
        }
    }

    #[test]
    fn a_503_that_an_older_worker_postponed_is_a_failure() {
        let state = fold_entries([build_intent(false), entries::build_error("call-1", PutOff, "HTTP 503")]);
        assert_eq!(state.calls[0].get_fault(), Some(Transient));
    }

    #[test]
    fn a_rejected_output_or_a_replayed_in_flight_call_is_sent_again() {
        let rejection = Reply { call_id: "output-1".into(), answer: Some(Answer::Error("invalid".into())) };
        let succeeded = fold_entries([build_intent(false), entries::build_result("call-1", "1".into())]);
        assert!(succeeded.repeats_side_effect(&Task { replies: vec![rejection], ..Task::default() }));
        let in_flight = fold_entries([build_intent(false)]);
        assert!(in_flight.repeats_side_effect(&Task { repeat_unknown_through: 1, ..Task::default() }));
    }

    #[test]
    fn an_agent_repeats_a_side_effect_only_if_a_duplicate_call_is_pending() {
        let request = |call| Kind::ModelReply(ModelReply { calls: vec![call], ..ModelReply::default() });
        for (case, idempotent, next_arguments, expected) in [
            ("no call is pending", false, None, false),
            ("a duplicate", false, Some("{ }"), true),
            ("other arguments", false, Some("[]"), false),
            ("an idempotent duplicate", true, Some("{}"), false),
        ] {
            let first_turn = [
                Kind::Opening(Opening::default()),
                request(build_call(1, "{}")),
                build_intent(idempotent),
                entries::build_error("call-1", Transient, ""),
            ];
            let second_turn = next_arguments.map(|arguments| request(build_call(2, arguments)));
            let state = fold_entries(first_turn.into_iter().chain(second_turn));
            assert_eq!(state.repeats_side_effect(&Task::default()), expected, "{case}");
        }
    }
}
