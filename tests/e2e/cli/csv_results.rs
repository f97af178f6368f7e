//! `submit --each --out` with a `.csv` or `.tsv` file.

use hopwise_tests::{paths, prelude::*};

use super::split_arguments;

const WORKFLOW: &str = "name: rows\nsteps: { work: { tool: work, with: '{{ input }}' } }";

const SUBMIT_COMMAND: &str = "submit rows --each rows.csv --out results.csv";

/// Parses `file` with Python's `csv` module. Returns one object for each record, sorted by row number.
async fn read_records(environment: &TestEnvironment, file: &str, delimiter: &str) -> Result<Vec<Value>> {
    const SCRIPT: &str = "
import csv, json, sys
file = open(sys.argv[1], encoding='utf-8-sig', newline='')
records = list(csv.DictReader(file, delimiter=sys.argv[2], strict=True))
assert all(None not in record and None not in record.values() for record in records), records
print(json.dumps(sorted(records, key=lambda record: int(record['row']))))";
    let output = environment
        .prepare_program(paths::get_venv_program("python")?)
        .args(["-c", SCRIPT, file, delimiter])
        .run_successfully()
        .await?;
    Ok(serde_json::from_str(&output.stdout)?)
}

fn get_column<'a>(records: &'a [Value], name: &str) -> Vec<&'a str> {
    records.iter().map(|record| record[name].as_str().unwrap_or("no such column")).collect()
}

#[tokio::test]
async fn results_are_csv_with_cells_that_a_spreadsheet_keeps_as_text() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .mock_tool("work")
        .set_responder(|call| tool::reply_json(json!({"copy": call.arguments["text"], "balance": -5})));
    environment.start_worker().await?;
    environment.deploy_workflow(WORKFLOW).await?;
    environment.write_file(
        "rows.csv",
        "text\n=1+1\n01234\n12345678901234567890123456\n客户发票\n\"a,\"\"b\"\"\nc\"\n",
    )?;
    let expected = ["'=1+1", "'01234", "'12345678901234567890123456", "客户发票", "a,\"b\"\nc"];

    for (file, delimiter) in [("results.csv", ","), ("RESULTS.Tsv", "\t")] {
        environment
            .prepare_cli(["submit", "rows", "--each", "rows.csv", "--out", file])
            .run_successfully()
            .await?;
        assert!(std::fs::read_to_string(environment.working_directory().join(file))?.starts_with('\u{feff}'));
        let records = read_records(&environment, file, delimiter).await?;
        let columns: Vec<_> = records[0].as_object().context("no record")?.keys().take(5).collect();
        assert_eq!(columns, ["row", "status", "input.text", "output.copy", "output.balance"]);
        assert_eq!([get_column(&records, "input.text"), get_column(&records, "output.copy")], [expected; 2]);
        assert_eq!(get_column(&records, "output.balance"), ["-5"; 5]);
    }
    Ok(())
}

#[tokio::test]
async fn a_csv_file_resumes_after_truncation_at_any_offset_and_receives_replayed_results() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work = environment.mock_tool("work").idempotent().set_responder(|call| {
        match call.arguments["name"] == "b" {
            true => tool::reply_status(400, "closed today"),
            false => tool::reply_json(json!({"note": "two\nlines"})),
        }
    });
    environment.start_worker().await?;
    environment.deploy_workflow(WORKFLOW).await?;
    environment.write_file("rows.csv", "name\na\nb\nc\n")?;
    assert_eq!(
        environment
            .prepare_cli(split_arguments(SUBMIT_COMMAND))
            .args(["--in-flight", "1"])
            .output()
            .await?
            .exit_code,
        1
    );
    let initial_records = read_records(&environment, "results.csv", ",").await?;
    assert_eq!(get_column(&initial_records, "status"), ["succeeded", "failed", "succeeded"]);
    assert_contains!(initial_records[1]["message"], "closed today");

    let full_text = std::fs::read_to_string(environment.working_directory().join("results.csv"))?;
    let offset_inside_cell = full_text.rfind("two\n").context("no output")? + 4;
    for length in [2, 20, offset_inside_cell, full_text.len() - 3, full_text.len() - 1, full_text.len()] {
        environment.write_file("results.csv", &full_text.as_bytes()[..length])?;
        assert_contains!(
            environment.prepare_cli(split_arguments(SUBMIT_COMMAND)).output().await?.stdout,
            "3 rows, 1 failed, 2 succeeded"
        );
        assert_eq!(
            read_records(&environment, "results.csv", ",").await?,
            initial_records,
            "truncated at {length}"
        );
    }

    work.set_default_reply(tool::reply_json(json!({"note": "open", "extra": [1, 2]})));
    environment.prepare_cli(split_arguments("dlq replay --batch rows-rows")).run_successfully().await?;
    assert_eq!(
        environment.prepare_cli(split_arguments(SUBMIT_COMMAND)).run_for_json().await?["already_written"],
        2
    );
    let records = read_records(&environment, "results.csv", ",").await?;
    assert_eq!(get_column(&records, "revision"), ["1", "2", "1"]);
    assert_eq!(get_column(&records, "output.note"), ["two\nlines", "open", "two\nlines"]);
    assert_eq!((get_column(&records, "output.extra"), work.call_count()), (vec!["", "[1,2]", ""], 4));
    Ok(())
}

#[tokio::test]
async fn a_foreign_output_file_or_an_unsupported_format_is_rejected() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work = environment.mock_tool("work");
    environment.start_worker().await?;
    environment.deploy_workflow(WORKFLOW).await?;
    environment.write_file("rows.csv", "name\na\n")?;
    let submit_to = |file| environment.prepare_cli(["submit", "rows", "--each", "rows.csv", "--out", file]);
    for file in ["results.xlsx", "results.XLS", "results.parquet"] {
        let rejected = submit_to(file).output().await?;
        assert_eq!(
            (rejected.exit_code, environment.working_directory().join(file).exists(), work.call_count()),
            (2, false, 0)
        );
        assert_contains!(rejected.stderr, "results.csv");
    }

    submit_to("results.jsonl").run_successfully().await?;
    submit_to("results.csv").run_successfully().await?;
    let read_file = |file| std::fs::read_to_string(environment.working_directory().join(file));
    let (json_lines, csv) = (read_file("results.jsonl")?, read_file("results.csv")?);
    for (contents, expected_error) in [
        (json_lines, "rename it to results.jsonl"),
        (csv.replace("rows-rows", "other"), "line 2 is no result of batch"),
        (csv.clone() + "Checked by Al", "line 3 is no result of batch"),
        ("name,zip".into(), "line 1 is no result of batch"),
    ] {
        environment.write_file("results.csv", &contents)?;
        let rejected = submit_to("results.csv").output().await?;
        assert_eq!((rejected.exit_code, read_file("results.csv")?), (2, contents));
        assert_contains!(rejected.stderr, expected_error);
    }
    assert_eq!(work.call_count(), 1);
    Ok(())
}
