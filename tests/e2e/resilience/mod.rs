//! Hopwise's guarantees under crashes, partitions, overload and retention.

mod clock_skew;
mod cluster;
mod corrupt_store;
mod fairness;
mod journal;
mod large_values;
mod permission_errors;
mod retention;
mod snapshots;
mod standby;
mod storage_limits;
mod worker_failure;

use std::collections::HashMap;

use futures_util::StreamExt;
use hopwise_tests::prelude::*;

/// Two non-idempotent steps, so that a repeated step appears in the call log of the tool `work`.
const TWO_STEP_WORKFLOW: &str = "
    name: pair
    steps:
      first: { tool: work, with: { n: '{{ input.n }}', step: 1 } }
      second: { tool: work, with: { n: '{{ steps.first.n }}', step: 2 } }
    output: '{{ steps.second.n }}'";

/// A worker sends this many progress acks for each task within one `ACK_WAIT`.
const PROGRESS_ACKS_PER_ACK_WAIT: usize = 3;

/// Waits until a worker has sent `ack_count` more progress acks for one task.
async fn wait_for_progress_acks(environment: &TestEnvironment, ack_count: usize) -> Result<()> {
    let connection = environment.connect(None).await?;
    let mut acks = connection.subscribe("$JS.ACK.>".into()).await?;
    let mut counts_by_subject = HashMap::<String, usize>::new();
    let count_acks = async {
        while let Some(ack) = acks.next().await {
            let count = counts_by_subject.entry(ack.subject.to_string()).or_default();
            *count += usize::from(ack.payload == "+WPI");
            if *count == ack_count {
                return Ok(());
            }
        }
        bail!("the subscription to acks ended")
    };
    await_with_timeout(&format!("{ack_count} progress acks"), count_acks).await?
}

async fn submit_two_step_runs(
    environment: &TestEnvironment,
    numbers: std::ops::Range<usize>,
) -> Result<Vec<(usize, RunHandle)>> {
    let mut runs = Vec::new();
    for number in numbers {
        runs.push((number, environment.submit_run("pair", json!({"n": number})).await?));
    }
    Ok(runs)
}

async fn assert_runs_succeed(runs: Vec<(usize, RunHandle)>) -> Result<()> {
    for (number, run) in runs {
        assert_eq!(run.wait_for_output().await?, number);
    }
    Ok(())
}
