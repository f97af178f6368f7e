//! Deletes data that is older than the retention period.
//!
//! Only a stream's prefix can be trimmed, so the checkpoint logs of runs that can still change are first
//! copied to the end of their stream. An evicted run with an old record is restored, and evicted again later.

use std::{collections::HashSet, time::Duration};

use hopwise_client::{BlobName, CheckpointLog, Error, NatsConnection, Result, get_unix_millis};
use hopwise_core::{
    namespace::{EvictedRecord, IndexEntry, NamespaceState},
    run::{Run, to_millis},
};
use hopwise_protocol::{
    DecodeError, QueueName, RunId, StreamKind, TaskId,
    wire::{Checkpoint, Expired, event},
};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::{event_writer::EventWriter, eviction::Evictor, records::RecordReader};
use crate::options::Options;

const SWEEPS_PER_RETENTION_PERIOD: u32 = 4;
const MAX_SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// Short, so that a local stack that runs for only minutes at a time is also swept.
const MAX_FIRST_SWEEP_DELAY: Duration = Duration::from_secs(30);

pub fn create_sweep_interval(options: &Options) -> Interval {
    let period = (options.retention / SWEEPS_PER_RETENTION_PERIOD)
        .min(MAX_SWEEP_INTERVAL)
        .max(options.timing.min_sweep_interval);
    let mut interval = interval_at(Instant::now() + period.min(MAX_FIRST_SWEEP_DELAY), period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Writes an `Expired` event if a run has expired, and returns a future that deletes the expired data. That
/// returns the evicted runs whose records it could not trim.
pub fn start_sweep(
    connection: &NatsConnection,
    event_writer: &EventWriter,
    options: &Options,
    evictor: &Evictor,
    state: &NamespaceState,
) -> impl Future<Output = Vec<RunId>> + use<> {
    let cutoff = get_unix_millis().saturating_sub(to_millis(options.retention));
    let margin_millis = to_millis(options.timing.retention_margin);
    if has_expired_runs(state, cutoff) {
        event_writer.write_event(None, event::Kind::Expired(Expired { before: cutoff }));
    }
    let old_entries = state.index.iter().take_while(|(_, entry)| entry.started_at < cutoff + margin_millis);
    let old_evicted_runs = Vec::from_iter(
        old_entries.filter_map(|(run_id, entry)| Some((run_id.clone(), entry.get_evicted_record()?))),
    );
    // `state` does not know the records of a later leader, or those of this one's unconfirmed evictions.
    let unknown_since =
        evictor.get_unconfirmed_since().map_or(u64::MAX, |time| time.saturating_sub(margin_millis));
    let sweep = Sweep {
        record_cutoff: cutoff.min(state.journal_time).min(unknown_since),
        old_evicted_runs,
        connection: connection.clone(),
        cutoff,
        margin_millis,
        retained_logs: list_retained_logs(state, cutoff + margin_millis),
        retained_runs: list_retained_runs(state, cutoff + margin_millis),
        started_at: get_unix_millis(),
    };
    async move {
        let connection = sweep.connection.clone();
        let deletion =
            move |connection| async move { Sweep { connection, ..sweep }.delete_expired_data().await };
        connection.run_transfer(deletion).await.unwrap_or_else(|error| {
            tracing::warn!("the retention sweep failed and will be retried: {error}");
            Vec::new()
        })
    }
}

fn has_expired_runs(state: &NamespaceState, cutoff: u64) -> bool {
    let mut old_entries = state.index.values().take_while(|entry| entry.started_at < cutoff);
    let resident_end_times = state.runs.values().filter_map(|run| run.ended_at);
    let mut end_times = old_entries.clone().filter_map(IndexEntry::get_end_time).chain(resident_end_times);
    old_entries.any(|entry| entry.is_expired(cutoff))
        || end_times.any(|ended_at| (state.retention_cutoff..cutoff).contains(&ended_at))
}

/// The checkpoint logs of the tasks in memory that were first dispatched before `time`.
fn list_retained_logs(state: &NamespaceState, time: u64) -> Vec<RetainedLog> {
    let old_runs = state.runs.values().filter(|run| run.identity.started_at < time);
    old_runs.flat_map(|run| iter_old_logs(run, time)).collect()
}

fn iter_old_logs(run: &Run, time: u64) -> impl Iterator<Item = RetainedLog> {
    let tasks = run.iter_tasks().map(|(_, task)| task).filter(|task| task.may_have_checkpoints());
    let old_tasks =
        tasks.filter(move |task| task.dispatches.first().is_some_and(|first| first.sent_at < time));
    old_tasks.map(|task| RetainedLog {
        run_id: run.identity.id.clone(),
        queue: task.queue.clone(),
        task_id: task.id.into(),
    })
}

/// The runs in memory, those of dead letters, and the evicted runs that have checkpoints or started before
/// `time`. The blobs of any other evicted run are too new to be deleted.
fn list_retained_runs(state: &NamespaceState, time: u64) -> HashSet<RunId> {
    let dead_letters = state.shared.dead_letters.values();
    let dead_letter_runs =
        dead_letters.map(|dead_letter| dead_letter.view.run.clone().unwrap_or_else(RunId::unknown));
    let evicted_runs = state.index.iter().filter(|(_, entry)| {
        entry.get_evicted_record().is_some_and(|record| record.has_checkpoints || entry.started_at < time)
    });
    state.runs.keys().chain(evicted_runs.map(|(run_id, _)| run_id)).cloned().chain(dead_letter_runs).collect()
}

/// A checkpoint log that must survive the trim.
struct RetainedLog {
    run_id: RunId,
    queue: QueueName,
    task_id: TaskId,
}

struct Sweep {
    connection: NatsConnection,
    /// Data from before this time has expired.
    cutoff: u64,
    margin_millis: u64,
    record_cutoff: u64,
    /// The evicted runs that started before `cutoff`, and so may have data that is older.
    old_evicted_runs: Vec<(RunId, EvictedRecord)>,
    retained_logs: Vec<RetainedLog>,
    retained_runs: HashSet<RunId>,
    started_at: u64,
}

impl Sweep {
    async fn delete_expired_data(&mut self) -> Result<Vec<RunId>> {
        self.trim_checkpoints().await?;
        let blocking_runs = self.trim_records().await?;
        for name in self.delete_unreferenced_blobs().await? {
            self.connection.deduplicate_blob(&name).await?;
        }
        let upload_start = self.started_at.saturating_sub(self.margin_millis);
        self.connection.prepare_chunk_sweep(upload_start).await?.delete_chunks().await?;
        Ok(blocking_runs)
    }

    /// Returns the evicted runs whose records have expired, oldest record first.
    async fn trim_records(&mut self) -> Result<Vec<RunId>> {
        let Some(sequence) =
            self.connection.find_sequence_at(StreamKind::Records, self.record_cutoff).await?
        else {
            return Ok(Vec::new());
        };
        let mut blocking_runs = std::mem::take(&mut self.old_evicted_runs);
        blocking_runs.retain(|(_, record)| record.sequence < sequence);
        blocking_runs.sort_by_key(|(_, record)| record.sequence);
        let first_needed = blocking_runs.first().map_or(sequence, |(_, record)| record.sequence);
        self.connection.trim_stream(StreamKind::Records, first_needed).await?;
        Ok(blocking_runs.into_iter().map(|(run_id, _)| run_id).collect())
    }

    async fn trim_checkpoints(&mut self) -> Result<()> {
        let Some(trim_sequence) =
            self.connection.find_sequence_at(StreamKind::Checkpoints, self.cutoff).await?
        else {
            return Ok(());
        };
        let record_reader = RecordReader::new(self.connection.clone());
        for (run_id, record) in self.old_evicted_runs.iter().filter(|(_, record)| record.has_checkpoints) {
            if let Some(run) = record_reader.read_run(record.sequence, run_id).await? {
                self.retained_logs.extend(iter_old_logs(&run, self.cutoff + self.margin_millis));
            }
        }
        for log in &self.retained_logs {
            let subject = self.connection.namespace().format_checkpoint_subject(&log.queue, &log.task_id);
            let first_message =
                self.connection.get_next_message(StreamKind::Checkpoints, &subject, 1).await?;
            if first_message.is_some_and(|message| message.sequence < trim_sequence) {
                self.copy_log_to_end(log).await?;
            }
        }
        self.connection.trim_stream(StreamKind::Checkpoints, trim_sequence).await
    }

    async fn copy_log_to_end(&self, RetainedLog { run_id, queue, task_id }: &RetainedLog) -> Result<()> {
        let mut log = CheckpointLog::default();
        loop {
            match self.connection.read_checkpoint_log(queue, task_id, &mut log).await {
                // No worker can resume a malformed log, and it must not block the trim.
                Err(Error::Decode(DecodeError::Malformed(_))) => return Ok(()),
                result => result?,
            }
            let copy = Checkpoint {
                earlier: log.checkpoints.clone(),
                time: get_unix_millis(),
                ..Checkpoint::default()
            };
            match self.connection.append_checkpoint(queue, run_id, task_id, log.last_sequence, copy).await {
                Err(Error::Conflict) => {}
                result => return result.map(drop),
            }
        }
    }

    /// Deletes each blob that is older than every remaining message that could refer to it. Returns the
    /// remaining checkpoint blobs that no worker will read again, which may therefore be stored as chunks.
    async fn delete_unreferenced_blobs(&self) -> Result<Vec<String>> {
        let journal_start = self.get_start_time(StreamKind::Journal).await?;
        let checkpoints_start = self.get_start_time(StreamKind::Checkpoints).await?;
        let submissions_start = self.get_start_time(StreamKind::Submissions).await?;
        let records_start = self.get_start_time(StreamKind::Records).await?;
        let mut finished_checkpoints = Vec::new();
        let should_keep = |name: &str, stored_at: u64| {
            let blob = name.parse::<BlobName>().ok();
            let is_retained = blob.as_ref().is_some_and(|blob| self.retained_runs.contains(&blob.run));
            let earliest_reference = match blob.as_ref().map(|blob| &*blob.kind) {
                Some("journal") => journal_start,
                Some("turns") => checkpoints_start,
                Some("task" | "question" | "dead") if is_retained => 0,
                Some("task" | "dead") => self.started_at,
                Some("record") => records_start,
                Some("question" | "result") => self.cutoff,
                // A submitter's blob can have any name, and can be referred to long after its upload.
                _ => self.cutoff.min(submissions_start),
            };
            let is_referenced = stored_at + self.margin_millis >= earliest_reference;
            // A newer blob may belong to a run that started after `retained_runs` was listed.
            let is_finished = !is_retained && stored_at + self.margin_millis < self.started_at;
            if is_referenced && is_finished && blob.is_some_and(|blob| &*blob.kind == "turns") {
                finished_checkpoints.push(name.to_owned());
            }
            is_referenced
        };
        self.connection.sweep_bucket(StreamKind::Blobs, should_keep).await?;
        Ok(finished_checkpoints)
    }

    /// The timestamp of the stream's first message, at most `started_at`.
    async fn get_start_time(&self, kind: StreamKind) -> Result<u64> {
        Ok(self
            .connection
            .get_first_timestamp(kind)
            .await?
            .map_or(self.started_at, |time| time.min(self.started_at)))
    }
}
