//! Commands without `--server`, which use the local stack.

use std::{fs::File, os::unix::fs::PermissionsExt};

use hopwise_client::{ConnectArgs, NatsConnection};
use hopwise_tests::{paths, prelude::*};

use super::{CHAIN_WORKFLOW, require_string, split_arguments, write_project};

const ASK_WORKFLOW: &str = "
name: ask
steps:
  sure: { ask: { question: Go on? } }
  act: { when: steps.sure, tool: act, with: { n: 1 } }
output: '{{ steps.act }}'
";

/// The server holds `server.lock` until it exits.
fn has_server_exited(environment: &TestEnvironment) -> Result<bool> {
    Ok(File::open(environment.working_directory().join(".hopwise/server.lock"))?.try_lock_shared().is_ok())
}

pub async fn start_dev(environment: &TestEnvironment, files: &str) -> Result<Process> {
    let dev = environment
        .prepare_cli(split_arguments("dev --listen 127.0.0.1:0"))
        .args(split_arguments(files))
        .spawn()?;
    dev.wait_for_line("Ready").await?;
    Ok(dev)
}

#[tokio::test]
async fn the_starter_project_runs_without_a_model_and_explains_how_to_configure_one() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.prepare_cli(["init"]).run_successfully().await?;
    assert_eq!(
        environment.prepare_cli(["init"]).output().await?.exit_code,
        2,
        "`init` must not overwrite files"
    );

    let run = environment.prepare_cli(split_arguments("run workflow.yaml")).run_successfully().await?;
    assert_eq!(run.parse_json()?, json!({"notes": 2, "words": 11}));
    assert_contains!(run.stderr, "sizes: succeeded");
    assert!(has_server_exited(&environment)?);
    let input = json!({"notes": ["a: \"b\"\nc\\n", ""]}).to_string();
    let result = environment.prepare_cli(["run", "workflow.yaml", "--input", &input]).run_for_json().await?;
    assert_eq!(result["output"]["words"], 3);
    assert_eq!(std::fs::read_to_string(environment.working_directory().join(".hopwise/.gitignore"))?, "*\n");

    let rejected = environment.prepare_cli(split_arguments("run agent.yaml")).output().await?;
    assert_eq!(rejected.exit_code, 2);
    assert_contains!(rejected.stderr, "HOPWISE_MODEL");
    environment.mock_agent("headline").set_default_reply(reply_text("Build green again"));
    let models = json!({"default": environment.build_worker_config("local")["models"]["default"]});
    let starter_config = std::fs::read_to_string(environment.working_directory().join("worker.yaml"))?;
    environment.write_file("worker.yaml", format!("{starter_config}models: {models}\n"))?;
    let result = environment.prepare_cli(split_arguments("run agent.yaml")).run_for_json().await?;
    assert_eq!(result["output"], json!({"headline": "Build green again", "words": 3}));
    Ok(())
}

#[tokio::test]
async fn only_a_run_creates_a_local_stack() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    write_project(&environment, CHAIN_WORKFLOW)?;
    for command in ["runs", "dlq list", "questions", "workers"] {
        assert_eq!(
            environment.prepare_cli(split_arguments(command)).run_for_json().await?,
            json!([]),
            "{command}"
        );
    }
    for (command, expected_error) in [
        ("show x", "no local stack exists"),
        ("result x", "no local stack exists"),
        ("cancel x", "no local stack exists"),
        ("submit chain", "hopwise dev"),
        ("deploy workflow.yaml", "hopwise dev"),
    ] {
        let rejected = environment.prepare_cli(split_arguments(command)).output().await?;
        assert_eq!(rejected.exit_code, 2, "{command}");
        assert_contains!(rejected.stderr, expected_error);
    }
    assert!(!environment.working_directory().join(".hopwise").exists());
    Ok(())
}

