//! Leader election and failover to a standby.

use hopwise_protocol::StreamKind;
use hopwise_tests::{NatsConfig, Proxy, prelude::*};

use super::{TWO_STEP_WORKFLOW, assert_runs_succeed, submit_two_step_runs};

/// A much shorter lease would expire on a loaded machine without any fault.
const SHORT_LEASE_DURATION: &str = "2s";

/// Applies `fail_leader` while ten runs are in progress, and `restore_leader` after they finish.
async fn assert_failover(
    lease_duration: &str,
    fail_leader: impl AsyncFnOnce(&Process, &Proxy) -> Result<()>,
    restore_leader: impl FnOnce(&Process, &Proxy) -> Result<()>,
) -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let proxy = environment.nats.start_proxy().await?;
    let prepare_orchestrator =
        || environment.prepare_orchestrator().env("HOPWISE_LEASE_DURATION", lease_duration);
    let leader = prepare_orchestrator().with_proxy(&proxy).start().await?;
    environment.wait_for_leader().await?;
    let standby = prepare_orchestrator().start().await?;
    let gate = Gate::new();
    let work = environment.mock_tool("work").echo_after_gate(&gate);
    environment.start_worker().await?;
    environment.deploy_workflow(TWO_STEP_WORKFLOW).await?;
    let runs = submit_two_step_runs(&environment, 0..10).await?;
    work.wait_for_call(10).await?;
    assert_eq!(environment.wait_for_leader().await?.name(), leader.name());

    fail_leader(&leader, &proxy).await?;
    gate.open();
    assert_runs_succeed(runs).await?;

    restore_leader(&leader, &proxy)?;
    assert_runs_succeed(submit_two_step_runs(&environment, 10..20).await?).await?;
    if leader.is_running() {
        leader.wait_until_ready().await?;
        standby.kill().await?;
    }
    assert_runs_succeed(submit_two_step_runs(&environment, 20..30).await?).await?;
    assert_eq!(work.call_count(), 60);
    Ok(())
}

#[tokio::test]
async fn a_standby_replaces_a_killed_leader_before_its_lease_expires() -> Result<()> {
    assert_failover("1h", async |leader, _| leader.kill().await, |_, _| Ok(())).await
}

#[tokio::test]
async fn a_standby_replaces_a_suspended_leader_which_repeats_nothing_when_resumed() -> Result<()> {
    assert_failover(SHORT_LEASE_DURATION, async |leader, _| leader.suspend(), |leader, _| leader.resume())
        .await
}

#[tokio::test]
async fn a_standby_replaces_a_partitioned_leader_whose_delayed_messages_repeat_nothing() -> Result<()> {
    let stall = async |_: &Process, proxy: &Proxy| {
        proxy.stall();
        Ok(())
    };
    let restore = |_: &Process, proxy: &Proxy| {
        proxy.restore();
        Ok(())
    };
    assert_failover(SHORT_LEASE_DURATION, stall, restore).await
}

#[tokio::test]
async fn a_command_stored_without_a_leader_is_confirmed_by_the_next_leader() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let standby = environment.start_orchestrator().await?;
    environment.find_process("orchestrator-1")?.suspend()?;
    environment.deploy_workflow(TWO_STEP_WORKFLOW).await?;

    standby.kill().await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    let initial_sequence = environment.connection().get_last_sequence(StreamKind::Journal).await?;
    let cancel = environment.prepare_cli(["cancel", "nothing"]).spawn()?;
    wait_until_true("the command to be stored", async || {
        Ok(environment.connection().get_last_sequence(StreamKind::Journal).await? > initial_sequence)
    })
    .await?;
    environment.start_orchestrator().await?;
    assert_eq!(cancel.wait_for_exit().await?.code(), Some(1));
    assert_contains!(cancel.read_stderr(), "there is no such run");
    Ok(())
}

#[tokio::test]
async fn a_single_orchestrator_is_ready_only_once_it_is_leader() -> Result<()> {
    let build_config_denying = |subject: &str| {
        let user = format!("user: app, permissions: {{ publish: {{ deny: {subject:?} }} }}");
        let config = format!("authorization {{ users: [{{ {user} }}] }}\nno_auth_user: app");
        NatsConfig { server_options: config, ..NatsConfig::default() }
    };
    let environment = TestEnvironment::start_with_nats_config(build_config_denying("nothing")).await?;
    environment
        .nats
        .reload_config(&build_config_denying(&environment.connection().namespace().format_lease_subject()))
        .await?;
    let orchestrator = environment.prepare_orchestrator().spawn()?;
    let count_denials = || environment.nats.get_server(0).read_stderr().matches("Publish Violation").count();
    wait_until_true("three denied lease writes", async || Ok(count_denials() >= 3)).await?;
    assert_eq!(orchestrator.fetch_page("/readyz").await?.0, 503);

    environment.nats.reload_config(&build_config_denying("nothing")).await?;
    orchestrator.wait_until_ready().await?;
    assert_contains!(orchestrator.fetch_page("/metrics").await?.1, "hopwise_orchestrator_active 1");
    Ok(())
}

#[tokio::test]
async fn an_orchestrator_answers_queries_as_soon_as_it_is_ready() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let proxy = environment.nats.start_proxy().await?;
    proxy.add_latency();
    environment.prepare_orchestrator().with_proxy(&proxy).start().await?;
    assert!(environment.client().list_workflows().await?.is_empty());
    Ok(())
}
