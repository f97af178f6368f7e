//! Snapshots are incremental, and each still covers every run.

use futures_util::{StreamExt, TryStreamExt, stream};
use hopwise_protocol::views::RunFilter;
use hopwise_tests::prelude::*;

/// More runs than one snapshot page holds.
const FINISHED_RUN_COUNT: usize = 4200;

/// Writes enough to the journal that the leader stores a snapshot as it exits.
async fn snapshot_and_restart(environment: &TestEnvironment) -> Result<()> {
    for _ in 0..3 {
        environment
            .submit_run("tick", json!({"padding": "x".repeat(500_000)}))
            .await?
            .wait_for_output()
            .await?;
    }
    let orchestrator = environment.wait_for_leader().await?;
    orchestrator.terminate()?;
    orchestrator.wait_for_exit().await?;
    environment.start_orchestrator().await.map(drop)
}

/// Returns the object name of each stored copy of the page that has the oldest runs.
async fn list_first_page_objects(environment: &TestEnvironment) -> Result<Vec<String>> {
    let bucket = environment.connection().jetstream().get_object_store("hopwise_SNAPSHOTS").await?;
    let mut names: Vec<_> = bucket.list().await?.map_ok(|object| object.name).try_collect().await?;
    names.retain(|name| name.contains("-0-"));
    Ok(names)
}

#[tokio::test]
async fn a_page_of_old_runs_is_reused_until_one_of_them_changes() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow("name: tick\nsteps: { one: { value: 1 } }").await?;
    let parked_run = environment
        .deploy_and_submit("name: ask\nsteps: { ok: { ask: { question: 'Go on?' } } }", json!({}))
        .await?;
    parked_run.wait_for_question().await?;
    let submit =
        async |index| environment.publish_submission("tick", Some(&format!("tick-{index}")), "{}").await;
    stream::iter(0..FINISHED_RUN_COUNT).map(Ok).try_for_each_concurrent(32, submit).await?;
    snapshot_and_restart(&environment).await?;
    snapshot_and_restart(&environment).await?;
    let initial_names = list_first_page_objects(&environment).await?;

    snapshot_and_restart(&environment).await?;
    let reused_names = list_first_page_objects(&environment).await?;
    assert!(
        !reused_names.is_empty() && reused_names.iter().all(|name| initial_names.contains(name)),
        "{initial_names:?}, {reused_names:?}"
    );

    parked_run.answer_open_question(json!({"approve": true})).await?;
    assert_eq!(parked_run.wait_for_output().await?, true);
    submit(0).await?;
    snapshot_and_restart(&environment).await?;
    assert!(list_first_page_objects(&environment).await?.iter().any(|name| !initial_names.contains(name)));
    let runs = environment.client().list_runs(RunFilter::default()).await?;
    assert_eq!(runs.len(), 1 + FINISHED_RUN_COUNT + 4 * 3);
    assert!(runs.iter().all(|run| run.status == Status::Succeeded));
    Ok(())
}
