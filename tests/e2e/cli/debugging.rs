//! `show`, `rerun` and `record`.

use hopwise_tests::prelude::*;

use super::{CHAIN_WORKFLOW, require_string, split_arguments, write_project};

const REPORT_WORKFLOW: &str = "
name: report
agents:
  finder: { instructions: FINDER, tools: [search] }
  writer: { instructions: WRITER }
steps:
  facts: { agent: finder, prompt: 'Find {{ input.topic }}' }
  write: { agent: writer, prompt: 'Ignore {{ steps.facts }}' }
";

const RUN_COMMAND: &str = r#"run workflow.yaml --id job --input {"topic":"tides"}"#;

async fn start_report_environment() -> Result<TestEnvironment> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.mock_tool("search").idempotent().set_default_reply(tool::reply_json(json!("The moon pulls")));
    environment
        .mock_agent("FINDER")
        .set_turn_replies([call_tool("search", json!({"for": "tides"})), reply_text("moon")]);
    environment.mock_agent("WRITER").set_responder(|request| reply_text(request.get_prompt().to_uppercase()));
    write_project(&environment, REPORT_WORKFLOW)?;
    Ok(environment)
}

#[tokio::test]
async fn a_rerun_with_an_edited_prompt_reuses_earlier_steps() -> Result<()> {
    let environment = start_report_environment().await?;
    assert_eq!(
        environment.prepare_cli(split_arguments(RUN_COMMAND)).run_successfully().await?.stdout,
        "IGNORE MOON\n"
    );
    let show_output = environment.prepare_cli(split_arguments("show job")).run_successfully().await?;
    assert_contains!(
        show_output.stdout,
        "\n✓ facts",
        "\n  ✓ write",
        "Critical path: facts",
        "3 model calls",
        "Coordination: 0%"
    );
    assert_contains!(
        environment.prepare_cli(split_arguments("show job --step facts")).run_successfully().await?.stdout,
        "FINDER",
        "Find tides",
        "Call of search",
        "The moon pulls"
    );
    assert_contains!(
        environment.prepare_cli(split_arguments("show job --step wirte")).output().await?.stderr,
        "did you mean `write`?"
    );
    let view = environment.prepare_cli(split_arguments("show job --messages")).run_for_json().await?;
    let envelopes = view["envelopes"].as_array().context("no envelopes")?;
    let kinds =
        envelopes.iter().map(|envelope| require_string(&envelope["kind"])).collect::<Result<Vec<_>>>()?;
    assert_eq!(kinds, ["submission", "task", "success", "task", "success"]);
    assert_eq!((&view["id"], &view["steps"][0]["output"]), (&json!("job"), &json!("moon")));

    write_project(&environment, &REPORT_WORKFLOW.replace("Ignore", "Explain"))?;
    assert_contains!(
        environment.prepare_cli(split_arguments("rerun job --from wirte")).output().await?.stderr,
        "did you mean `write`?"
    );
    let rerun = environment
        .prepare_cli(split_arguments("rerun job --from write --id again"))
        .run_successfully()
        .await?;
    assert_eq!(rerun.stdout, "EXPLAIN MOON\n");
    assert_contains!(rerun.stderr, "facts: reused");
    environment.prepare_cli(split_arguments("rerun again --from write")).run_successfully().await?;
    environment.write_file(
        "again.json",
        environment.prepare_cli(split_arguments("record again")).run_successfully().await?.stdout,
    )?;
    assert_eq!(
        environment
            .prepare_cli(split_arguments("run workflow.yaml --recording again.json"))
            .run_successfully()
            .await?
            .stdout,
        "EXPLAIN MOON\n"
    );
    assert_eq!(environment.model().request_count(), 5);
    Ok(())
}

