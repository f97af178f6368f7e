//! Submissions that are stored but do not run: id conflicts and rejections.

use hopwise_tests::{NatsConfig, ProcessBuilder, ProcessOutput, prelude::*};

use super::{require_string, split_arguments, write_project};

const CHARGE_WORKFLOW: &str = "
name: charge
input: { type: object, properties: { amount: { type: integer } } }
steps: { pay: { value: 'charged {{ input.amount | default(0) }}' } }";

const REFUND_WORKFLOW: &str = "name: refund\nsteps: { pay: { value: refunded } }";

const AUTHORIZATION_CONFIG: &str = r#"authorization { users: [
  { user: operator, password: secret }
  { user: submitter, password: secret, permissions: {
      publish: ["hopwise.submit.>", "hopwise.admission", "$JS.API.DIRECT.GET.hopwise_RESULTS.hopwise.result.>"]
      subscribe: ["hopwise.result.>", "_INBOX.submitter.>"] } }
] }"#;

/// Both workflows are deployed. The default login is `operator`.
async fn start_environment() -> Result<TestEnvironment> {
    let login = Some(("operator".into(), "secret".into()));
    let environment = TestEnvironment::start_with_nats_config(NatsConfig {
        server_options: AUTHORIZATION_CONFIG.into(),
        login,
        ..NatsConfig::default()
    })
    .await?;
    environment.start_orchestrator().await?;
    environment.deploy_workflow(CHARGE_WORKFLOW).await?;
    environment.deploy_workflow(REFUND_WORKFLOW).await?;
    Ok(environment)
}

fn prepare_cli_as(environment: &TestEnvironment, user: &str, command: &str) -> ProcessBuilder {
    environment.prepare_cli(split_arguments(command)).with_login(user, "secret")
}

#[track_caller]
fn assert_rejected(output: &ProcessOutput, expected_error: &str) {
    assert_eq!((output.exit_code, output.stdout.as_str()), (1, ""), "{output:?}");
    assert_contains!(output.stderr, expected_error);
}

