//! Guarantee 8: no run, input, tool result or provider outage stops or starves other runs.

mod continuations;
mod eviction;
mod large_values;
mod provider_outages;
mod quarantine;
mod rates;
mod round_trips;
mod run_size;
mod storage;
mod worker_load;

use hopwise_tests::{ProcessBuilder, prelude::*};

/// The memory limits of `deploy/kubernetes`.
const ORCHESTRATOR_MEMORY_MIB: u64 = 2048;
const WORKER_MEMORY_MIB: u64 = 1024;

/// Starts one server and one orchestrator under its memory limit.
async fn start_limited_environment() -> Result<TestEnvironment> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    environment.prepare_orchestrator().with_memory_limit(ORCHESTRATOR_MEMORY_MIB).start().await?;
    Ok(environment)
}

/// Returns the value of a metric without labels, or 0 if it has not been recorded yet.
async fn read_metric(process: &Process, name: &str) -> Result<f64> {
    let (_, page) = process.fetch_page("/metrics").await?;
    let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(value.unwrap_or("0").parse()?)
}

fn prepare_limited_worker(environment: &TestEnvironment) -> ProcessBuilder {
    environment.prepare_worker().with_memory_limit(WORKER_MEMORY_MIB)
}
