//! On three servers, every stream has three replicas and any one server may fail.

use hopwise_protocol::StreamKind;
use hopwise_tests::NatsConfig;
use hopwise_tests::prelude::*;

use super::{TWO_STEP_WORKFLOW, assert_runs_succeed, submit_two_step_runs};

async fn start_cluster(gate: &Gate) -> Result<TestEnvironment> {
    let environment = TestEnvironment::start_with_nats_config(NatsConfig::for_cluster()).await?;
    environment.mock_tool("work").echo_after_gate(gate);
    environment.start_orchestrator().await?;
    environment.start_worker().await?;
    environment.deploy_workflow(TWO_STEP_WORKFLOW).await?;
    Ok(environment)
}

async fn find_journal_leader(environment: &TestEnvironment) -> Result<usize> {
    wait_until("the journal's leader", async || {
        let leader = environment
            .connection()
            .get_stream_info(StreamKind::Journal)
            .await?
            .cluster
            .and_then(|cluster| cluster.leader);
        Ok(leader.and_then(|name| name.strip_prefix("nats")?.parse().ok()))
    })
    .await
}

#[tokio::test]
async fn every_stream_has_three_replicas_and_runs_finish_after_the_journal_leader_is_killed() -> Result<()> {
    let gate = Gate::new();
    let environment = start_cluster(&gate).await?;
    for stream_kind in StreamKind::ALL {
        assert_eq!(
            environment.connection().get_stream_info(stream_kind).await?.config.num_replicas,
            3,
            "{stream_kind:?}"
        );
    }
    let open_runs = submit_two_step_runs(&environment, 0..10).await?;
    environment.mock_tool("work").wait_for_call(10).await?;

    environment.nats.get_server(find_journal_leader(&environment).await?).kill().await?;
    gate.open();

    assert_runs_succeed(submit_two_step_runs(&environment, 10..20).await?).await?;
    assert_runs_succeed(open_runs).await?;
    assert_eq!(environment.mock_tool("work").call_count(), 40);
    Ok(())
}

#[tokio::test]
async fn runs_finish_exactly_once_after_the_journal_leader_is_partitioned() -> Result<()> {
    let gate = Gate::new();
    let environment = start_cluster(&gate).await?;
    let open_runs = submit_two_step_runs(&environment, 0..10).await?;
    environment.mock_tool("work").wait_for_call(10).await?;

    let leader = find_journal_leader(&environment).await?;
    let other_servers = [1, 2].map(|offset| environment.nats.get_server((leader + offset) % 3));
    let count_elections = || {
        let logs = other_servers.each_ref().map(Process::read_stderr).concat();
        logs.lines()
            .filter(|line| line.contains("new stream leader") && line.contains("hopwise_JOURNAL"))
            .count()
    };
    let initial_election_count = count_elections();
    environment.nats.list_routes(leader).for_each(|route| route.disconnect());
    gate.open();
    wait_until_true("another server to lead the journal", async || {
        Ok(count_elections() > initial_election_count)
    })
    .await?;
    environment.nats.list_routes(leader).for_each(|route| route.restore());

    assert_runs_succeed(open_runs).await?;
    assert_eq!(environment.mock_tool("work").call_count(), 20);
    Ok(())
}
