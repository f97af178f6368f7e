//! A submission whose id belongs to another workflow's run is rejected, and that run is unchanged.

use hopwise_protocol::views::{DeadLetterFilter, DeadLetterView};
use hopwise_tests::prelude::*;

async fn deploy_workflows(environment: &TestEnvironment) -> Result<()> {
    for name in ["charge", "refund"] {
        environment.deploy_workflow(&format!("name: {name}\nsteps: {{ step: {{ value: {name} }} }}")).await?;
    }
    Ok(())
}

async fn assert_refund_is_rejected(environment: &TestEnvironment, id: &str) -> Result<DeadLetterView> {
    let run = environment.get_run(id);
    let refund = "refund".parse()?;
    let rejection =
        await_with_timeout("a result", environment.client().wait_for_result(Some(&refund), &run.id, 1))
            .await??;
    assert_eq!((rejection.status, rejection.reason.as_deref()), (Status::Rejected, Some("id_conflict")));
    assert_contains!(rejection.message.unwrap_or_default(), "`charge`", "another id");

    assert_eq!(run.wait_for_output().await?, "charge");
    assert_eq!(environment.prepare_cli(["result", id]).run_for_json().await?["output"], "charge");
    assert_eq!(run.fetch_view().await?.summary.revision, 1);
    let [dead_letter] = &environment.client().list_dead_letters(DeadLetterFilter::default()).await?[..]
    else {
        bail!("expected exactly one dead letter")
    };
    assert_eq!(dead_letter.reason, "id_conflict");
    Ok(dead_letter.clone())
}

#[tokio::test]
async fn a_repeated_conflict_has_one_dead_letter_with_its_input() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    deploy_workflows(&environment).await?;
    environment.submit_with_id("charge", "order-42", json!({})).await?.wait_for_output().await?;
    for _ in 0..2 {
        environment.submit_with_id("refund", "order-42", json!({"amount": 1250})).await?;
    }
    assert_refund_is_rejected(&environment, "order-42").await?;

    environment.find_process("orchestrator-1")?.kill().await?;
    environment.start_orchestrator().await?;
    let dead_letter = assert_refund_is_rejected(&environment, "order-42").await?;
    wait_until_true("the stored dead letter", async || {
        Ok(environment.client().get_dead_letter_envelope(&dead_letter).await?.is_some())
    })
    .await?;
    assert_contains!(
        environment.prepare_cli(["dlq", "show", &dead_letter.id]).run_successfully().await?.stdout,
        "1250"
    );
    assert_ne!(environment.prepare_cli(["dlq", "replay", &dead_letter.id]).output().await?.exit_code, 0);
    environment.prepare_cli(["dlq", "drop", &dead_letter.id]).run_successfully().await?;
    assert_eq!(environment.get_run("order-42").wait_for_output().await?, "charge");
    Ok(())
}

#[tokio::test]
async fn a_conflict_within_the_servers_dedup_window_is_not_dropped() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    deploy_workflows(&environment).await?;
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Nats-Msg-Id", "order-42");
    for subject in ["hopwise.submit.charge", "hopwise.submit.refund"] {
        environment.connection().client().publish_with_headers(subject, headers.clone(), "{}".into()).await?;
    }
    assert_refund_is_rejected(&environment, "order-42").await.map(drop)
}
