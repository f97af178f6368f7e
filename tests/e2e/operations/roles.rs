//! The roles that `deploy/credentials` generates: each has the permissions that it needs and no others.

use std::process::Command;

use hopwise_client::{Client, Error};
use hopwise_tests::prelude::*;
use hopwise_tests::{NatsConfig, ProcessBuilder, paths};

/// A test environment whose server has the generated users. Its default login is `operator`.
pub struct SecuredEnvironment {
    pub environment: TestEnvironment,
    secrets: tempfile::TempDir,
}

impl SecuredEnvironment {
    pub async fn start() -> Result<Self> {
        Self::start_with_servers(1).await
    }

    pub async fn start_with_servers(server_count: usize) -> Result<Self> {
        let secured = Self::start_without_orchestrator(server_count).await?;
        secured.with_role("orchestrator", secured.environment.prepare_orchestrator()).start().await?;
        Ok(secured)
    }

    pub async fn start_without_orchestrator(server_count: usize) -> Result<Self> {
        let secrets = tempfile::tempdir()?;
        let mut script = Command::new(paths::get_workspace_root().join("deploy/credentials"));
        script.env_remove("HOPWISE_NAMESPACE").arg("--out").arg(secrets.path());
        let output = script.args(["worker=default", "other=web,python"]).output()?;
        ensure!(output.status.success(), "{output:?}");
        let config = std::fs::read_to_string(secrets.path().join("users.conf"))?;
        let login = Some(("operator".into(), read_password(&secrets, "operator")));
        let environment = TestEnvironment::start_with_nats_config(NatsConfig {
            server_count,
            server_options: config,
            login,
            ..NatsConfig::default()
        })
        .await?;
        Ok(Self { environment, secrets })
    }

    pub fn with_role(&self, user: &str, program: ProcessBuilder) -> ProcessBuilder {
        program.with_login(user, &read_password(&self.secrets, user))
    }

    pub fn read_server_config(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.secrets.path().join("users.conf"))?)
    }

    pub async fn connect(&self, user: &str) -> Result<Client> {
        self.environment.connect(Some((user, &read_password(&self.secrets, user)))).await
    }
}

fn read_password(secrets: &tempfile::TempDir, user: &str) -> String {
    let file = std::fs::read_to_string(secrets.path().join(format!("{user}.env")))
        .expect("`deploy/credentials` wrote a file for the user");
    file.lines()
        .find_map(|line| line.strip_prefix("NATS_PASSWORD="))
        .expect("the file sets NATS_PASSWORD")
        .into()
}

const ECHO_WORKFLOW: &str = "
    name: echo
    steps: { back: { tool: echo, with: '{{ input }}' } }";

#[tokio::test]
async fn each_role_has_the_permissions_for_its_part_of_a_run() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let environment = &secured.environment;
    let refund = environment.mock_tool("refund").with_option("rate", json!({"requests_per_minute": 600}));
    let clerk = environment.mock_agent("CLERK").queue_replies([
        call_tool("refund", json!({})),
        hang(),
        reply_text("Refunded"),
    ]);
    let first_worker = secured.with_role("worker", environment.prepare_worker()).start().await?;
    let workflow = "
        name: refund
        agents: { clerk: { instructions: CLERK, tools: [refund], approve: [refund] } }
        steps: { help: { agent: clerk, prompt: It broke } }";
    environment.deploy_workflow(workflow).await?;

    let submit = environment.prepare_cli(["submit", "refund", "--id", "order-1", "--wait", "--json"]);
    let submitter = secured.with_role("submitter", submit).spawn()?;
    let question = environment.get_run("order-1").wait_for_question().await?;
    secured
        .with_role("approver", environment.prepare_cli(["answer", &question.id, "--approve"]))
        .run_successfully()
        .await?;
    clerk.wait_for_call(2).await?;
    let second_worker = secured.with_role("worker", environment.prepare_worker()).start().await?;
    wait_until_true("both workers to be discovered", async || {
        Ok(environment.client().list_workers().await?.len() == 2)
    })
    .await?;
    first_worker.kill().await?;

    assert!(submitter.wait_for_exit().await?.success());
    assert_eq!(serde_json::from_str::<Value>(&submitter.read_stdout())?["output"], "Refunded");
    assert_eq!(refund.call_count(), 1);
    let result =
        secured.with_role("submitter", environment.prepare_cli(["result", "order-1"])).run_for_json().await?;
    assert_eq!(result["output"], "Refunded");
    for process in [first_worker, second_worker, submitter, environment.find_process("orchestrator-1")?] {
        assert!(!process.read_stderr().contains("denied"), "{}", process.read_stderr());
    }
    Ok(())
}

