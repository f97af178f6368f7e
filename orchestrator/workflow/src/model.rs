//! A compiled workflow: validated, with defaults applied.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;

use crate::defaults;
use crate::diagnostics::{DiagnosticCollector, Diagnostics, Span};
use crate::expr::Template;
use crate::schedule::Schedule;
use crate::schema::Schema;
use crate::step::{Retry, Step};

#[derive(Debug)]
pub struct Workflow {
    /// A valid subject token.
    pub name: String,
    /// See [`crate::Source::compute_version`].
    pub version: String,
    pub description: Option<String>,
    pub input: Option<Schema>,
    pub limits: Limits,
    pub agents: IndexMap<String, Agent>,
    /// The top-level steps in file order, then the scene bodies. Indexes are stable for a version, so a
    /// snapshot can store them.
    pub steps: Vec<Step>,
    /// At least 1.
    pub top_level_step_count: usize,
    pub output: Template,
    pub memory: IndexMap<String, Store>,
    pub schedule: Option<Schedule>,
    pub warnings: Diagnostics,
    pub(crate) step_indexes: IndexMap<String, usize>,
    pub(crate) external_names: ExternalNames,
    /// Empty. Checks that run after compilation clone it to report positions in the source.
    pub(crate) diagnostic_collector: DiagnosticCollector,
}

impl Workflow {
    /// The index of the top-level step `name`.
    pub fn find_step_index(&self, name: &str) -> Option<usize> {
        self.step_indexes.get(name).copied()
    }

    /// For each top-level step, whether a rerun executes it: it has no reusable output, or it depends
    /// transitively on a step that has none.
    pub fn find_stale_steps(&self, has_output: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut is_stale = vec![false; self.top_level_step_count];
        let mut pending_indexes: Vec<_> =
            (0..self.top_level_step_count).filter(|&index| !has_output(index)).collect();
        while let Some(index) = pending_indexes.pop() {
            if !std::mem::replace(&mut is_stale[index], true) {
                pending_indexes.extend(&self.steps[index].dependents);
            }
        }
        is_stale
    }

    /// Every queue that a task can be dispatched to. Always includes the default queue.
    pub fn list_queues(&self) -> BTreeSet<&str> {
        let step_queues = self.steps.iter().map(|step| &step.queue);
        let agent_queues = self.agents.values().map(|agent| &agent.queue);
        step_queues.chain(agent_queues).filter_map(Option::as_deref).chain([defaults::QUEUE]).collect()
    }

    /// Direct children only.
    pub fn list_child_workflows(&self) -> BTreeSet<&str> {
        collect_names(&self.external_names.child_workflows)
    }

    /// The models of agents and classifiers.
    pub fn list_models(&self) -> BTreeSet<&str> {
        collect_names(&self.external_names.models)
    }

    /// Tool names, and patterns such as `github.search_*`.
    pub fn list_tools(&self) -> BTreeSet<&str> {
        collect_names(&self.external_names.tools)
    }
}

fn collect_names(names: &[(String, Span)]) -> BTreeSet<&str> {
    names.iter().map(|(name, _)| name.as_str()).collect()
}

/// Names that are defined outside the workflow file, each with the span of its use.
#[derive(Debug, Default)]
pub(crate) struct ExternalNames {
    pub models: Vec<(String, Span)>,
    /// Models that can be called under a `cost_usd` limit, each with the span of that limit.
    pub cost_limited_models: Vec<(String, Span)>,
    pub tools: Vec<(String, Span)>,
    pub child_workflows: Vec<(String, Span)>,
}

/// Limits for a run, including its child workflows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub hops: u32,
    pub tasks: u64,
    pub deadline: Duration,
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

#[derive(Debug)]
pub struct Agent {
    pub model: String,
    /// Literal text, not a template.
    pub instructions: String,
    pub description: Option<String>,
    pub input: Option<Schema>,
    pub output: Option<Schema>,
    /// Patterns; see [`hopwise_protocol::tool_pattern`].
    pub tools: Vec<String>,
    /// Patterns of the tools whose calls require approval.
    pub approve: Vec<String>,
    pub max_turns: u32,
    pub check_citations: bool,
    /// Keys of [`Workflow::agents`].
    pub delegates: Vec<String>,
    /// Keys of [`Workflow::agents`].
    pub handoffs: Vec<String>,
    /// Keys of [`Workflow::memory`]. The agent is a reader or a writer of each.
    pub memory: Vec<String>,
    pub queue: Option<String>,
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
}

/// The declaration of a memory store.
#[derive(Debug)]
pub struct Store {
    pub description: Option<String>,
    pub schema: Option<Schema>,
    /// Agent names. Like `writers`, it defaults to every agent that lists the store.
    pub readers: Vec<String>,
    pub writers: Vec<String>,
    pub scope: Scope,
}

/// Which runs share a memory store's content.
#[derive(Debug)]
pub enum Scope {
    Run,
    /// All runs for which the template renders the same key. It can reference only `input` and `run`.
    Key(Template),
}
