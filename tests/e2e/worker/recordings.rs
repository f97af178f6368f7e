//! Playback of a recorded run, which calls no model or tool.

use super::*;

const TEAM_WORKFLOW: &str = "
name: team
agents:
  lead: { instructions: LEAD, delegates: [helper], handoffs: [closer] }
  helper: { instructions: HELPER, tools: [look], output: { type: object, required: [n] } }
  closer: { instructions: CLOSER }
steps:
  flaky: { tool: look, with: { for: '{{ input.text }}' }, retry: { delay: 10ms } }
  broken: { tool: missing, on_failure: skip }
  talk:
    agent: lead
    prompt: '{{ run.id }} at {{ run.time }}: {{ steps.flaky }} {{ errors.broken }}'
    retry: { delay: 10ms }
";

#[tokio::test]
async fn a_run_with_retries_delegations_and_a_handoff_plays_back_and_reports_each_mismatch() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let look = environment.mock_tool("look").queue_replies([tool::reply_transient_error("busy")]);
    let working_directory = environment.working_directory().canonicalize()?.display().to_string();
    environment
        .mock_tool("missing")
        .set_default_reply(tool::reply_status(404, &format!("no file {working_directory}/orders.csv")));
    let build_delegation = |task: &str| ("delegate_to_helper", json!({"task": task}));
    environment.mock_agent("LEAD").queue_replies([model::reply_error(500, "oops")]).set_turn_replies([
        call_tools([build_delegation("one"), build_delegation("two"), ("delegate_to_helper", json!({}))]),
        call_tool("handoff_to_closer", json!({"task": "Sum up"})),
    ]);
    environment.mock_agent("HELPER").set_turn_replies([
        call_tool("look", json!({})),
        reply_text("One"),
        reply_json(json!({"n": 1})),
    ]);
    environment.mock_agent("CLOSER").set_default_reply(reply_text("Two in all"));
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(TEAM_WORKFLOW, build_input()).await?;
    assert_eq!(run.wait_for_output().await?, "Two in all");
    let recording = environment.prepare_cli(["record", &run.id]).run_successfully().await?.stdout;
    assert!(!recording.contains(&working_directory), "{recording}");
    let expected_call_counts = (environment.model().request_count(), look.call_count());

    environment.write_file("team.json", &recording)?;
    let play_recording = async |workflow: &str| {
        environment.write_file("team.yaml", workflow)?;
        environment
            .prepare_cli(["run", "team.yaml", "--recording", "team.json", "--json"])
            .without_env("NATS_URL")
            .output()
            .await?
            .parse_json()
    };
    let result = play_recording(TEAM_WORKFLOW).await?;
    assert_eq!(
        (&result["output"], &result["usage"]["model_calls"]),
        (&json!("Two in all"), &json!(0)),
        "{result}"
    );
    for (original, replacement, expected_message) in [
        (" at {{", " on {{", "its prompt changed"),
        ("instructions: CLOSER", "instructions: CLOSER briefly", "its instructions changed"),
        ("tools: [look]", "tools: [echo]", "no longer one of its tools"),
        ("required: [n]", "required: [m]", "does not match the output schema"),
        ("{ for:", "{ about:", "`flaky`: its arguments changed"),
        ("  talk:", "  chat:", "no such task"),
    ] {
        let result = play_recording(&TEAM_WORKFLOW.replace(original, replacement)).await?;
        assert_eq!(result["status"], "failed", "{replacement}");
        assert_contains!(result["message"], "differs from its recording", expected_message);
    }
    assert_eq!((environment.model().request_count(), look.call_count()), expected_call_counts);
    Ok(())
}

/// A recording contains each task's prompt, including the text that Hopwise adds for reviews, debates,
/// classifiers and delegates. If this fails, users' recordings fail too: restore the wording, or make
/// playback accept the old wording. Never record the fixture again.
#[tokio::test]
async fn a_format_1_recording_of_every_built_in_prompt_still_plays() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let fixture_directory = hopwise_tests::paths::get_workspace_root().join("tests/e2e/worker/fixtures");
    let workflow = environment
        .write_file("workflow.yaml", std::fs::read(fixture_directory.join("built-in-prompts.yaml"))?)?;
    let playback = environment.prepare_cli(["run"]).args([
        workflow,
        "--recording".into(),
        fixture_directory.join("recording-1.json"),
    ]);
    assert_eq!(playback.run_for_json().await?["output"], "Verdict");
    Ok(())
}
