//! A run with much work to do yields, so that other runs, its deadline and a cancellation go on.

use hopwise_protocol::views::RunQuery;
use hopwise_tests::prelude::*;

use super::{prepare_limited_worker, read_metric, start_limited_environment};

const SMALL_WORKFLOW: &str = "name: small\nsteps: { one: { value: 1 } }";

fn build_join_workflow(deadline: &str) -> String {
    format!(
        "
        name: join
        limits: {{ deadline: {deadline} }}
        steps:
          join:
            for_each: input.orders
            value: \"{{{{ (input.customers | selectattr('id', 'eq', item.customer) | first).name }}}}\""
    )
}

fn build_join_input(row_count: usize) -> Value {
    let orders = Vec::from_iter((0..row_count).rev().map(|id| json!({"customer": id})));
    let customers = Vec::from_iter((0..row_count).map(|id| json!({"id": id, "name": format!("客户{id}")})));
    json!({"orders": orders, "customers": customers})
}

async fn wait_for_slices(environment: &TestEnvironment, slice_count: f64) -> Result<()> {
    let leader = environment.wait_for_leader().await?;
    wait_until_true("slices", async || Ok(read_metric(&leader, "hopwise_slices_total").await? >= slice_count))
        .await
}

#[tokio::test]
async fn other_runs_and_a_cancellation_overtake_a_quadratic_join() -> Result<()> {
    let environment = start_limited_environment().await?;
    environment.deploy_workflow(SMALL_WORKFLOW).await?;
    let join = environment.deploy_and_submit(&build_join_workflow("1h"), build_join_input(8000)).await?;
    wait_for_slices(&environment, 3.0).await?;

    assert_eq!(environment.submit_run("small", json!({})).await?.wait_for_output().await?, 1);
    let view = environment.client().get_run(RunQuery::outline(join.id.clone(), 1)).await?;
    assert_eq!(view.context("the run is listed")?.summary.status, Status::Running);
    environment.prepare_cli(["cancel", &join.id]).run_successfully().await?;
    join.wait_for_status(Status::Cancelled, "cancelled").await.map(drop)
}

#[tokio::test]
async fn the_deadline_stops_a_quadratic_join() -> Result<()> {
    let environment = start_limited_environment().await?;
    let join = environment.deploy_and_submit(&build_join_workflow("2s"), build_join_input(8000)).await?;
    join.wait_for_status(Status::Stopped, "deadline").await.map(drop)
}

#[tokio::test]
async fn a_standby_continues_a_run_that_has_yielded() -> Result<()> {
    const ROW_COUNT: usize = 600;
    let environment = start_limited_environment().await?;
    let leader = environment.wait_for_leader().await?;
    environment.start_orchestrator().await?;
    let join = environment.deploy_and_submit(&build_join_workflow("1h"), build_join_input(ROW_COUNT)).await?;
    wait_for_slices(&environment, 2.0).await?;
    leader.kill().await?;

    let expected = Vec::from_iter((0..ROW_COUNT).rev().map(|id| format!("客户{id}")));
    assert_eq!(join.wait_for_output().await?, json!(expected));
    Ok(())
}

/// A sixteenth of the largest scope.
#[tokio::test]
async fn each_search_of_a_large_memory_scope_is_a_slice() -> Result<()> {
    const ENTRY_COUNT: usize = 64;
    const SEARCH_COUNT: usize = 10;
    let environment = start_limited_environment().await?;
    environment.mock_agent("CLERK").set_responder(|request| match request.get_prompt().split_once(' ') {
        _ if request.get_turn_index() > 0 => reply_text(request.get_last_text()),
        Some(("write", key)) => call_tool("notes_write", json!({"key": key, "value": "x".repeat(16_000)})),
        Some(("note", key)) => call_tool("notes_write", json!({"key": key, "value": "needle"})),
        _ => call_tool("notes_search", json!({"query": "needle"})),
    });
    prepare_limited_worker(&environment).start().await?;
    let workflow = "
        name: notes
        memory: { notes: { scope: shared } }
        agents: { clerk: { instructions: CLERK, memory: [notes] } }
        steps: { each: { for_each: input, agent: clerk, prompt: '{{ item }}' } }";
    let writes = (0..ENTRY_COUNT).map(|index| format!("write {index}")).chain(["note found".into()]);
    environment.deploy_and_submit(workflow, json!(Vec::from_iter(writes))).await?.wait_for_output().await?;
    let leader = environment.wait_for_leader().await?;
    let previous_slice_count = read_metric(&leader, "hopwise_slices_total").await?;

    let searches = environment.submit_run("notes", json!(vec!["search"; SEARCH_COUNT])).await?;
    let results: Vec<String> = serde_json::from_value(searches.wait_for_output().await?)?;
    assert_eq!(results.len(), SEARCH_COUNT);
    results.iter().for_each(|result| assert_contains!(result, "found", "\"total\":1"));
    assert!(
        read_metric(&leader, "hopwise_slices_total").await? >= previous_slice_count + SEARCH_COUNT as f64
    );
    Ok(())
}
