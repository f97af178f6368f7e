//! A dispatch's claim on its task's checkpoint log.
//!
//! Each write costs an fsync, so entries are buffered until a call, a wait or the outcome requires them
//! to be durable.

use futures_util::TryFutureExt;
use hopwise_client::{CheckpointLog, Error, get_unix_millis, retry_transient};
use hopwise_http::{memory, run_blocking};
use hopwise_protocol::{
    limits::MAX_VALUE_BYTES,
    wire::{Checkpoint, Claim, Entry, ToolResult, entry::Kind, tool_result::Answer},
};

use super::{
    DispatchContext, DispatchExit,
    log_reader::{LogUpdate, read_log, wait_for_checkpoint},
    state_cache::CachedState,
};
use crate::state::{TaskState, entries, tool_output::truncate_result};

/// An agent's results are truncated to keep its log within this size, or an eighth of the worker's memory.
const MAX_CONVERSATION_BYTES: usize = 2 * MAX_VALUE_BYTES;

pub struct TaskLog<'a> {
    context: &'a DispatchContext<'a>,
    /// Includes `buffered_entries`.
    pub state: TaskState,
    /// A result did not fit in memory, and `state` has a placeholder for it.
    is_state_incomplete: bool,
    buffered_entries: Vec<Entry>,
    /// The end of the stored log, without its checkpoints.
    position: CheckpointLog,
    claim: Claim,
    /// The number of checkpoints whose write has been confirmed to this `TaskLog`.
    confirmed_count: usize,
    claim_status: ClaimStatus,
}

/// What the stored log shows about one dispatch's claim.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct ClaimStatus {
    /// The number of checkpoints stored under the claim.
    checkpoint_count: usize,
    /// The dispatch may still log results, but may not start a call.
    is_cancelled: bool,
    is_superseded: bool,
    /// The same dispatch has claimed the log with another nonce.
    is_duplicate: bool,
}

impl ClaimStatus {
    fn from_checkpoints(checkpoints: &[Checkpoint], dispatch_number: u32, nonce: u64) -> Self {
        let mut status = Self::default();
        for checkpoint in checkpoints.iter().filter(|checkpoint| checkpoint.dispatch >= dispatch_number) {
            status.is_superseded |= checkpoint.dispatch > dispatch_number;
            status.is_cancelled |= checkpoint.closed;
            if checkpoint.dispatch == dispatch_number
                && let Some(entry) = checkpoint.entries.first()
            {
                status.is_duplicate |=
                    matches!(&entry.kind, Some(Kind::Claim(claim)) if claim.nonce != nonce);
                status.checkpoint_count += usize::from(!status.is_duplicate);
            }
        }
        status
    }
}

impl<'a> TaskLog<'a> {
    /// Prepares a claim, which the first write stores. First waits for an earlier dispatch's
    /// non-idempotent call to end or expire, because its sender may be about to log the result.
    pub async fn open(context: &'a DispatchContext<'a>, assume_empty: bool) -> Result<Self, DispatchExit> {
        let (dispatch_number, nonce) = (context.task.dispatch, fastrand::u64(..));
        let claim = Claim { worker: context.worker.id.clone(), nonce, attempt: context.header.attempt };
        loop {
            let (base_state, mut log) = match assume_empty {
                true => (TaskState::new(context.worker.config.page_bytes), CheckpointLog::default()),
                false => Box::pin(read_uncached_checkpoints(context)).await?,
            };
            let claim_status = ClaimStatus::from_checkpoints(&log.checkpoints, dispatch_number, nonce);
            if claim_status.is_superseded {
                return Err(DispatchExit::superseded());
            }
            let last_sequence = log.last_sequence;
            let mut state = apply_log(base_state, &mut log).await?;
            if !claim_status.is_duplicate
                && !claim_status.is_cancelled
                && let Some(expiry_millis) = state.get_in_flight_call_expiry()
                && expiry_millis > get_unix_millis()
            {
                let wait = Box::pin(wait_for_checkpoint(context, last_sequence, expiry_millis));
                context.exclude_from_timeout(wait).await??;
                continue;
            }
            state.apply_entry(Kind::Claim(claim.clone()), dispatch_number);
            let (buffered_entries, confirmed_count) = (Vec::new(), 0);
            return Ok(Self {
                context,
                state,
                is_state_incomplete: false,
                buffered_entries,
                position: log,
                claim,
                confirmed_count,
                claim_status,
            });
        }
    }

