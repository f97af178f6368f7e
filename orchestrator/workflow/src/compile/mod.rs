//! Compiles a [`crate::Source`] to a [`crate::Workflow`].
//!
//! After an error, compilation continues with a placeholder, so that one pass reports every error. Any
//! error discards the result, so no placeholder reaches a `Workflow`.

mod agents;
mod compiler;
mod dependency_graph;
mod field_context;
mod memory;
mod references;
mod review;
mod scalars;
mod schemas;
mod step_kinds;
mod steps;
mod strict;
mod templates;
mod workflow;