#[tokio::test]
async fn a_rerun_repeats_a_non_idempotent_tool_only_with_yes() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let (first, second) = (environment.mock_tool("first").idempotent(), environment.mock_tool("second"));
    write_project(&environment, CHAIN_WORKFLOW)?;
    environment.prepare_cli(split_arguments(RUN_COMMAND)).run_successfully().await?;
    let rejected = environment.prepare_cli(split_arguments("rerun job --from first")).output().await?;
    assert_eq!(rejected.exit_code, 2);
    assert_contains!(rejected.stderr, "idempotent: second", "--yes");
    assert_eq!((first.call_count(), second.call_count()), (1, 1));
    assert_eq!(
        environment
            .prepare_cli(split_arguments("rerun job --from first --yes"))
            .run_successfully()
            .await?
            .parse_json()?,
        json!({"topic": "tides"})
    );
    assert_eq!((first.call_count(), second.call_count()), (2, 2));
    Ok(())
}

#[tokio::test]
async fn a_rerun_requires_yes_to_repeat_a_reused_or_renamed_non_idempotent_step() -> Result<()> {
    const PAY_WORKFLOW: &str =
        "name: pay\nsteps: { pay: { tool: pay }, report: { value: '{{ steps.pay }}' } }";
    let environment = TestEnvironment::start_without_server().await?;
    let pay = environment.mock_tool("pay");
    write_project(&environment, PAY_WORKFLOW)?;
    environment.prepare_cli(split_arguments(RUN_COMMAND)).run_successfully().await?;
    environment.prepare_cli(split_arguments("rerun job --from report --id again")).run_successfully().await?;
    let reused = environment.prepare_cli(split_arguments("rerun again --from pay")).output().await?;
    assert_contains!(reused.stderr, "idempotent: pay", "or use --from report");

    write_project(
        &environment,
        &PAY_WORKFLOW.replace("{ pay:", "{ charge:").replace("steps.pay", "steps.charge"),
    )?;
    let renamed = environment.prepare_cli(split_arguments("rerun job --from report")).output().await?;
    assert_contains!(renamed.stderr, "idempotent: pay.\nAdd --yes to repeat them.");
    assert_eq!((reused.exit_code, renamed.exit_code, pay.call_count()), (2, 2, 1));
    Ok(())
}

#[tokio::test]
async fn a_recording_plays_without_calls_and_reports_a_divergence() -> Result<()> {
    let environment = start_report_environment().await?;
    let workflow = REPORT_WORKFLOW.replace("Find ", "Find {{ run.id }} {{ run.time }} ");
    write_project(&environment, &workflow)?;
    environment.prepare_cli(split_arguments(RUN_COMMAND)).run_successfully().await?;
    environment.write_file(
        "ci/recording.json",
        environment.prepare_cli(split_arguments("record job")).run_successfully().await?.stdout,
    )?;
    environment.write_file("ci/workflow.yaml", &workflow)?;
    let prepare_playback = || {
        environment
            .prepare_cli(split_arguments("run workflow.yaml --recording recording.json"))
            .current_dir("ci")
    };
    assert_eq!(prepare_playback().run_successfully().await?.stdout, "IGNORE MOON\n");

    environment.write_file("ci/workflow.yaml", workflow.replace("Ignore", "Explain"))?;
    let diverged = prepare_playback().output().await?;
    assert_eq!(diverged.exit_code, 1);
    assert_contains!(diverged.stderr, "write", "Explain");
    assert_eq!((environment.model().request_count(), environment.mock_tool("search").call_count()), (3, 1));
    assert!(!environment.working_directory().join("ci/.hopwise").exists());
    Ok(())
}

