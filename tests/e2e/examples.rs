//! Runs each example with its own files and real tools, and the mock model.

use std::fs;
use std::path::Path;

use hopwise_tests::model::Request;
use hopwise_tests::prelude::*;
use hopwise_tests::{ProcessBuilder, paths};

/// Copies the example `name` into `example/` and deploys it. Starts no worker.
async fn deploy_example(name: &str) -> Result<TestEnvironment> {
    let environment = TestEnvironment::start().await?;
    copy_directory(
        &paths::get_workspace_root().join("examples").join(name),
        &environment.working_directory().join("example"),
    )?;
    environment.prepare_cli(["deploy", "example/workflow.yaml"]).run_successfully().await?;
    Ok(environment)
}

fn copy_directory(source: &Path, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination)?;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if name == ".hopwise" || name == "refunds.db" {
            continue;
        }
        if path.is_dir() {
            copy_directory(&path, &destination.join(name))?;
        } else {
            fs::copy(path, destination.join(name))?;
        }
    }
    Ok(())
}

/// Prepares a worker with the example's worker configuration `file`, whose name is its `caller`.
fn prepare_example_worker(environment: &TestEnvironment, file: &str) -> ProcessBuilder {
    let path = environment.working_directory().join(format!("example/{file}.yaml"));
    let caller = file.rsplit('/').next().unwrap_or(file);
    let builder = environment.prepare_worker().without_config().args(["--config".as_ref(), path.as_os_str()]);
    builder.env("HOPWISE_MODEL", "local/scripted").env("HOPWISE_MODEL_URL", environment.get_model_url(caller))
}

async fn start_example(name: &str) -> Result<TestEnvironment> {
    let environment = deploy_example(name).await?;
    prepare_example_worker(&environment, "worker").start().await?;
    Ok(environment)
}

async fn submit_example_input(environment: &TestEnvironment, name: &str) -> Result<RunHandle> {
    environment
        .submit_run(
            name,
            serde_json::from_slice(&fs::read(environment.working_directory().join("example/input.json"))?)?,
        )
        .await
}

fn reply_approval() -> hopwise_tests::Reply<model::ModelResponse> {
    reply_json(json!({"issues": [], "approved": true}))
}

fn reply_rejection(issue: Value) -> hopwise_tests::Reply<model::ModelResponse> {
    reply_json(json!({"issues": [issue], "approved": false}))
}

fn take_first_words(request: &Request, count: usize) -> String {
    request.get_prompt().split(' ').take(count).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn digest_summarises_each_section_in_order_under_a_takeaway() -> Result<()> {
    let environment = start_example("digest").await?;
    environment
        .mock_agent("Summarise the text")
        .set_responder(|request| reply_text(take_first_words(request, 3)));
    let editor =
        environment.mock_agent("You get notes").set_default_reply(reply_text("Use it for local data."));

    let digest = submit_example_input(&environment, "digest").await?.wait_for_output().await?;

    let expected = "\
# Appropriate Uses For SQLite (excerpts)

Use it for local data.

- Embedded devices and the internet of things: Because an SQLite
- Websites: SQLite works great
- Client/Server Applications: A good rule
- High Concurrency: SQLite supports an
";
    assert_eq!(digest, expected);
    assert_contains!(
        editor.wait_for_call(1).await?.get_prompt(),
        "- Because an SQLite\n- SQLite works great\n"
    );
    Ok(())
}

#[tokio::test]
async fn digest_plays_its_recording_with_no_model() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    copy_directory(&paths::get_workspace_root().join("examples/digest"), environment.working_directory())?;

    let run = ["run", "workflow.yaml", "--input", "@input.json", "--recording", "recording.json"];
    let output = environment.prepare_cli(run).run_successfully().await?;

    assert_contains!(output.stdout, "# Appropriate Uses For SQLite", "- High Concurrency: SQLite supports");
    Ok(())
}

#[tokio::test]
async fn write_and_review_revises_a_rejected_draft() -> Result<()> {
    let environment = start_example("write-and-review").await?;
    let writer = environment
        .mock_agent("You write short")
        .queue_replies([reply_text("Closed on Monday."), reply_text("Closed on Sunday.")]);
    let reviewer = environment
        .mock_agent("You compare a notice")
        .queue_replies([reply_rejection(json!("Wrong day")), reply_approval()]);

    assert_eq!(
        submit_example_input(&environment, "write-and-review").await?.wait_for_output().await?,
        "Closed on Sunday."
    );

    assert_contains!(writer.wait_for_call(2).await?.get_prompt(), "Closed on Monday.", "Wrong day");
    let second_review = reviewer.wait_for_call(2).await?.join_texts();
    assert_contains!(second_review, "02:00 to 04:00", "Closed on Sunday.");
    assert!(!second_review.contains("Monday"), "the reviewer must not see the first draft");
    Ok(())
}

