//! What a step sends to its worker, and which worker receives it.

use hopwise_tests::prelude::*;

#[tokio::test]
async fn data_is_never_evaluated_as_a_template() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let repeater =
        environment.mock_agent("REPEATER").set_responder(|request| reply_text(request.get_prompt()));
    environment.start_worker().await?;
    let workflow = "
        name: data
        agents: { repeater: { instructions: REPEATER } }
        steps:
          pass: { tool: echo, with: { text: '{{ input.text }}' } }
          repeat: { agent: repeater, prompt: '> {{ steps.pass.text }}' }
          wrap: { value: '{{ steps.repeat }} <' }";
    let text = "{{ 7 * 7 }} {% for x in input %} ${HOME} <b>&\"é\"</b>\n\\";

    assert_eq!(
        environment.deploy_and_submit(workflow, json!({"text": text})).await?.wait_for_output().await?,
        format!("> {text} <")
    );
    assert_eq!(repeater.list_calls()[0].get_prompt(), format!("> {text}"));
    Ok(())
}

#[tokio::test]
async fn a_template_selects_a_declared_agent_with_its_own_model_tools_and_schema() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("ledger");
    let poet = environment.mock_agent("POET").set_default_reply(reply_text("A verse"));
    let clerk = environment.mock_agent("CLERK").set_default_reply(reply_json(json!({"sum": 3})));
    environment.start_worker().await?;
    environment.write_file("prompts/clerk.md", "CLERK, from a file")?;
    let workflow = "
        name: select
        agents:
          poet: { instructions: POET }
          clerk:
            instructions_file: prompts/clerk.md
            model: strong
            tools: [ledger]
            output: { type: object, required: [sum], properties: { sum: { type: integer } } }
        steps: { work: { agent: '{{ input.agent }}', prompt: Go } }";

    assert_eq!(
        environment.deploy_and_submit(workflow, json!({"agent": "poet"})).await?.wait_for_output().await?,
        "A verse"
    );
    assert_eq!(
        environment.submit_run("select", json!({"agent": "clerk"})).await?.wait_for_output().await?,
        json!({"sum": 3})
    );
    let undeclared_agent_run = environment.submit_run("select", json!({"agent": "undeclared"})).await?;
    assert_contains!(
        undeclared_agent_run.wait_for_status(Status::Failed, "expression_failed").await?["message"],
        "undeclared",
        "poet, clerk"
    );

    let (poet, clerk) = (poet.wait_for_call(1).await?, clerk.wait_for_call(1).await?);
    assert_eq!((poet.get_model(), poet.list_tool_names()), ("default", vec![]));
    assert_eq!((clerk.get_model(), clerk.list_tool_names()), ("strong", vec!["ledger"]));
    Ok(())
}

#[tokio::test]
async fn a_step_waits_for_a_worker_of_its_queue() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work = environment.mock_tool("work");
    let default_worker = environment.start_worker().await?;
    let workflow = "
        name: queues
        steps:
          first: { tool: work }
          second: { tool: work, queue: web, needs: [first] }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;

    wait_until_true("the run to wait for the queue `web`", async || {
        Ok(run.fetch_view().await?.waiting_for.join(" ").contains("web"))
    })
    .await?;
    let web_worker = environment.prepare_worker().with_queues(&["web"]).start().await?;

    run.wait_for_output().await?;
    let callers: Vec<_> = work.list_calls().into_iter().map(|call| call.caller).collect();
    assert_eq!(callers, [default_worker.name(), web_worker.name()]);
    Ok(())
}

#[tokio::test]
async fn an_invalid_workflow_is_not_deployed_and_the_previous_version_stays_live() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow("name: sums\nsteps:\n  total: { value: 1 }").await?;
    environment.write_file(
        "sums.yaml",
        "name: sums\nsteps:\n  total: { value: 2 }\n  show: { value: '{{ steps.totl }}' }\n",
    )?;

    let output = environment.prepare_cli(["deploy", "sums.yaml"]).output().await?;

    assert_eq!(output.exit_code, 2);
    assert_contains!(output.stderr, "sums.yaml:4:", "totl", "`total`");
    assert_eq!(environment.submit_run("sums", json!({})).await?.wait_for_output().await?, 1);
    Ok(())
}
