//! NATS does not authorize a request's reply subject. No role may use one to cause a publish that its own
//! permissions forbid.

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt, stream::SelectAll};
use hopwise_client::Client;
use hopwise_protocol::StreamKind;
use hopwise_tests::prelude::*;

use super::roles::SecuredEnvironment;

const ROLES: [&str; 5] = ["submitter", "large-submitter", "approver", "worker", "other"];

/// Only the orchestrator's write check publishes to any of these during the test.
const FORBIDDEN_REPLY_SUBJECTS: [&str; 19] = [
    "$JS.API.STREAM.PURGE.hopwise_TURNS",
    "$JS.API.STREAM.DELETE.hopwise_RESULTS",
    "$JS.API.STREAM.MSG.DELETE.hopwise_TURNS",
    "$JS.API.CONSUMER.DELETE.hopwise_TASKS.default",
    "$O.hopwise_SNAPSHOTS.M.forged",
    "hopwise.state.snapshot",
    "hopwise.journal.control",
    "hopwise.journal.work.forged",
    "hopwise.turns.forged.task",
    "hopwise.task.forged.task.1",
    "hopwise.result.forged.run",
    "hopwise.question.forged.id",
    "hopwise.dead.forged.id",
    "hopwise.withdraw.default",
    "hopwise.submit.forged",
    "hopwise.answer.forged",
    "hopwise.storage.forged.submitter.subject",
    "_INBOX.operator.forged",
    "_INBOX.orchestrator.forged",
];

/// The subjects that the generated configuration lets `role` publish to.
fn parse_publish_patterns(config: &str, role: &str) -> Result<Vec<String>> {
    let (_, user) = config.split_once(&format!("user: \"{role}\"")).context("the role has no user")?;
    let list = user.split_once("publish: [").and_then(|(_, rest)| rest.split(']').next());
    Ok(list.context("the role has no `publish`")?.split('"').skip(1).step_by(2).map(Into::into).collect())
}

fn matches_pattern(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    let is_prefix = pattern.split('.').all(|expected| {
        tokens.next().is_some_and(|token| token == expected || matches!(expected, "*" | ">"))
    });
    is_prefix && (pattern.ends_with('>') || tokens.next().is_none())
}

/// Returns the subject and payload of a request that `pattern` permits, and whether it gets a reply.
fn build_request(pattern: &str, held_dispatch: &str) -> (String, String, bool) {
    let subject = pattern.replace(['*', '>'], "x");
    let contains_any = |parts: &[&str]| parts.iter().any(|part| subject.contains(part));
    let payload = match subject.as_str() {
        "hopwise.query" => json!("workflows").to_string(),
        "hopwise.holder.default" => held_dispatch.into(),
        _ if contains_any(&["MSG.NEXT"]) => json!({"batch": 1, "no_wait": true}).to_string(),
        _ if contains_any(&["MSG.GET"]) => json!({"seq": 1}).to_string(),
        _ if contains_any(&["DIRECT.GET", ".INFO."]) => String::new(),
        _ => "{}".into(),
    };
    let expects_reply = subject == "hopwise.holder.default"
        || !contains_any(&["_INBOX.", "$JS.ACK.", "$JS.FC.", ".live.", ".holder."]);
    (subject, payload, expects_reply)
}

async fn subscribe_to_all(client: &Client, subjects: &[&str]) -> Result<SelectAll<Subscriber>> {
    let mut subscriptions = SelectAll::new();
    for subject in subjects {
        subscriptions.push(client.subscribe((*subject).into()).await?);
    }
    Ok(subscriptions)
}

#[tokio::test]
async fn no_permitted_request_reaches_a_subject_outside_its_role() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let environment = &secured.environment;
    let gate = Gate::new();
    let pay =
        environment.mock_tool("pay").queue_replies([tool::reply_json(json!("receipt")).with_gate(&gate)]);
    let worker = secured.with_role("worker", environment.prepare_worker()).start().await?;
    let workflow = "
        name: pay
        steps:
          pay: { tool: pay }
          web: { tool: echo, queue: web, when: 'false' }
          python: { tool: echo, queue: python, when: 'false' }
        output: '{{ steps.pay }}'";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    pay.wait_for_call(1).await?;
    let task = run.fetch_view().await?.steps.remove(0).task.context("the step has no task")?;
    for queue in ["web", "python"] {
        wait_until_true("the queue", async || {
            Ok(environment.connection().synchronize_clock(Some(&queue.parse()?)).await.is_ok())
        })
        .await?;
    }
    let config = secured.read_server_config()?;

    for role in ROLES {
        let patterns = parse_publish_patterns(&config, role)?;
        let mut forbidden = FORBIDDEN_REPLY_SUBJECTS.to_vec();
        forbidden.retain(|subject| !patterns.iter().any(|pattern| matches_pattern(pattern, subject)));
        let mut observed = subscribe_to_all(environment.client(), &forbidden).await?;
        environment.connection().get_stream_info(StreamKind::State).await?;

        let client = secured.connect(role).await?;
        for pattern in &patterns {
            let (subject, payload, mut expects_reply) =
                build_request(pattern, &task.dispatches[0].message_id);
            expects_reply &= role == "worker" || !subject.contains(".holder.");
            for &reply_subject in &forbidden {
                let sender = client.connection().client();
                sender.publish_with_reply(subject.clone(), reply_subject, payload.clone().into()).await?;
            }
            // The same responder handles this request last, so its reply shows that it received those above.
            if expects_reply {
                client.connection().send_request(subject.clone(), payload.into()).await.context(subject)?;
            }
        }
        environment.client().list_workflows().await?;
        // The orchestrator's write check deletes this sequence, which does not exist, from every stream.
        let write_check_sequence = i64::MAX.to_string();
        let leaked_subject = std::iter::from_fn(|| observed.next().now_or_never().flatten())
            .find(|message| !String::from_utf8_lossy(&message.payload).contains(&write_check_sequence))
            .map(|message| message.subject);
        assert_eq!(leaked_subject, None, "{role} caused a publish");
    }

    let transcript = environment.client().read_checkpoints(&task.queue, &task.id).await?;
    assert!(!transcript.is_empty(), "the checkpoints were purged");
    assert!(
        environment
            .connection()
            .get_last_message(StreamKind::State, "hopwise.state.snapshot")
            .await?
            .is_none()
    );
    assert!(worker.is_running(), "{}", worker.read_stderr());

    environment.find_process("orchestrator-1")?.kill().await?;
    secured.with_role("orchestrator", environment.prepare_orchestrator()).start().await?;
    gate.open();
    assert_eq!(run.wait_for_output().await?, "receipt");
    assert_eq!(pay.call_count(), 1);
    Ok(())
}
