//! Loads a blob before its reference is in the journal, so that later entries need not wait for it.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, MutexGuard},
    time::Duration,
};

use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use hopwise_client::{BlobName, ByteBudget, Error, NatsConnection, Reservation, Result};
use hopwise_protocol::{
    limits::MAX_ENTRY_BYTES,
    wire::{Blob, Body, Envelope},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

/// The timeout for loading a blob, and then for its reference to reach the journal reader.
const PREFETCH_TIMEOUT: Duration = Duration::from_secs(4);

/// A request beyond this many is answered without loading its blob.
const MAX_PENDING_REQUESTS: usize = 1024;

/// A blob's name and size.
type BlobKey = (String, u64);

/// Every envelope was read from the store, so a replica without it computes the same state.
static ENVELOPES: LazyLock<Mutex<HashMap<BlobKey, (Envelope, Reservation)>>> = LazyLock::new(Mutex::default);

fn lock_envelopes() -> MutexGuard<'static, HashMap<BlobKey, (Envelope, Reservation)>> {
    ENVELOPES.lock().expect("the prefetch lock is not poisoned")
}

pub(super) fn take_prefetched_envelope(blob: &Blob) -> Option<Envelope> {
    lock_envelopes().remove(&(blob.name.clone(), blob.size)).map(|(envelope, _)| envelope)
}

/// Discards a prefetched envelope when it is dropped.
struct PrefetchGuard(Blob);

impl Drop for PrefetchGuard {
    fn drop(&mut self) {
        take_prefetched_envelope(&self.0);
    }
}

pub async fn serve_prefetch_requests(connection: NatsConnection) -> Result<()> {
    let subject = connection.format_prefetch_subject();
    let mut requests = connection.client().subscribe(subject).await.map_err(Error::unavailable)?;
    let (budget, mut tasks) = (ByteBudget::default(), JoinSet::new());
    while let Some(request) = requests.next().await {
        while tasks.try_join_next().is_some() {}
        let Message { payload, reply: Some(reply_subject), .. } = request else { continue };
        if connection.namespace().is_reserved(&reply_subject) {
            continue;
        }
        let blob = parse_request(payload).filter(|_| tasks.len() < MAX_PENDING_REQUESTS);
        let (connection, budget) = (connection.clone(), budget.clone());
        tasks.spawn(async move {
            let prefetch = async { prefetch_blob(&connection, &budget, blob?).await };
            let guard = timeout(PREFETCH_TIMEOUT, prefetch).await.ok().flatten();
            let _ = connection.client().publish(reply_subject, Bytes::new()).await;
            if guard.is_some() {
                sleep(PREFETCH_TIMEOUT).await;
            }
        });
    }
    Ok(())
}

fn parse_request(payload: Bytes) -> Option<Blob> {
    let Body::Blob(blob) = Envelope::from_bytes(payload).ok()?.body? else { return None };
    (blob.size <= MAX_ENTRY_BYTES && blob.name.parse::<BlobName>().is_ok()).then_some(blob)
}

/// Returns `None` after any error, which the journal reader then meets itself.
async fn prefetch_blob(
    connection: &NatsConnection,
    budget: &ByteBudget,
    blob: Blob,
) -> Option<PrefetchGuard> {
    let reservation = budget.reserve_bytes(blob.size as usize).await;
    let envelope = connection.resolve_blob(Envelope::new("", Body::Blob(blob.clone()))).await.ok()?;
    lock_envelopes().insert((blob.name.clone(), blob.size), (envelope, reservation));
    Some(PrefetchGuard(blob))
}