#[tokio::test]
async fn research_repeats_only_the_rejected_brief_and_excludes_unsourced_claims() -> Result<()> {
    const SOURCE: &str = "https://www.sqlite.org/whentouse.html";
    let build_claim = |claim, source, quote| json!({"quote": quote, "source": source, "claim": claim, "confidence": "high"});
    let traffic =
        build_claim("It serves 100K hits a day", SOURCE, "fewer than 100K hits/day should work fine");
    let writers =
        build_claim("It has one writer at a time", SOURCE, "it will only allow one writer at any instant");
    let invented = build_claim("INVENTED", "https://example.com/benchmark", "SQLite works great");
    let misquoted =
        build_claim("MISQUOTED", SOURCE, "SQLite has been demonstrated to work with 100 times that");

    let environment = start_example("research").await?;
    environment.mock_agent("You plan research").set_default_reply(reply_json(json!({"briefs": [
        {"question": "How much traffic?", "keywords": "website hits"},
        {"question": "How about backups?", "keywords": "copied"},
        {"question": "One brief too many", "keywords": ""},
    ]})));
    let first_claims = json!({"claims": [traffic, invented, misquoted]});
    let second_claims = json!({"claims": [writers]});
    let researcher = environment.mock_agent("You answer one question").set_responder(move |request| {
        match (
            request.get_prompt().contains("How much traffic?"),
            request.get_prompt().contains("Look for writers"),
        ) {
            (true, _) => reply_json(first_claims.clone()),
            (_, false) => reply_json(json!({"claims": []})),
            _ if request.get_turn_index() == 0 => {
                call_tool("search_library", json!({"query": "simultaneous writer"}))
            }
            _ => reply_json(second_claims.clone()),
        }
    });
    let review_issue = json!({"index": 1, "issue": "Look for writers"});
    environment
        .mock_agent("You cross-check research")
        .queue_replies([reply_rejection(review_issue), reply_approval()]);
    let writer = environment
        .mock_agent("You answer a question in")
        .queue_replies([reply_text("It is the best."), reply_text("Up to a point [1] [2].")]);
    environment
        .mock_agent("You map each conclusion")
        .queue_replies([reply_rejection(json!("No fact says best")), reply_approval()]);

    let output = submit_example_input(&environment, "research").await?.wait_for_output().await?;

    let expected = json!({"report": "Up to a point [1] [2].", "facts": [traffic, writers], "doubtful": [invented, misquoted]});
    assert_eq!(output, expected);
    let first_turns = researcher.list_calls().into_iter().filter(|request| request.get_turn_index() == 0);
    assert_eq!(first_turns.count(), 3, "expected two briefs and one repeat");
    let writer_text = writer.wait_for_call(1).await?.join_texts();
    assert_contains!(writer_text, "[1] It serves 100K hits a day", "[2] It has one writer at a time");
    for excluded in ["INVENTED", "MISQUOTED", "conservative estimate"] {
        assert!(
            !writer_text.contains(excluded),
            "the writer must see only the fact table, but saw {excluded}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn quarterly_report_computes_in_code_and_mixes_models() -> Result<()> {
    let environment = deploy_example("quarterly-report").await?;
    let build_model =
        |name| json!({"api": "openai-chat", "base_url": environment.get_model_url("worker"), "model": name});
    let shipped_config = fs::read_to_string(environment.working_directory().join("example/worker.yaml"))?;
    let models = json!({"cheap": build_model("cheap"), "strong": build_model("strong")});
    environment.write_file("example/worker.yaml", format!("{shipped_config}models: {models}\n"))?;
    prepare_example_worker(&environment, "worker").start().await?;
    let explainer = environment
        .mock_agent("You explain one region")
        .set_responder(|request| reply_text(request.get_prompt()));
    let writer =
        environment.mock_agent("You write the summary").set_default_reply(reply_text("Revenue rose."));

    let output = submit_example_input(&environment, "quarterly-report").await?.wait_for_output().await?;

    let total =
        json!({"before": "376750.30", "after": "399000.40", "change": "+22250.10", "percent": "+5.9%"});
    assert_eq!((&output["figures"]["total"], &output["summary"]), (&total, &json!("Revenue rose.")));
    assert_eq!(explainer.list_calls().iter().map(Request::get_model).collect::<Vec<_>>(), ["cheap"; 3]);
    let request = writer.wait_for_call(1).await?;
    assert_eq!(request.get_model(), "strong");
    assert_contains!(
        request.get_prompt(),
        "+22250.10",
        "- North, +40400.10",
        "- South, -24050.00",
        "flooding"
    );
    Ok(())
}

#[tokio::test]
async fn quarterly_report_fails_on_an_empty_or_invalid_table_without_calling_a_model() -> Result<()> {
    let environment = start_example("quarterly-report").await?;
    let any_agent = environment.mock_agent("").set_default_reply(reply_text("All is well."));
    for (rows, expected_error) in [
        ("", "no rows for 2025-Q2"),
        ("2025-Q1,North,Pumps,1,\n2025-Q2,North,Pumps,\"1,5\",\n", "line 3: write the revenue like"),
    ] {
        environment
            .write_file("example/sales.csv", format!("quarter,region,product,revenue,note\n{rows}"))?;
        let result = submit_example_input(&environment, "quarterly-report")
            .await?
            .wait_for_status(Status::Failed, "fail_step")
            .await?;
        assert_contains!(result["message"], expected_error);
    }
    assert_eq!(any_agent.call_count(), 0);
    Ok(())
}

#[tokio::test]
async fn inbox_asks_a_model_only_about_unclear_mail_and_for_the_report() -> Result<()> {
    let environment = start_example("inbox").await?;
    let classifier = environment.mock_agent("Choose the one scene").set_responder(|request| {
        reply_json(json!({"scene": if request.get_prompt().contains("crates") { "claim" } else { "other" }}))
    });
    let reporter = environment
        .mock_agent("You write the morning report")
        .set_default_reply(reply_text("Two need a person."));

    // The same input as its schedule.
    let output = environment.submit_run("inbox", json!({})).await?.wait_for_output().await?;

    let handled = output["handled"].as_array().context("`handled` is not an array")?;
    let scenes: Vec<_> = handled.iter().map(|mail| &mail["scene"]).collect();
    assert_eq!(scenes, ["quote", "tracking", "invoice", "claim", "newsletter", "other"]);
    assert_eq!((classifier.call_count(), reporter.call_count()), (2, 1));
    let prompt = reporter.wait_for_call(1).await?.get_prompt();
    assert_contains!(prompt, "1200 kg to Rotterdam costs 456.00 EUR", "held at customs", "paid on 28 May");
    Ok(())
}

#[tokio::test]
async fn support_refunds_once_approved_on_its_own_worker_and_remembers_the_customer() -> Result<()> {
    let environment = deploy_example("support").await?;
    for file in ["workers/front", "workers/orders", "workers/billing"] {
        prepare_example_worker(&environment, file).start().await?;
    }
    let order = json!({"customer": "C-17", "order": "A-1001"});
    let refund = json!({"customer": "C-17", "order": "A-1001", "cents": 3900});
    let supervisor = environment.mock_agent("You answer a shop's customer").queue_replies([
        call_tool("delegate_to_orders", order.clone()),
        call_tool(
            "delegate_to_billing",
            json!({"customer": "C-17", "order": "A-1001", "cents": 3900, "reason": "Damage"}),
        ),
        call_tool("history_write", json!({"key": "A-1001", "value": "Kettle refunded"})),
        reply_text("We have refunded 39.00."),
    ]);
    let build_specialist_responder = |tool: &'static str, arguments: Value| {
        move |request: &Request| {
            if request.get_turn_index() == 0 {
                call_tool(tool, arguments.clone())
            } else {
                reply_text(request.get_last_text())
            }
        }
    };
    let orders = environment
        .mock_agent("You look up the order")
        .set_responder(build_specialist_responder("find_order", order));
    let billing = environment
        .mock_agent("You make the refund")
        .set_responder(build_specialist_responder("refund", refund.clone()));

    let run = submit_example_input(&environment, "support").await?;
    let question = run.wait_for_question().await?;
    assert_contains!(question.details.as_ref().context("no details")?.get(), refund);
    assert!(
        !environment.working_directory().join("example/refunds.db").exists(),
        "nothing is paid before the approval"
    );
    run.answer_open_question(json!({"approve": true})).await?;

    assert_eq!(run.wait_for_output().await?, "We have refunded 39.00.");
    assert_contains!(supervisor.wait_for_call(2).await?.get_last_text(), "the carrier noted damage");
    assert_contains!(billing.wait_for_call(2).await?.get_last_text(), r#""refunded_in_all":3900"#);
    for (agent, caller, tool) in [(&orders, "orders", "find_order"), (&billing, "billing", "refund")] {
        let request = agent.wait_for_call(1).await?;
        assert_eq!((request.caller.as_str(), request.list_tool_names()), (caller, vec![tool]));
    }

    supervisor.set_responder(build_specialist_responder("history_search", json!({"query": ""})));
    for (customer, is_remembered) in [("C-17", true), ("C-42", false)] {
        let run =
            environment.submit_run("support", json!({"customer": customer, "message": "Hello"})).await?;
        assert_eq!(
            run.wait_for_output().await?.to_string().contains("Kettle refunded"),
            is_remembered,
            "{customer}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn blackboard_shares_a_finding_between_peers() -> Result<()> {
    let environment = start_example("blackboard").await?;
    let logs = environment.mock_agent("You read app.log").set_turn_replies([
        call_tool("incident_read", json!({"path": "app.log"})),
        call_tool("board_write", json!({"key": "log", "value": "The pool is exhausted"})),
        call_tool("handoff_to_change_reader", json!({"task": "What changed?"})),
    ]);
    let changes = environment.mock_agent("You read deploys.log").set_turn_replies([
        call_tool("board_search", json!({"query": "pool"})),
        call_tool("incident_read", json!({"path": "deploys.log"})),
        reply_text("The pool was cut to 5."),
    ]);

    assert_eq!(
        submit_example_input(&environment, "blackboard").await?.wait_for_output().await?,
        "The pool was cut to 5."
    );

    assert_contains!(logs.wait_for_call(2).await?.get_last_text(), "all 5 connections");
    assert_contains!(
        changes.wait_for_call(3).await?.join_texts(),
        "The pool is exhausted",
        "log_reader",
        "DB_POOL_SIZE"
    );
    Ok(())
}

#[tokio::test]
async fn debate_has_one_rebuttal_and_one_verdict() -> Result<()> {
    let environment = start_example("debate").await?;
    let advocate =
        environment.mock_agent("You argue for").queue_replies([reply_text("PRO-1"), reply_text("PRO-2")]);
    environment.mock_agent("You argue against").queue_replies([reply_text("CON-1"), reply_text("CON-2")]);
    let verdict = json!({"reason": "Fewer long incidents", "decision": "adopt"});
    let judge =
        environment.mock_agent("You decide on the proposal").queue_replies([reply_json(verdict.clone())]);

    assert_eq!(submit_example_input(&environment, "debate").await?.wait_for_output().await?, verdict);

    assert_contains!(advocate.wait_for_call(2).await?.get_prompt(), "CON-1");
    assert_contains!(judge.wait_for_call(1).await?.get_prompt(), "410 times", "PRO-2", "CON-2");
    Ok(())
}

#[tokio::test]
async fn hierarchy_returns_reader_results_through_two_levels() -> Result<()> {
    let environment = start_example("hierarchy").await?;
    let task = json!({"task": "Is 2.4 ready?"});
    let director = environment.mock_agent("You decide whether a release").set_turn_replies([
        call_tools([("delegate_to_quality_lead", task.clone()), ("delegate_to_docs_lead", task)]),
        reply_text("Not yet."),
    ]);
    for (lead, file) in
        [("You judge the test results", "tests.txt"), ("You judge the release notes", "changes.md")]
    {
        environment.mock_agent(lead).set_responder(move |request| match request.get_turn_index() {
            0 => {
                call_tool("delegate_to_reader", json!({"file": file, "question": "What does it say of 2.4?"}))
            }
            _ => reply_text(request.get_last_text()),
        });
    }
    environment.mock_agent("You read the file").set_responder(|request| {
        match serde_json::from_str::<Value>(&request.get_prompt()) {
            Ok(brief) if request.get_turn_index() == 0 => {
                call_tool("repository_read", json!({"path": brief["file"]}))
            }
            _ => reply_text(request.get_last_text()),
        }
    });

    assert_eq!(submit_example_input(&environment, "hierarchy").await?.wait_for_output().await?, "Not yet.");

    assert_contains!(
        director.wait_for_call(2).await?.join_texts(),
        "export_keeps_time_zones",
        "exported as CSV"
    );
    Ok(())
}

#[tokio::test]
async fn bidding_assigns_the_task_to_the_highest_bidder_or_fails() -> Result<()> {
    let environment = start_example("bidding").await?;
    let bidder = environment.mock_agent("You bid for a task").set_responder(|request| {
        reply_json(json!({"fit": if request.get_prompt().contains("shell") { 9 } else { 6 }}))
    });
    environment.mock_agent("You write POSIX shell").queue_replies([reply_text("du -a . | sort -rn | head")]);

    let output = submit_example_input(&environment, "bidding").await?.wait_for_output().await?;
    assert_eq!(output, json!({"winner": "shell", "answer": "du -a . | sort -rn | head"}));

    bidder.set_default_reply(reply_json(json!({"fit": 2})));
    submit_example_input(&environment, "bidding").await?.wait_for_status(Status::Failed, "fail_step").await?;
    Ok(())
}
