//! Workers that are killed, suspended or drained during an agent loop.

use std::collections::{BTreeSet, HashMap};

use super::*;

const TURN_COUNT: usize = 10;

/// Calls `lookup` on each of `TURN_COUNT` turns except the last, which answers with the number of tool results.
fn build_turn_reply(request: &model::Request) -> hopwise_tests::Reply<model::ModelResponse> {
    match request.get_turn_index() {
        turn if turn + 1 == TURN_COUNT => reply_text(request.list_tool_results().len().to_string()),
        turn => call_tool("lookup", json!({"run": request.get_prompt(), "turn": turn})),
    }
}

#[tokio::test]
async fn killing_a_worker_at_each_call_repeats_only_the_call_in_flight() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    // Each run's prompt names the call that is in flight when the first worker is killed.
    let agent = environment.mock_agent("SOLO").set_responder(|request| match request.caller.as_str() {
        "worker-1" if request.get_prompt() == format!("model {}", request.get_turn_index()) => hang(),
        _ => build_turn_reply(request),
    });
    let lookup =
        environment.mock_tool("lookup").idempotent().set_responder(|call| match call.caller.as_str() {
            "worker-1" if call.arguments["run"] == format!("tool {}", call.arguments["turn"]) => tool::hang(),
            _ => tool::reply_json(call.arguments.clone()),
        });
    let first_worker = environment.start_worker().await?;
    environment.deploy_workflow(&build_agent_workflow("tools: [lookup]", "")).await?;
    let model_points = (0..TURN_COUNT).map(|turn| format!("model {turn}"));
    let crash_points: Vec<String> =
        model_points.chain((0..TURN_COUNT - 1).map(|turn| format!("tool {turn}"))).collect();
    let mut runs = Vec::new();
    for crash_point in &crash_points {
        runs.push(environment.submit_run("solo", json!({"text": crash_point})).await?);
    }
    let list_calls = || -> Vec<(String, String)> {
        let model_calls = agent
            .list_calls()
            .into_iter()
            .map(|call| (call.get_prompt(), format!("model {}", call.get_turn_index())));
        let get_run_name = |call: &tool::Call| call.arguments["run"].as_str().unwrap_or_default().to_owned();
        model_calls
            .chain(
                lookup
                    .list_calls()
                    .iter()
                    .map(|call| (get_run_name(call), format!("tool {}", call.arguments["turn"]))),
            )
            .collect()
    };
    let is_every_run_blocked =
        async || Ok(list_calls().iter().filter(|(run, call)| run == call).count() == crash_points.len());
    wait_until_true("every run to block", is_every_run_blocked).await?;
    first_worker.kill().await?;
    environment.start_worker().await?;

    for run in runs {
        assert_eq!(run.wait_for_output().await?, (TURN_COUNT - 1).to_string());
    }
    let mut counts = HashMap::<_, usize>::new();
    list_calls().into_iter().for_each(|call| *counts.entry(call).or_default() += 1);
    assert_eq!(counts.len(), crash_points.len() * crash_points.len());
    for ((run, call), count) in counts {
        assert_eq!(count, if run == call { 2 } else { 1 }, "{call} in the run blocked at {run}");
    }
    let keys: BTreeSet<_> = lookup.list_calls().into_iter().map(|call| call.idempotency_key).collect();
    assert_eq!(keys.len(), crash_points.len() * (TURN_COUNT - 1), "each call has one unique idempotency key");
    Ok(())
}

#[tokio::test]
async fn a_superseded_worker_cannot_write_a_checkpoint_after_it_resumes() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (stale_gate, current_gate) = (Gate::new(), Gate::new());
    let refund = environment.mock_tool("refund");
    let agent = environment.mock_agent("SOLO").queue_replies([
        call_tool("refund", json!({})).with_gate(&stale_gate),
        reply_text("Current").with_gate(&current_gate),
    ]);
    let suspended_worker = environment.start_worker().await?;
    let run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [refund]", ""), build_input()).await?;
    agent.wait_for_call(1).await?;
    suspended_worker.suspend()?;
    environment.start_worker().await?;
    agent.wait_for_call(2).await?;

    stale_gate.open();
    wait_until_true("the stale reply to be sent", async || Ok(agent.open_call_count() == 1)).await?;
    suspended_worker.resume()?;
    suspended_worker.terminate()?;
    assert!(suspended_worker.wait_for_exit().await?.success());
    current_gate.open();

    assert_eq!(run.wait_for_output().await?, "Current");
    assert_eq!(refund.call_count(), 0);
    let dispatch_numbers: Vec<u32> =
        read_transcript(&environment, &run).await?.iter().map(|checkpoint| checkpoint.dispatch).collect();
    assert_eq!(dispatch_numbers.iter().filter(|&&dispatch| dispatch == 1).count(), 1, "{dispatch_numbers:?}");
    Ok(())
}

