//! `for_each`: a sliding window over a list.

use hopwise_tests::prelude::*;

#[tokio::test]
async fn the_window_advances_past_a_slow_item_and_outputs_keep_their_order() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (other_items_gate, first_item_gate) = (Gate::new(), Gate::new());
    let gates = (other_items_gate.clone(), first_item_gate.clone());
    let work = environment.mock_tool("work").set_responder(move |call| {
        tool::reply_json(call.arguments.clone()).with_gate(if call.arguments["index"] == 0 {
            &gates.1
        } else {
            &gates.0
        })
    });
    environment.start_worker().await?;
    let workflow = "
        name: each
        steps:
          work: { for_each: input.rows, concurrency: 3, tool: work, with: { row: '{{ item }}', index: '{{ index }}' } }";
    let run =
        environment.deploy_and_submit(workflow, json!({"rows": (100..112).collect::<Vec<_>>()})).await?;

    work.wait_for_call(3).await?;
    other_items_gate.open();
    work.wait_for_call(12).await?;
    first_item_gate.open();

    assert_eq!(
        run.wait_for_output().await?,
        Value::from_iter((0..12).map(|index| json!({"row": 100 + index, "index": index})))
    );
    assert_eq!((work.max_open_call_count(), run.wait_for_result().await?.usage.hops), (3, 1));
    assert_eq!(
        environment.submit_run("each", json!({"rows": []})).await?.wait_for_output().await?,
        json!([])
    );
    Ok(())
}
