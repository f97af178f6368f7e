//! The programs in `examples/python`, each in the role that its README names.

use hopwise_tests::paths;
use hopwise_tests::prelude::*;

use super::roles::SecuredEnvironment;

#[tokio::test]
async fn the_python_examples_submit_execute_a_task_and_answer() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let (environment, python) = (&secured.environment, paths::get_venv_program("python")?);
    let (examples_directory, proto_directory) = (
        paths::get_workspace_root().join("examples/python"),
        paths::get_workspace_root().join("protocol/proto"),
    );
    let files = ["envelope", "journal", "task", "turns"].map(|name| format!("hopwise/v1/{name}.proto"));
    let protoc =
        environment.prepare_program(&python).args(["-m", "grpc_tools.protoc", "--python_out=.", "-I"]);
    protoc.args([proto_directory]).args(files).run_successfully().await?;
    let prepare_example = |user, file, arguments: &[&str]| {
        let program = environment
            .prepare_program(&python)
            .env("PYTHONPATH", environment.working_directory())
            .args([examples_directory.join(file)]);
        secured.with_role(user, program.args(arguments))
    };

    environment
        .prepare_cli(["deploy"])
        .args([examples_directory.join("shout.yaml")])
        .run_successfully()
        .await?;
    prepare_example("other", "worker.py", &["python"]).spawn()?;
    let prepare_submit =
        || prepare_example("submitter", "submit.py", &["shout", "greeting-1", r#"{"text": "hello"}"#]);
    let submitter = prepare_submit().spawn()?;
    let question = environment.get_run("greeting-1").wait_for_question().await?;
    let prepare_answer =
        || prepare_example("approver", "answer.py", &[&question.id, "tester", r#"{"approve": true}"#]);
    prepare_answer().run_successfully().await?;

    assert!(submitter.wait_for_exit().await?.success());
    let result: Value = serde_json::from_str(&submitter.read_stdout())?;
    assert_eq!(result["output"], json!({"text": "HELLO", "approved": true}));
    assert_eq!(
        prepare_submit().run_successfully().await?.parse_json()?,
        result,
        "a repeated id must return the stored result"
    );
    assert_eq!(prepare_answer().output().await?.exit_code, 1, "a second answer must be rejected");

    let failed = prepare_example("submitter", "submit.py", &["shout", "greeting-2", r#"{"text": 5}"#])
        .output()
        .await?;
    assert_eq!(failed.exit_code, 1);
    assert_contains!(failed.parse_json()?["message"], "upper");
    Ok(())
}
