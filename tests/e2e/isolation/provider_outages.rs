//! Tasks wait for a failing model or HTTP tool behind its circuit breaker.

use std::collections::BTreeSet;

use hopwise_protocol::{StreamKind, views::DeadLetterFilter};
use hopwise_tests::{Reply, prelude::*};

use super::{
    prepare_limited_worker,
    rates::batches::{list_rows, submit_rows, wait_for_rows},
    start_limited_environment,
};

const AGENT_WORKFLOW: &str = "
    name: ask
    agents: { solo: { instructions: SOLO } }
    steps: { work: { agent: solo, prompt: 'Row {{ input.index }}' } }";

const TOOL_WORKFLOW: &str = "
    name: call
    steps: { work: { tool: service, with: '{{ input }}', retry: { delay: 10ms } } }";

/// Returns the line that `doctor` prints for an open circuit.
async fn wait_for_open_circuit(environment: &TestEnvironment) -> Result<String> {
    wait_until("an open circuit", async || {
        let report = environment.prepare_cli(["doctor"]).output().await?.stdout;
        Ok(report
            .lines()
            .find(|line| line.contains("circuits") && line.contains(" is open"))
            .map(str::to_owned))
    })
    .await
}

/// Returns the id of a run that waits for a circuit.
async fn wait_for_waiting_row(environment: &TestEnvironment) -> Result<String> {
    wait_until("a row that waits for the circuit", async || {
        for row in list_rows(environment, Status::Running).await?.iter().rev().take(16) {
            let view = environment.get_run(&row.id).fetch_view().await?;
            if view.waiting_for.concat().contains("open circuit") {
                return Ok(Some(row.id.to_string()));
            }
        }
        Ok(None)
    })
    .await
}

async fn count_dead_letters(environment: &TestEnvironment) -> Result<usize> {
    Ok(environment.client().list_dead_letters(DeadLetterFilter::default()).await?.len())
}

