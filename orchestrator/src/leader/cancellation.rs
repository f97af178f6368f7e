//! Cancels a dispatch at any stage: queued in the task stream, about to be claimed, or running in a worker.

use std::{collections::BTreeMap, mem};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, ready},
};
use hopwise_client::{CheckpointLog, Error, NatsConnection, Result, get_unix_millis, retry_transient};
use hopwise_core::{namespace::DispatchKey, run::truncate_message};
use hopwise_protocol::{
    QueueName, StreamKind, SubjectToken, ids,
    wire::{Checkpoint, OpenCall, Published, ToolFault, ToolIntent, entry::Kind},
};
use indexmap::IndexMap;

use super::dispatch::format_dispatch_subject;

/// Keeps the confirming journal entry within one message. A worker makes at most 16 concurrent calls.
const MAX_OPEN_CALLS: usize = 64;

/// About a third of a mebibyte, at 33 bytes per id.
const MAX_IDS_PER_BROADCAST: usize = 10_000;

pub struct Canceller {
    connection: NatsConnection,
    /// The `message_id`s for the next broadcast.
    pending_ids: BTreeMap<QueueName, Vec<String>>,
    /// Completes when every started broadcast has been published.
    last_broadcast: Shared<BoxFuture<'static, ()>>,
}

impl Canceller {
    pub fn new(connection: NatsConnection) -> Self {
        Self { connection, pending_ids: BTreeMap::new(), last_broadcast: ready(()).boxed().shared() }
    }

    /// Adds `key` to the next broadcast.
    pub fn register_dispatch(&mut self, key: &DispatchKey) {
        self.pending_ids.entry(key.queue.clone()).or_default().push(derive_message_id(key));
    }

    /// First broadcasts all registered ids together. If they were sent one at a time, workers would start a
    /// run's queued tasks in the slots that its cancelled tasks release.
    pub fn start_cancellation(&mut self, key: DispatchKey) -> BoxFuture<'static, Result<Published>> {
        if !self.pending_ids.is_empty() {
            let (connection, previous_broadcast) = (self.connection.clone(), self.last_broadcast.clone());
            let pending_ids = mem::take(&mut self.pending_ids);
            let broadcast = async move {
                previous_broadcast.await;
                for (queue, ids) in pending_ids {
                    for ids in ids.chunks(MAX_IDS_PER_BROADCAST) {
                        // `cancel_dispatch` repeats each id, so an error here can be ignored.
                        let _ = notify_workers(&connection, &queue, ids.join("\n")).await;
                    }
                }
            };
            self.last_broadcast = broadcast.boxed().shared();
        }
        let (connection, broadcast) = (self.connection.clone(), self.last_broadcast.clone());
        async move {
            broadcast.await;
            retry_transient("cancel a task", || cancel_dispatch(&connection, &key)).await
        }
        .boxed()
    }
}

fn derive_message_id(key: &DispatchKey) -> String {
    SubjectToken::from(ids::derive_dispatch_id(key.task_id, key.dispatch_number)).to_string()
}

async fn notify_workers(connection: &NatsConnection, queue: &QueueName, message_ids: String) -> Result<()> {
    let subject = connection.namespace().format_cancellation_subject(queue);
    connection.call_api(connection.client().publish(subject, message_ids.into())).await
}

async fn cancel_dispatch(connection: &NatsConnection, key: &DispatchKey) -> Result<Published> {
    connection
        .delete_last_message(StreamKind::Tasks, &format_dispatch_subject(connection.namespace(), key))
        .await?;
    let log = close_checkpoint_log(connection, key).await?;
    // A worker that was disconnected has missed the broadcast.
    notify_workers(connection, &key.queue, derive_message_id(key)).await?;
    Ok(summarize_calls(log))
}

fn summarize_calls(log: CheckpointLog) -> Published {
    let mut open_calls = IndexMap::new();
    let mut tool_call_count = 0;
    for Checkpoint { dispatch, entries, .. } in log.checkpoints {
        for entry in entries {
            match entry.kind {
                Some(Kind::ToolIntent(ToolIntent { call: Some(call), idempotent, expires, .. })) => {
                    tool_call_count += 1;
                    if !idempotent {
                        let (tool, call_id) = (truncate_message(call.tool), truncate_message(call.call_id));
                        open_calls.insert(call_id.clone(), OpenCall { tool, call_id, dispatch, expires });
                    }
                }
                Some(Kind::ToolResult(result)) => {
                    open_calls.swap_remove(&result.call_id);
                    if result.fault() == ToolFault::PutOff {
                        tool_call_count = u32::saturating_sub(tool_call_count, 1);
                    }
                }
                _ => {}
            }
        }
    }
    let open_calls = open_calls.into_values().take(MAX_OPEN_CALLS).collect();
    Published { open_calls, tool_call_count, ..Published::default() }
}

/// Appends a checkpoint after which `key.dispatch` can start no call, and returns the log.
async fn close_checkpoint_log(connection: &NatsConnection, key: &DispatchKey) -> Result<CheckpointLog> {
    let (task_id, mut log) = (key.task_id.into(), CheckpointLog::default());
    loop {
        match connection.read_checkpoint_log(&key.queue, &task_id, &mut log).await {
            // A worker cannot claim a log that cannot be decoded.
            Err(Error::Decode(_)) => return Ok(log),
            result => result?,
        }
        let is_closed_or_superseded =
            |checkpoint: &Checkpoint| (checkpoint.dispatch, checkpoint.closed) > (key.dispatch_number, false);
        if log.checkpoints.iter().any(is_closed_or_superseded) {
            return Ok(log);
        }
        let checkpoint = Checkpoint {
            dispatch: key.dispatch_number,
            closed: true,
            time: get_unix_millis(),
            ..Checkpoint::default()
        };
        match connection.extend_checkpoint_log(&key.queue, &key.run_id, &task_id, &log, checkpoint).await {
            Ok(_) | Err(Error::Conflict) => {}
            Err(error) => return Err(error),
        }
    }
}
