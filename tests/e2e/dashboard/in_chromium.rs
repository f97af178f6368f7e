//! The dashboard in a browser. The browser's side of each scenario is in `tests/browser/drive.py`.

use hopwise_tests::{paths, prelude::*};

use super::{ASK_WORKFLOW, Dashboard, PAY_WORKFLOW, TOKEN};

struct Browser(Process);

impl Browser {
    fn start(environment: &TestEnvironment, dashboard: &Dashboard, scenario: &[&str]) -> Result<Self> {
        let find_on_path = || {
            let directories = std::env::var_os("PATH")?;
            std::env::split_paths(&directories)
                .map(|directory| directory.join("chromium"))
                .find(|path| path.exists())
        };
        let chromium = std::env::var_os("HOPWISE_TEST_CHROMIUM").map(Into::into).or_else(find_on_path);
        let chromium = chromium.context("Chromium is missing; install it, or set HOPWISE_TEST_CHROMIUM")?;
        let driver = environment.prepare_program(paths::get_venv_program("python")?);
        let driver = driver.args([paths::get_workspace_root().join("tests/browser/drive.py"), chromium]);
        driver.args([&dashboard.url]).args(scenario).spawn().map(Self)
    }

    /// The timeout exceeds the driver's own, so that the driver reports what it was waiting for.
    async fn wait_for_driver(&self, description: &str, condition: impl Fn(&Process) -> bool) -> Result<()> {
        let is_met_or_exited = async || Ok((condition(&self.0) || !self.0.is_running()).then_some(()));
        hopwise_tests::wait_until_with_timeout(
            4 * hopwise_tests::WAIT_TIMEOUT,
            description,
            is_met_or_exited,
        )
        .await?;
        ensure!(condition(&self.0), "the browser scenario failed:\n{}", self.0.read_stderr());
        Ok(())
    }

    async fn wait_for_stage(&self, stage: &str) -> Result<()> {
        self.wait_for_driver(stage, |driver| driver.read_stdout().contains(&format!("reached: {stage}")))
            .await
    }

    async fn wait_for_success(&self) -> Result<()> {
        self.wait_for_driver("the scenario to finish", |driver| {
            driver.get_exit_status().is_some_and(|status| status.success())
        })
        .await
    }
}

#[tokio::test]
async fn a_live_run_is_followed_approved_and_replayed_by_keyboard() -> Result<()> {
    const MARKUP: &str = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>";
    let environment = TestEnvironment::start().await?;
    let (following_gate, streamed_gate) = (Gate::new(), Gate::new());
    // The call stays open while the browser starts.
    let lookup = environment.mock_tool("lookup").with_option("timeout", "10m");
    lookup.queue_replies([tool::reply_json(json!({"note": MARKUP})).with_gate(&following_gate)]);
    let refund = environment.mock_tool("refund").with_option("approve", true);
    let notify =
        environment.mock_tool("notify").idempotent().queue_replies([tool::reply_status(400, MARKUP)]);
    environment.mock_agent("CLERK").queue_replies([
        call_tool("lookup", json!({"order": 7})).with_usage(1000, 100),
        reply_text(MARKUP).with_usage(1000, 100).with_stall(&streamed_gate),
    ]);
    let price_config = json!({"models": {"default": {"price": {"input": 3.0, "output": 15.0}}}});
    environment.prepare_worker().with_config(price_config).start().await?;
    let workflow = "
        name: support
        agents: { clerk: { instructions: CLERK, tools: [lookup] } }
        steps:
          draft: { agent: clerk, prompt: Order 7 broke }
          refund: { tool: refund, with: '{{ input }}', needs: [draft] }
          notify: { tool: notify, with: {}, needs: [refund] }
        output: '{{ steps.draft }}'";
    let input: Value = serde_json::from_str(r#"{"order": 12345678901234567890123456, "to": "\u202epohs"}"#)?;
    let run = environment
        .submit_with_id(&environment.deploy_workflow(workflow).await?, "order-7", input.clone())
        .await?;

    let dashboard = Dashboard::start(Dashboard::prepare_process(&environment)).await?;
    let browser = Browser::start(&environment, &dashboard, &["follow_run", "order-7", MARKUP])?;
    browser.wait_for_stage("following").await?;
    following_gate.open();
    browser.wait_for_stage("streamed").await?;
    streamed_gate.open();
    browser.wait_for_success().await?;

    assert_eq!(run.with_revision(2).wait_for_output().await?, MARKUP);
    assert_eq!(Vec::from_iter(refund.list_calls().into_iter().map(|call| call.arguments)), [input]);
    assert_eq!(notify.call_count(), 2);
    assert_contains!(json!(run.fetch_view().await?), "tester (dashboard)");
    Ok(())
}

#[tokio::test]
async fn after_sign_in_questions_accept_values_and_rejections() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let workflow = "
        name: ask
        steps:
          number: { ask: { question: 'How many?', schema: { type: integer, minimum: 9007199254740993 } } }
          go: { ask: { question: 'Go on?' } }
        output: ['{{ steps.number }}', '{{ steps.go }}']";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;

    let dashboard =
        Dashboard::start(Dashboard::prepare_process(&environment).env("HOPWISE_UI_TOKEN", TOKEN)).await?;
    Browser::start(&environment, &dashboard, &["sign_in_and_answer", TOKEN])?.wait_for_success().await?;

    assert_eq!(run.wait_for_output().await?.to_string(), "[12345678901234567890123456,false]");
    assert_contains!(json!(run.fetch_view().await?), "rejected by dashboard: not today");
    Ok(())
}

