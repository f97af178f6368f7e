//! The orchestrator's memory is a bounded cache: parked runs are evicted, and admission counts bytes.

use hopwise_client::{BudgetIncrease, DeadLetterSelector};
use hopwise_protocol::{
    StreamKind,
    views::{QuestionFilter, RunFilter},
    wire::Submission,
};
use hopwise_tests::prelude::*;

use super::read_metric;

const ASK_WORKFLOW: &str = "
    name: parked
    steps: { sign: { ask: { question: 'Sign {{ input.n }}?' } } }
    output: '{{ [input.n, input.text | length, steps.sign] }}'";

/// The cache of parked runs is 1/32 of `limit_mib`. Nothing enforces the limit.
async fn start_orchestrator(environment: &TestEnvironment, limit_mib: u64) -> Result<Process> {
    environment.prepare_orchestrator().env("HOPWISE_MAX_MEMORY_MIB", limit_mib.to_string()).start().await
}

async fn wait_for_resident_count(
    orchestrator: &Process,
    open_count: usize,
    max_resident_count: usize,
) -> Result<()> {
    wait_until_true("runs to be evicted", async || {
        Ok(read_metric(orchestrator, "hopwise_runs_open").await? == open_count as f64
            && read_metric(orchestrator, "hopwise_runs_in_memory").await? <= max_resident_count as f64)
    })
    .await
}

/// An eighth of 1,200 submissions, under an eighth of the limit of `deploy/kubernetes`.
#[tokio::test]
async fn rejected_submissions_leave_memory_and_can_be_replayed_after_a_restart() -> Result<()> {
    const SUBMISSION_COUNT: usize = 150;
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let start_limited = || environment.prepare_orchestrator().with_memory_limit(256).start();
    let orchestrator = start_limited().await?;
    let payload = json!("x".repeat(900_000)).to_string();
    for index in 0..SUBMISSION_COUNT {
        environment.publish_submission("later", Some(&format!("run-{index}")), payload.clone()).await?;
    }
    let last_run = environment.get_run(&format!("run-{}", SUBMISSION_COUNT - 1));
    last_run.with_timeout_factor(3).wait_for_status(Status::Rejected, "unknown_workflow").await?;
    wait_for_resident_count(&orchestrator, 0, 10).await?;
    orchestrator.kill().await?;
    start_limited().await?;

    let client = environment.client();
    assert_eq!(client.list_dead_letters(Default::default()).await?.len(), SUBMISSION_COUNT);
    environment.deploy_workflow("name: later\nsteps: { size: { value: '{{ input | length }}' } }").await?;
    let run = environment.get_run("run-0");
    client.replay_dead_letters(&DeadLetterSelector::Run(run.id.clone()), BudgetIncrease::default()).await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, 900_000);
    Ok(())
}

#[tokio::test]
async fn evicted_runs_are_listed_in_pages_answered_and_cancelled() -> Result<()> {
    const RUN_COUNT: usize = 600;
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let orchestrator = start_orchestrator(&environment, 32).await?;
    let (client, workflow) =
        (environment.client(), environment.deploy_workflow(ASK_WORKFLOW).await?.parse()?);
    for n in 0..RUN_COUNT {
        let input_json = json!({"n": n, "text": "x".repeat(10 << 10)}).to_string();
        let submission = Submission { input_json, batch: "all".into(), ..Submission::default() };
        client.submit_run(&workflow, &format!("run-{n}"), submission).await?;
    }
    wait_for_resident_count(&orchestrator, RUN_COUNT, RUN_COUNT / 6).await?;
    // The shutdown saves a snapshot.
    orchestrator.terminate()?;
    orchestrator.wait_for_exit().await?;
    start_orchestrator(&environment, 32).await?;

    let questions = client.list_run_questions(None, usize::MAX).await?;
    let mut run_ids = Vec::from_iter(questions.iter().map(|question| &question.run));
    run_ids.sort();
    run_ids.dedup();
    assert_eq!((questions.len(), run_ids.len()), (RUN_COUNT, RUN_COUNT));
    assert!(questions.is_sorted_by_key(|question| question.asked_at));
    let page =
        client.get_question_page(QuestionFilter { offset: 7, limit: Some(3), ..Default::default() }).await?;
    assert_eq!((json!(page.questions), page.total), (json!(questions[7..10]), RUN_COUNT));
    let oldest = environment.prepare_cli(["questions", "--limit", "2"]).run_for_json().await?;
    assert_eq!(oldest, json!(questions[..2]));

    let run = environment.get_run("run-0");
    let [question] = &client.list_run_questions(Some(&run.id), usize::MAX).await?[..] else {
        bail!("one question")
    };
    assert_eq!(question.question, "Sign 0?");
    assert_eq!(client.count_pending_items(Some(run.id.clone())).await?.question_count, 1);
    assert_eq!(run.fetch_view().await?.summary.status, Status::Waiting);
    assert_eq!(run.send_answer(question, json!({"approve": true})).await?.applied_count, 1);
    assert_eq!(run.wait_for_output().await?, json!([0, 10 << 10, true]));
    assert!(client.get_question(&question.id).await?.is_none());

    environment.prepare_cli(["cancel", "--batch", "all"]).output().await?;
    let filter = RunFilter { status: Some(Status::Cancelled), ..RunFilter::default() };
    wait_until_true("the cancellations", async || {
        Ok(client.list_runs(filter.clone()).await?.len() == RUN_COUNT - 1)
    })
    .await?;
    assert_eq!(client.count_pending_items(None).await?.question_count, 0);
    Ok(())
}

