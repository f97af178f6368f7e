//! Timers, rate limits, schedules and retention use the server's clock, not a program's own.

use hopwise_protocol::views::RunFilter;
use hopwise_tests::{ProcessBuilder, prelude::*};

/// Starts `service` with its wall clock shifted by `offset`, such as `+2h`.
async fn start_with_offset(
    environment: &TestEnvironment,
    service: ProcessBuilder,
    offset: &str,
) -> Result<Process> {
    // Retried, because `faketime` fails if a killed process with the same id left its semaphore behind.
    let library = wait_until("the path of libfaketime", async || {
        environment
            .prepare_program("faketime")
            .args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])
            .run_successfully()
            .await
            .map(Some)
    })
    .await?;
    let service = service.env("LD_PRELOAD", library.stdout.trim()).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let process = service.env("FAKETIME", offset).start().await?;
    // The library removes these only at a normal exit.
    for prefix in ["sem.faketime_sem", "faketime_shm"] {
        let _ = std::fs::remove_file(format!("/dev/shm/{prefix}_{}", process.id()));
    }
    Ok(process)
}

#[tokio::test]
async fn timers_rates_and_schedules_follow_the_server_with_faketime() -> Result<()> {
    for offset in ["+2h", "+31d", "-2h"] {
        let environment = TestEnvironment::start_without_orchestrator().await?;
        let skewed_orchestrator =
            start_with_offset(&environment, environment.prepare_orchestrator(), offset).await?;
        let report = environment
            .mock_tool("report")
            .idempotent()
            .with_option("rate", json!({"requests_per_minute": 600}));
        environment.mock_tool("look").idempotent().queue_replies([tool::reply_transient_error("busy")]);
        // A queue that never gets a task has no consumer, from which the worker could read the time.
        let worker = environment.prepare_worker().with_queues(&["a-idle", "default", "z-idle"]);
        let skewed_worker = start_with_offset(&environment, worker, offset).await?;

        let workflow = "name: look\nsteps: { look: { tool: look, with: { n: 7 }, retry: { delay: 100ms } } }";
        assert_eq!(
            environment.deploy_and_submit(workflow, json!({})).await?.wait_for_output().await?["n"],
            7,
            "{offset}"
        );

        let schedule = "schedule: { cron: '* * * * * *' }";
        environment
            .deploy_workflow(&format!("name: clock\n{schedule}\nsteps: {{ report: {{ tool: report }} }}"))
            .await?;
        report.wait_for_call(2).await?;
        skewed_orchestrator.kill().await?;
        skewed_worker.kill().await?;
        environment.start_orchestrator().await?;
        environment.start_worker().await?;
        report.wait_for_call(report.call_count() + 2).await?;
    }
    Ok(())
}

#[tokio::test]
async fn retention_follows_the_server_with_faketime() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    // Sweeps run every quarter of the retention period, so one that used the skewed clock would expire the
    // run early.
    let orchestrator = environment.prepare_orchestrator().args(["--retention", "8s"]);
    start_with_offset(&environment, orchestrator, "+31d").await?;
    let workflow = environment.deploy_workflow("name: one\nsteps: { one: { value: 1 } }").await?;
    let start_time = Instant::now();
    environment.submit_run(&workflow, json!({})).await?.wait_for_output().await?;

    wait_until_true("the run to expire", async || {
        Ok(environment.client().list_runs(RunFilter::default()).await?.is_empty())
    })
    .await?;
    assert!(
        start_time.elapsed() >= Duration::from_secs(8),
        "the run expired after {:?}",
        start_time.elapsed()
    );
    Ok(())
}
