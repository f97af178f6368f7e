//! A compiled step and its options. Field names follow the YAML keys.

use std::time::Duration;

use regex::Regex;

use crate::expr::{Expr, Template};
use crate::schema::Schema;

#[derive(Debug)]
pub struct Step {
    /// An identifier, or the scene's name for a scene body.
    pub name: String,
    /// Ascending indexes of the top-level steps that this step lists in `needs` or references. Empty for
    /// a scene body, whose dependencies belong to the enclosing top-level step.
    pub needs: Vec<usize>,
    /// The inverse of `needs`, ascending.
    pub dependents: Vec<usize>,
    /// Evaluated once per step, so it cannot reference the step's own `item`.
    pub when: Option<Expr>,
    pub for_each: Option<ForEach>,
    /// `retry`, `timeout` and `queue` override the agent's, which override [`crate::defaults`].
    pub retry: Option<Retry>,
    pub timeout: Option<Duration>,
    pub queue: Option<String>,
    pub limits: Option<Budget>,
    pub on_failure: OnFailure,
    pub review: Option<Review>,
    pub lock: Option<Lock>,
    pub body: Body,
}

/// The step's kind and its kind-specific options. Match it without a wildcard arm, so that the compiler
/// lists the code that a new kind affects.
#[derive(Debug)]
pub enum Body {
    /// A literal `agent` is a key of [`crate::Workflow::agents`]. A computed one is checked at run time.
    Agent {
        agent: Template,
        prompt: Template,
    },
    /// `with` defaults to `{}`.
    Tool {
        tool: String,
        with: Template,
        output: Option<Schema>,
    },
    Value(Template),
    Fail(Template),
    Workflow {
        name: String,
        with: Template,
    },
    Route(Route),
    Debate(Debate),
    Ask {
        question: Template,
        schema: Option<Schema>,
    },
}

#[derive(Debug)]
pub struct Route {
    pub text: Template,
    /// A model name.
    pub classifier: Option<String>,
    /// An index into `scenes`.
    pub default: Option<usize>,
    pub scenes: Vec<Scene>,
}

/// A branch of a [`Route`].
#[derive(Debug)]
pub struct Scene {
    pub name: String,
    pub pattern: Option<Regex>,
    pub description: Option<String>,
    /// An index into [`crate::Workflow::steps`].
    pub body: Option<usize>,
}

#[derive(Debug)]
pub struct Debate {
    /// At least two distinct agent names.
    pub agents: Vec<String>,
    pub judge: String,
    /// Rebuttal rounds after the opening statements. Can be 0.
    pub rounds: u32,
    pub prompt: Template,
}

#[derive(Debug)]
pub struct ForEach {
    pub items: Expr,
    /// At least 1. If it is 1, the step can reference `previous`, which is null for the first item.
    pub concurrency: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Includes the first attempt, so it is at least 1.
    pub attempts: u32,
    /// The backoff before the second attempt.
    pub delay: Duration,
}

/// Token and cost limits for a step, or for each item if the step has `for_each`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

#[derive(Debug)]
pub enum OnFailure {
    Fail,
    Skip,
    Ask,
    Value(Template),
}

#[derive(Debug)]
pub struct Review {
    pub reviewer: Reviewer,
    pub rounds: u32,
    /// `over: all`: `draft` is the list of all `for_each` outputs, and `item` is not in scope.
    pub is_over_all: bool,
    pub otherwise: Otherwise,
}

#[derive(Debug)]
pub enum Reviewer {
    Agent { agent: String, prompt: Template },
    Tool { tool: String, with: Template },
}

/// The action when the reviewer rejects the draft of the last round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Otherwise {
    Ask,
    Fail,
    Accept,
}

#[derive(Debug)]
pub struct Lock {
    pub key: Template,
    /// The maximum time to wait for the lock.
    pub timeout: Duration,
}
