//! `handoffs`: an agent passes its step to a peer. `language::limits` covers the hop limit.

use hopwise_tests::prelude::*;

const SUPPORT: &str = "
    name: support
    agents:
      triage: { instructions: TRIAGE, handoffs: [billing] }
      billing: { instructions: BILLING, queue: billing }
      admin: { instructions: ADMIN }
    steps: { help: { agent: triage, prompt: A long story } }";

#[tokio::test]
async fn a_peer_continues_the_step_on_its_own_queue_after_a_restart() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let triage = environment
        .mock_agent("TRIAGE")
        .queue_replies([call_tool("handoff_to_billing", json!({"task": "Refund order 7"}))]);
    let billing = environment.mock_agent("BILLING").queue_replies([reply_text("Refunded")]);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(SUPPORT, json!({})).await?;

    wait_until_true("the handoff", async || Ok(run.fetch_view().await?.usage.hops == 2)).await?;
    environment.restart_all_processes().await?;
    environment.prepare_worker().with_queues(&["billing"]).start().await?;

    assert_eq!(run.wait_for_output().await?, "Refunded");
    assert_eq!(
        (triage.call_count(), billing.list_calls()[0].list_texts_by_role("user")),
        (1, vec!["Refund order 7".into()])
    );
    Ok(())
}

#[tokio::test]
async fn an_agent_cannot_hand_off_to_an_unlisted_peer() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let triage = environment
        .mock_agent("TRIAGE")
        .queue_replies([call_tool("handoff_to_admin", json!({"task": "Open"})), reply_text("I cannot")]);
    let admin = environment.mock_agent("ADMIN");
    environment.start_worker().await?;

    assert_eq!(environment.deploy_and_submit(SUPPORT, json!({})).await?.wait_for_output().await?, "I cannot");
    assert_eq!(
        (triage.list_calls()[0].list_tool_names(), admin.call_count()),
        (vec!["handoff_to_billing"], 0)
    );
    Ok(())
}
