//! Loads finished and evicted runs from the record stream.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use hopwise_client::{Error, NatsConnection, Result};
use hopwise_core::{namespace::RunLocation, run::Run};
use hopwise_protocol::{StreamKind, wire::Envelope};
use tokio::sync::Mutex;

/// A dashboard page sends several queries about one run, and a large run is slow to decode.
const CACHE_TTL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct RecordReader {
    connection: NatsConnection,
    cache: Arc<Mutex<CacheEntry>>,
    /// The sequence and the records of the message that was read last.
    last_message: Arc<Mutex<(u64, Vec<Envelope>)>>,
}

/// The large run that was read last.
#[derive(Default)]
struct CacheEntry {
    sequence: u64,
    /// A timer task holds the strong reference for `CACHE_TTL`.
    run: Weak<Run>,
}

impl RecordReader {
    pub fn new(connection: NatsConnection) -> Self {
        Self { connection, cache: Arc::default(), last_message: Arc::default() }
    }

    /// Returns `None` if retention has deleted the run's record.
    pub async fn load_run(&self, location: RunLocation, run_id: &str) -> Result<Option<Arc<Run>>> {
        match location {
            RunLocation::Memory(run) => Ok(Some(run)),
            RunLocation::Record(sequence) => self.read_run(sequence, run_id).await,
        }
    }

    /// Reads `run_id` from the batch of records at `sequence`. Returns `None` if retention has deleted it.
    pub async fn read_run(&self, sequence: u64, run_id: &str) -> Result<Option<Arc<Run>>> {
        // Locked throughout, so that concurrent queries decode a large run once.
        let mut cache = self.cache.lock().await;
        if let Some(run) = cache.run.upgrade()
            && cache.sequence == sequence
            && *run.identity.id == *run_id
        {
            return Ok(Some(run));
        }
        let Some(record) = self.fetch_record(sequence, run_id).await? else { return Ok(None) };
        let decode_task = tokio::task::spawn_blocking(move || Run::from_record(&record));
        let run = Arc::new(decode_task.await.map_err(Error::unavailable)??);
        if run.is_large() {
            *cache = CacheEntry { sequence, run: Arc::downgrade(&run) };
            let cached_run = run.clone();
            tokio::spawn(async move {
                tokio::time::sleep(CACHE_TTL).await;
                drop(cached_run);
            });
        }
        Ok(Some(run))
    }

    pub async fn fetch_record(&self, sequence: u64, run_id: &str) -> Result<Option<Envelope>> {
        let mut last_message = self.last_message.lock().await;
        if last_message.0 != sequence {
            let subject = self.connection.namespace().format_record_subject();
            let message = self.connection.get_next_message(StreamKind::Records, &subject, sequence).await?;
            let Some(message) = message.filter(|message| message.sequence == sequence) else {
                return Ok(None);
            };
            *last_message =
                (sequence, Envelope::from_bytes(message.payload)?.unbatch().into_iter().flatten().collect());
        }
        let Some(record) = last_message.1.iter().rfind(|record| record.run_id == run_id).cloned() else {
            return Ok(None);
        };
        drop(last_message);
        self.connection.resolve_blob(record).await.map(Some)
    }
}