#[tokio::test]
async fn dead_letters_are_replayed_by_cause_and_unknown_outcomes_are_handled_individually() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay").with_option("timeout", "2s").queue_replies(vec![tool::hang(); 3]);
    let send = environment.mock_tool("send").idempotent().queue_replies(vec![
        tool::reply_status(
            400,
            "no such address"
        );
        5
    ]);
    environment.start_worker().await?;
    for (tool, run_count) in [("pay", 3), ("send", 5)] {
        environment
            .deploy_workflow(&format!("name: {tool}\nsteps: {{ {tool}: {{ tool: {tool}, with: {{}} }} }}"))
            .await?;
        for index in 0..run_count {
            environment.submit_with_id(tool, &format!("{tool}-{index}"), json!({})).await?;
        }
    }
    wait_until_true("8 dead letters", async || {
        Ok(environment.client().list_dead_letters(Default::default()).await?.len() == 8)
    })
    .await?;

    let dashboard = Dashboard::start(Dashboard::prepare_process(&environment)).await?;
    Browser::start(&environment, &dashboard, &["resolve_dead_letters"])?.wait_for_success().await?;

    assert_eq!(
        environment.get_run("pay-0").with_revision(2).wait_for_output().await?,
        json!({"paid": "by hand"})
    );
    for run_id in ["pay-1", "send-0", "send-1", "send-2", "send-3", "send-4"] {
        assert_eq!(environment.get_run(run_id).with_revision(2).wait_for_output().await?, json!({}));
    }
    assert_eq!(environment.get_run("pay-2").wait_for_result().await?.status, Status::Failed);
    assert_eq!((pay.call_count(), send.call_count()), (3 + 1, 5 + 5));
    Ok(())
}

#[tokio::test]
async fn replay_all_repeats_no_payment_and_a_single_replay_requires_confirmation() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay").queue_replies(vec![tool::reply_json(json!("paid")); 3]);
    pay.set_default_reply(tool::reply_json(json!(7)));
    environment.start_worker().await?;
    environment.deploy_workflow(PAY_WORKFLOW).await?;
    for id in ["pay-0", "pay-1", "pay-2"] {
        environment.submit_with_id("pay", id, json!({})).await?.wait_for_result().await?;
    }

    let dashboard = Dashboard::start(Dashboard::prepare_process(&environment)).await?;
    Browser::start(&environment, &dashboard, &["replay_payments"])?.wait_for_success().await?;

    assert_eq!(
        (environment.get_run("pay-1").with_revision(2).wait_for_output().await?, pay.call_count()),
        (json!(7), 3 + 1)
    );
    Ok(())
}

#[tokio::test]
async fn estimated_usage_is_marked_on_the_page_and_by_show() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("Done").without_usage());
    environment.start_worker().await?;
    let workflow = "
        name: write
        agents: { writer: { instructions: WRITER } }
        steps: { draft: { agent: writer, prompt: Go } }";
    environment
        .submit_with_id(&environment.deploy_workflow(workflow).await?, "job", json!({}))
        .await?
        .wait_for_output()
        .await?;
    assert_contains!(
        environment.prepare_cli(["show", "job"]).run_successfully().await?.stdout,
        "1 model call, ≤",
        "(0 measured, "
    );
    assert_contains!(
        environment.prepare_cli(["show", "job", "--step", "draft"]).run_successfully().await?.stdout,
        "≤8192 out"
    );

    let dashboard = Dashboard::start(Dashboard::prepare_process(&environment)).await?;
    Browser::start(&environment, &dashboard, &["read_estimated_usage"])?.wait_for_success().await
}

#[tokio::test]
async fn a_stuck_run_is_found_among_many_paginated_and_cancelled() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.start_worker().await?;
    environment.deploy_workflow(ASK_WORKFLOW).await?;
    for _ in 0..60 {
        environment.submit_run("ask", json!({})).await?;
    }
    let workflow = "
        name: wide
        steps:
          each: { for_each: input.items, tool: echo, with: { number: '{{ item }}' } }
          stuck: { tool: echo, with: {}, queue: nobody, needs: [each] }";
    let items = json!({"items": Vec::from_iter(0..120)});
    let run =
        environment.submit_with_id(&environment.deploy_workflow(workflow).await?, "wide-run", items).await?;
    wait_until_true("every item to finish", async || {
        Ok(run.fetch_view().await?.waiting_for.concat().contains("nobody"))
    })
    .await?;

    let dashboard = Dashboard::start(Dashboard::prepare_process(&environment)).await?;
    Browser::start(&environment, &dashboard, &["find_and_cancel"])?.wait_for_success().await?;

    assert_eq!(run.wait_for_result().await?.status, Status::Cancelled);
    Ok(())
}
