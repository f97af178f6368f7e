//! Each test runs the commands that `hopwise` prints, in a shell.

use hopwise_tests::{ProcessBuilder, ProcessOutput, paths, prelude::*};

use super::{require_string, split_arguments, write_project};

/// Returns the `hopwise` command at the end of each line of `advice`.
fn list_commands(advice: &str) -> Vec<&str> {
    let commands = advice.lines().filter_map(|line| Some(&line[line.find(" hopwise ")? + 1..]));
    commands.collect()
}

fn find_command<'a>(advice: &'a str, prefix: &str) -> Result<&'a str> {
    let command = list_commands(advice).into_iter().find(|command| command.starts_with(prefix));
    command.with_context(|| format!("no command starts with {prefix:?} in:\n{advice}"))
}

fn prepare_shell_command(environment: &TestEnvironment, command: &str) -> Result<ProcessBuilder> {
    let program = paths::get_program("hopwise")?;
    let directory = program.parent().context("the program has no directory")?;
    Ok(environment.prepare_program("/bin/sh").args(["-c", command]).env("PATH", directory))
}

/// Runs the printed command that starts with `prefix`, with `replacements` for its placeholders.
async fn run_suggested_command(
    environment: &TestEnvironment,
    advice: &str,
    prefix: &str,
    replacements: &[(&str, &str)],
) -> Result<ProcessOutput> {
    let command = find_command(advice, prefix)?.to_owned();
    let command = replacements
        .iter()
        .fold(command, |command, (placeholder, value)| command.replace(placeholder, value));
    prepare_shell_command(environment, &command)?.run_successfully().await
}

async fn show_only_dead_letter(environment: &TestEnvironment) -> Result<String> {
    let dead_letters = environment.prepare_cli(split_arguments("dlq list")).run_for_json().await?;
    assert_eq!(dead_letters.as_array().map(Vec::len), Some(1), "{dead_letters}");
    Ok(environment
        .prepare_cli(["dlq", "show", require_string(&dead_letters[0]["id"])?])
        .run_successfully()
        .await?
        .stdout)
}