#[tokio::test]
async fn a_batch_waits_for_a_model_outage_which_show_doctor_and_the_metrics_report() -> Result<()> {
    const ROW_COUNT: usize = 200;
    let environment = start_limited_environment().await?;
    let agent = environment.mock_agent("SOLO").set_default_reply(model::reply_error(503, "overloaded"));
    let worker = prepare_limited_worker(&environment).with_concurrency(4).start().await?;
    submit_rows(&environment, AGENT_WORKFLOW, ROW_COUNT).await?;

    assert_contains!(wait_for_open_circuit(&environment).await?, "model default", "the provider failed");
    assert_contains!(
        worker.fetch_page("/metrics").await?.1,
        r#"hopwise_circuit_open{circuit="model default"} 1"#
    );
    let run_id = wait_for_waiting_row(&environment).await?;
    wait_until_true("`show` to name the circuit", async || {
        let output = environment.prepare_cli(["show", &run_id]).run_successfully().await?.stdout;
        Ok(output.contains("waits for the open circuit of model default"))
    })
    .await?;
    let leader = environment.wait_for_leader().await?;
    wait_until_true("the gauge of waiting tasks", async || {
        let metrics = leader.fetch_page("/metrics").await?.1;
        Ok(metrics
            .lines()
            .any(|line| line.starts_with("hopwise_circuit_waiting_tasks{") && !line.ends_with(" 0")))
    })
    .await?;
    let workflow = "name: other\nsteps: { work: { tool: echo, with: { n: 1 } } }";
    assert_eq!(environment.deploy_and_submit(workflow, json!({})).await?.wait_for_output().await?["n"], 1);
    let failed_call_count = agent.call_count();
    assert!(failed_call_count < 50, "{failed_call_count}");

    agent.set_default_reply(reply_text("Done"));
    wait_for_rows(&environment, Status::Succeeded, ROW_COUNT).await?;
    assert_eq!(count_dead_letters(&environment).await?, 0);
    assert!(environment.client().list_workers().await?[0].open_circuits.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_batch_waits_for_a_rejected_key_while_the_leader_and_the_workers_are_replaced() -> Result<()> {
    const ROW_COUNT: usize = 100;
    let environment = start_limited_environment().await?;
    let agent = environment.mock_agent("SOLO").set_default_reply(model::reply_error(401, "invalid_api_key"));
    let first_worker = prepare_limited_worker(&environment).start().await?;
    submit_rows(&environment, AGENT_WORKFLOW, ROW_COUNT).await?;
    wait_for_waiting_row(&environment).await?;

    environment.wait_for_leader().await?.kill().await?;
    environment.start_orchestrator().await?;
    first_worker.terminate()?;
    first_worker.wait_for_exit().await?;
    for _ in 0..2 {
        prepare_limited_worker(&environment).start().await?;
    }
    agent.wait_for_call(agent.call_count() + 2).await?;

    agent.set_default_reply(reply_text("Done"));
    wait_for_rows(&environment, Status::Succeeded, ROW_COUNT).await?;
    assert_eq!(count_dead_letters(&environment).await?, 0);
    Ok(())
}

#[tokio::test]
async fn each_lone_run_with_a_rejected_key_fails_after_one_call() -> Result<()> {
    let environment = start_limited_environment().await?;
    let agent = environment.mock_agent("SOLO").set_default_reply(model::reply_error(401, "invalid_api_key"));
    prepare_limited_worker(&environment).start().await?;
    environment.deploy_workflow(AGENT_WORKFLOW).await?;
    for index in 1..=8 {
        let run = environment.submit_run("ask", json!({"index": index})).await?;
        assert_eq!(run.wait_for_dead_letter().await?.reason, "bad_key");
        assert_eq!(agent.call_count(), index);
    }
    Ok(())
}

#[tokio::test]
async fn a_fallback_answers_without_a_call_to_the_model_whose_circuit_is_open() -> Result<()> {
    const ROW_COUNT: usize = 40;
    let environment = start_limited_environment().await?;
    let agent = environment.mock_agent("SOLO").set_responder(|request| match request.get_model() {
        "default" => model::reply_error(503, "overloaded"),
        name => reply_text(name),
    });
    let config = json!({"models": {"default": {"fallback": ["other"]}}});
    prepare_limited_worker(&environment).with_config(config).with_concurrency(2).start().await?;
    submit_rows(&environment, AGENT_WORKFLOW, ROW_COUNT).await?;

    for row in wait_for_rows(&environment, Status::Succeeded, ROW_COUNT).await? {
        let warnings = environment.get_run(&row.id).wait_for_result().await?.warnings;
        assert_contains!(warnings.concat(), "fallback `other`");
    }
    let failed_call_count = agent.call_count() - ROW_COUNT;
    assert!(failed_call_count < ROW_COUNT, "{failed_call_count}");
    Ok(())
}

#[tokio::test]
async fn rows_whose_own_requests_fail_become_dead_letters_and_the_others_succeed() -> Result<()> {
    let environment = start_limited_environment().await?;
    environment.mock_tool("service").idempotent().set_responder(|call| {
        match call.arguments["index"].as_u64().unwrap_or_default() {
            0..10 => tool::reply_status(400, "invalid"),
            10..18 => tool::reply_status(500, "crashed"),
            _ => tool::reply_json(json!("done")),
        }
    });
    prepare_limited_worker(&environment).with_concurrency(2).start().await?;
    submit_rows(&environment, TOOL_WORKFLOW, 50).await?;

    wait_for_rows(&environment, Status::Succeeded, 32).await?;
    wait_for_rows(&environment, Status::Failed, 18).await.map(drop)
}

#[tokio::test]
async fn a_non_idempotent_call_is_sent_once_and_unsent_calls_wait() -> Result<()> {
    const ROW_COUNT: usize = 40;
    let environment = start_limited_environment().await?;
    let service = environment.mock_tool("service").set_default_reply(tool::reply_transient_error("down"));
    prepare_limited_worker(&environment).with_concurrency(2).start().await?;
    submit_rows(&environment, &TOOL_WORKFLOW.replace(", retry: { delay: 10ms }", ""), ROW_COUNT).await?;
    assert_contains!(wait_for_open_circuit(&environment).await?, "tool service", "HTTP 503");

    service.set_default_reply(tool::reply_json(json!("done")));
    wait_for_rows(&environment, Status::Running, 0).await?;
    let keys = BTreeSet::from_iter(service.list_calls().into_iter().map(|call| call.idempotency_key));
    assert_eq!((keys.len(), service.call_count()), (ROW_COUNT, ROW_COUNT));
    let dead_letter_count = count_dead_letters(&environment).await?;
    assert!((5..ROW_COUNT).contains(&dead_letter_count), "{dead_letter_count}");
    Ok(())
}

#[tokio::test]
async fn an_agent_waits_for_a_tool_whose_calls_time_out() -> Result<()> {
    let environment = start_limited_environment().await?;
    let service = environment.mock_tool("service").idempotent().with_option("timeout", "500ms");
    service.set_default_reply(tool::hang());
    environment.mock_agent("SOLO").set_responder(|request| match request.get_turn_index() {
        0 => call_tool("service", json!({})),
        _ => reply_text(request.get_last_text()),
    });
    prepare_limited_worker(&environment).start().await?;
    submit_rows(&environment, &AGENT_WORKFLOW.replace("SOLO", "SOLO, tools: [service]"), 12).await?;
    let run_id = wait_for_waiting_row(&environment).await?;

    service.set_default_reply(tool::reply_json(json!("recovered")));
    assert_contains!(environment.get_run(&run_id).wait_for_output().await?, "recovered");
    Ok(())
}

/// The provider answers 100 rows, and then fails with `error` for five minutes.
async fn assert_batch_survives_long_outage(
    worker_count: usize,
    error: Reply<model::ModelResponse>,
) -> Result<()> {
    const ROW_COUNT: usize = 2000;
    let environment = start_limited_environment().await?;
    let agent = environment.mock_agent("SOLO").set_default_reply(error);
    agent.queue_replies(vec![reply_text("Done"); 100]);
    submit_rows(&environment, AGENT_WORKFLOW, ROW_COUNT).await?;
    for _ in 0..worker_count {
        prepare_limited_worker(&environment).start().await?;
    }
    wait_for_open_circuit(&environment).await?;
    let get_journal_sequence = || environment.connection().get_last_sequence(StreamKind::Journal);
    let start_sequence = get_journal_sequence().await?;
    tokio::time::sleep(Duration::from_mins(5)).await;
    let journal_message_count = get_journal_sequence().await? - start_sequence;

    let (recovery_time, call_count) =
        (Instant::now(), agent.set_default_reply(reply_text("Done")).call_count());
    let first_call_delay = agent.wait_for_call(call_count + 1).await?.arrival_time - recovery_time;
    wait_for_rows(&environment, Status::Succeeded, ROW_COUNT).await?;
    println!(
        "{worker_count} workers: {} failed calls and {journal_message_count} journal messages during the outage; \
         resumed after {first_call_delay:.1?}, finished after {:.1?}",
        call_count - 100,
        recovery_time.elapsed()
    );
    assert_eq!(count_dead_letters(&environment).await?, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "takes about six minutes"]
async fn a_five_minute_outage_loses_none_of_2000_rows_on_one_worker() -> Result<()> {
    assert_batch_survives_long_outage(1, model::reply_error(503, "overloaded")).await
}

#[tokio::test]
#[ignore = "takes about six minutes"]
async fn a_five_minute_outage_of_the_key_loses_none_of_2000_rows_on_three_workers() -> Result<()> {
    assert_batch_survives_long_outage(3, model::reply_error(401, "invalid_api_key")).await
}
