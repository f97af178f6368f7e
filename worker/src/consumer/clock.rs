//! Synchronizes with the server's clock, which deadlines, call expiries and rate limits use.

use std::time::Duration;

use hopwise_client::{NatsConnection, Result, retry_transient};
use hopwise_protocol::SubjectToken;
use tokio::{sync::OnceCell, time::sleep};
use tokio_util::task::AbortOnDropHandle;

const SYNC_INTERVAL: Duration = Duration::from_secs(10);

/// Holds the background task, which starts after the first successful synchronization.
#[derive(Default)]
pub struct ClockSynchronizer(OnceCell<AbortOnDropHandle<()>>);

impl ClockSynchronizer {
    /// The time is read from the JetStream consumer of `queue`, so call this only after a delivery.
    pub async fn wait_until_synchronized(
        &self,
        connection: &NatsConnection,
        queue: &SubjectToken,
    ) -> Result<()> {
        // Boxed, because every dispatch's future would otherwise reserve its size.
        let start = || Box::pin(start_synchronizing(connection.clone(), queue.clone()));
        self.0.get_or_try_init(start).await.map(drop)
    }
}

async fn start_synchronizing(
    connection: NatsConnection,
    queue: SubjectToken,
) -> Result<AbortOnDropHandle<()>> {
    retry_transient("read the server's time", || connection.synchronize_clock(Some(&queue))).await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            sleep(SYNC_INTERVAL).await;
            // After a failure, the monotonic clock extrapolates from the previous sample.
            let _ = connection.synchronize_clock(Some(&queue)).await;
        }
    })))
}
