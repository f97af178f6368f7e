//! `citations: checked`: each cited URL and quote must come from a tool result or an input.

use hopwise_tests::prelude::*;

const RESEARCH: &str = "
    name: research
    agents:
      researcher:
        instructions: RESEARCHER
        tools: [search]
        citations: checked
        output:
          type: object
          required: [claims]
          properties:
            claims:
              type: array
              items:
                type: object
                required: [source, quote]
                properties: { source: { type: string }, quote: { type: string } }
      writer: { instructions: WRITER }
    steps:
      find: { agent: researcher, prompt: Tides }
      report: { agent: writer, prompt: 'Facts: {{ steps.find.claims }}' }
    output: { body: '{{ steps.report }}', doubtful: '{{ doubtful.find }}' }";

const PAGE: &str = "https://tides.example/fundy says: The tide rises sixteen metres in the bay.";

fn build_claim(source: &str, quote: &str) -> Value {
    json!({"source": format!("https://tides.example/{source}"), "quote": quote})
}

#[tokio::test]
async fn an_invented_url_and_a_misquote_never_reach_the_reports_body() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("search").set_default_reply(tool::reply_json(json!(PAGE)));
    let (invented, misquoted) =
        (build_claim("invented", "The tide rises"), build_claim("fundy", "rises sixty metres"));
    let claims = json!({"claims": [invented, build_claim("fundy", "rises sixteen metres"), misquoted]});
    let researcher = environment
        .mock_agent("RESEARCHER")
        .set_turn_replies([call_tool("search", json!({})), reply_json(claims)]);
    let writer = environment
        .mock_agent("WRITER")
        .queue_replies([hang()])
        .set_responder(|request| reply_text(request.get_prompt()));
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(RESEARCH, json!({})).await?;

    writer.wait_for_call(1).await?;
    environment.restart_all_processes().await?;

    let output = run.wait_for_output().await?;
    let body = output["body"].to_string();
    assert!(body.contains("sixteen") && !body.contains("invented") && !body.contains("sixty"), "{body}");
    assert_contains!(output["doubtful"], "invented", "sixty");
    assert_contains!(researcher.list_calls()[2].get_last_text(), "invented", "sixty");
    Ok(())
}

#[tokio::test]
async fn a_repaired_citation_is_kept_and_a_tool_error_is_not_evidence() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let not_found = tool::reply_status(404, "https://tides.example/gone is gone");
    environment.mock_tool("search").queue_replies([not_found, tool::reply_json(json!(PAGE))]);
    let build_output = |claim: Value| reply_json(json!({"claims": [claim]}));
    let researcher = environment.mock_agent("RESEARCHER").queue_replies([
        call_tool("search", json!({"page": 1})),
        call_tool("search", json!({"page": 2})),
        build_output(build_claim("gone", "is gone")),
        build_output(build_claim("fundy", "rises sixteen metres")),
    ]);
    environment.mock_agent("WRITER").set_responder(|request| reply_text(request.get_prompt()));
    environment.start_worker().await?;

    let output = environment.deploy_and_submit(RESEARCH, json!({})).await?.wait_for_output().await?;
    assert_contains!(output["body"], "fundy");
    assert_eq!((&output["doubtful"], researcher.call_count()), (&json!([]), 4));
    Ok(())
}

/// Quotes `PAGE`, and adds a URL and a sentence that no tool supplied.
const REPORT: &str = "I found https://tides.example/fundy. The tide rises sixteen metres in the bay. \
                      Also https://tides.example/invented: it falls sixty metres at night.";

/// The agent `searcher` has the tool and unchecked citations. The agent `writer` has checked ones.
fn build_workflow(searcher_options: &str, writer_options: &str, body: &str) -> String {
    format!(
        "name: report
agents:
  searcher: {{ instructions: SEARCHER, tools: [search], {searcher_options} }}
  writer: {{ instructions: WRITER, citations: checked, output: {{ type: object }}, {writer_options} }}
{body}"
    )
}

fn build_claims() -> Value {
    json!({"claims": [
        build_claim("fundy", "rises sixteen metres"),
        build_claim("invented", "rises sixteen metres"),
        build_claim("fundy", "falls sixty metres"),
    ]})
}

