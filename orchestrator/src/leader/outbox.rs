//! Delivers the messages of the state's transactional outbox, and confirms each with a `Published` event.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, ready},
};
use hopwise_client::{
    BatchWriter, ByteBudget, NatsConnection, Reservation, Result, get_unix_millis, retry_transient,
    run_blocking,
};
use hopwise_core::{
    namespace::{NamespaceState, OutboxMessage},
    run::Run,
};
use hopwise_protocol::{
    RunId, StreamKind, SubjectToken,
    views::{DeadLetterView, RunResult},
    wire::{Body, DeadLetter, Envelope, Published, event},
};
use tokio::{task::JoinSet, time::sleep};

use super::{
    cancellation::Canceller,
    event_writer::EventWriter,
    result_publisher::{MAX_SMALL_MESSAGE_BYTES, ResultPublisher, measure_result},
};

const MAX_IN_FLIGHT: usize = 256;

/// A low-priority message starts only while fewer messages than this are in flight.
const MAX_IN_FLIGHT_FOR_LOW_PRIORITY: usize = MAX_IN_FLIGHT / 4;

/// No client waits for a record, so each is delayed to a multiple of this period. The records of one period
/// then share one fsync, and so do their confirmations.
const RECORD_BATCH_PERIOD_MILLIS: u64 = 25;

/// Resolves to a message's confirmation, without its `notice` field.
type Delivery = BoxFuture<'static, Result<Published>>;

struct PendingMessage {
    outbox_id: u64,
    /// Set for a result.
    run_id: Option<RunId>,
    size_bytes: usize,
}

pub struct Outbox {
    connection: NatsConnection,
    event_writer: EventWriter,
    result_publisher: ResultPublisher,
    record_writer: BatchWriter,
    canceller: Canceller,
    pending_ids: VecDeque<u64>,
    /// Writes and deletions of dead letters, which can number thousands and which no client waits for.
    low_priority_ids: VecDeque<u64>,
    /// The messages that wait for a reservation, in one queue for each pool of `budget`.
    large_messages: [VecDeque<PendingMessage>; 2],
    budget: ByteBudget,
    /// For each run whose result is being delivered, the later revisions that wait for it.
    deferred_result_ids: HashMap<RunId, Vec<u64>>,
    /// A task that delivers a result returns the id of its run.
    in_flight: JoinSet<Result<Option<RunId>>>,
}

impl Outbox {
    pub fn new(connection: NatsConnection, event_writer: EventWriter) -> Self {
        Self {
            record_writer: BatchWriter::new(
                connection.clone(),
                connection.namespace().format_record_subject(),
            ),
            result_publisher: ResultPublisher::new(connection.clone()),
            canceller: Canceller::new(connection.clone()),
            connection,
            event_writer,
            pending_ids: VecDeque::new(),
            low_priority_ids: VecDeque::new(),
            large_messages: Default::default(),
            budget: ByteBudget::default(),
            deferred_result_ids: HashMap::new(),
            in_flight: JoinSet::new(),
        }
    }

    pub fn enqueue_message(&mut self, outbox_id: u64, state: &NamespaceState) {
        match state.shared.outbox.get(&outbox_id) {
            Some(OutboxMessage::StoreDeadLetter { .. } | OutboxMessage::DeleteDeadLetter { .. }) => {
                self.low_priority_ids.push_back(outbox_id);
            }
            Some(OutboxMessage::CancelDispatch(key)) => {
                self.canceller.register_dispatch(key);
                self.pending_ids.push_back(outbox_id);
            }
            _ => self.pending_ids.push_back(outbox_id),
        }
    }

    pub fn has_pending_messages(&self) -> bool {
        !self.pending_ids.is_empty()
            || !self.low_priority_ids.is_empty()
            || self.large_messages.iter().any(|queue| !queue.is_empty())
    }

    pub fn send_pending(&mut self, state: &NamespaceState) {
        while self.in_flight.len() < MAX_IN_FLIGHT {
            if self.pending_ids.is_empty() && self.in_flight.len() < MAX_IN_FLIGHT_FOR_LOW_PRIORITY {
                self.pending_ids.extend(self.low_priority_ids.pop_front());
            }
            let Some(outbox_id) = self.pending_ids.pop_front() else { break };
            let Some(message) = state.shared.outbox.get(&outbox_id) else { continue };
            let run_id =
                if let OutboxMessage::Result(result) = message { Some(result.run.clone()) } else { None };
            match run_id.clone().map(|run_id| self.deferred_result_ids.entry(run_id)) {
                Some(Entry::Occupied(mut deferred_ids)) => {
                    deferred_ids.get_mut().push(outbox_id);
                    continue;
                }
                Some(Entry::Vacant(entry)) => _ = entry.insert(Vec::new()),
                None => {}
            }
            let pending = PendingMessage { outbox_id, run_id, size_bytes: estimate_size(message, state) };
            if pending.size_bytes <= MAX_SMALL_MESSAGE_BYTES {
                self.spawn_delivery(pending, None, state);
            } else {
                self.large_messages[usize::from(ByteBudget::uses_large_pool(pending.size_bytes))]
                    .push_back(pending);
            }
        }
        for queue_index in 0..self.large_messages.len() {
            while let Some(next) = self.large_messages[queue_index].front()
                && let Some(reservation) = self.budget.try_reserve_bytes(next.size_bytes)
                && let Some(pending) = self.large_messages[queue_index].pop_front()
            {
                self.spawn_delivery(pending, Some(reservation), state);
            }
        }
    }

