//! A role can access only its own checkpoints and large values.

use async_nats::{HeaderMap, jetstream::object_store::ObjectInfo};
use futures_util::TryStreamExt;
use hopwise_client::{NatsConnection, encode_object_name};
use hopwise_protocol::StreamKind;
use hopwise_tests::prelude::*;

use super::roles::SecuredEnvironment;

const WORKFLOW: &str = "
    name: secret
    steps:
      pay: { tool: pay, with: '{{ input }}' }
      confirm: { ask: { question: 'Done?' }, needs: [pay] }
    output: '{{ steps.pay }}'";

fn build_large_input() -> Value {
    json!({"text": "confidential ".repeat(100_000)})
}

async fn list_blobs(environment: &TestEnvironment) -> Result<Vec<ObjectInfo>> {
    let bucket = environment.connection().jetstream().get_object_store("hopwise_BLOBS").await?;
    Ok(bucket.list().await?.try_collect().await?)
}

/// Whether the JetStream API `api` accepts `request`.
async fn is_granted(connection: &NatsConnection, api: &str, request: Value) -> Result<bool> {
    match connection.send_request(format!("$JS.API.{api}"), request.to_string().into()).await {
        Ok(reply) => Ok(serde_json::from_slice::<Value>(&reply.payload)?.get("error").is_none()),
        Err(hopwise_client::Error::PermissionDenied(_)) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

async fn list_shared_chunks(environment: &TestEnvironment) -> Result<Vec<String>> {
    let subjects =
        environment.connection().list_subjects(StreamKind::Blobs, "$O.hopwise_BLOBS.C.blake3.*").await?;
    Ok(subjects.into_iter().collect())
}

async fn assert_cannot_access_shared_chunk(
    connection: &NatsConnection,
    role: &str,
    subject: &str,
) -> Result<()> {
    for filter in [subject, "$O.hopwise_BLOBS.C.blake3.*"] {
        let request = json!({"last_by_subj": filter});
        assert!(
            !is_granted(connection, "STREAM.MSG.GET.OBJ_hopwise_BLOBS", request).await?,
            "{role}: {filter}"
        );
    }
    // A valid LZ4 block of six literal bytes.
    let payload = b"\x60forged".as_slice();
    for subject in [subject, "$O.hopwise_BLOBS.C.sweep.marker"] {
        assert!(connection.store_message(subject, None, payload.into()).await.is_err(), "{role}: {subject}");
    }
    Ok(())
}

async fn assert_cannot_read(
    connection: &NatsConnection,
    role: &str,
    log_subject: &str,
    blobs: &[ObjectInfo],
) -> Result<()> {
    let (turns, bucket) = ("STREAM.MSG.GET.hopwise_TURNS", "STREAM.MSG.GET.OBJ_hopwise_BLOBS");
    let build_consumer_request = |filter: &str, deliver_subject: &str| {
        let config =
            json!({"filter_subject": filter, "deliver_subject": deliver_subject, "ack_policy": "none"});
        ("CONSUMER.CREATE.OBJ_hopwise_BLOBS", json!({"stream_name": "OBJ_hopwise_BLOBS", "config": config}))
    };
    let inbox = connection.client().new_inbox();
    let mut requests = vec![
        (turns, json!({"seq": 1})),
        (turns, json!({"last_by_subj": log_subject})),
        (turns, json!({"seq": 1, "next_by_subj": "hopwise.turns.>"})),
        (turns, json!({"seq": 1, "next_by_subj": "hopwise.turns.*.*"})),
        (turns, json!({"last_by_subj": "hopwise.turns.web.x", "LAST_BY_SUBJ": log_subject})),
        (bucket, json!({"seq": 1})),
        (bucket, json!({"seq": 1, "next_by_subj": "$O.hopwise_BLOBS.M.>"})),
        build_consumer_request("$O.hopwise_BLOBS.>", &inbox),
    ];
    for blob in blobs {
        let chunks = format!("$O.hopwise_BLOBS.C.{}", blob.nuid);
        let metadata = format!("$O.hopwise_BLOBS.M.{}", encode_object_name(&blob.name));
        requests
            .extend([(bucket, json!({"last_by_subj": metadata})), (bucket, json!({"last_by_subj": chunks}))]);
        requests.push(build_consumer_request(&chunks, &inbox));
    }
    for (api, request) in requests {
        assert!(!is_granted(connection, api, request.clone()).await?, "{role}: {api} {request}");
    }
    let listing = json!({"subjects_filter": ">"}).to_string();
    let info =
        connection.send_request("$JS.API.STREAM.INFO.OBJ_hopwise_BLOBS".into(), listing.into()).await?;
    assert_eq!(serde_json::from_slice::<Value>(&info.payload)?["state"]["subjects"], Value::Null, "{role}");
    Ok(())
}

async fn assert_cannot_write(connection: &NatsConnection, role: &str, blobs: &[ObjectInfo]) -> Result<()> {
    for blob in blobs {
        assert!(
            connection.put_object(StreamKind::Blobs, &blob.name, b"forged").await.is_err(),
            "{role}: {}",
            blob.name
        );
        // A manifest has no data of its own.
        if blob.nuid.is_empty() {
            let subject = format!("$O.hopwise_BLOBS.M.{}", encode_object_name(&blob.name));
            let metadata = json!(blob).to_string();
            assert!(
                connection.store_message(&subject, None, metadata.into()).await.is_err(),
                "{role}: {subject}"
            );
            continue;
        }
        let chunks = format!("$O.hopwise_BLOBS.C.{}", blob.nuid);
        assert!(connection.store_message(&chunks, None, "forged".into()).await.is_err(), "{role}: {chunks}");
        for alias in ["alias", "turns/run/alias-web"] {
            let metadata = json!(ObjectInfo { name: alias.into(), ..blob.clone() }).to_string();
            let subject = format!("$O.hopwise_BLOBS.M.{}", encode_object_name(alias));
            assert!(
                connection.store_message(&subject, None, metadata.into()).await.is_err(),
                "{role}: {alias}"
            );
        }
    }
    // This header erases the whole bucket if it reaches the server. The caller checks that it did not.
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Rollup", "all");
    let _ =
        connection.store_message(&format!("$O.hopwise_BLOBS.C.{role}"), Some(headers), "erase".into()).await;
    Ok(())
}

#[tokio::test]
async fn a_role_cannot_read_or_change_the_data_of_other_queues_and_submissions() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let environment = &secured.environment;
    environment.mock_tool("pay");
    secured.with_role("worker", environment.prepare_worker()).start().await?;
    let run = environment.deploy_and_submit(WORKFLOW, build_large_input()).await?;
    run.wait_for_question().await?;
    let task = run.fetch_view().await?.steps.remove(0).task.context("the step has no task")?;
    let log_subject = environment.connection().namespace().format_checkpoint_subject(&task.queue, &task.id);
    // The run's own task blob is deleted after its dispatch is closed, so this test stores another.
    if environment.connection().client().is_server_compatible(2, 15, 1) {
        let has_no_task =
            async || Ok(!list_blobs(environment).await?.iter().any(|blob| blob.name.starts_with("task/")));
        wait_until_true("the task's blob to be deleted", has_no_task).await?;
    }
    environment.connection().put_blob("hopwise.task.default.task.1", &run.id, "task".into()).await?;
    let blobs = list_blobs(environment).await?;
    for kind in ["submit/", "journal/", "task/", "turns/"] {
        assert!(blobs.iter().any(|blob| blob.name.starts_with(kind)), "no blob of {kind}");
    }

    let chunk_subject = list_shared_chunks(environment).await?.pop().context("no chunk is stored")?;
    for role in ["other", "large-submitter", "approver"] {
        let client = secured.connect(role).await?;
        assert_cannot_access_shared_chunk(client.connection(), role, &chunk_subject).await?;
        assert_cannot_read(client.connection(), role, &log_subject, &blobs).await?;
        assert_cannot_write(client.connection(), role, &blobs).await?;
    }
    let owner = secured.connect("worker").await?;
    assert_cannot_access_shared_chunk(owner.connection(), "worker", &chunk_subject).await?;
    assert_cannot_write(owner.connection(), "worker", &blobs).await?;
    assert!(!owner.read_checkpoints(&task.queue, &task.id).await?.is_empty());

    // A consumer may deliver only to its creator's inbox, even chunks that the creator may read.
    let own_blob = blobs.iter().find(|blob| blob.name.starts_with("task/")).context("no task blob")?;
    owner
        .connection()
        .get_object(StreamKind::Blobs, &own_blob.name, u64::MAX)
        .await?
        .context("the blob is not readable")?;
    let config = json!({
        "filter_subject": format!("$O.hopwise_BLOBS.C.{}", own_blob.nuid),
        "deliver_subject": "hopwise.journal.control",
    });
    let request = json!({"stream_name": "OBJ_hopwise_BLOBS", "config": config});
    assert!(!is_granted(owner.connection(), "CONSUMER.CREATE.OBJ_hopwise_BLOBS", request).await?);

    assert_eq!(list_blobs(environment).await?, blobs);
    environment.find_process("orchestrator-1")?.kill().await?;
    secured.with_role("orchestrator", environment.prepare_orchestrator()).start().await?;
    run.answer_open_question(json!({"approve": true})).await?;
    assert!(run.wait_for_output().await? == build_large_input());
    Ok(())
}

#[tokio::test]
async fn every_role_passes_its_own_large_values_on_a_cluster() -> Result<()> {
    let secured = SecuredEnvironment::start_with_servers(3).await?;
    let environment = &secured.environment;
    let pay = environment.mock_tool("pay").with_option("approve", true);
    secured.with_role("worker", environment.prepare_worker()).start().await?;
    environment.deploy_workflow("name: pay\nsteps: { pay: { tool: pay, with: '{{ input }}' } }").await?;
    let input = environment.write_file("input.json", build_large_input().to_string())?;
    let submit = environment.prepare_cli(["submit", "pay", "--id", "order-1", "--wait", "--json", "--input"]);
    let submitter =
        secured.with_role("large-submitter", submit.args([format!("@{}", input.display())])).spawn()?;

    let question = environment.get_run("order-1").wait_for_question().await?;
    let approver = secured.connect("approver").await?;
    let subject =
        environment.connection().namespace().format_question_subject(&question.workflow, &question.id);
    let stored = wait_until("the question", async || {
        Ok(approver.connection().get_last_message(StreamKind::Results, &subject).await?)
    });
    let stored: Value = serde_json::from_slice(&stored.await?.payload)?;
    let name = stored["stored"]["name"].as_str().context("the question is not in the object store")?;
    let question_bytes = approver
        .connection()
        .get_object(StreamKind::Blobs, name, u64::MAX)
        .await?
        .context("the blob is not readable")?;
    assert!(serde_json::from_slice::<Value>(&question_bytes)?["details"]["arguments"] == build_large_input());
    secured
        .with_role("approver", environment.prepare_cli(["answer", &question.id, "--approve"]))
        .run_successfully()
        .await?;

    assert!(submitter.wait_for_exit().await?.success(), "{}", submitter.read_stderr());
    assert!(serde_json::from_str::<Value>(&submitter.read_stdout())?["output"] == build_large_input());
    assert_eq!(pay.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_worker_cannot_pull_from_another_queue_with_an_ack() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let other = secured.connect("other").await?;
    // A subject of the queue `default`, whose numbers are replaced by the names of the queue `web`.
    let subject = "$JS.ACK.hopwise_TASKS.default.hopwise_TASKS.web.1.1.1";
    let response = other.connection().send_request(subject.into(), "+NXT".into()).await;
    std::assert_matches!(response, Err(hopwise_client::Error::PermissionDenied(_)));
    Ok(())
}