#[tokio::test]
async fn a_failure_without_a_dead_letter_suggests_a_rerun_and_no_replay() -> Result<()> {
    let (local_environment, server_environment) =
        (TestEnvironment::start_without_server().await?, TestEnvironment::start().await?);
    for environment in [&local_environment, &server_environment] {
        for (id, step) in [("a", "{ fail: Closed }"), ("b", "{ value: '{{ input.missing.field }}' }")] {
            environment.write_file(
                "my flow.yaml",
                format!("name: flow\nsteps: {{ one: {{ value: 1 }}, two: {step} }}"),
            )?;
            let failed_output = environment.prepare_cli(["run", "my flow.yaml", "--id", id]).output().await?;
            assert_eq!(failed_output.exit_code, 1);
            let result = environment.prepare_cli(["result", id]).output().await?;
            assert!(
                !(failed_output.stderr.clone() + &result.stderr).contains("replay"),
                "{failed_output:?} {result:?}"
            );
            assert_eq!(environment.prepare_cli(["dlq", "replay", "--run", id]).output().await?.exit_code, 1);

            assert_contains!(
                run_suggested_command(environment, &failed_output.stderr, "hopwise show", &[]).await?.stdout,
                "✗ two"
            );
            environment.write_file(
                "my flow.yaml",
                "name: flow\nsteps: { one: { value: 1 }, two: { value: fixed } }",
            )?;
            assert_eq!(
                run_suggested_command(environment, &failed_output.stderr, "hopwise rerun", &[]).await?.stdout,
                "fixed\n"
            );
            let rerun = run_suggested_command(
                environment,
                &result.stderr,
                "hopwise rerun",
                &[("FILE", "'my flow.yaml'")],
            )
            .await?;
            assert_eq!(rerun.stdout, "fixed\n");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_skipped_timeout_and_a_cancelled_run_suggest_no_replay() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .deploy_workflow(
            "name: skip\nsteps: { sure: { ask: { question: Well? }, timeout: 200ms, on_failure: skip } }",
        )
        .await?;
    assert_contains!(
        environment
            .prepare_cli(split_arguments("submit skip --id skipped --wait"))
            .run_successfully()
            .await?
            .stderr,
        "was skipped (timeout"
    );
    environment.deploy_workflow("name: ask\nsteps: { sure: { ask: { question: Well? } } }").await?;
    environment.submit_with_id("ask", "cancelled", json!({})).await?.wait_for_question().await?;
    environment.prepare_cli(split_arguments("cancel cancelled")).run_successfully().await?;

    assert_eq!(environment.prepare_cli(split_arguments("dlq list")).run_for_json().await?, json!([]));
    for command in ["result skipped", "show skipped", "result cancelled --wait", "show cancelled"] {
        let output = environment.prepare_cli(split_arguments(command)).output().await?;
        assert!(!(output.stdout.clone() + &output.stderr).contains("replay"), "{command}: {output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_suggested_command_recovers_a_rejected_submission() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .prepare_cli(split_arguments("submit greet --id early --input {\"name\":\"Al\"} --wait"))
        .output()
        .await?;
    let dead_letter_text = show_only_dead_letter(&environment).await?;
    let workflow = "
        name: greet
        input: { type: object, required: [name] }
        steps: { say: { value: 'Hello {{ input.name }}' } }";
    environment.deploy_workflow(workflow).await?;
    run_suggested_command(&environment, &dead_letter_text, "hopwise dlq replay", &[]).await?;
    assert_eq!(
        environment
            .prepare_cli(split_arguments("submit greet --id early --wait"))
            .run_successfully()
            .await?
            .stdout,
        "Hello Al\n"
    );

    let rejected =
        environment.prepare_cli(split_arguments("submit greet --id invalid --wait")).output().await?;
    let dead_letter_text = show_only_dead_letter(&environment).await?;
    assert_eq!(
        find_command(&dead_letter_text, "hopwise dlq resolve")?,
        find_command(&rejected.stderr, "hopwise dlq resolve")?
    );
    run_suggested_command(
        &environment,
        &dead_letter_text,
        "hopwise dlq resolve",
        &[("JSON", r#"'{"name":"Bo"}'"#)],
    )
    .await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("result invalid --wait")).run_successfully().await?.stdout,
        "Hello Bo\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_sent_non_idempotent_call_suggests_its_dead_letter_id_and_no_bulk_replay() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let pay = environment.mock_tool("pay").set_default_reply(tool::reply_json(json!("paid")));
    write_project(&environment, "name: pay\nsteps: { pay: { tool: pay, output: { type: integer } } }")?;
    let failed_output =
        environment.prepare_cli(split_arguments("run workflow.yaml --id job")).output().await?;
    assert!(
        !failed_output.stderr.contains("replay --run") && !failed_output.stderr.contains("rerun"),
        "{failed_output:?}"
    );
    assert_contains!(
        show_only_dead_letter(&environment).await?,
        "would repeat a non-idempotent call",
        "repeats a side effect"
    );

    let resolved =
        run_suggested_command(&environment, &failed_output.stderr, "hopwise dlq resolve", &[("JSON", "7")])
            .await?;
    assert_eq!((resolved.stdout.as_str(), pay.call_count()), ("7\n", 1));
    Ok(())
}

#[tokio::test]
async fn a_suggested_command_includes_the_budget_and_connection_options() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("Done"));
    environment.start_worker().await?;
    let workflow = "
        name: tight
        limits: { tokens: 5 }
        agents: { writer: { instructions: WRITER } }
        steps: { write: { agent: writer, prompt: Go } }";
    environment.deploy_workflow(workflow).await?;
    let prepare_submit = environment
        .prepare_cli(split_arguments("submit tight --id job --wait --server"))
        .args([environment.nats.url()]);
    let stopped = prepare_submit.without_env("NATS_URL").output().await?;
    for prefix in ["hopwise show", "hopwise dlq replay"] {
        let command = find_command(&stopped.stderr, prefix)?.replace("--tokens N", "--tokens 100000");
        prepare_shell_command(&environment, &command)?.without_env("NATS_URL").run_successfully().await?;
    }
    assert_eq!(
        environment
            .prepare_cli(split_arguments("submit tight --id job --wait"))
            .run_successfully()
            .await?
            .stdout,
        "Done\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_batch_suggests_a_replay_only_for_rows_with_dead_letters() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let look =
        environment.mock_tool("look").idempotent().set_default_reply(tool::reply_status(400, "closed today"));
    environment.start_worker().await?;
    let workflow = "
        name: rows
        steps:
          refuse: { when: input.kind == 'refused', fail: Refused }
          look: { tool: look, needs: [refuse] }";
    environment.deploy_workflow(workflow).await?;
    let prepare_submit = |file| environment.prepare_cli(["submit", "rows", "--each", file, "--wait"]);

    environment.write_file("refused.csv", "kind\nrefused\n")?;
    let without_dead_letters = prepare_submit("refused.csv").output().await?;
    assert!(
        without_dead_letters.exit_code == 1 && !without_dead_letters.stderr.contains("replay"),
        "{without_dead_letters:?}"
    );
    assert_contains!(
        run_suggested_command(&environment, &without_dead_letters.stderr, "hopwise runs", &[]).await?.stdout,
        "failed"
    );

    environment.write_file("Al's 订单 (1).csv", "kind\nplain\nplain\n")?;
    let failed_output = prepare_submit("Al's 订单 (1).csv").output().await?;
    assert_contains!(
        run_suggested_command(&environment, &failed_output.stderr, "hopwise dlq list", &[]).await?.stdout,
        "closed today"
    );
    look.set_default_reply(tool::reply_json(json!("open")));
    run_suggested_command(&environment, &failed_output.stderr, "hopwise dlq replay", &[]).await?;
    assert_eq!(prepare_submit("Al's 订单 (1).csv").run_successfully().await?.stdout, "2 rows, 2 succeeded\n");
    Ok(())
}

#[tokio::test]
async fn a_partially_rejected_replay_exits_non_zero() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay").set_default_reply(tool::reply_json(json!("paid")));
    environment.mock_tool("look").idempotent().queue_replies([tool::reply_status(400, "closed today")]);
    environment.start_worker().await?;
    let pay_run = environment
        .deploy_and_submit("name: pay\nsteps: { a: { tool: pay, output: { type: integer } } }", json!({}))
        .await?;
    let look_run =
        environment.deploy_and_submit("name: look\nsteps: { a: { tool: look } }", json!({})).await?;
    tokio::try_join!(pay_run.wait_for_result(), look_run.wait_for_result())?;

    let replayed = environment.prepare_cli(split_arguments("dlq replay --all")).output().await?;
    assert_eq!(replayed.exit_code, 1);
    assert_contains!(
        replayed.stderr,
        "Replayed 1 dead letter",
        format!("hopwise dlq show {}", pay_run.wait_for_dead_letter().await?.id)
    );
    assert_eq!((look_run.with_revision(2).wait_for_output().await?, pay.call_count()), (json!({}), 1));
    Ok(())
}
