//! Detects a server that answers reads but stores no writes, as it does during and after a full disk.

use std::time::Duration;

use async_nats::jetstream::response::Response;
use futures_util::future::try_join_all;
use hopwise_client::{Error, NatsConnection, Result};
use hopwise_protocol::StreamKind;
use hopwise_telemetry::ReadinessFlag;
use tokio::time::sleep;

/// One filesystem block. A smaller write can fit in a block that is already allocated on a full disk.
static PROBE_PAYLOAD: [u8; 4096] = [0; 4096];

/// A single check can fail because of a reconnection or a stream's leader election.
const MIN_FAILURES_TO_REPORT: u32 = 2;

/// Stores a message, and checks that no stream is disabled by an earlier write error.
pub async fn check_writes(connection: &NatsConnection) -> Result<()> {
    let check = async {
        try_join_all(StreamKind::ALL.into_iter().map(|kind| check_stream(connection, kind))).await?;
        let subject = connection.namespace().format_write_probe_subject();
        connection.store_message(&subject, None, PROBE_PAYLOAD.as_slice().into()).await.map(drop)
    };
    check.await.map_err(|error| match error {
        Error::Unavailable(cause) => Error::Unavailable(format!(
            "NATS does not store writes ({cause}). If its disk is or was full, free space and then restart \
             nats-server, which does not resume by itself. If it is at a storage limit, raise the limit"
        )),
        error => error,
    })
}

/// After one failed write, nats-server 2.15 rejects all writes to that stream until it restarts. The other
/// streams keep working, so a write to one of them proves nothing.
async fn check_stream(connection: &NatsConnection, kind: StreamKind) -> Result<()> {
    // A replica with a write error steps down, and this call fails for a stream without a leader.
    if connection.is_clustered() {
        return connection.find_stream_state(kind).await.map(drop);
    }
    // A deletion returns the stream's write error before it looks for the message, which does not exist.
    let name = connection.namespace().format_stream_name(kind);
    let request = serde_json::json!({ "seq": i64::MAX, "no_erase": true });
    let deletion = connection.jetstream().request(format!("STREAM.MSG.DELETE.{name}"), &request);
    match connection.call_api(deletion).await? {
        // Only a filesystem error has the path of the stream's directory.
        Response::<serde_json::Value>::Err { error } if error.to_string().contains(&format!("/{name}/")) => {
            Err(Error::Unavailable(format!("the stream {name} is disabled: {error}")))
        }
        _ => Ok(()),
    }
}

/// Runs [`check_writes`] after every `interval`, and reports a persistent failure through `readiness`.
pub async fn monitor_writes(connection: &NatsConnection, interval: Duration, readiness: &ReadinessFlag) -> ! {
    let mut failure_count = 0_u32;
    loop {
        sleep(interval).await;
        let error = check_writes(connection).await.err();
        failure_count = if error.is_some() { failure_count.saturating_add(1) } else { 0 };
        let fault = error.filter(|_| failure_count >= MIN_FAILURES_TO_REPORT).map(|error| error.to_string());
        if let Some(fault) = fault.as_ref().filter(|_| failure_count == MIN_FAILURES_TO_REPORT) {
            tracing::error!("{fault}");
        }
        readiness.set_fault(fault);
    }
}
