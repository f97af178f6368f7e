//! `schedule`: one run for each tick.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use hopwise_protocol::views::RunFilter;
use hopwise_protocol::wire::{Body, Envelope, Event, event};
use hopwise_tests::prelude::*;

const CONTROL_WORKFLOW: &str =
    "name: control\nschedule: { cron: '* * * * * *' }\nsteps: { done: { value: 1 } }";

#[tokio::test]
async fn each_tick_starts_one_run_across_a_failover_until_the_schedule_is_removed() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.start_orchestrator().await?;
    environment.start_orchestrator().await?;
    let report = environment.mock_tool("report");
    environment.start_worker().await?;
    let unscheduled = "name: clock\nsteps: { report: { tool: report, with: { time: '{{ run.time }}', to: '{{ input.to }}' } } }";
    environment
        .deploy_workflow(&format!(
            "{unscheduled}\nschedule: {{ cron: '* * * * * *', input: {{ to: sales }} }}"
        ))
        .await?;

    report.wait_for_call(2).await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    report.wait_for_call(report.call_count() + 3).await?;
    environment.deploy_workflow(unscheduled).await?;
    let count_runs = async |workflow: &str| {
        let filter = RunFilter { workflow: Some(workflow.into()), ..RunFilter::default() };
        environment.client().list_runs(filter).await.map(|runs| runs.len())
    };
    let run_count = count_runs("clock").await?;
    // The removed schedule would be due at each tick of this one.
    environment.deploy_workflow(CONTROL_WORKFLOW).await?;
    wait_until_true("3 ticks of `control`", async || Ok(count_runs("control").await? >= 3)).await?;

    assert_eq!(count_runs("clock").await?, run_count);
    report.wait_for_call(run_count).await?;
    assert!(report.list_calls().iter().all(|call| call.arguments["to"] == "sales"));
    let ticks: BTreeSet<_> =
        report.list_calls().iter().map(|call| call.arguments["time"].to_string()).collect();
    assert_eq!(ticks.len(), run_count, "{ticks:?}");
    Ok(())
}

/// The core uses the version to ignore a tick that a deploy has overtaken.
#[tokio::test]
async fn a_tick_names_the_version_that_scheduled_it() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let mut journal = environment.client().subscribe("hopwise.journal.core".into()).await?;
    environment.deploy_workflow(CONTROL_WORKFLOW).await?;

    let tick = wait_until("a tick in the journal", async || {
        let envelope = Envelope::from_bytes(journal.next().await.context("the subscription ended")?.payload)?;
        let entries = match envelope.body {
            Some(Body::Batch(batch)) => batch.envelopes,
            _ => vec![envelope],
        };
        Ok(entries.into_iter().find_map(|entry| match entry.body {
            Some(Body::Event(Event { kind: Some(event::Kind::Submitted(tick)) })) => tick.submission,
            _ => None,
        }))
    })
    .await?;

    assert_eq!(tick.version, environment.client().list_workflows().await?[0].version);
    Ok(())
}