#[tokio::test]
async fn another_agents_unsupported_claim_is_not_evidence_on_any_channel() -> Result<()> {
    let task = json!({"task": REPORT});
    let write_step = "steps: { write: { agent: writer, prompt: Tides } }";
    let searcher_step = "steps: { write: { agent: searcher, prompt: Tides } }";
    let two_steps = "steps:
  find: { agent: searcher, prompt: Tides }
  copy: { value: '{{ steps.find }}' }
  write: { agent: writer, prompt: 'Report: {{ steps.copy }}' }";
    let memory_steps = "memory: { notes: { scope: run } }
steps:
  find: { agent: searcher, prompt: Tides }
  write: { agent: writer, prompt: Tides, needs: [find] }";
    for (channel, workflow, searcher_turns, writer_turns) in [
        (
            "a delegate's result",
            build_workflow("", "delegates: [searcher]", write_step),
            vec![reply_text(REPORT)],
            vec![call_tool("delegate_to_searcher", json!({"task": "Search"}))],
        ),
        ("an earlier step", build_workflow("", "", two_steps), vec![reply_text(REPORT)], vec![]),
        (
            "a handoff",
            build_workflow("handoffs: [writer]", "", searcher_step),
            vec![call_tool("handoff_to_writer", task.clone())],
            vec![],
        ),
        (
            "a memory entry",
            build_workflow("memory: [notes]", "memory: [notes]", memory_steps),
            vec![call_tool("notes_write", json!({"key": "tides", "value": REPORT})), reply_text("Saved")],
            vec![call_tool("notes_read", json!({"key": "tides"}))],
        ),
    ] {
        let environment = TestEnvironment::start().await?;
        environment.mock_tool("search").set_default_reply(tool::reply_json(json!(PAGE)));
        environment
            .mock_agent("SEARCHER")
            .set_turn_replies([call_tool("search", json!({}))].into_iter().chain(searcher_turns));
        environment
            .mock_agent("WRITER")
            .set_turn_replies(writer_turns.into_iter().chain([reply_json(build_claims())]));
        environment.start_worker().await?;

        let workflow = workflow + "\noutput: '{{ steps.write }}'";
        let output = environment
            .deploy_and_submit(&workflow, json!({}))
            .await?
            .wait_for_output()
            .await
            .context(channel)?;
        assert_eq!(output, json!({"claims": [build_claim("fundy", "rises sixteen metres")]}), "{channel}");
    }
    Ok(())
}

#[tokio::test]
async fn inputs_tool_steps_and_template_literals_are_evidence_in_a_prompt_with_model_text() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("search").set_default_reply(tool::reply_json(json!(PAGE)));
    environment.mock_agent("SEARCHER").set_default_reply(reply_text("Try https://tides.example/invented"));
    let claims = json!({"claims": [
        build_claim("fundy", "rises sixteen metres"),
        build_claim("input", "潮水每天两次"),
        build_claim("template", "See also"),
    ]});
    let mut cited = claims.clone();
    cited["claims"]
        .as_array_mut()
        .context("`claims` is not an array")?
        .push(build_claim("invented", "See also"));
    environment.mock_agent("WRITER").set_default_reply(reply_json(cited));
    environment.start_worker().await?;
    let steps = "steps:
  hint: { agent: searcher, prompt: Tides }
  page: { tool: search }
  write:
    agent: writer
    prompt: '{{ steps.hint }} {{ steps.page }} {{ input.note }} See also https://tides.example/template'
output: '{{ steps.write }}'";
    environment.deploy_workflow(&build_workflow("", "", steps)).await?;

    // As Python's `json.dumps` escapes it.
    let input = r#"{"note": "https://tides.example/input \u6f6e\u6c34\u6bcf\u5929\u4e24\u6b21"}"#;
    environment.publish_submission("report", Some("tides"), input).await?;
    assert_eq!(environment.get_run("tides").wait_for_output().await?, claims);
    Ok(())
}

#[tokio::test]
async fn a_templated_url_is_evidence_in_a_prompt_without_model_text() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("search");
    let claims = json!({"claims": [build_claim("bay-7", "Bay 7")]});
    let writer = environment.mock_agent("WRITER").set_default_reply(reply_json(claims.clone()));
    environment.start_worker().await?;
    let steps = "steps:
  write: { for_each: '[7, 7]', agent: writer, prompt: 'Bay {{ item }}: https://tides.example/bay-{{ item }}' }";
    let output = environment
        .deploy_and_submit(&build_workflow("", "", steps), json!({}))
        .await?
        .wait_for_output()
        .await?;
    assert_eq!((output, writer.call_count()), (json!([claims, claims]), 2));
    Ok(())
}

#[tokio::test]
async fn a_rerun_traces_citations_through_the_steps_that_it_reuses() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("search").set_default_reply(tool::reply_json(json!(PAGE)));
    let searcher = environment
        .mock_agent("SEARCHER")
        .set_turn_replies([call_tool("search", json!({})), reply_text(REPORT)]);
    environment.mock_agent("WRITER").set_default_reply(reply_json(build_claims()));
    environment.start_worker().await?;
    let steps = "steps:
  find: { agent: searcher, prompt: Tides }
  copy: { value: '{{ steps.find }}' }
  write: { agent: writer, prompt: 'Report: {{ steps.copy }}' }
output: '{{ steps.write }}'";
    let first = environment.deploy_and_submit(&build_workflow("", "", steps), json!({})).await?;
    let expected = first.wait_for_output().await?;

    let mut id = first.id.to_string();
    // The second rerun reuses what the first one reused.
    for _ in 0..2 {
        let result = environment.prepare_cli(["rerun", &id, "--from", "write"]).run_for_json().await?;
        assert_eq!(result["output"], expected);
        id = result["run"].as_str().context("the result has no run")?.into();
    }
    assert_eq!((expected["claims"].as_array().map(Vec::len), searcher.call_count()), (Some(1), 2));
    Ok(())
}