#[tokio::test]
async fn an_evicted_run_keeps_its_record_and_its_checkpoints_past_the_retention_period() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let orchestrator =
        environment.prepare_orchestrator().args(["--retention", "3s", "--max-memory-mib", "8"]);
    let orchestrator = orchestrator.start().await?;
    let (pay, ship) = (environment.mock_tool("pay"), environment.mock_tool("ship"));
    let clerk = environment.mock_agent("CLERK");
    clerk.set_turn_replies([
        call_tool("pay", json!({})),
        call_tool("ship", json!({})),
        reply_text("Shipped"),
    ]);
    environment.start_worker().await?;
    let workflow = "
        name: order
        agents: { clerk: { instructions: CLERK, tools: [pay, ship], approve: [ship] } }
        steps: { handle: { agent: clerk, prompt: Go } }";
    let run = environment.deploy_and_submit(workflow, json!("x".repeat(400_000))).await?;
    run.wait_for_question().await?;
    wait_for_resident_count(&orchestrator, 1, 0).await?;

    let connection = environment.connection();
    for stream_kind in [StreamKind::Records, StreamKind::Checkpoints] {
        let last_sequence = connection.get_last_sequence(stream_kind).await?;
        wait_until_true("the trim", async || {
            Ok(connection.get_first_sequence(stream_kind).await? > last_sequence)
        })
        .await?;
    }
    run.answer_open_question(json!({"approve": true})).await?;
    assert_eq!(run.wait_for_output().await?, "Shipped");
    assert_eq!((pay.call_count(), ship.call_count()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn an_orchestrator_refuses_to_lead_without_the_records_of_evicted_runs() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let orchestrator = start_orchestrator(&environment, 8).await?;
    environment.deploy_and_submit(ASK_WORKFLOW, json!({"n": 1, "text": "x".repeat(400_000)})).await?;
    wait_for_resident_count(&orchestrator, 1, 0).await?;
    orchestrator.kill().await?;
    environment.connection().jetstream().delete_stream("hopwise_RECORDS").await?;

    let output = environment.prepare_orchestrator().output().await?;
    assert_contains!(output.stderr, "hopwise_RECORDS, which holds evicted runs", "backup");
    Ok(())
}

#[tokio::test]
async fn submissions_wait_while_open_runs_fill_the_memory() -> Result<()> {
    const RUN_COUNT: usize = 40;
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let orchestrator = start_orchestrator(&environment, 16).await?;
    environment.deploy_workflow("name: work\nsteps: { work: { tool: echo, with: { n: 1 } } }").await?;
    let mut runs = Vec::new();
    for _ in 0..RUN_COUNT {
        runs.push(environment.submit_run("work", json!("x".repeat(900_000))).await?);
    }
    orchestrator.wait_for_line("memory is nearly full").await?;
    assert!(environment.client().list_runs(RunFilter::default()).await?.len() < RUN_COUNT);

    environment.start_worker().await?;
    for run in runs {
        assert_eq!(run.wait_for_output().await?, json!({"n": 1}));
    }
    Ok(())
}
