//! `submit --each`.

use hopwise_tests::prelude::*;

use super::split_arguments;

const ROWS_WORKFLOW: &str = "
name: rows
input:
  type: object
  required: [zip, n]
  properties: { zip: { type: string }, n: { type: integer, minimum: 0 } }
steps: { work: { tool: work, with: '{{ input }}', retry: { attempts: 1 } } }
";

const SUBMIT_COMMAND: &str = "submit rows --each rows.csv --out out.jsonl";

/// Parses `out.jsonl`, sorted by row number.
fn read_result_lines(environment: &TestEnvironment) -> Result<Vec<Value>> {
    let text = std::fs::read_to_string(environment.working_directory().join("out.jsonl"))?;
    let mut lines = text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    lines.sort_by_key(|line| line["row"].as_u64());
    Ok(lines)
}

/// `HOPWISE_TEST_ROWS` overrides the row count.
#[tokio::test]
async fn an_interrupted_batch_runs_each_row_once_and_writes_each_result_once() -> Result<()> {
    let row_count: usize = std::env::var("HOPWISE_TEST_ROWS").map_or(Ok(300), |text| text.parse())?;
    let batch_timeout = hopwise_tests::WAIT_TIMEOUT * (1 + row_count / 5000) as u32;
    let environment = TestEnvironment::start().await?;
    let gates = [Gate::new(), Gate::new()];
    let (responder_gates, mut call_count) = (gates.clone(), 0);
    let work = environment.mock_tool("work").set_responder(move |call| {
        call_count += 1;
        let reply = tool::reply_json(call.arguments.clone());
        match (call_count - 1) * 3 / row_count {
            0 => reply,
            third_index => reply.with_gate(&responder_gates[third_index.min(2) - 1]),
        }
    });
    environment.start_worker().await?;
    environment.deploy_workflow(ROWS_WORKFLOW).await?;
    // Every row appears twice.
    let lines: String = (0..row_count).map(|row| format!("0{0};{0}\r\n", row / 2)).collect();
    environment.write_file("rows.csv", format!("\u{feff}Zip;N\r\n{lines}"))?;

    let start_submit = || {
        environment
            .prepare_cli(split_arguments(SUBMIT_COMMAND))
            .args(["--in-flight", &(row_count / 6).min(1000).to_string()])
            .spawn()
    };
    for (third_index, gate) in (1..).zip(&gates) {
        let batch = start_submit()?;
        // The mock tool runs on this thread, so parse the file only after its calls have arrived.
        let expected_count = third_index * row_count / 3;
        let has_expected_results = async || {
            Ok((work.call_count() >= expected_count
                && read_result_lines(&environment)?.len() >= expected_count)
                .then_some(()))
        };
        hopwise_tests::wait_until_with_timeout(batch_timeout, "a third of the results", has_expected_results)
            .await?;
        if third_index == 1 {
            assert_contains!(
                environment.prepare_cli(split_arguments(SUBMIT_COMMAND)).output().await?.stderr,
                "is writing to it"
            );
            batch.interrupt()?;
            assert_eq!(batch.wait_for_exit().await?.code(), Some(1));
            assert_contains!(batch.read_stderr(), "Repeat the command");
        } else {
            batch.kill().await?;
            let output_bytes = std::fs::read(environment.working_directory().join("out.jsonl"))?;
            environment.write_file("out.jsonl", &output_bytes[..output_bytes.len() - 20])?;
        }
        gate.open();
    }
    let last_batch = start_submit()?;
    assert!(
        hopwise_tests::wait_until_with_timeout(batch_timeout, "the batch command to exit", async || Ok(
            last_batch.get_exit_status()
        ))
        .await?
        .success()
    );

    let lines = read_result_lines(&environment)?;
    assert_eq!((lines.len(), work.call_count()), (row_count, row_count));
    for (row, line) in lines.iter().enumerate() {
        let input = json!({"zip": format!("0{}", row / 2), "n": row / 2});
        assert_eq!(
            (&line["row"], &line["input"], &line["result"]["output"]),
            (&json!(row + 1), &input, &input)
        );
    }
    Ok(())
}

