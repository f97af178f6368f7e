//! Access control and commands of the dashboard's HTTP API.

use std::os::unix::fs::PermissionsExt;

use hopwise_tests::prelude::*;

use super::{ASK_WORKFLOW, Dashboard, PAY_WORKFLOW, TOKEN};

const HOST_HEADER: &str = "Host: localhost:7878";
const JSON_HEADER: &str = "Content-Type: application/json";

#[tokio::test]
async fn cross_origin_reads_and_commands_are_rejected() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment.deploy_and_submit(ASK_WORKFLOW, json!({})).await?;
    let answer_request = format!("POST /api/questions/{}/answer", run.wait_for_question().await?.id);
    let dashboard = Dashboard::start(Dashboard::prepare_process(&environment)).await?;

    let page = dashboard.send_request("GET /", &[HOST_HEADER], "").await?;
    assert_contains!(page, " 200 OK", "default-src 'none'", "frame-ancestors 'none'", "nosniff");
    for request in ["GET /", "GET /api/runs"] {
        assert_contains!(
            dashboard.send_request(request, &["Host: other.example"], "").await?,
            " 403 ",
            "HOPWISE_UI_TOKEN"
        );
    }
    let authorization = dashboard.format_authorization();
    for (headers, status) in [
        (["Host: other.example", "Origin: http://other.example", JSON_HEADER], " 403 "),
        ([HOST_HEADER, "Origin: http://other.example", JSON_HEADER], " 403 "),
        ([HOST_HEADER, "Origin: http://localhost:3000", JSON_HEADER], " 403 "),
        ([HOST_HEADER, "Origin: null", JSON_HEADER], " 403 "),
        ([HOST_HEADER, "Accept: */*", "Content-Type: text/plain"], " 415 "),
    ] {
        let headers = [&headers[..], &[&authorization]].concat();
        assert_contains!(
            dashboard.send_request(&answer_request, &headers, r#"{"approve": false}"#).await?,
            status
        );
    }

    let same_origin_headers = [HOST_HEADER, "Origin: http://localhost:7878", JSON_HEADER, &authorization];
    assert_contains!(
        dashboard.send_request(&answer_request, &same_origin_headers, r#"{"approve": true}"#).await?,
        " 200 OK"
    );
    assert_eq!(run.wait_for_output().await?, true);
    Ok(())
}

#[tokio::test]
async fn dev_and_ui_require_a_generated_token_that_only_their_user_can_read() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.write_file("ask.yaml", ASK_WORKFLOW)?;
    environment.prepare_cli(["run", "ask.yaml", "--id", "parked"]).output().await?;
    let question = environment.prepare_cli(["questions"]).run_for_json().await?[0]["id"].clone();
    let answer_request = format!("POST /api/questions/{}/answer", question.as_str().context("no question")?);
    let mut tokens = Vec::new();
    for command in ["dev", "ui"] {
        let dashboard =
            Dashboard::start(environment.prepare_cli([command, "--listen", "127.0.0.1:0"])).await?;
        for request in ["GET /api/questions", "GET /api/runs/parked/values", &answer_request] {
            assert_contains!(
                dashboard.send_request(request, &[HOST_HEADER, JSON_HEADER], r#"{"approve": true}"#).await?,
                " 401 "
            );
        }
        let response = dashboard
            .send_request("GET /api/questions", &[HOST_HEADER, &dashboard.format_authorization()], "")
            .await?;
        assert_contains!(response, " 200 OK", "Go on?");
        assert!(!response.to_lowercase().contains("set-cookie"));

        let token = dashboard.get_token().context("the URL has no token")?;
        let process =
            environment.list_running_processes("hopwise").pop().context("the dashboard has exited")?;
        assert!(!process.read_stderr().contains(token));
        let stdout_file = environment.working_directory().join(format!("../logs/{}.out", process.name()));
        assert_eq!(stdout_file.metadata()?.permissions().mode() & 0o077, 0);
        tokens.push(token.to_owned());
    }
    assert_ne!(tokens[0], tokens[1]);
    Ok(())
}

#[tokio::test]
async fn a_token_is_required_for_all_data_and_commands() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment.deploy_and_submit(ASK_WORKFLOW, json!({})).await?;
    run.wait_for_question().await?;
    let dashboard =
        Dashboard::start(Dashboard::prepare_process(&environment).env("HOPWISE_UI_TOKEN", TOKEN)).await?;

    let cancel_request = format!("POST /api/runs/{}/cancel", run.id);
    for request in ["GET /api/runs", "GET /api/questions", &cancel_request] {
        for authorization in ["Accept: */*", "Authorization: Bearer wrong"] {
            assert_contains!(
                dashboard.send_request(request, &[HOST_HEADER, JSON_HEADER, authorization], "null").await?,
                " 401 "
            );
        }
    }

    let headers = ["Host: hopwise.example", &format!("Authorization: Bearer {TOKEN}")];
    assert_contains!(
        dashboard.send_request("GET /api/runs", &headers, "").await?,
        " 200 OK",
        run.id,
        r#""status":"waiting""#
    );
    let process = environment.list_running_processes("hopwise").pop().context("the dashboard has exited")?;
    assert!(!(process.read_stderr() + &process.read_stdout()).contains(TOKEN));
    Ok(())
}

#[tokio::test]
async fn the_dashboard_does_not_start_with_a_short_token() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let output = Dashboard::prepare_process(&environment).env("HOPWISE_UI_TOKEN", "secret").output().await?;
    assert_eq!(output.exit_code, 2);
    assert_contains!(output.stderr, "at least 16");
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_group_is_replayed_and_dropped_by_a_filter_that_the_orchestrator_checks() -> Result<()>
{
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay").set_default_reply(tool::reply_json(json!("paid")));
    environment.start_worker().await?;
    environment.deploy_workflow(PAY_WORKFLOW).await?;
    let mut dead_letter_times = Vec::new();
    for id in ["pay-0", "pay-1", "pay-2"] {
        let run = environment.submit_with_id("pay", id, json!({})).await?;
        run.wait_for_result().await?;
        dead_letter_times.push(run.wait_for_dead_letter().await?.time);
    }
    let dashboard = Dashboard::start(Dashboard::prepare_process(&environment)).await?;
    let headers = [HOST_HEADER, JSON_HEADER, &dashboard.format_authorization()];
    let build_group = |reason: &str, until: u64, filter: Value| {
        let cause = json!({"reason": reason, "workflow": "pay", "step": "pay"});
        json!({"group": {"cause": cause, "until": until, "filter": filter}})
    };

    let replay = json!({"target": build_group("invalid_output", u64::MAX, json!({}))}).to_string();
    let response = dashboard.send_request("POST /api/letters/replay", &headers, &replay).await?;
    assert_contains!(response, r#""count":0"#);
    assert_eq!(response.matches("would repeat a non-idempotent call").count(), 3);

    for (group, expected) in [
        (build_group("outcome_unknown", u64::MAX, json!({})), " 404 "),
        (build_group("invalid_output", dead_letter_times[0] - 1, json!({})), " 404 "),
        (build_group("invalid_output", u64::MAX, json!({"batch": "other"})), " 404 "),
        (build_group("invalid_output", u64::MAX, json!({"run": "pay-1"})), r#""count":1"#),
        (build_group("invalid_output", dead_letter_times[2], json!({})), r#""count":2"#),
    ] {
        assert_contains!(
            dashboard.send_request("POST /api/letters/drop", &headers, &group.to_string()).await?,
            expected
        );
    }
    assert_eq!(pay.call_count(), 3);
    Ok(())
}
