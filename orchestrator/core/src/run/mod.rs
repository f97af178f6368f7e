//! The state machine of one run.
//!
//! [`Run::apply`] takes a [`RunEvent`] and returns [`RunEffect`]s. A run never accesses state that it shares
//! with other runs: locks, batch budgets, keyed memory and dead letters are behind those effects.
//!
//! A run is a tree of nodes. The primitives are tasks, questions and timers; `patterns` composes them, and
//! `handlers` routes each event to the module that implements the node's kind.

mod admission;
mod apply;
mod budget;
mod cancellation;
mod citations;
mod dead_letter;
mod effect;
mod evaluation;
mod event;
mod executor;
mod expressions;
mod failure;
mod handlers;
mod json;
mod leader_wait;
mod lifecycle;
mod memory;
mod node;
mod patterns;
mod question;
mod released_inputs;
mod replay;
mod result;
mod side_effects;
mod size;
mod size_limit;
mod state;
mod step;
mod stored;
mod submission;
mod task;
mod termination;
mod work_limit;
mod work_queue;
mod workflows;

pub use apply::Environment;
pub use budget::account::{Account, BudgetAmount};
pub use dead_letter::{DeadLetterSelector, RejectedSubmission, ReplayTarget};
pub use effect::{DispatchKey, LockSpec, NamespaceRequest, RunEffect};
pub use event::{DeadLetterReference, NamespaceResponse, RunEvent};
pub use failure::{Failure, truncate_message};
pub use json::{Json, ValueError};
pub use leader_wait::{LeaderWait, WaitCause};
pub use memory::store::{MemoryOperation, MemoryStore};
pub use node::{Layer, Node, NodeId, NodeKind, NodeState, ROOT};
use patterns::scope::ReusedSteps;
pub use question::AnswerError;
pub use replay::ReplayError;
pub use state::{Run, RunIdentity, derive_short_id, to_millis};
use submission::StartParameters;
pub use submission::{ResolvedSubmission, measure_submission};
pub use task::{Task, TaskPhase};
pub use work_limit::{UNITS_PER_JOB, WorkLimit};
pub use workflows::WorkflowLookup;
