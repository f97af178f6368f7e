//! The events that a rule applies.

use hopwise_protocol::wire::Submission;
use serde_json::Value;

/// The id of the run that an event belongs to unless `in_run` names another.
const DEFAULT_RUN_ID: &str = "first";

/// A leading `&str` is a step path unless the variant's comment states otherwise.
#[derive(Clone)]
pub enum Event {
    /// Submits this input to the rule's last workflow.
    Submit(Value),
    /// The workflow's name and the input.
    SubmitTo(&'static str, Value),
    /// Submits to the rule's last workflow. `None` is an undecodable submission.
    SubmitRaw(Option<Submission>),
    /// The scheduled time in milliseconds from the start, and the 0-based index of the deploy whose
    /// version the tick names.
    Tick(u64, usize),
    /// The run stopped waiting for queue capacity.
    Admit,
    /// From now on, a run that requests admission waits for `EndLeaderWait`.
    BlockAdmission,
    /// Ends the run's oldest wait for admission or for a circuit.
    EndLeaderWait,
    /// Moves the clock by this many milliseconds, and fires each timer at its due time.
    Advance(u64),
    /// Expires the runs that ended before this many milliseconds from the start.
    Expire(u64),
    /// Stores the previous event's journal message again.
    Redeliver,

    Succeed(&'static str, Value),
    /// A retryable `tool_failed`.
    FailTransiently(&'static str),
    /// The path and the reason of a failure that is not retryable.
    Fail(&'static str, &'static str),
    Lose(&'static str),
    /// Suspends the task for this many milliseconds.
    Pause(&'static str, u64),
    /// Suspends the task for the circuit of `tool search`.
    WaitForCircuit(&'static str),
    /// Suspends the task for this many milliseconds, because a rate limit has no capacity for its run.
    Defer(&'static str, u64),
    /// Suspends the task until its allowance covers this total of tokens, and of cost.
    RequestBudget(&'static str, u64),
    /// Suspends the task with a call to each `(tool, arguments)` that the orchestrator serves.
    CallTools(&'static str, Vec<(&'static str, Value)>),
    /// Suspends the task until a call to this tool is approved.
    RequestApproval(&'static str, &'static str),
    /// Logs a non-idempotent call that has no result and times out after this many milliseconds.
    OpenCall(&'static str, u64),
    /// Calls the function with each outstanding dispatch's path and fields, oldest first, and applies the
    /// outcome that it returns. `Effect::OutcomeCount` replaces the resulting `Effect::Dispatch`es.
    RunWorker(fn(&'static str, &Value) -> Option<Event>),

    /// The workflow's YAML.
    Deploy(&'static str),
    Cancel,
    /// The batch's name.
    CancelBatch(&'static str),
    /// Replays the step's latest dead letter by its id.
    Replay(&'static str),
    ReplayAll,
    /// Replays the run's dead letters, and adds this many tokens, and this much cost, to their budgets.
    ReplayRun(u64),
    Resolve(&'static str, Value),
    Discard(&'static str),
    /// Answers the step's latest question. `by` defaults to `tester`.
    Answer(&'static str, Value),

    QueryRun,
    QueryRuns,
    QueryDeadLetters,
    QueryQuestions,
    /// The workflow's name and the input.
    QueryAdmission(&'static str, Value),

    WithOptions(Box<Event>, EventOptions),
}

#[derive(Clone)]
pub struct EventOptions {
    pub run_id: &'static str,
    /// The outcome's running total of tokens. One token costs one billionth of a dollar.
    pub tokens: Option<u64>,
    /// Overrides the outcome's dispatch number, which is otherwise the latest.
    pub dispatch: Option<u32>,
    /// Overrides the outcome's queue.
    pub queue: Option<&'static str>,
    pub is_idempotent: bool,
    pub has_passed_rate: bool,
}

impl Event {
    pub fn in_run(self, run_id: &'static str) -> Self {
        self.set_option(|options| options.run_id = run_id)
    }

    pub fn with_tokens(self, tokens: u64) -> Self {
        self.set_option(|options| options.tokens = Some(tokens))
    }

    pub fn with_dispatch(self, dispatch: u32) -> Self {
        self.set_option(|options| options.dispatch = Some(dispatch))
    }

    pub fn with_queue(self, queue: &'static str) -> Self {
        self.set_option(|options| options.queue = Some(queue))
    }

    /// Reports that the task made a non-idempotent call.
    pub fn with_side_effect(self) -> Self {
        self.set_option(|options| options.is_idempotent = false)
    }

    /// Reports that the rate limit of `Defer` admitted a call.
    pub fn with_passed_rate(self) -> Self {
        self.set_option(|options| options.has_passed_rate = true)
    }

    fn set_option(self, update: impl FnOnce(&mut EventOptions)) -> Self {
        let (event, mut options) = self.into_parts();
        update(&mut options);
        Self::WithOptions(Box::new(event), options)
    }

    pub(super) fn into_parts(self) -> (Self, EventOptions) {
        match self {
            Self::WithOptions(event, options) => (*event, options),
            event => {
                let run_id = DEFAULT_RUN_ID;
                (
                    event,
                    EventOptions {
                        run_id,
                        tokens: None,
                        dispatch: None,
                        queue: None,
                        is_idempotent: true,
                        has_passed_rate: false,
                    },
                )
            }
        }
    }
}