    pub fn is_duplicate(&self) -> bool {
        self.claim_status.is_duplicate
    }

    pub fn is_cancelled(&self) -> bool {
        self.claim_status.is_cancelled
    }

    pub fn has_checkpoints(&self) -> bool {
        self.position.last_sequence > 0
    }

    /// Applies `entry` to `state`, and buffers it for the next write.
    pub fn append_entry(&mut self, entry: Kind) {
        self.buffered_entries.push(Entry { kind: Some(entry.clone()) });
        self.state.apply_entry(entry, self.context.task.dispatch);
    }

    /// [`Self::append_entry`] for an entry that may be large.
    pub async fn append_large_entry(&mut self, entry: Kind) {
        run_blocking(entry.encoded_len(), || self.append_entry(entry)).await;
    }

    /// Appends the result of a call. An agent's result is truncated if its conversation is at its limit. If
    /// it does not fit in memory it is only buffered, and [`Self::require_complete_state`] then fails.
    pub async fn append_result(&mut self, mut entry: Kind) {
        let (context, log_bytes) = (self.context, self.count_bytes());
        let page_bytes = context.worker.config.page_bytes;
        if let Kind::ToolResult(ToolResult { call_id, answer: Some(Answer::ResultJson(json)), .. }) =
            &mut entry
            && self.state.conversation.is_some()
            && json.len() > page_bytes
        {
            let max_bytes = MAX_CONVERSATION_BYTES.min(memory::get_limit_bytes() / 8);
            if log_bytes + json.len() > max_bytes {
                *json =
                    run_blocking(json.len(), || truncate_result(std::mem::take(json), page_bytes, max_bytes))
                        .await;
            } else if self.is_state_incomplete || !context.memory.try_reserve_log(log_bytes + json.len()) {
                self.is_state_incomplete = true;
                self.state.apply_entry(entries::build_result(call_id, "null".into()), context.task.dispatch);
                return self.buffered_entries.push(Entry { kind: Some(entry) });
            }
        }
        self.append_large_entry(entry).await;
    }

    /// Suspends the task if `state` lacks a result. The next dispatch reads it from the log.
    pub fn require_complete_state(&self) -> Result<(), DispatchExit> {
        if self.is_state_incomplete { Err(self.context.memory.suspend_task()) } else { Ok(()) }
    }

    /// Reserves memory for `state`, or suspends the task.
    pub async fn reserve_memory(&self) -> Result<(), DispatchExit> {
        self.context.memory.reserve_log(self.context.worker, self.count_bytes()).await
    }

    /// Keeps the state of a suspended agent for its next dispatch.
    pub fn cache_state(self) {
        let Self { context, state, position, claim_status, .. } = self;
        let is_fold_of_stored_log = state.conversation.is_some()
            && position.last_sequence > 0
            && !self.is_state_incomplete
            && self.buffered_entries.is_empty()
            && claim_status
                == ClaimStatus { checkpoint_count: claim_status.checkpoint_count, ..Default::default() };
        if is_fold_of_stored_log {
            let cached_state = CachedState { state, position, dispatch_number: context.task.dispatch };
            context.worker.state_cache.insert_state(context.task_id.clone(), cached_state);
        }
    }

    pub async fn commit_entries(&mut self) -> Result<(), DispatchExit> {
        while !self.buffered_entries.is_empty() {
            Box::pin(self.try_write_checkpoint(&mut Vec::new())).await?;
        }
        Ok(())
    }

