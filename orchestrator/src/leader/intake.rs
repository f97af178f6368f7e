//! Copies submissions from their stream into the journal, in order and with backpressure.
//!
//! Those that refer to a blob are slow to copy, so they form a second sequence, which the others overtake.

use std::{
    collections::VecDeque,
    string::FromUtf8Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_nats::Message;
use hopwise_client::{
    ByteBudget, Error, NatsConnection, Reservation, Result, StoredMessage, StreamReader, WriteReceipt,
};
use hopwise_core::{namespace::build_submission_envelope, run::truncate_message};
use hopwise_protocol::{
    DecodeError, RunId, StreamKind, ids,
    trace_context::TraceParent,
    wire::{Body, Envelope, Expired, PROTOBUF_CONTENT_TYPE, Submission, Submitted, event},
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    event_writer::EventWriter,
    submission_headers::{
        CONTENT_TYPE_HEADER, MESSAGE_ID_HEADER, RESTORED_ID_HEADER, TRACEPARENT_HEADER, get_header,
    },
};
use crate::{journal_reader::resolve_envelope, options::Options, storage_gate::monitor_storage};

/// Limits on the submissions that are queued in the `EventWriter`. They bound memory use, and the delay of
/// the timer and outbox events that share the writer.
const MAX_PENDING_WRITES: usize = 1024;
const MAX_PENDING_BYTES: usize = 4 << 20;

/// A longer id is replaced by its hash, because every message of a run repeats the id.
const MAX_MESSAGE_ID_BYTES: usize = 1024;

/// How long storage is nearly full before the first extra retention sweep, in maintenance intervals.
const INTERVALS_BEFORE_SWEEP: u32 = 10;

/// Its text is stored in `Submitted::malformed`.
#[derive(Debug, thiserror::Error)]
enum InvalidSubmission {
    #[error(transparent)]
    Decode(DecodeError),
    #[error("the envelope's body is not a submission")]
    UnexpectedBody,
    #[error("the input is not UTF-8 ({0}); send JSON, or an envelope as `{content_type}`", content_type = PROTOBUF_CONTENT_TYPE)]
    NotUtf8(FromUtf8Error),
}

/// The last submission that is queued in the `EventWriter`, and the last that is known to be in the journal.
/// Both may be above the submissions in `pending_blob_sequences`.
#[derive(Default)]
struct CopyProgress {
    queued_sequence: u64,
    stored_sequence: u64,
    /// The submissions that refer to a blob and are not yet in the journal, in ascending order.
    pending_blob_sequences: VecDeque<u64>,
}

pub async fn run(
    connection: NatsConnection,
    event_writer: EventWriter,
    options: Options,
    has_run_capacity: watch::Receiver<bool>,
    is_sweep_requested: Arc<AtomicBool>,
) -> Result<()> {
    let interval = options.timing.intake_maintenance_interval;
    let (storage_sender, has_storage_capacity) = watch::channel(false);
    let (progress_sender, progress) = watch::channel(CopyProgress::default());
    let capacities = [has_run_capacity, has_storage_capacity.clone()];
    let (blob_sender, blob_submissions) = mpsc::unbounded_channel();
    tokio::select! {
        result = copy_submissions(&connection, &event_writer, capacities.clone(), &progress_sender, blob_sender) => result,
        result = copy_blob_submissions(&connection, &event_writer, capacities, &progress_sender, blob_submissions) => result,
        () = trim_submissions(&connection, &event_writer, interval, progress) => Ok(()),
        () = request_sweeps(&event_writer, interval, has_storage_capacity, &is_sweep_requested) => Ok(()),
        result = monitor_storage(&connection, &options, storage_sender) => result,
    }
}

/// Requests retention sweeps, with exponential backoff, while storage is nearly full. The untrimmed journal
/// and unreferenced blobs would otherwise pause the intake until the next regular sweep.
async fn request_sweeps(
    event_writer: &EventWriter,
    interval: Duration,
    mut has_storage_capacity: watch::Receiver<bool>,
    is_sweep_requested: &AtomicBool,
) {
    let mut delay = interval * INTERVALS_BEFORE_SWEEP;
    while has_storage_capacity.wait_for(|has_capacity| !has_capacity).await.is_ok() {
        if timeout(delay, has_storage_capacity.wait_for(|has_capacity| *has_capacity)).await.is_ok() {
            delay = interval * INTERVALS_BEFORE_SWEEP;
            continue;
        }
        // This event expires no run. A sweep takes a snapshot and trims the journal only if it has a new entry.
        event_writer.write_event(None, event::Kind::Expired(Expired { before: 0 }));
        let _ = timeout(interval, event_writer.flush()).await;
        is_sweep_requested.store(true, Ordering::Relaxed);
        delay = delay.saturating_mul(2);
    }
}

async fn wait_for_capacity(capacities: &mut [watch::Receiver<bool>]) {
    for capacity in capacities {
        let _ = capacity.wait_for(|has_capacity| *has_capacity).await;
    }
}

/// Pauses while any of `capacities` is false. Passes the submissions that refer to a blob to `blob_sender`.
async fn copy_submissions(
    connection: &NatsConnection,
    event_writer: &EventWriter,
    mut capacities: [watch::Receiver<bool>; 2],
    progress_sender: &watch::Sender<CopyProgress>,
    blob_sender: mpsc::UnboundedSender<(StoredMessage, Reservation)>,
) -> Result<()> {
    let mut reader = StreamReader::new(connection.clone(), StreamKind::Submissions, 0);
    let mut pending_writes = VecDeque::<(WriteReceipt, u64, usize)>::new();
    let (mut pending_bytes, blob_queue_budget) = (0, ByteBudget::default());
    loop {
        let stored = reader.read_message().await?;
        let (sequence, size_bytes) = (stored.sequence, stored.message.payload.len());
        if refers_to_blob(&stored.message) {
            let reservation = blob_queue_budget.reserve_bytes(stored.message.length.max(size_bytes)).await;
            progress_sender.send_modify(|progress| {
                progress.queued_sequence = sequence;
                progress.pending_blob_sequences.push_back(sequence);
            });
            let _ = blob_sender.send((stored, reservation));
            continue;
        }
        wait_for_capacity(&mut capacities).await;
        let entry = build_journal_entry(connection, stored, false).await?;
        pending_writes.push_back((event_writer.write_submission(entry).await?, sequence, size_bytes));
        progress_sender.send_modify(|progress| progress.queued_sequence = sequence);
        pending_bytes += size_bytes;
        while (pending_writes.len() > MAX_PENDING_WRITES || pending_bytes > MAX_PENDING_BYTES)
            && let Some((receipt, sequence, size_bytes)) = pending_writes.pop_front()
        {
            receipt.wait_until_stored().await?;
            progress_sender.send_modify(|progress| progress.stored_sequence = sequence);
            pending_bytes -= size_bytes;
        }
    }
}

/// Copies one submission at a time, which bounds memory use.
async fn copy_blob_submissions(
    connection: &NatsConnection,
    event_writer: &EventWriter,
    mut capacities: [watch::Receiver<bool>; 2],
    progress_sender: &watch::Sender<CopyProgress>,
    mut submissions: mpsc::UnboundedReceiver<(StoredMessage, Reservation)>,
) -> Result<()> {
    while let Some((stored, _reservation)) = submissions.recv().await {
        wait_for_capacity(&mut capacities).await;
        let entry = build_journal_entry(connection, stored, true).await?;
        event_writer.write_submission(entry).await?.wait_until_stored().await?;
        progress_sender.send_modify(|progress| _ = progress.pending_blob_sequences.pop_front());
    }
    Ok(())
}

fn is_protobuf(message: &Message) -> bool {
    get_header(message, CONTENT_TYPE_HEADER)
        .is_some_and(|content_type| content_type.trim().to_lowercase().starts_with(PROTOBUF_CONTENT_TYPE))
}

fn refers_to_blob(message: &Message) -> bool {
    is_protobuf(message)
        && matches!(
            Envelope::from_bytes(message.payload.clone()),
            Ok(Envelope { body: Some(Body::Blob(_)), .. })
        )
}

/// Deletes the submissions that are in the journal, except the last. A server that crashes while it empties
/// a stream may restart its sequences at 1, and the reader would skip those messages.
async fn trim_submissions(
    connection: &NatsConnection,
    event_writer: &EventWriter,
    interval: Duration,
    mut progress: watch::Receiver<CopyProgress>,
) {
    while progress.changed().await.is_ok() {
        sleep(interval).await;
        let (queued_sequence, stored_sequence) = {
            let progress = progress.borrow_and_update();
            let max_sequence = progress.pending_blob_sequences.front().copied().unwrap_or(u64::MAX);
            (progress.queued_sequence.min(max_sequence), progress.stored_sequence.min(max_sequence))
        };
        // In a full store, the flush completes only after this trim has freed space.
        let is_flushed = matches!(timeout(interval, event_writer.flush()).await, Ok(Ok(())));
        let sequence = if is_flushed { queued_sequence } else { stored_sequence };
        if connection.trim_stream(StreamKind::Submissions, sequence).await.is_err() || !is_flushed {
            progress.mark_changed();
        }
    }
}

/// Builds the `Submitted` event of a valid or invalid submission.
async fn build_journal_entry(
    connection: &NatsConnection,
    StoredMessage { sequence, time, message }: StoredMessage,
    is_from_blob: bool,
) -> Result<Envelope> {
    let copy_header = |name| get_header(&message, name).map(str::to_owned);
    let mut message_id = copy_header(MESSAGE_ID_HEADER).or(copy_header(RESTORED_ID_HEADER));
    let mut traceparent = copy_header(TRACEPARENT_HEADER);
    let submission = if is_protobuf(&message) {
        let envelope = async {
            let envelope = Envelope::from_bytes(message.payload.clone())?;
            let copy_non_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
            message_id = message_id.take().or(copy_non_empty(&envelope.message_id));
            traceparent = copy_non_empty(&envelope.traceparent).or(traceparent.take());
            resolve_envelope(connection, envelope).await
        };
        match envelope.await.map(|envelope| envelope.body) {
            Ok(Some(Body::Submission(submission))) => Ok(submission),
            Ok(_) => Err(InvalidSubmission::UnexpectedBody),
            Err(Error::Decode(error)) => Err(InvalidSubmission::Decode(error)),
            Err(error) => return Err(error),
        }
    } else {
        String::from_utf8(message.payload.to_vec())
            .map(|input_json| Submission { input_json, ..Submission::default() })
            .map_err(InvalidSubmission::NotUtf8)
    };
    let message_id = match message_id {
        Some(id) if id.len() <= MAX_MESSAGE_ID_BYTES => id,
        Some(long_id) => RunId::from_message_id(&long_id).to_string(),
        None => RunId::from(ids::derive_uuid(ids::ROOT_UUID, &format!("submission/{time}/{sequence}")))
            .to_string(),
    };
    let workflow = connection.namespace().parse_workflow_name(&message.subject).to_owned();
    let submitted = Submitted { workflow, sequence, time, is_from_blob, ..Submitted::default() };
    let submitted = match submission {
        Ok(submission) => Submitted { submission: Some(submission), ..submitted },
        Err(error) => Submitted {
            malformed: truncate_message(error.to_string()),
            original: message.payload.clone(),
            ..submitted
        },
    };
    let traceparent = traceparent.and_then(|text| TraceParent::parse(&text)).map(|parent| parent.to_string());
    Ok(build_submission_envelope(message_id, traceparent.unwrap_or_default(), submitted))
}
