//! Schema validation is bounded, so no input blocks the orchestrator or a worker.

use hopwise_tests::prelude::*;

const EXPRESSION_TREE: &str = "
    name: tree
    input:
      oneOf:
        - { type: integer }
        - { type: object, required: [op, arg], properties: { op: { const: neg }, arg: { $ref: '#' } } }
        - { type: object, required: [op, arg], properties: { op: { const: abs }, arg: { $ref: '#' } } }
    steps: { done: { value: accepted } }";

fn nest_operations(depth: usize, leaf: Value) -> Value {
    (0..depth).fold(leaf, |argument, _| json!({"op": "abs", "arg": argument}))
}

#[tokio::test]
async fn an_invalid_leaf_under_a_recursive_one_of_is_rejected_with_its_path() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow(EXPRESSION_TREE).await?;

    let run = environment.submit_run("tree", nest_operations(19, json!("x"))).await?;
    let result = run.wait_for_status(Status::Rejected, "invalid_input").await?;
    assert_contains!(result["message"], format!("at {}: ", "/arg".repeat(19)));

    // A restart applies the rejected submission again.
    environment.restart_all_processes().await?;
    assert_eq!(
        environment.submit_run("tree", nest_operations(19, json!(1))).await?.wait_for_output().await?,
        "accepted"
    );
    Ok(())
}

#[tokio::test]
async fn backtracking_over_many_strings_is_rejected_at_the_work_limit() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let workflow = r"
        name: codes
        input: { items: { not: { pattern: '^(a|aa)+(?!b)\1$' } } }
        steps: { done: { value: accepted } }";

    let run = environment.deploy_and_submit(workflow, json!(vec!["a".repeat(24) + "c"; 20_000])).await?;
    assert_contains!(
        run.wait_for_status(Status::Rejected, "invalid_input").await?["message"],
        "exceeds the work limit"
    );
    assert_eq!(environment.submit_run("codes", json!(["abc"])).await?.wait_for_output().await?, "accepted");
    Ok(())
}

#[tokio::test]
async fn a_worker_rejects_an_invalid_leaf_in_tool_arguments_and_in_agent_output() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let build_branch = |operator| {
        let properties = json!({"op": {"const": operator}, "arg": {"$ref": "#"}});
        json!({"type": "object", "required": ["op", "arg"], "properties": properties})
    };
    let schema = json!({"oneOf": [{"type": "integer"}, build_branch("neg"), build_branch("abs")]});
    let (invalid, valid) = (nest_operations(19, json!("x")), nest_operations(19, json!(1)));
    let evaluate = environment.mock_tool("evaluate").with_option("parameters", schema.clone());
    let agent = environment.mock_agent("SOLVER").queue_replies([
        call_tool("evaluate", invalid.clone()),
        reply_json(invalid),
        reply_json(valid.clone()),
    ]);
    environment.start_worker().await?;
    let workflow = format!(
        "name: solve
agents: {{ solver: {{ instructions: SOLVER, tools: [evaluate], output: {schema} }} }}
steps: {{ solve: {{ agent: solver, prompt: Go }} }}"
    );

    assert_eq!(environment.deploy_and_submit(&workflow, json!({})).await?.wait_for_output().await?, valid);
    for request in &agent.list_calls()[1..] {
        assert_contains!(request.get_last_text(), format!("at {}: ", "/arg".repeat(19)));
    }
    assert_eq!(evaluate.call_count(), 0);
    Ok(())
}
