//! Moving a store from NATS's global account into the accounts that `deploy/credentials` makes.

use hopwise_protocol::StreamKind;
use hopwise_tests::{NatsConfig, paths, prelude::*};

use super::roles::SecuredEnvironment;

const WORKFLOW: &str = "
    name: order
    agents: { clerk: { instructions: CLERK, tools: [pay, ship], approve: [ship] } }
    steps: { handle: { agent: clerk, prompt: Go } }
    output: { reply: '{{ steps.handle }}', size: '{{ input.text | length }}' }";

/// Random, so that it spans many chunks even when compressed.
fn build_large_text() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.alphanumeric()).take(1_500_000).collect()
}

async fn assert_run_survives_transfer(server_count: usize) -> Result<()> {
    let source =
        TestEnvironment::start_with_nats_config(NatsConfig { server_count, ..NatsConfig::default() }).await?;
    let orchestrator = source.start_orchestrator().await?;
    source.mock_tool("pay");
    source.mock_tool("ship");
    source.mock_agent("CLERK").set_turn_replies([call_tool("pay", json!({})), call_tool("ship", json!({}))]);
    let worker = source.start_worker().await?;
    let finished_run = source.deploy_and_submit("name: one\nsteps: { one: { value: 1 } }", json!({})).await?;
    finished_run.wait_for_output().await?;
    let open_run = source.deploy_and_submit(WORKFLOW, json!({"text": build_large_text()})).await?;
    let question = open_run.wait_for_question().await?;

    assert_contains!(
        source.prepare_cli(["streams", "export", "exported"]).output().await?.stderr,
        "orchestrator is running"
    );
    for process in [worker, orchestrator] {
        process.terminate()?;
        process.wait_for_exit().await?;
    }
    source.prepare_cli(["streams", "export", "exported"]).run_successfully().await?;

    let secured = SecuredEnvironment::start_without_orchestrator(server_count).await?;
    let target = &secured.environment;
    wait_until_true("JetStream to answer", async || {
        Ok(target.connection().find_stream_state(StreamKind::Journal).await?.is_none())
    })
    .await?;
    let prepare_import =
        || target.prepare_cli(["streams", "import"]).args([source.working_directory().join("exported")]);
    prepare_import().run_successfully().await?;
    assert_contains!(prepare_import().output().await?.stderr, "exists");

    let (pay, ship) = (target.mock_tool("pay"), target.mock_tool("ship"));
    let clerk = target.mock_agent("CLERK").set_default_reply(reply_text("Shipped"));
    secured.with_role("orchestrator", target.prepare_orchestrator()).start().await?;
    secured.with_role("worker", target.prepare_worker()).start().await?;
    assert_eq!(target.get_run(&finished_run.id).wait_for_output().await?, 1);
    let moved_run = target.get_run(&open_run.id);
    assert_eq!(json!(moved_run.answer_open_question(json!({"approve": true})).await?), json!(question));
    assert_eq!(moved_run.wait_for_output().await?, json!({"reply": "Shipped", "size": 1_500_000}));
    assert_eq!((pay.call_count(), ship.call_count(), clerk.call_count()), (0, 1, 1));
    Ok(())
}

#[tokio::test]
async fn an_open_run_continues_after_an_export_and_an_import() -> Result<()> {
    assert_run_survives_transfer(1).await
}

#[tokio::test]
async fn an_open_run_continues_after_an_export_and_an_import_on_a_cluster() -> Result<()> {
    assert_run_survives_transfer(3).await
}

#[tokio::test]
async fn credentials_requires_an_export_before_it_adds_accounts_to_a_configuration() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let config = environment.write_file("secrets/users.conf", "authorization {\n}\n")?;
    let prepare_credentials = || {
        environment
            .prepare_program(paths::get_workspace_root().join("deploy/credentials"))
            .args(["--out", "secrets"])
    };

    assert_contains!(prepare_credentials().output().await?.stderr, "hopwise streams export");
    assert_contains!(std::fs::read_to_string(&config)?, "authorization");
    prepare_credentials().args(["--streams-exported"]).run_successfully().await?;
    assert_contains!(std::fs::read_to_string(&config)?, "accounts");
    prepare_credentials().run_successfully().await.map(drop)
}