#[tokio::test]
async fn control_characters_from_models_and_tools_never_reach_the_terminal() -> Result<()> {
    const CONTROL_SEQUENCES: &str = "\u{1b}]0;mine\u{7}\u{9b}2J\rok";
    let environment = TestEnvironment::start_without_server().await?;
    environment.mock_tool("act").set_default_reply(tool::reply_status(400, CONTROL_SEQUENCES));
    environment.mock_agent("WRITER").set_default_reply(reply_text(CONTROL_SEQUENCES));
    let workflow = "
        name: loud
        agents: { writer: { instructions: WRITER } }
        steps:
          write: { agent: writer, prompt: Go }
          sure: { ask: { question: '{{ steps.write }}' } }
          act: { tool: act, needs: [sure] }";
    write_project(&environment, workflow)?;
    let mut outputs = Vec::new();
    for command in [
        "run workflow.yaml --id job",
        "questions",
        "show job --step write",
        "show job --json",
        "questions --json",
    ] {
        outputs.push(environment.prepare_cli(split_arguments(command)).output().await?);
    }
    let question = outputs[4].parse_json()?[0].clone();
    assert_eq!(question["question"], CONTROL_SEQUENCES, "JSON output must keep the control characters");
    outputs.push(
        environment.prepare_cli(["answer", require_string(&question["id"])?, "--approve"]).output().await?,
    );
    for command in ["show job --messages", "dlq list", "result job"] {
        outputs.push(environment.prepare_cli(split_arguments(command)).output().await?);
    }
    for printed in outputs.into_iter().map(|output| output.stdout + &output.stderr) {
        assert_contains!(printed, "mine");
        assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{printed:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_rerun_keeps_a_skipped_branch_and_the_errors_of_reused_steps() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.mock_tool("look").idempotent().set_default_reply(tool::reply_status(400, "no such page"));
    let refund = environment.mock_tool("refund");
    let workflow = "
        name: branch
        steps:
          check: { when: 'false', tool: echo }
          look: { tool: look, on_failure: { value: nothing } }
          refund: { tool: refund, needs: [check, look] }
          report: { value: '{{ errors.look }}', needs: [refund] }";
    write_project(&environment, workflow)?;
    let first = environment.prepare_cli(split_arguments(RUN_COMMAND)).run_successfully().await?.stdout;
    assert_contains!(first, "no such page");
    assert_eq!(
        environment
            .prepare_cli(split_arguments("rerun job --from report --id again"))
            .run_successfully()
            .await?
            .stdout,
        first
    );
    environment.write_file(
        "again.json",
        environment.prepare_cli(split_arguments("record again")).run_successfully().await?.stdout,
    )?;
    assert_eq!(
        environment
            .prepare_cli(split_arguments("run workflow.yaml --recording again.json"))
            .run_successfully()
            .await?
            .stdout,
        first
    );

    // A new dependency of `refund` has no output to reuse, so `refund` would run again.
    write_project(
        &environment,
        &workflow.replace("[check, look] }", "[check, look, new] }\n          new: { value: 1 }"),
    )?;
    assert_contains!(
        environment.prepare_cli(split_arguments("rerun job --from report")).output().await?.stderr,
        "idempotent: refund"
    );
    assert_eq!(refund.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_run_whose_delegations_nest_to_the_hop_limit_can_be_followed_shown_and_recorded() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.mock_agent("PING").set_default_reply(call_tool("delegate_to_pong", json!({"task": "Yours"})));
    environment
        .mock_agent("PONG")
        .set_default_reply(call_tool("delegate_to_ping", json!({"task": "No, yours"})));
    let workflow = "
        name: tower
        agents:
          ping: { instructions: PING, delegates: [pong] }
          pong: { instructions: PONG, delegates: [ping] }
        steps: { play: { agent: ping, prompt: Serve } }";
    write_project(&environment, workflow)?;
    assert_contains!(
        environment.prepare_cli(split_arguments(RUN_COMMAND)).output().await?.stderr,
        "hop_limit"
    );
    assert_eq!(
        environment.prepare_cli(split_arguments("show job")).run_for_json().await?["usage"]["model_calls"],
        64
    );
    let recording =
        environment.prepare_cli(split_arguments("record job")).run_successfully().await?.parse_json()?;
    assert!(recording["tasks"].as_object().context("no tasks")?.len() >= 64);
    Ok(())
}