#[tokio::test]
async fn a_missing_or_old_server_is_reported_with_install_instructions() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.prepare_cli(["init"]).run_successfully().await?;
    let old_server = environment
        .write_file("old", "#!/bin/sh\n[ \"$1\" = --version ] && echo 'nats-server: v2.9.10'\n")?;
    std::fs::set_permissions(&old_server, PermissionsExt::from_mode(0o755))?;
    let prepare_run = || environment.prepare_cli(split_arguments("run workflow.yaml"));
    let missing = prepare_run()
        .without_env("HOPWISE_NATS_SERVER")
        .env("XDG_CACHE_HOME", environment.working_directory())
        .env("PATH", environment.working_directory());
    for (builder, expected_error) in
        [(missing, "missing"), (prepare_run().env("HOPWISE_NATS_SERVER", old_server), "version 2.9.10")]
    {
        let rejected = builder.output().await?;
        assert_eq!(rejected.exit_code, 2);
        assert_contains!(rejected.stderr, expected_error, "brew install nats-server");
    }
    Ok(())
}

#[tokio::test]
async fn a_killed_run_leaves_no_server_and_resumes_from_its_last_step() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let first = environment.mock_tool("first");
    let second = environment.mock_tool("second").idempotent().queue_replies([tool::hang()]);
    write_project(&environment, CHAIN_WORKFLOW)?;
    let run =
        environment.prepare_cli(split_arguments(r#"run workflow.yaml --id job --input {"n":1}"#)).spawn()?;
    second.wait_for_call(1).await?;
    run.kill().await?;
    wait_until_true("the server to exit", async || has_server_exited(&environment)).await?;

    let result_output = environment.prepare_cli(split_arguments("result job --wait")).output().await?;
    assert_eq!(result_output.exit_code, 1);
    assert_contains!(result_output.stderr, "hopwise resume job");
    environment.prepare_cli(split_arguments("show job --follow")).run_successfully().await?;
    environment.write_file("other/workflow.yaml", "name: other\nsteps: { a: { tool: echo } }")?;
    let other_project = environment.prepare_cli(split_arguments("run other/workflow.yaml")).output().await?;
    assert_eq!(other_project.exit_code, 2, "a worker without the run's tools must not take its tasks");
    assert_contains!(other_project.stderr, "hopwise resume job");
    assert_eq!(second.call_count(), 1, "none of those commands may start a worker");

    assert_eq!(
        environment.prepare_cli(split_arguments("resume job")).run_successfully().await?.parse_json()?,
        json!({"n": 1})
    );
    assert_eq!((first.call_count(), second.call_count()), (1, 2));
    environment.prepare_cli(split_arguments("run other/workflow.yaml")).run_successfully().await.map(drop)
}

#[tokio::test]
async fn sigint_finishes_the_open_call_and_prints_the_resume_command() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let gate = Gate::new();
    let (first, second) =
        (environment.mock_tool("first").echo_after_gate(&gate), environment.mock_tool("second"));
    write_project(&environment, CHAIN_WORKFLOW)?;
    let run = environment.prepare_cli(split_arguments("run workflow.yaml --id job")).spawn()?;
    first.wait_for_call(1).await?;
    run.interrupt()?;
    run.wait_for_line("Letting any open").await?;
    gate.open();
    assert_eq!(run.wait_for_exit().await?.code(), Some(1));
    assert_contains!(run.read_stderr(), "hopwise resume job");
    assert!(has_server_exited(&environment)?);

    assert_contains!(
        environment
            .prepare_cli(split_arguments("run workflow.yaml --id job"))
            .run_successfully()
            .await?
            .stderr,
        "Run job exists"
    );
    assert_eq!((first.call_count(), second.call_count()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_run_outlives_the_command_that_started_its_stack() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let gates = [Gate::new(), Gate::new()];
    let first = environment
        .mock_tool("first")
        .queue_replies(gates.iter().map(|gate| tool::reply_json(json!({})).with_gate(gate)));
    let second = environment.mock_tool("second");
    write_project(&environment, CHAIN_WORKFLOW)?;
    let first_command = environment.prepare_cli(split_arguments("run workflow.yaml --id early")).spawn()?;
    first.wait_for_call(1).await?;
    let second_command = environment.prepare_cli(split_arguments("run workflow.yaml --id late")).spawn()?;
    first.wait_for_call(2).await?;
    assert_eq!(
        environment
            .prepare_cli(split_arguments("runs --status running"))
            .run_for_json()
            .await?
            .as_array()
            .map(Vec::len),
        Some(2)
    );

    gates[0].open();
    first_command.wait_for_line("Run early succeeded").await?;
    gates[1].open();
    assert!(
        first_command.wait_for_exit().await?.success() && second_command.wait_for_exit().await?.success()
    );
    assert_eq!((first.call_count(), second.call_count()), (2, 2));
    assert!(has_server_exited(&environment)?);
    Ok(())
}

#[tokio::test]
async fn concurrently_started_runs_each_finish_with_their_own_tools() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.mock_tool("name").set_responder(|call| tool::reply_json(json!(call.caller)));
    environment.write_file("workflow.yaml", "name: who\nsteps: { a: { tool: name } }")?;
    let mut runs = Vec::new();
    for caller in ["red", "blue"] {
        environment.write_file(caller, environment.build_worker_config(caller).to_string())?;
    }
    for caller in ["red", "blue", "red", "blue", "red", "red"] {
        runs.push((caller, environment.prepare_cli(["run", "workflow.yaml", "--worker", caller]).spawn()?));
    }
    for (caller, run) in runs {
        assert!(run.wait_for_exit().await?.success());
        assert_eq!(run.read_stdout().trim(), caller);
    }
    assert!(has_server_exited(&environment)?);
    Ok(())
}

#[tokio::test]
async fn an_answer_resumes_a_parked_run_with_its_own_worker_configuration() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let act = environment.mock_tool("act");
    environment.write_file("ask.yaml", ASK_WORKFLOW)?;
    environment.write_file("elsewhere/tools.yaml", environment.build_worker_config("local").to_string())?;
    let parked = environment
        .prepare_cli(split_arguments("run ask.yaml --worker elsewhere/tools.yaml"))
        .output()
        .await?;
    assert_eq!((parked.exit_code, parked.stdout.as_str()), (1, ""));

    let questions = environment.prepare_cli(["questions"]).run_for_json().await?;
    let id = require_string(&questions[0]["id"])?;
    assert_contains!(parked.stderr, "Go on?", format!("hopwise answer {id} --approve"));
    assert_eq!(environment.prepare_cli(["answer", id, "--value", "3"]).output().await?.exit_code, 1);
    assert_eq!(
        environment.prepare_cli(["answer", id, "--approve"]).run_successfully().await?.parse_json()?,
        json!({"n": 1})
    );
    assert_eq!(environment.prepare_cli(["answer", id, "--approve"]).output().await?.exit_code, 1);
    assert_eq!(act.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_question_is_prompted_on_a_terminal() -> Result<()> {
    const PTY_SCRIPT: &str = "
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
output = b''
while b'[yes/no]' not in output:
    output += os.read(terminal, 4096)
os.write(terminal, b'yes\\n')
while b' succeeded (' not in output:
    output += os.read(terminal, 4096)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
";
    let environment = TestEnvironment::start_without_server().await?;
    let act = environment.mock_tool("act");
    write_project(&environment, ASK_WORKFLOW)?;
    let python = environment.prepare_program(paths::get_venv_program("python")?).args(["-c", PTY_SCRIPT]);
    python
        .args([paths::get_program("hopwise")?])
        .args(split_arguments("run workflow.yaml"))
        .run_successfully()
        .await?;
    assert_eq!(act.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_replay_or_a_resolve_resumes_a_failed_run() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let first = environment.mock_tool("first");
    let second = environment
        .mock_tool("second")
        .idempotent()
        .queue_replies([tool::reply_status(400, "no such order"), tool::reply_status(400, "no")]);
    write_project(&environment, CHAIN_WORKFLOW)?;
    for id in ["a", "b"] {
        let failed = environment.prepare_cli(["run", "workflow.yaml", "--id", id]).output().await?;
        assert_eq!(failed.exit_code, 1);
        assert_contains!(failed.stderr, format!("hopwise dlq replay --run {id}"));
    }
    let dead_letters = environment.prepare_cli(split_arguments("dlq list")).run_for_json().await?;
    assert_contains!(
        environment
            .prepare_cli(["dlq", "show", require_string(&dead_letters[0]["id"])?])
            .run_successfully()
            .await?
            .stdout,
        "no such order",
        "Original message"
    );

    let replayed = environment.prepare_cli(split_arguments("dlq replay --run a")).run_for_json().await?;
    assert_eq!(
        (&replayed["results"][0]["status"], &replayed["results"][0]["revision"]),
        (&json!("succeeded"), &json!(2))
    );
    let resolved = environment
        .prepare_cli(["dlq", "resolve", require_string(&dead_letters[1]["id"])?, "--value", "-7"])
        .run_successfully()
        .await?;
    assert_eq!(resolved.parse_json()?, -7);
    assert_eq!((first.call_count(), second.call_count()), (2, 3));
    assert_eq!(environment.prepare_cli(split_arguments("dlq list")).run_for_json().await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn dev_serves_other_commands_and_reloads_changed_files() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    write_project(&environment, "name: live\nsteps: { a: { value: one } }")?;
    let dev = start_dev(&environment, "workflow.yaml").await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("submit live --wait")).run_successfully().await?.stdout,
        "one\n"
    );
    assert_eq!(
        environment.prepare_cli(split_arguments("dev --listen 127.0.0.1:0")).output().await?.exit_code,
        2
    );

    environment.write_file("workflow.yaml", "name: live\nsteps: { a: { valeu: two } }")?;
    dev.wait_for_line("The version before stays in use").await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("submit live --wait")).run_successfully().await?.stdout,
        "one\n"
    );

    environment.mock_tool("fresh").set_default_reply(tool::reply_json(json!("two")));
    write_project(&environment, "name: live\nsteps: { a: { tool: fresh, queue: new } }")?;
    dev.wait_for_line("Restarted the worker").await?;
    wait_until_true("a second deploy", async || Ok(dev.read_stderr().matches("Deployed live").count() == 2))
        .await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("submit live --wait")).run_successfully().await?.stdout,
        "two\n"
    );
    environment.write_file("side.yaml", "name: side\nsteps: { a: { tool: fresh, queue: newer } }")?;
    assert_eq!(
        environment.prepare_cli(split_arguments("run side.yaml")).run_successfully().await?.stdout,
        "two\n"
    );
    assert_eq!(environment.prepare_cli(["workers"]).run_for_json().await?.as_array().map(Vec::len), Some(1));

    dev.interrupt()?;
    assert!(dev.wait_for_exit().await?.success());
    assert!(has_server_exited(&environment)?);
    Ok(())
}