#[tokio::test]
async fn an_id_reused_with_another_workflow_or_input_is_rejected_as_a_conflict() -> Result<()> {
    let environment = start_environment().await?;
    environment
        .prepare_cli(split_arguments(r#"submit charge --id order-42 --input {"amount":5} --wait"#))
        .run_successfully()
        .await?;
    for (user, command) in [
        ("operator", "submit refund --id order-42 --wait"),
        ("operator", "run refund.yaml --id order-42"),
        ("operator", r#"run charge.yaml --id order-42 --input {"amount":6}"#),
        ("operator", "rerun order-42 --from pay --id order-42"),
        ("submitter", "submit refund --id order-42"),
        ("submitter", "submit refund --id order-42 --wait"),
        ("submitter", r#"submit charge --id order-42 --input {"amount":6}"#),
        ("submitter", "submit charge --id order-42 --input {} --wait"),
    ] {
        assert_rejected(&prepare_cli_as(&environment, user, command).output().await?, "id_conflict");
    }
    let rejected = environment
        .prepare_cli(split_arguments("submit refund --id order-42 --json"))
        .output()
        .await?
        .parse_json()?;
    assert_eq!((&rejected["status"], &rejected["reason"]), (&json!("rejected"), &json!("id_conflict")));

    for command in [
        "result order-42",
        "submit charge --id order-42 --wait",
        r#"submit charge --id order-42 --input {"amount":5} --wait"#,
        "run charge.yaml --id order-42",
    ] {
        assert_eq!(
            environment.prepare_cli(split_arguments(command)).run_successfully().await?.stdout,
            "charged 5\n",
            "{command}"
        );
    }
    assert_eq!(environment.prepare_cli(["runs"]).run_for_json().await?.as_array().map(Vec::len), Some(1));
    Ok(())
}

#[tokio::test]
async fn a_conflict_on_the_local_stack_keeps_the_first_runs_workflow_file() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    write_project(&environment, CHARGE_WORKFLOW)?;
    environment.write_file("edited.yaml", CHARGE_WORKFLOW.replace("charged", "edited"))?;
    environment
        .prepare_cli(split_arguments(r#"run workflow.yaml --id job --input {"amount":5}"#))
        .run_successfully()
        .await?;
    let rejected = environment
        .prepare_cli(split_arguments(r#"run edited.yaml --id job --input {"amount":6}"#))
        .output()
        .await?;
    assert_rejected(&rejected, "id_conflict");
    assert_eq!(
        environment.prepare_cli(split_arguments("rerun job --from pay")).run_successfully().await?.stdout,
        "charged 5\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_rejected_submission_exits_non_zero_with_its_cause_and_prints_no_id() -> Result<()> {
    let environment = start_environment().await?;
    for user in ["operator", "submitter"] {
        assert_rejected(
            &prepare_cli_as(&environment, user, "submit nosuch").output().await?,
            "is not deployed",
        );
        let invalid =
            prepare_cli_as(&environment, user, r#"submit charge --input {"amount":"five"}"#).output().await?;
        assert_rejected(&invalid, "invalid_input");
    }

    environment.write_file("rows.jsonl", "{\"amount\": 1}\n{\"amount\": \"five\"}\n")?;
    let batch = prepare_cli_as(&environment, "submitter", "submit charge --each rows.jsonl").output().await?;
    assert_eq!((batch.exit_code, batch.stdout.as_str()), (1, "2 rows, 1 rejected, 1 submitted\n"));
    assert_contains!(batch.stderr, "line 2: rejected: invalid_input");
    let unknown =
        prepare_cli_as(&environment, "submitter", "submit nosuch --each rows.jsonl").output().await?;
    assert_eq!((unknown.exit_code, unknown.stdout.as_str()), (2, ""));
    assert_contains!(unknown.stderr, "is not deployed");
    Ok(())
}

#[tokio::test]
async fn without_an_orchestrator_a_submission_is_stored_and_a_conflict_is_reported_later() -> Result<()> {
    let environment = start_environment().await?;
    let orchestrator = environment.find_process("orchestrator-1")?;
    orchestrator.terminate()?;
    orchestrator.wait_for_exit().await?;
    let stored = environment
        .prepare_cli(split_arguments(r#"submit charge --id job --input {"amount":5}"#))
        .run_successfully()
        .await?;
    assert_eq!(stored.stdout, "job\n");
    assert_contains!(stored.stderr, "no orchestrator has confirmed", "hopwise result job --wait");
    let conflicting = environment
        .prepare_cli(split_arguments(r#"submit charge --id job --input {"amount":6} --wait"#))
        .spawn()?;
    conflicting.wait_for_line("no orchestrator has confirmed").await?;

    environment.start_orchestrator().await?;
    assert_eq!(
        (conflicting.wait_for_exit().await?.code(), conflicting.read_stdout().as_str()),
        (Some(1), "")
    );
    assert_contains!(conflicting.read_stderr(), "id_conflict");
    assert_eq!(
        environment.prepare_cli(split_arguments("result job --wait")).run_successfully().await?.stdout,
        "charged 5\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_row_with_a_conflicting_id_never_gets_the_other_runs_output() -> Result<()> {
    let (environment, other_environment) = (start_environment().await?, start_environment().await?);
    const ROWS: &str = "{\"amount\": 1}\n";
    let submit = "submit charge --each - --batch march";
    let line = other_environment
        .prepare_cli(split_arguments(submit))
        .args(["--out", "-"])
        .stdin(ROWS)
        .run_successfully()
        .await?
        .parse_json()?;
    let id = require_string(&line["result"]["run"])?;
    environment.submit_with_id("charge", id, json!({"amount": 99})).await?.wait_for_output().await?;

    for (user, options) in
        [("operator", ""), ("operator", "--out -"), ("submitter", ""), ("submitter", "--out -")]
    {
        let rejected = prepare_cli_as(&environment, user, submit)
            .args(split_arguments(options))
            .stdin(ROWS)
            .output()
            .await?;
        assert_eq!(rejected.exit_code, 1, "{user} {options}: {rejected:?}");
        assert_contains!(rejected.stderr, "line 1: id_conflict");
        assert!(!rejected.stdout.contains("charged"));
    }
    Ok(())
}

#[tokio::test]
async fn a_command_with_an_unknown_run_or_batch_exits_non_zero() -> Result<()> {
    let environment = start_environment().await?;
    for command in ["cancel --batch nosuch", "dlq replay --run nosuch", "dlq drop --batch nosuch"] {
        let rejected = environment.prepare_cli(split_arguments(command)).output().await?;
        assert_eq!(rejected.exit_code, 2, "{command}");
        assert_contains!(rejected.stderr, "nosuch");
    }
    environment.prepare_cli(split_arguments("dlq replay --all")).run_successfully().await.map(drop)
}