    /// Stores `intents` after the buffered entries. Their calls may be sent only if this succeeds.
    pub async fn commit_intents(&mut self, intents: Vec<Kind>) -> Result<(), DispatchExit> {
        self.reserve_memory().await?;
        let mut intents: Vec<_> = intents.into_iter().map(|kind| Entry { kind: Some(kind) }).collect();
        loop {
            if self.claim_status.is_cancelled {
                return Err(DispatchExit::cancelled());
            }
            self.context.check_can_start_call()?;
            if Box::pin(self.try_write_checkpoint(&mut intents)).await? {
                for intent in intents.into_iter().filter_map(|entry| entry.kind) {
                    self.state.apply_entry(intent, self.context.task.dispatch);
                }
                return Ok(());
            }
        }
    }

    /// The encoded size of the stored and the buffered entries.
    fn count_bytes(&self) -> usize {
        let buffered_kinds = self.buffered_entries.iter().flat_map(|entry| &entry.kind);
        self.position.count_bytes() + buffered_kinds.map(Kind::encoded_len).sum::<usize>()
    }

    /// Returns `false` if the compare-and-set failed and may be repeated. The entries are moved into the
    /// checkpoint and back, because they may be large.
    async fn try_write_checkpoint(&mut self, intents: &mut Vec<Entry>) -> Result<bool, DispatchExit> {
        let claim =
            (self.confirmed_count == 0).then(|| Entry { kind: Some(Kind::Claim(self.claim.clone())) });
        let mut entries = Vec::from_iter(claim);
        let buffered_range = entries.len()..entries.len() + self.buffered_entries.len();
        entries.append(&mut self.buffered_entries);
        entries.append(intents);
        let (dispatch, time) = (self.context.task.dispatch, get_unix_millis());
        let mut checkpoint = Checkpoint { dispatch, time, entries, ..Checkpoint::default() };
        let result = self.store_checkpoint(&checkpoint).await;
        *intents = checkpoint.entries.split_off(buffered_range.end);
        match &result {
            Ok(true) => self.confirmed_count += 1,
            // This dispatch can never store the entries.
            Err(exit) if *exit == DispatchExit::StaleLog || self.claim_status.is_superseded => {}
            _ => self.buffered_entries = checkpoint.entries.split_off(buffered_range.start),
        }
        result
    }

    async fn store_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<bool, DispatchExit> {
        if self.claim_status.is_superseded {
            return Err(DispatchExit::superseded());
        }
        let (context, position) = (self.context, &self.position);
        let (connection, run_id) = (&context.worker.connection, &context.header.run_id);
        let last_sequence = position.last_sequence;
        // Every retry sends the same checkpoint. A write that timed out may still be stored, and its
        // content must then match `state`.
        let append = retry_transient("write a checkpoint", || async {
            let write = connection
                .extend_checkpoint_log(context.queue, run_id, &context.task_id, position, checkpoint.clone())
                .inspect_err(|error| tracing::debug!(last_sequence, "checkpoint write failed: {error}"));
            match write.await {
                Err(Error::Conflict) => match read_log(context, position, false).await {
                    // A cluster also rejects a write while another write to the subject is in flight.
                    Ok(update) if update.log.last_sequence == last_sequence => {
                        Err(Error::unavailable(Error::Conflict))
                    }
                    update => Ok(Err(update)),
                },
                result => result.map(Ok),
            }
        });
        match append.await? {
            Ok(sequence) => {
                self.position.advance_position(sequence, checkpoint);
                Ok(true)
            }
            Err(update) => self.resolve_conflict(update?),
        }
    }

