//! The `hopwise` command: each subcommand, and the local stack that they start.

mod admission;
mod batches;
mod csv_results;
mod debugging;
mod eval;
mod file_commands;
mod local_stack;
mod numbers;
mod remote_server;
mod suggested_commands;
mod versions;

use hopwise_tests::prelude::*;

/// Two tool steps. The second has its own queue.
const CHAIN_WORKFLOW: &str = "
name: chain
steps:
  first: { tool: first, with: '{{ input }}' }
  second: { tool: second, with: '{{ steps.first }}', queue: other, retry: { attempts: 1 } }
";

/// Writes `workflow.yaml`, and a `worker.yaml` with the tools declared so far.
fn write_project(environment: &TestEnvironment, workflow: &str) -> Result<()> {
    environment.write_file("workflow.yaml", workflow)?;
    environment.write_file("worker.yaml", environment.build_worker_config("local").to_string()).map(drop)
}

/// Splits a command line in which no argument contains whitespace.
fn split_arguments(line: &str) -> std::str::SplitWhitespace<'_> {
    line.split_whitespace()
}

fn require_string(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not a string"))
}
