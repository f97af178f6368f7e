//! The memory of one run is bounded, whatever its workflow and input.

mod generated_workflows;

use hopwise_protocol::{
    StreamKind, SubjectToken,
    views::{RawJson, RunQuery},
    wire::{Envelope, Submission},
};
use hopwise_tests::prelude::*;

use super::{ORCHESTRATOR_MEMORY_MIB, prepare_limited_worker};

async fn start_environment(memory_mib: u64) -> Result<(TestEnvironment, Process)> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let orchestrator = environment.prepare_orchestrator().with_memory_limit(memory_mib).start().await?;
    Ok((environment, orchestrator))
}

/// Submits JSON text, because a tree of a large input would take most of a test's time.
async fn submit_text(environment: &TestEnvironment, workflow: &str, input_json: String) -> Result<RunHandle> {
    let id = SubjectToken::random();
    let (workflow, submission) = (workflow.parse()?, Submission { input_json, ..Submission::default() });
    let submit =
        async || Ok(Some(environment.client().submit_run(&workflow, &id, submission.clone()).await?));
    wait_until("the submission to be stored", submit).await?;
    Ok(environment.get_run(&id).with_timeout_factor(5))
}

/// Evaluates `template` for each of 5,000 questions, with a `document` of 500 KB. That would take 2.5 GB.
async fn copy_document(
    document_json: &str,
    template: &str,
    concurrency: usize,
    reason: &str,
) -> Result<Value> {
    let (environment, orchestrator) = start_environment(ORCHESTRATOR_MEMORY_MIB).await?;
    let workflow = format!(
        "
        name: join
        steps: {{ join: {{ for_each: input.questions, concurrency: {concurrency}, value: '{template}' }} }}"
    );
    environment.deploy_workflow(&workflow).await?;
    let input = format!(r#"{{"document":{document_json},"questions":{}}}"#, json!(vec!["Why?"; 5000]));
    let run = submit_text(&environment, "join", input).await?;
    let result = run.wait_for_status(Status::Failed, reason).await?;

    environment
        .submit_run("join", json!({"document": "A", "questions": ["B"]}))
        .await?
        .wait_for_output()
        .await?;
    assert!(orchestrator.is_running() && run.list_dead_letters().await?.is_empty());
    Ok(result)
}

#[tokio::test]
async fn a_for_each_fails_as_soon_as_its_outputs_exceed_the_limit() -> Result<()> {
    let document = json!("word ".repeat(100_000)).to_string();
    let result = copy_document(&document, "{{ input.document }} {{ item }}", 8, "invalid_output").await?;
    assert_contains!(result["message"], "step `join`", "limit of 64 MiB");
    Ok(())
}

/// The document is a long number, which a debug build serializes much faster than a string.
#[tokio::test]
async fn a_run_fails_as_soon_as_its_values_exceed_the_limit() -> Result<()> {
    let result = copy_document(&"1".repeat(500_000), "{{ input.document }}", 5000, "size_limit").await?;
    assert_contains!(result["message"], "step `join[", "limit of 512 MiB");
    Ok(())
}

/// An input of 60 MiB and the memory limit, both divided by `SCALE`.
#[tokio::test]
async fn a_large_list_of_small_rows_is_validated_and_read() -> Result<()> {
    const SCALE: usize = 16;
    let (environment, orchestrator) = start_environment(ORCHESTRATOR_MEMORY_MIB / SCALE as u64).await?;
    let workflow = "
        name: rows
        input:
          type: object
          properties:
            rows: { items: { required: [id], properties: { id: { type: integer }, name: { type: string } } } }
            name: { default: b }
        steps:
          count: { value: '{{ input.rows | length }}' }
          find: { value: \"{{ input.rows | selectattr('name', 'eq', input.name) | list }}\" }
        output: '{{ [steps.count] + steps.find }}'";
    environment.deploy_workflow(workflow).await?;
    let row = r#"{"id":1234,"name":"a"},"#;
    let row_count = (60 << 20) / SCALE / row.len();
    let input = format!(r#"{{"rows":[{}{{"id":7,"name":"b"}}]}}"#, row.repeat(row_count));

    let run = submit_text(&environment, "rows", input).await?;
    assert_eq!(run.wait_for_output().await?, json!([row_count + 1, {"id": 7, "name": "b"}]));
    assert!(orchestrator.is_running());
    Ok(())
}

/// 20 items of each kind share 100 KiB. The record of a run holds the same values as its memory. The
/// `range` uses up the work that one view may spend on rendering inputs again.
#[tokio::test]
async fn finished_items_keep_no_copy_of_a_shared_document() -> Result<()> {
    const ITEM_COUNT: usize = 20;
    let (environment, _) = start_environment(ORCHESTRATOR_MEMORY_MIB).await?;
    let reader = environment.mock_agent("READER").set_default_reply(reply_text("Read"));
    environment.mock_tool("store").idempotent().set_default_reply(tool::reply_json(json!("Stored")));
    prepare_limited_worker(&environment).start().await?;
    let child = "
        name: part
        steps: { store: { tool: store, with: { text: '{{ input.text }}' } } }";
    environment.deploy_workflow(child).await?;
    let workflow = "
        name: shared
        agents: { reader: { instructions: READER } }
        steps:
          read:
            for_each: range(input.count)
            agent: reader
            prompt: '{{ item }} {{ input.document if range(300000) | list }}'
          save:
            for_each: range(input.count)
            workflow: part
            with: { text: '{{ item }} {{ input.document }}' }
        output: done";
    let document = "word ".repeat(20 << 10);
    let run =
        environment.deploy_and_submit(workflow, json!({"count": ITEM_COUNT, "document": document})).await?;
    run.with_timeout_factor(5).wait_for_output().await?;
    assert_eq!(reader.call_count(), ITEM_COUNT);

    let record_size = wait_until("the run's record", async || read_record_size(&environment).await).await?;
    assert!(record_size < 3 * document.len(), "the run holds {record_size} bytes");

    // The view of the whole run renders only some inputs again, and the view of one step renders its own.
    let last_text = format!("{} {document}", ITEM_COUNT - 1);
    let path = format!("save[{}]/store", ITEM_COUNT - 1);
    let view = environment.client().get_run(RunQuery::full(run.id.clone())).await?.context("no view")?;
    let task = view.steps[1].children[ITEM_COUNT - 1].children[0].task.as_ref().context("no task")?;
    assert!(task.input.is_none());
    for path in [&path, &format!("read[{}]", ITEM_COUNT - 1)] {
        let output = environment.prepare_cli(["show", &run.id, "--step", path]).run_successfully().await?;
        assert!(output.stdout.contains(&last_text[..1000]), "`show` lacks the input of `{path}`");
    }
    let recording = environment.prepare_cli(["record", &run.id]).run_for_json().await?;
    assert!(recording["tasks"][&path]["arguments"]["text"] == last_text);
    assert!(recording["tasks"][format!("read[{}]", ITEM_COUNT - 1)]["prompt"] == last_text);
    Ok(())
}

/// Returns the uncompressed size of the first run that was stored as a record.
async fn read_record_size(environment: &TestEnvironment) -> Result<Option<usize>> {
    let connection = environment.connection();
    let subject = connection.namespace().format_record_subject();
    let Some(message) = connection.get_next_message(StreamKind::Records, &subject, 1).await? else {
        return Ok(None);
    };
    let record = Envelope::from_bytes(message.payload)?.unbatch().into_iter().flatten().next();
    let body = connection.resolve_blob(record.context("the batch is empty")?).await?.body;
    Ok(Some(body.context("the record has no body")?.decode_document::<RawJson>()?.get().len()))
}