#[tokio::test]
async fn the_local_server_requires_a_token_that_only_its_owner_can_read() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    // The permissions after an archive of the project is extracted.
    std::fs::create_dir(environment.working_directory().join(".hopwise"))?;
    std::fs::set_permissions(
        environment.working_directory().join(".hopwise"),
        PermissionsExt::from_mode(0o755),
    )?;
    let dev = start_dev(&environment, "").await?;
    let line = dev.wait_for_line("NATS_URL=nats://127.0.0.1:").await?;
    let url = split_arguments(&line).find_map(|word| word.strip_prefix("NATS_URL=")).context("no URL")?;
    let state_directory = environment.working_directory().join(".hopwise");
    let token = std::fs::read_to_string(state_directory.join("token"))?;
    for private_path in
        [state_directory.join("token"), state_directory.join("nats-server.conf"), state_directory]
    {
        assert_eq!(private_path.metadata()?.permissions().mode() & 0o077, 0, "{}", private_path.display());
    }
    assert!(!(dev.read_stdout() + &dev.read_stderr()).contains(&token));

    let without_token = ConnectArgs::new(url, "hopwise".parse()?);
    assert!(NatsConnection::connect(&without_token, "test").await.is_err());
    NatsConnection::connect(&ConnectArgs { token: Some(token), ..without_token }, "test").await?;
    Ok(())
}
