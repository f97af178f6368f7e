//! Questions: `ask` steps and tool approvals.

use futures_util::StreamExt;
use hopwise_tests::prelude::*;

const SUPPORT: &str = "
    name: support
    agents: { clerk: { instructions: CLERK, tools: [refund, lookup], approve: [refund] } }
    steps: { help: { agent: clerk, prompt: Help } }";

#[tokio::test]
async fn a_service_reads_a_question_on_its_subject_and_only_the_first_answer_counts() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let mut questions = environment.client().subscribe("hopwise.question.ship.*".into()).await?;
    let workflow = "name: ship\nsteps: { ok: { ask: { question: 'Ship {{ input.item }}?' } } }";
    let run = environment.deploy_and_submit(workflow, json!({"item": "the piano"})).await?;

    let message =
        await_with_timeout("a question", questions.next()).await?.context("the subscription ended")?;
    let question: Value = serde_json::from_slice(&message.payload)?;
    assert_eq!((&question["question"], &question["run"]), (&json!("Ship the piano?"), &json!(run.id)));
    assert_eq!(run.fetch_view().await?.summary.status, Status::Waiting);
    let subject = format!("hopwise.answer.{}", question["id"].as_str().unwrap_or_default());
    for answer in [
        "yes!",
        r#"{"approve": true}"#,
        r#"{"approve": false, "by": "ada"}"#,
        r#"{"approve": true, "by": "bo"}"#,
    ] {
        environment.connection().store_message(&subject, None, answer.into()).await?;
    }

    assert_eq!(run.wait_for_output().await?, false);
    assert_contains!(json!(run.fetch_view().await?.steps), "rejected by ada");
    Ok(())
}

#[tokio::test]
async fn an_answer_that_violates_the_schema_leaves_the_question_open() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let workflow = "
        name: count
        steps: { boxes: { ask: { question: 'How many?', schema: { type: integer, minimum: 1 } } } }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    let question = run.wait_for_question().await?;

    for invalid_answer in [json!({"value": 0}), json!({"value": "three"}), json!({"approve": true})] {
        assert_eq!(run.send_answer(&question, invalid_answer).await?.rejection_reasons.len(), 1);
    }
    environment.prepare_cli(["answer", &question.id, "--value", "3"]).run_successfully().await?;
    assert_eq!(run.wait_for_output().await?, 3);
    Ok(())
}

#[tokio::test]
async fn an_approved_call_runs_once_with_its_arguments_and_waits_without_a_worker_slot() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (refund, _) = (environment.mock_tool("refund"), environment.mock_tool("lookup"));
    let arguments = json!({"order": 7, "amount": 19.99});
    let clerk = environment
        .mock_agent("CLERK")
        .queue_replies([call_tool("refund", arguments.clone()), reply_text("Refunded")]);
    environment.prepare_worker().with_concurrency(1).start().await?;
    let run = environment.deploy_and_submit(SUPPORT, json!({})).await?;

    let question = run.wait_for_question().await?;
    assert_eq!(json!(question.details), json!({"tool": "refund", "arguments": arguments}));
    environment
        .deploy_and_submit("name: other\nsteps: { ping: { tool: echo } }", json!({}))
        .await?
        .wait_for_output()
        .await?;
    environment.restart_all_processes().await?;
    assert_eq!((run.wait_for_question().await?.id, refund.call_count()), (question.id.clone(), 0));
    environment.prepare_cli(["answer", &question.id, "--approve"]).run_successfully().await?;
    assert_ne!(environment.prepare_cli(["answer", &question.id, "--approve"]).output().await?.exit_code, 0);

    assert_eq!(run.wait_for_output().await?, "Refunded");
    assert_eq!((refund.call_count(), clerk.call_count()), (1, 2));
    assert_eq!(refund.list_calls()[0].arguments, arguments);
    Ok(())
}

#[tokio::test]
async fn each_call_needs_its_own_approval_and_a_rejected_call_is_not_made() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (refund, _) = (environment.mock_tool("refund"), environment.mock_tool("lookup"));
    let refund_call = call_tool("refund", json!({"order": 7}));
    let clerk = environment.mock_agent("CLERK").queue_replies([
        refund_call.clone(),
        refund_call,
        reply_text("Once is enough"),
    ]);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(SUPPORT, json!({})).await?;

    run.answer_open_question(json!({"approve": true})).await?;
    run.answer_open_question(json!({"approve": false, "comment": "already paid"})).await?;

    assert_eq!((run.wait_for_output().await?, refund.call_count()), (json!("Once is enough"), 1));
    assert_contains!(clerk.list_calls()[2].get_last_text(), "rejected", "already paid");
    Ok(())
}

#[tokio::test]
async fn approve_in_the_worker_configuration_applies_to_a_tool_step() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund").with_option("approve", true);
    environment.start_worker().await?;
    environment
        .deploy_workflow("name: direct\nsteps: { pay: { tool: refund, with: '{{ input }}' } }")
        .await?;

    let rejected = environment.submit_run("direct", json!({"order": 1})).await?;
    rejected.answer_open_question(json!({"approve": false})).await?;
    assert_eq!((rejected.wait_for_result().await?.status, refund.call_count()), (Status::Failed, 0));

    let approved = environment.submit_run("direct", json!({"order": 2})).await?;
    approved.answer_open_question(json!({"approve": true})).await?;
    assert_eq!((approved.wait_for_output().await?, refund.call_count()), (json!({"order": 2}), 1));
    Ok(())
}

#[tokio::test]
async fn answering_one_of_two_questions_repeats_no_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (refund, lookup) = (environment.mock_tool("refund"), environment.mock_tool("lookup"));
    let tool_calls =
        call_tools([("lookup", json!({})), ("refund", json!({"order": 1})), ("refund", json!({"order": 2}))]);
    let clerk = environment.mock_agent("CLERK").queue_replies([tool_calls, reply_text("Done")]);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(SUPPORT, json!({})).await?;

    let questions = run.wait_for_questions::<2>().await?;
    let [first, second] = [1, 2].map(|order| {
        questions.iter().find(|question| json!(question.details)["arguments"]["order"] == order).unwrap()
    });
    run.send_answer(second, json!({"approve": true})).await?;
    assert_eq!(run.answer_open_question(json!({"approve": false})).await?.id, first.id);

    run.wait_for_output().await?;
    assert_eq!([lookup.call_count(), refund.call_count(), clerk.call_count()], [1, 1, 2]);
    assert_eq!(refund.list_calls()[0].arguments, json!({"order": 2}));
    Ok(())
}

#[tokio::test]
async fn only_one_of_two_concurrent_answers_is_applied() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment
        .deploy_and_submit("name: sure\nsteps: { sure: { ask: { question: 'Sure?' } } }", json!({}))
        .await?;
    let question = run.wait_for_question().await?;

    let send_answer = |approve: bool| run.send_answer(&question, json!({"approve": approve}));
    let (approval, rejection) = tokio::try_join!(send_answer(true), send_answer(false))?;
    assert_eq!(
        (approval.applied_count + rejection.applied_count, run.wait_for_output().await?),
        (1, json!(approval.applied_count == 1))
    );
    Ok(())
}
