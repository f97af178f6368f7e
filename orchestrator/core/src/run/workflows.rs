//! Read-only access to compiled workflows.

use std::sync::Arc;

use hopwise_workflow::{Source, Workflow};

/// Workflow versions are immutable and never removed, so a run may read them without an effect.
pub trait WorkflowLookup {
    fn get_workflow(&self, name: &str, version: &str) -> Option<&Arc<Workflow>>;

    fn get_source(&self, name: &str, version: &str) -> Option<&Source>;
}
