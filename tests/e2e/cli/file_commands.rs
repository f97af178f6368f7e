//! Commands and options that only read files.

use hopwise_tests::prelude::*;

use super::{CHAIN_WORKFLOW, split_arguments, write_project};

#[tokio::test]
async fn check_reports_the_location_of_each_error_and_needs_no_secret() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.write_file("good.yaml", CHAIN_WORKFLOW)?;
    environment
        .write_file("bad.yaml", "name: bad\nsteps:\n  a: { value: 1 }\n  b: { value: '{{ steps.aa }}' }")?;
    assert_contains!(
        environment.prepare_cli(split_arguments("check good.yaml")).run_successfully().await?.stdout,
        "chain",
        "valid"
    );

    let check_output =
        environment.prepare_cli(split_arguments("check good.yaml bad.yaml --json")).output().await?;
    assert_eq!(check_output.exit_code, 2);
    let files = check_output.parse_json()?;
    assert_eq!(
        (&files[0]["valid"], &files[1]["id"], &files[1]["diagnostics"][0]["line"]),
        (&json!(true), &json!("bad.yaml"), &json!(4))
    );

    environment
        .write_file("worker.yaml", "tools: { first: { command: [cat], env: { KEY: '${SHOP_KEY}' } } }")?;
    let incomplete =
        environment.prepare_cli(split_arguments("check good.yaml --worker worker.yaml")).output().await?;
    assert_eq!(incomplete.exit_code, 2);
    assert_contains!(incomplete.stderr, "SHOP_KEY", "no tool `second`", "good.yaml:5");
    Ok(())
}

#[tokio::test]
async fn input_is_read_from_a_file_or_stdin_and_invalid_input_starts_nothing() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    write_project(&environment, "name: same\nsteps: { a: { value: '{{ input.text }}' } }")?;
    environment.write_file("input.json", "\u{feff}{\r\n\"text\": \"é\"\r\n}\r\n")?;
    for (input, expected_error) in
        [("{text:1}", "not JSON"), ("input.json", "@input.json"), ("@nowhere", "cannot read nowhere")]
    {
        let rejected =
            environment.prepare_cli(["run", "workflow.yaml", "--json", "--input", input]).output().await?;
        assert_eq!(rejected.exit_code, 2);
        assert_contains!(rejected.parse_json()?["error"], expected_error);
    }
    assert!(!environment.working_directory().join(".hopwise").exists());
    assert_eq!(
        environment
            .prepare_cli(split_arguments("run workflow.yaml --input @input.json"))
            .run_successfully()
            .await?
            .stdout,
        "é\n"
    );
    assert_eq!(
        environment
            .prepare_cli(split_arguments("run workflow.yaml --input @-"))
            .stdin(r#"{"text":"piped"}"#)
            .run_successfully()
            .await?
            .stdout,
        "piped\n"
    );
    Ok(())
}

#[tokio::test]
async fn completions_include_only_public_commands() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    for shell in ["bash", "zsh", "fish"] {
        let script = environment.prepare_cli(["completions", shell]).run_successfully().await?.stdout;
        assert_contains!(script, "rerun", "max-cost");
        assert!(!script.contains("keep-server"));
    }
    Ok(())
}