    fn spawn_delivery(
        &mut self,
        pending: PendingMessage,
        reservation: Option<Reservation>,
        state: &NamespaceState,
    ) {
        let PendingMessage { outbox_id, run_id, .. } = pending;
        // Another leader may have confirmed the message while it waited for its reservation.
        let delivery = state.shared.outbox.get(&outbox_id).map(|message| self.start_delivery(message, state));
        let event_writer = self.event_writer.clone();
        self.in_flight.spawn(async move {
            let Some(delivery) = delivery else { return Ok(run_id) };
            let published = delivery.await?;
            drop(reservation);
            event_writer
                .write_event(None, event::Kind::Published(Published { notice: outbox_id, ..published }));
            Ok(run_id)
        });
    }

    /// Waits until one in-flight message is delivered. Never returns if none is in flight.
    pub async fn wait_for_delivery(&mut self) -> anyhow::Result<()> {
        let Some(result) = self.in_flight.join_next().await else { return std::future::pending().await };
        let deferred_ids = result??.and_then(|run_id| self.deferred_result_ids.remove(&run_id));
        deferred_ids.into_iter().flatten().rev().for_each(|outbox_id| self.pending_ids.push_front(outbox_id));
        Ok(())
    }

    /// Waits until every in-flight message is delivered and its confirmation is stored.
    pub async fn drain_in_flight(&mut self) {
        while self.in_flight.join_next().await.is_some() {}
        let _ = self.event_writer.flush().await;
    }

    fn start_delivery(&mut self, message: &OutboxMessage, state: &NamespaceState) -> Delivery {
        let connection = self.connection.clone();
        match message.clone() {
            OutboxMessage::Result(result) => {
                let run = state.runs.get(&result.run).filter(|run| run.revision == result.revision).cloned();
                publish_result_and_record(
                    self.result_publisher.clone(),
                    self.record_writer.clone(),
                    result,
                    run,
                )
                .map_ok(|record| Published { record, ..Published::default() })
                .boxed()
            }
            OutboxMessage::IdConflict(result) => {
                let publisher = self.result_publisher.clone();
                to_delivery(async move { publisher.publish_result(None, result.into()).await })
            }
            // A question or dead letter that has since left the state is confirmed without being published.
            OutboxMessage::Question(id) => match state.get_open_question(&id) {
                Some(question) => to_delivery(self.result_publisher.clone().publish_question(question)),
                None => to_delivery(ready(Ok(()))),
            },
            OutboxMessage::StoreDeadLetter { id, original, .. } => match state.shared.dead_letters.get(&id) {
                Some(dead_letter) => {
                    to_delivery(store_dead_letter(connection, dead_letter.view.clone(), original))
                }
                None => to_delivery(ready(Ok(()))),
            },
            OutboxMessage::DeleteDeadLetter { id, queue } => to_delivery(async move {
                let subject = connection.namespace().format_dead_letter_subject(&queue, &id);
                retry_transient("delete a dead letter", || {
                    connection.delete_last_message(StreamKind::DeadLetters, &subject)
                })
                .await
            }),
            OutboxMessage::CancelDispatch(key) => self.canceller.start_cancellation(key),
        }
    }
}

/// The approximate size of what the delivery of `message` encodes.
fn estimate_size(message: &OutboxMessage, state: &NamespaceState) -> usize {
    match message {
        OutboxMessage::Result(result) => {
            let run_bytes = state.runs.get(&result.run).map_or(0, |run| run.get_size_bytes());
            measure_result(result).max(run_bytes)
        }
        OutboxMessage::Question(id) => state.get_question_size(id),
        OutboxMessage::StoreDeadLetter { original, .. } => original.len(),
        OutboxMessage::IdConflict(_)
        | OutboxMessage::DeleteDeadLetter { .. }
        | OutboxMessage::CancelDispatch(_) => 0,
    }
}

/// Wraps an operation whose confirmation carries no data.
fn to_delivery(operation: impl Future<Output = Result<()>> + Send + 'static) -> Delivery {
    operation.map_ok(|()| Published::default()).boxed()
}

/// Returns the record's sequence, or 0 if `run` is `None`: a run that a replay has reopened is recorded when
/// it ends again.
async fn publish_result_and_record(
    publisher: ResultPublisher,
    record_writer: BatchWriter,
    result: Arc<RunResult>,
    run: Option<Arc<Run>>,
) -> Result<u64> {
    publisher.publish_result(run.as_ref().map(|run| run.derive_result_id()).as_deref(), result).await?;
    let Some(run) = run else { return Ok(0) };
    let delay_millis = RECORD_BATCH_PERIOD_MILLIS - get_unix_millis() % RECORD_BATCH_PERIOD_MILLIS;
    sleep(Duration::from_millis(delay_millis)).await;
    let (size_bytes, encode_record) = (run.get_size_bytes(), move || run.to_record());
    let record = if size_bytes > MAX_SMALL_MESSAGE_BYTES {
        run_blocking(encode_record).await
    } else {
        encode_record()
    };
    record_writer.write_envelope(record?).await?.wait_until_stored().await
}

async fn store_dead_letter(connection: NatsConnection, view: DeadLetterView, original: Bytes) -> Result<()> {
    let subject = connection.namespace().format_dead_letter_subject(&view.queue, &view.id);
    let DeadLetterView { id, run, workflow, step, reason, message, errors, .. } = view;
    let to_text = |token: Option<SubjectToken>| token.as_ref().map_or_default(SubjectToken::to_string);
    let body = DeadLetter { reason, message, workflow: to_text(workflow), step, errors, original };
    let envelope = Envelope {
        run_id: to_text(run),
        from: "orchestrator".into(),
        ..Envelope::new(id.to_string(), Body::DeadLetter(body))
    };
    let payload =
        retry_transient("store a large value", || connection.encode_envelope(&subject, envelope.clone()))
            .await?;
    retry_transient("store a dead letter", || connection.store_message(&subject, None, payload.clone()))
        .await
        .map(drop)
}