#[tokio::test]
async fn a_draining_worker_finishes_in_flight_calls_and_requeues_agents() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let (refund, lookup) = (
        environment.mock_tool("refund").echo_after_gate(&gate),
        environment.mock_tool("lookup").idempotent().echo_after_gate(&gate),
    );
    let agent =
        environment.mock_agent("SOLO").set_turn_replies([call_tool("refund", json!({})), reply_text("Done")]);
    let draining_worker = environment.start_worker().await?;
    let agent_run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [refund]", ""), build_input()).await?;
    let tool_run = environment.deploy_and_submit(&build_tool_workflow("lookup", ""), build_input()).await?;
    refund.wait_for_call(1).await?;
    lookup.wait_for_call(1).await?;
    draining_worker.terminate()?;
    wait_until_true("the worker to report `is_draining`", async || {
        Ok(environment.client().list_workers().await?.iter().any(|worker| worker.is_draining))
    })
    .await?;
    gate.open();
    assert!(draining_worker.wait_for_exit().await?.success());
    assert_eq!(tool_run.wait_for_output().await?, build_input());
    assert_eq!(agent.call_count(), 1);

    environment.start_worker().await?;
    assert_eq!(agent_run.wait_for_output().await?, "Done");
    assert_eq!((agent.call_count(), refund.call_count(), lookup.call_count()), (2, 1, 1));
    let outcomes = list_dispatch_outcomes(&agent_run).await?;
    assert!(outcomes.iter().all(|outcome| outcome == "suspension" || outcome == "success"), "{outcomes:?}");
    Ok(())
}

/// Counts the processes whose environment variables contain `marker`.
#[cfg(target_os = "linux")]
fn count_marked_processes(marker: &str) -> Result<usize> {
    let has_marker = |process: &std::fs::DirEntry| {
        let variables = std::fs::read(process.path().join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&variables).contains(marker)
    };
    Ok(std::fs::read_dir("/proc")?.flatten().filter(has_marker).count())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_thousand_tasks_and_a_killed_worker_leave_no_orphan_process() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let marker = format!("orphan-check-{}", fastrand::u64(..));
    let env = json!({"MARKER": marker});
    let time_server = hopwise_tests::paths::get_venv_program("mcp-server-time")?;
    let tools = json!({
        "short_command": {"command": ["sh", "-c", "sleep 600 >/dev/null 2>&1 & cat"], "env": env, "idempotent": true},
        "long_command": {"command": ["sh", "-c", "sleep 600 & sleep 600 & touch started; wait"], "env": env},
        "time": {"mcp": {"command": [time_server], "env": env}},
    });
    let worker =
        environment.prepare_worker().with_concurrency(8).with_config(json!({"tools": tools})).start().await?;
    let workflow = "
        name: many
        steps:
          short_command: { for_each: 'range(500) | list', tool: short_command, with: { n: '{{ item }}' } }
          time: { for_each: 'range(500) | list', tool: time.get_current_time, with: { timezone: UTC } }
        output: '{{ steps.short_command | length + steps.time | length }}'";
    assert_eq!(
        environment
            .deploy_and_submit(workflow, json!({}))
            .await?
            .with_timeout_factor(3)
            .wait_for_output()
            .await?,
        1000
    );
    // The MCP server and its supervisor.
    wait_until_true("the commands' children to exit", async || {
        Ok((1..=3).contains(&count_marked_processes(&marker)?))
    })
    .await?;

    environment.deploy_and_submit(&build_tool_workflow("long_command", ""), build_input()).await?;
    wait_until_true("the long command to start", async || {
        Ok(environment.working_directory().join("started").exists())
    })
    .await?;
    worker.kill().await?;
    wait_until_true("every child to exit", async || Ok(count_marked_processes(&marker)? == 0)).await
}
