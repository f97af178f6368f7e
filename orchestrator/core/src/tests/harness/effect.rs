//! The effects that a rule expects, and the JSON form in which they are compared.

use hopwise_protocol::{
    views::Status,
    wire::{Body, Envelope, Reply, reply::Answer, task::Work},
};
use serde_json::{Value, json};

use super::matcher::Matcher::{Contains, Equals};

/// A leading `&str` is a step path. An effect belongs to its event's run unless `in_run` names another.
#[derive(Clone)]
pub enum Effect {
    /// Its fields are those of [`describe_dispatch`].
    Dispatch(&'static str),
    Retry(&'static str),
    /// The pause in milliseconds.
    Throttled(u64),
    /// The queue in which a task waits for a circuit or, after `Event::BlockAdmission`, a run for admission.
    WaitForLeader(&'static str),
    CancelDispatch(&'static str),
    /// Its fields are those of `views::Question`.
    Question(&'static str),
    /// The path and the reason. Its fields are those of `DeadLetterView`.
    DeadLetter(&'static str, &'static str),
    /// A successful result with exactly this output. Its fields are those of `RunResult`.
    Output(Value),
    /// An unsuccessful result with this reason. Its fields are those of `RunResult`.
    Terminated(Status, &'static str),
    /// The run's deadline was restarted.
    Admitted,
    /// A command or an answer took effect on this many targets.
    Applied(usize),
    /// A command or an answer was refused, with these substrings in the reason.
    Refused(&'static [&'static str]),
    /// How many outcomes `Event::RunWorker` reported.
    OutcomeCount(usize),
    /// A pattern of the reply to a query.
    View(Value),
    WithFields(Box<Effect>, Value),
}

impl Effect {
    /// Also requires the effect's fields to match `pattern`.
    pub fn with(self, pattern: Value) -> Self {
        Self::WithFields(Box::new(self), pattern)
    }

    pub fn in_run(self, run_id: &str) -> Self {
        self.with(json!({"run": run_id}))
    }

    pub(super) fn into_pattern(self, default_run_id: &str) -> Value {
        let (kind, fields) = match self {
            Self::Dispatch(path) => ("dispatch", json!({"step": path})),
            Self::Retry(path) => ("retry", json!({"step": path})),
            Self::Throttled(millis) => ("throttled", json!({"millis": millis})),
            Self::WaitForLeader(queue) => ("wait_for_leader", json!({"queue": queue})),
            Self::CancelDispatch(path) => ("cancel_dispatch", json!({"step": path})),
            Self::Question(path) => ("question", json!({"step": path})),
            Self::DeadLetter(path, reason) => ("dead_letter", json!({"step": path, "reason": reason})),
            Self::Output(output) => ("result", json!({"status": "succeeded", "output": Equals(output)})),
            Self::Terminated(status, reason) => ("result", json!({"status": status, "reason": reason})),
            Self::Admitted => ("admitted", json!({})),
            Self::Applied(count) => ("applied", json!({"count": count})),
            Self::Refused(substrings) => ("refused", json!({"reason": Contains(substrings)})),
            Self::OutcomeCount(count) => ("outcome_count", json!({"count": count})),
            Self::View(pattern) => ("view", json!({"view": pattern})),
            Self::WithFields(effect, fields) => {
                return merge_fields(effect.into_pattern(default_run_id), fields);
            }
        };
        describe_effect(kind, default_run_id, fields)
    }
}

fn merge_fields(mut base: Value, fields: Value) -> Value {
    let Value::Object(fields) = fields else { panic!("expected an object, not {fields}") };
    base.as_object_mut()
        .unwrap()
        .extend(fields.into_iter().filter(|(name, run)| name != "run" || !run.is_null()));
    base
}

/// `fields` may override `run_id` with a non-null `run`.
pub fn describe_effect(kind: &str, run_id: &str, fields: Value) -> Value {
    merge_fields(json!({"effect": kind, "run": run_id}), fields)
}

/// `start_time` is subtracted from the deadline.
pub fn describe_dispatch(queue: &str, envelope: &Envelope, start_time: u64) -> Value {
    let Some(Body::Task(task)) = &envelope.body else { panic!("expected a task, not {envelope:?}") };
    let parse_json = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
    let describe_reply = |reply: &Reply| match reply.answer.as_ref().unwrap() {
        Answer::ResultJson(result) => json!({"result": parse_json(result)}),
        Answer::Error(error) => json!({"error": error}),
        Answer::ApprovedBy(approver) => json!({"approved_by": approver}),
    };
    let work_fields = match task.work.as_ref().unwrap() {
        Work::Tool(tool) => json!({"tool": tool.name, "arguments": parse_json(&tool.arguments_json)}),
        Work::Agent(agent) => json!({
            "agent": agent.name,
            "model": agent.model,
            "prompt": agent.prompt,
            "tools": agent.tools,
            "served_tools": Vec::from_iter(agent.served.iter().map(|tool| &tool.name)),
        }),
    };
    let fields = json!({
        "step": task.path,
        "queue": queue,
        "dispatch": task.dispatch,
        "attempt": envelope.attempt,
        "hop_count": envelope.hop_count,
        "timeout": task.timeout,
        "deadline": envelope.deadline.saturating_sub(start_time),
        "allowance": task.allowance.map(|it| json!({"tokens": it.tokens, "cost": it.cost, "last": it.last})),
        "replies": Vec::from_iter(task.replies.iter().map(describe_reply)),
        "repeat_unknown_through": task.repeat_unknown_through,
    });
    describe_effect("dispatch", &envelope.run_id, merge_fields(fields, work_fields))
}