    /// Updates the claim status, and returns whether a timed-out write of the same checkpoint caused the
    /// conflict.
    fn resolve_conflict(&mut self, LogUpdate { log, is_suffix }: LogUpdate) -> Result<bool, DispatchExit> {
        let mut status =
            ClaimStatus::from_checkpoints(&log.checkpoints, self.context.task.dispatch, self.claim.nonce);
        if is_suffix {
            status.checkpoint_count += self.confirmed_count;
            status.is_cancelled |= self.claim_status.is_cancelled;
        }
        if status.checkpoint_count == 0 && self.confirmed_count == 0 {
            return Err(DispatchExit::StaleLog);
        }
        // Confirmed checkpoints are missing only if the run's logs were trimmed from the stream.
        status.is_superseded |= status.checkpoint_count < self.confirmed_count;
        (self.claim_status, self.position) = (status, log.clone_position());
        if status.is_superseded {
            return Err(DispatchExit::superseded());
        }
        Ok(status.checkpoint_count > self.confirmed_count)
    }
}

/// Reads the task's state without claiming its log.
pub async fn read_task_state(context: &DispatchContext<'_>) -> Result<TaskState, DispatchExit> {
    let (base_state, mut log) = read_uncached_checkpoints(context).await?;
    apply_log(base_state, &mut log).await
}

/// Returns the task's cached state or an empty one, and the checkpoints that follow it.
async fn read_uncached_checkpoints(
    context: &DispatchContext<'_>,
) -> Result<(TaskState, CheckpointLog), DispatchExit> {
    // The claim status depends on every checkpoint of this dispatch or a later one.
    let (state, position) = (context.worker.state_cache.take_state(&context.task_id))
        .filter(|cached| cached.dispatch_number < context.task.dispatch)
        .map_or_default(|cached| (Some(cached.state), cached.position));
    let LogUpdate { log, is_suffix } = read_log(context, &position, true).await?;
    Ok((state.filter(|_| is_suffix).unwrap_or_else(|| TaskState::new(context.worker.config.page_bytes)), log))
}

/// Moves the checkpoints of `log` into `state`.
async fn apply_log(state: TaskState, log: &mut CheckpointLog) -> Result<TaskState, DispatchExit> {
    let checkpoints = std::mem::take(&mut log.checkpoints);
    let byte_count = checkpoints.iter().map(prost::Message::encoded_len).sum();
    Ok(run_blocking(byte_count, || state.apply_checkpoints(checkpoints)).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_checkpoint(dispatch: u32, kind: Option<Kind>) -> Checkpoint {
        Checkpoint { dispatch, entries: vec![Entry { kind }], ..Checkpoint::default() }
    }

    fn build_claim(dispatch: u32, nonce: u64) -> Checkpoint {
        build_checkpoint(dispatch, Some(Kind::Claim(Claim { nonce, ..Claim::default() })))
    }

    fn build_cancel(dispatch: u32) -> Checkpoint {
        Checkpoint { dispatch, closed: true, ..Checkpoint::default() }
    }

    #[test]
    fn a_claim_counts_only_checkpoints_with_its_dispatch_number_and_nonce() {
        let unclaimed = ClaimStatus::default();
        for (case, checkpoints, expected) in [
            ("an earlier dispatch", vec![build_claim(1, 5), build_cancel(1)], unclaimed),
            (
                "the same claim",
                vec![build_claim(1, 5), build_claim(2, 7), build_checkpoint(2, None)],
                ClaimStatus { checkpoint_count: 2, ..unclaimed },
            ),
            (
                "cancelled",
                vec![build_claim(2, 7), build_cancel(2)],
                ClaimStatus { checkpoint_count: 1, is_cancelled: true, ..unclaimed },
            ),
            (
                "another nonce",
                vec![build_claim(2, 8), build_checkpoint(2, None)],
                ClaimStatus { is_duplicate: true, ..unclaimed },
            ),
            (
                "a later dispatch",
                vec![build_claim(2, 7), build_claim(3, 9)],
                ClaimStatus { checkpoint_count: 1, is_superseded: true, ..unclaimed },
            ),
        ] {
            assert_eq!(ClaimStatus::from_checkpoints(&checkpoints, 2, 7), expected, "{case}");
        }
    }
}