#[tokio::test]
async fn invalid_and_failed_rows_block_no_other_row_and_can_be_corrected() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work =
        environment.mock_tool("work").idempotent().set_responder(|call| match call.arguments["n"] == 4 {
            true => tool::reply_status(400, "closed today"),
            false => tool::reply_json(json!("done")),
        });
    environment.start_worker().await?;
    environment.deploy_workflow(ROWS_WORKFLOW).await?;
    environment.write_file("rows.csv", "zip,n\na,1\nb,two\nc,-3\nd,4\n")?;
    let first_output = environment.prepare_cli(split_arguments(SUBMIT_COMMAND)).output().await?;
    assert_eq!(first_output.exit_code, 1);
    assert_contains!(first_output.stderr, "line 3: `n`", "line 4: it does not fit");
    assert_contains!(first_output.stdout, "4 rows, 1 failed, 1 succeeded, 2 bad");

    work.set_default_reply(tool::reply_json(json!("done")));
    environment.prepare_cli(split_arguments("dlq replay --batch rows-rows")).run_successfully().await?;
    environment.write_file("rows.csv", "zip,n\na,1\nb,2\nc,3\nd,4\n")?;
    assert_eq!(
        environment.prepare_cli(split_arguments(SUBMIT_COMMAND)).run_for_json().await?["statuses"],
        json!({"succeeded": 4})
    );
    let outputs: Vec<_> =
        read_result_lines(&environment)?.iter().map(|line| line["result"]["output"].clone()).collect();
    assert_eq!((outputs, work.call_count()), (vec![json!("done"); 4], 5));

    for options in ["--batch again --out out.jsonl", "--out rows.csv"] {
        let rejected = environment
            .prepare_cli(split_arguments("submit rows --each rows.csv"))
            .args(split_arguments(options))
            .output()
            .await?;
        assert_eq!(rejected.exit_code, 2);
        assert_contains!(rejected.stderr, "is no result of batch");
    }
    environment
        .prepare_cli(split_arguments("submit rows --each rows.csv --batch again --wait"))
        .run_successfully()
        .await?;
    assert_eq!((read_result_lines(&environment)?.len(), work.call_count()), (4, 9));
    Ok(())
}

#[tokio::test]
async fn a_batch_is_listed_and_cancelled_by_its_name() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow(ROWS_WORKFLOW).await?;
    let rows = "{\"zip\":\"a\",\"n\":1}\n".repeat(3);
    assert_contains!(
        environment
            .prepare_cli(split_arguments("submit rows --each - --batch mine"))
            .stdin(rows)
            .run_successfully()
            .await?
            .stdout,
        "3 submitted"
    );
    let lists_all_runs_as = async |status| {
        Ok(environment
            .prepare_cli(["runs", "--batch", "mine", "--status", status])
            .run_for_json()
            .await?
            .as_array()
            .map(Vec::len)
            == Some(3))
    };
    wait_until_true("the runs to start", async || lists_all_runs_as("running").await).await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("cancel --batch mine")).run_for_json().await?["count"],
        3
    );
    wait_until_true("the runs to end", async || lists_all_runs_as("cancelled").await).await?;
    assert_contains!(
        environment.prepare_cli(split_arguments("submit rowz --each -")).output().await?.stderr,
        "did you mean `rows`?"
    );
    Ok(())
}

#[tokio::test]
async fn max_cost_bounds_the_whole_batch_and_a_replay_can_raise_it() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("Done").with_output_tokens(100));
    // A reply costs one dollar.
    environment
        .prepare_worker()
        .with_config(json!({"models": {"default": {"price": {"input": 0, "output": 10_000}}}}))
        .start()
        .await?;
    environment.deploy_workflow("name: paid\nagents: { writer: { instructions: WRITER } }\nsteps: { a: { agent: writer, prompt: Go } }").await?;
    environment.write_file("rows.jsonl", "{}\n".repeat(8))?;
    let prepare_submit = || {
        environment
            .prepare_cli(split_arguments("submit paid --each rows.jsonl --out out.jsonl --max-cost 3 --json"))
    };
    let limited = prepare_submit().output().await?;
    assert_eq!(
        (limited.exit_code, &limited.parse_json()?["statuses"]),
        (1, &json!({"stopped": 5, "succeeded": 3}))
    );
    assert_eq!(environment.model().get_billed_tokens().1, 300);

    environment
        .prepare_cli(split_arguments("dlq replay --batch paid-rows --cost 5"))
        .run_successfully()
        .await?;
    // Without `--out`, every row is submitted again.
    environment
        .prepare_cli(split_arguments("submit paid --each rows.jsonl --wait --max-cost 3"))
        .run_successfully()
        .await?;
    prepare_submit().run_successfully().await?;
    assert_eq!((read_result_lines(&environment)?.len(), environment.model().get_billed_tokens().1), (8, 800));
    Ok(())
}
