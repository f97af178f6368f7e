//! A queue that the worker serves.

use hopwise_client::{BatchWriter, NatsConnection};
use hopwise_protocol::{
    SubjectToken, ids,
    wire::{Body, Envelope, Outcome},
};

use crate::telemetry::TaskDurationMetrics;

pub struct Queue {
    pub name: SubjectToken,
    pub duration_metrics: TaskDurationMetrics,
    outcome_writer: BatchWriter,
}

impl Queue {
    pub fn new(connection: &NatsConnection, name: SubjectToken) -> Self {
        let outcome_writer =
            BatchWriter::new(connection.clone(), connection.namespace().format_work_journal_subject(&name));
        Self { duration_metrics: TaskDurationMetrics::new(&name), name, outcome_writer }
    }

    /// Writes the outcome of the dispatch with `header` to the journal, and returns whether it was stored.
    pub async fn store_outcome(&self, worker_id: &str, header: Envelope, outcome: Outcome) -> bool {
        let envelope = Envelope {
            message_id: ids::derive_outcome_id(&header.message_id),
            causation_id: header.message_id,
            from: worker_id.into(),
            to: header.from,
            body: Some(Body::Outcome(outcome)),
            ..header
        };
        let result =
            async { self.outcome_writer.write_envelope(envelope).await?.wait_until_stored().await }.await;
        result.inspect_err(|error| tracing::error!("cannot store an outcome: {error}")).is_ok()
    }
}
