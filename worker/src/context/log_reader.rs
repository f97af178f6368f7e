//! Reads a task's checkpoint log, within the dispatch's memory.

use std::time::Duration;

use hopwise_client::{CheckpointLog, Error, get_unix_millis, retry_transient};

use super::{DispatchContext, DispatchExit};

/// How often to poll for the result of another worker's non-idempotent call.
const RESULT_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct LogUpdate {
    pub log: CheckpointLog,
    /// Whether `log.checkpoints` are only those after the known position. Otherwise they are the whole log.
    pub is_suffix: bool,
}

/// Reads the checkpoints after `position`, or all of them if the stored log does not continue from there.
/// With `reserves_memory`, it suspends the task if the log does not fit.
pub async fn read_log(
    context: &DispatchContext<'_>,
    position: &CheckpointLog,
    reserves_memory: bool,
) -> Result<LogUpdate, DispatchExit> {
    let (connection, queue, task_id) = (&context.worker.connection, context.queue, &context.task_id);
    let read = retry_transient("read a checkpoint log", || async {
        let mut index = connection.read_checkpoint_index(queue, task_id, position.last_sequence).await?;
        let is_suffix = index.contains(position.last_sequence);
        if !is_suffix && position.last_sequence > 0 {
            index = connection.read_checkpoint_index(queue, task_id, 0).await?;
        }
        let mut log = if is_suffix { position.clone_position() } else { CheckpointLog::default() };
        let log_bytes = log.count_bytes().saturating_add(index.count_bytes_after(log.last_sequence));
        if reserves_memory && let Err(exit) = context.memory.reserve_log(context.worker, log_bytes).await {
            return Ok(Err(exit));
        }
        connection.read_indexed_checkpoints(queue, task_id, &index, &mut log).await?;
        Ok(Ok(LogUpdate { is_suffix: is_suffix && !log.is_replaced, log }))
    });
    read.await?
}

/// Waits until the log has a checkpoint after `last_sequence`, or until the Unix time `expiry_millis`.
pub async fn wait_for_checkpoint(
    context: &DispatchContext<'_>,
    last_sequence: u64,
    expiry_millis: u64,
) -> Result<(), Error> {
    while get_unix_millis() < expiry_millis {
        tokio::time::sleep(RESULT_POLL_INTERVAL).await;
        match context
            .worker
            .connection
            .read_checkpoint_index(context.queue, &context.task_id, last_sequence)
            .await
        {
            Ok(index) if index.get_last_sequence() > last_sequence => break,
            Err(error) if !error.is_transient() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
