//! A header that the server stores but the client library cannot parse blocks no submission.

use hopwise_protocol::views::{DeadLetterFilter, RunFilter};
use hopwise_tests::prelude::*;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

/// Publishes with exactly `header_block`, and waits for JetStream's acknowledgement.
async fn publish_raw(environment: &TestEnvironment, subject: &str, header_block: &[u8]) -> Result<()> {
    let address = environment.nats.addresses().next().context("there is no server")?;
    let mut connection = BufReader::new(TcpStream::connect(address).await?);
    let header_bytes = header_block.len() + "\r\n\r\n".len();
    let commands = format!(
        "CONNECT {{\"headers\":true,\"verbose\":false}}\r\nSUB ack 1\r\nHPUB {subject} ack {header_bytes} {}\r\n",
        header_bytes + "{}".len()
    );
    connection.write_all(&[commands.as_bytes(), header_block, b"\r\n\r\n{}\r\n"].concat()).await?;
    let mut lines = connection.lines();
    while !await_with_timeout("the ack", lines.next_line())
        .await??
        .context("the server closed the connection")?
        .contains("\"seq\"")
    {}
    Ok(())
}

#[tokio::test]
async fn a_submission_with_an_invalid_header_runs_once_and_blocks_no_later_submission() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let workflow = environment.deploy_workflow("name: one\nsteps: { one: { value: 1 } }").await?;
    let header_blocks: [&[u8]; 5] = [
        b"NATS/1.0\r\nTenant Id: 7\r\nNats-Msg-Id: with-space",
        b"NATS/1.0\r\nno colon\r\nNats-Msg-Id: without-colon",
        b"NATS/1.0 no-status",
        // Two ids in Latin-1.
        b"NATS/1.0\r\nNats-Msg-Id: M\xfcller",
        b"NATS/1.0\r\nNats-Msg-Id: M\xf6ller",
    ];
    for header_block in header_blocks {
        publish_raw(&environment, "hopwise.submit.one", header_block).await?;
    }
    publish_raw(&environment, "hopwise.journal.work.default", header_blocks[0]).await?;

    for restart_count in 0..2 {
        assert_eq!(environment.submit_run(&workflow, json!({})).await?.wait_for_output().await?, 1);
        assert_eq!(environment.get_run("with-space").wait_for_output().await?, 1);
        assert_eq!(environment.get_run("without-colon").wait_for_output().await?, 1);
        let runs = wait_until("the runs", async || {
            Ok(Some(environment.client().list_runs(RunFilter::default()).await?))
        });
        assert_eq!(runs.await?.len(), header_blocks.len() + restart_count + 1);
        assert_eq!(environment.client().list_dead_letters(DeadLetterFilter::default()).await?.len(), 1);
        environment.wait_for_leader().await?.kill().await?;
        environment.start_orchestrator().await?;
    }
    Ok(())
}