#[tokio::test]
async fn only_a_large_submitter_can_submit_values_above_the_message_limit() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let environment = &secured.environment;
    secured.with_role("worker", environment.prepare_worker()).start().await?;
    environment.deploy_workflow(ECHO_WORKFLOW).await?;
    let input = json!({"text": "long ".repeat(2 << 20)});
    environment.write_file("input.json", input.to_string())?;
    let submit = |user| {
        secured
            .with_role(user, environment.prepare_cli(["submit", "echo", "--input", "@input.json", "--wait"]))
    };

    assert_contains!(submit("submitter").output().await?.stderr, "permission denied");
    assert!(submit("large-submitter").run_for_json().await?["output"] == input);
    Ok(())
}

#[tokio::test]
async fn each_role_is_denied_the_subjects_of_other_roles() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let denied_to_all = [
        "hopwise.journal.control",
        "hopwise.journal.core",
        "hopwise.state.lease",
        "hopwise.task.default.t.1",
        "hopwise.result.echo.r",
        "hopwise.journal.work.web",
        "hopwise.turns.web.t",
        "$JS.API.CONSUMER.MSG.NEXT.hopwise_TASKS.web",
        "$JS.API.STREAM.MSG.GET.hopwise_JOURNAL",
        "$JS.API.STREAM.PURGE.hopwise_TURNS",
        "$JS.API.STREAM.DELETE.hopwise_RESULTS",
    ];
    let submitter_subjects =
        ["hopwise.submit.echo", "$JS.API.DIRECT.GET.hopwise_RESULTS.hopwise.result.echo.r"];
    let approver_subjects = ["hopwise.answer.q", "hopwise.query"];
    let worker_subjects = ["hopwise.journal.work.default", "$JS.API.CONSUMER.MSG.NEXT.hopwise_TASKS.default"];
    for (user, other_roles_subjects) in [
        ("submitter", [approver_subjects, worker_subjects]),
        ("large-submitter", [approver_subjects, worker_subjects]),
        ("approver", [submitter_subjects, worker_subjects]),
        ("worker", [submitter_subjects, approver_subjects]),
    ] {
        let client = secured.connect(user).await?;
        for subject in denied_to_all.iter().chain(other_roles_subjects.as_flattened()) {
            let result = client.connection().store_message(subject, None, "{}".into()).await;
            std::assert_matches!(result, Err(Error::PermissionDenied(_)), "{user} on {subject}");
        }
        for subject in ["hopwise.task.>", "hopwise.submit.>", "hopwise.journal.>", "_INBOX.orchestrator.>"] {
            let subscribe = async {
                let _subscription = client.connection().client().subscribe(subject).await?;
                await_with_timeout("the permission error", std::future::pending::<()>()).await
            };
            let result = client.connection().call_api(subscribe).await;
            std::assert_matches!(result, Err(Error::PermissionDenied(_)), "{user} subscribed to {subject}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_denied_request_is_reported_as_permission_denied() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let environment = &secured.environment;
    environment.deploy_workflow(ECHO_WORKFLOW).await?;
    for (user, command) in [
        ("worker", &["deploy", "echo.yaml"][..]),
        ("worker", &["cancel", "order-1"]),
        ("worker", &["answer", "q", "--approve"]),
        ("worker", &["submit", "echo"]),
        ("submitter", &["runs"]),
        ("submitter", &["workers"]),
        ("submitter", &["dlq", "replay", "--all"]),
        ("approver", &["deploy", "echo.yaml"]),
    ] {
        let output = secured.with_role(user, environment.prepare_cli(command)).output().await?;
        assert!(
            output.exit_code != 0 && output.stderr.contains("permission denied"),
            "{user} {command:?}: {output:?}"
        );
    }

    let wrong_queue_worker =
        secured.with_role("worker", environment.prepare_worker().with_queues(&["web"])).spawn()?;
    assert_contains!(wrong_queue_worker.wait_for_line("permission denied").await?, "web");
    let wrong_password_output =
        environment.prepare_cli(["runs"]).with_login("operator", "wrong").output().await?;
    assert_contains!(wrong_password_output.stderr, "refused the connection");
    Ok(())
}
