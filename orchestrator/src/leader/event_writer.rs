//! The leader's writes to the journal.

use hopwise_client::{BatchWriter, NatsConnection, Result, WriteReceipt, retry_transient};
use hopwise_protocol::{
    RunId,
    wire::{Body, Envelope, Event, event},
};

/// An event takes effect only when the journal reader delivers it to the state machine.
#[derive(Clone)]
pub struct EventWriter(BatchWriter);

impl EventWriter {
    pub fn new(connection: &NatsConnection) -> Self {
        Self(BatchWriter::new(connection.clone(), connection.namespace().format_core_journal_subject()))
    }

    /// Queues an event that fits in one message.
    pub fn write_event(&self, run_id: Option<&RunId>, kind: event::Kind) {
        let envelope = Envelope::new("", Body::Event(Event { kind: Some(kind) }));
        self.0.write_inline(Envelope { run_id: run_id.map_or_default(RunId::to_string), ..envelope });
    }

    /// Queues a `Submitted` event, which may have any size.
    pub async fn write_submission(&self, envelope: Envelope) -> Result<WriteReceipt> {
        self.0.write_envelope(envelope).await
    }

    /// Enables chunked blobs once the queued `LeaderElected` event is stored. No orchestrator of format 1
    /// reads the journal past that event.
    pub async fn enable_chunks(self, connection: NatsConnection) -> Result<()> {
        self.flush().await?;
        retry_transient("enable chunked blobs", || connection.enable_chunks()).await
    }

    /// Waits until every previously queued event is stored.
    pub async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }
}
