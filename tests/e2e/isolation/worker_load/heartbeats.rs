//! A worker whose task thread is blocked.

use std::{
    future::ready,
    io::{Write, copy, pipe, sink},
};

use futures_util::StreamExt;

use super::*;

#[tokio::test]
async fn a_blocked_task_thread_delays_no_heartbeat() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let pay = environment.mock_tool("pay").with_option("timeout", "10m").echo_after_gate(&gate);
    let missing =
        environment.mock_tool("missing").set_default_reply(tool::reply_status(404, "no such order"));
    let (mut stderr_reader, mut stderr_writer) = pipe()?;
    environment.prepare_worker().with_stderr(stderr_writer.try_clone()?).start().await?;
    let payment =
        environment.deploy_and_submit("name: pay\nsteps: { pay: { tool: pay } }", json!({})).await?;
    pay.wait_for_call(1).await?;

    // The pipe is full, so the warning about the failed task blocks the thread that runs tasks.
    std::thread::spawn(move || stderr_writer.write_all(&vec![b'\n'; 4 << 20]));
    let failure =
        environment.deploy_and_submit("name: fail\nsteps: { fail: { tool: missing } }", json!({})).await?;
    missing.wait_for_call(1).await?;
    // Four progress acks for each of the two tasks span more than one redelivery timeout.
    let acks = environment.client().subscribe("$JS.ACK.>".into()).await?;
    let mut progress_acks =
        acks.filter(|ack| ready(ack.subject.contains("_TASKS.") && ack.payload == "+WPI"));
    await_with_timeout("progress acks", progress_acks.by_ref().take(4).count()).await?;
    let late_payment = environment.submit_run("pay", json!({})).await?;
    await_with_timeout("progress acks", progress_acks.take(12).count()).await?;
    for run in [&payment, &late_payment] {
        let message_id = list_dispatches(run).await?.remove(0).message_id;
        wait_until("the reply to a holder probe", async || {
            let probe = environment
                .connection()
                .send_request("hopwise.holder.default".into(), message_id.clone().into());
            Ok(Some(probe.await?))
        })
        .await?;
    }
    assert_eq!((pay.call_count(), list_dispatches(&failure).await?.remove(0).outcome), (1, None));

    std::thread::spawn(move || copy(&mut stderr_reader, &mut sink()));
    gate.open();
    for run in [payment, late_payment] {
        run.wait_for_output().await?;
        assert_no_dispatch_failed(&run).await?;
    }
    Ok(())
}
