//! Saves and loads snapshots of the state, which bound the journal that a restart must apply.
//!
//! The snapshot pointer refers to a root object: a batch of the `Head` and one reference per `Page`. An
//! object's name is `<position>-<nonce>` for a root and `<position>-<page number>-<nonce>` for a page, where
//! `position` is the journal sequence of its content.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use hopwise_client::{Error, NatsConnection, Result, retry_transient};
use hopwise_core::namespace::{NamespaceState, PageId, SnapshotHead, SnapshotPage};
use hopwise_protocol::{
    DecodeError, StreamKind, SubjectToken,
    wire::{Batch, Blob, Body, Envelope},
};

/// A snapshot is due after this much journal, or after twice the uncompressed size that the last snapshot
/// wrote if that is more, which bounds the fraction of time spent on snapshots. The value is low because a
/// loaded server caches most of the untrimmed journal in memory.
const MIN_JOURNAL_BYTES: usize = 8 << 20;

/// Added to each journal message's size, to account for the fixed cost of applying a message.
pub const MESSAGE_OVERHEAD_BYTES: usize = 512;

/// Added for each continuation, whose slice a restart has to compute again.
pub const CONTINUATION_BYTES: usize = 32 << 10;

/// The approximate ratio of JSON size to stored size.
const COMPRESSION_RATIO: usize = 4;

/// A conservative estimate: well below the measured load speed on two cores.
const MIN_LOAD_BYTES_PER_MILLI: u64 = 8 << 10;

const MAX_CONCURRENT_PAGE_LOADS: usize = 4;

/// The pages that are known to be stored. The next snapshot reuses those that have not changed.
#[derive(Default)]
pub struct SnapshotManifest {
    pages: BTreeMap<PageId, Blob>,
    /// The size of the objects that the last snapshot wrote.
    written_bytes: usize,
}

impl SnapshotManifest {
    pub fn is_snapshot_due(&self, journal_bytes: usize) -> bool {
        journal_bytes >= MIN_JOURNAL_BYTES.max(2 * COMPRESSION_RATIO * self.written_bytes)
    }
}

/// The message that refers to the latest snapshot.
struct SnapshotPointer {
    sequence: u64,
    position: u64,
    root: Blob,
}

fn parse_position(object_name: &str) -> Option<u64> {
    object_name.split('-').next()?.parse().ok()
}

fn parse_page_id(object_name: &str) -> Option<PageId> {
    let [position, number, _nonce] = object_name.split('-').collect::<Vec<_>>()[..] else { return None };
    Some(PageId { modified_sequence: position.parse().ok()?, number: number.parse().ok()? })
}

async fn get_pointer(connection: &NatsConnection) -> Result<Option<SnapshotPointer>> {
    let Some(message) = connection
        .get_last_message(StreamKind::State, &connection.namespace().format_snapshot_subject())
        .await?
    else {
        return Ok(None);
    };
    let root = extract_reference(Envelope::from_bytes(message.payload)?)?;
    let position = parse_position(&root.name).unwrap_or(0);
    Ok(Some(SnapshotPointer { sequence: message.sequence, position, root }))
}

/// The journal position of the latest snapshot, or 0 if there is none.
pub async fn get_position(connection: &NatsConnection) -> Result<u64> {
    if connection.find_stream_state(StreamKind::State).await?.is_none() {
        return Ok(0);
    }
    Ok(get_pointer(connection).await?.map_or(0, |pointer| pointer.position))
}

fn extract_reference(envelope: Envelope) -> Result<Blob> {
    match envelope.body {
        Some(Body::Blob(blob)) => Ok(blob),
        _ => Err(Error::malformed("expected a reference to an object")),
    }
}

/// Encodes or decodes on another thread, so that lease renewal and the journal reader are not blocked.
async fn run_blocking<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T, DecodeError> + Send + 'static,
) -> Result<T> {
    Ok(tokio::task::spawn_blocking(operation).await.map_err(Error::unavailable)??)
}

/// Loads the latest snapshot, or returns an empty state if there is none.
pub async fn load(connection: &NatsConnection) -> Result<(NamespaceState, SnapshotManifest)> {
    let result = retry_transient("load the snapshot", || try_load(connection)).await;
    result.map_err(|error| match error {
        Error::Decode(DecodeError::Malformed(cause)) => {
            Error::StoreCorrupted(format!("the snapshot cannot be read: {cause}"))
        }
        error => error,
    })
}

async fn try_load(connection: &NatsConnection) -> Result<(NamespaceState, SnapshotManifest)> {
    let Some(SnapshotPointer { root, position, .. }) = get_pointer(connection).await? else {
        return Ok(Default::default());
    };
    let (state, manifest) = match load_from_root(connection, root).await {
        Err(Error::Decode(DecodeError::Malformed(_))) if get_position(connection).await? != position => {
            return Err(Error::unavailable("the snapshot was replaced while it was being read"));
        }
        result => result?,
    };
    // A journal that was deleted and recreated has newer entries at the snapshot's sequences.
    let entry = connection
        .get_next_message(StreamKind::Journal, ">", position)
        .await?
        .filter(|entry| entry.sequence == position);
    if entry
        .is_some_and(|entry| entry.time.unix_timestamp_nanos() / 1_000_000 > i128::from(state.journal_time))
    {
        let name = connection.namespace().format_stream_name(StreamKind::Journal);
        return Err(Error::StoreCorrupted(format!(
            "the stream {name} was deleted after the latest snapshot"
        )));
    }
    Ok((state, manifest))
}

async fn load_from_root(
    connection: &NatsConnection,
    root: Blob,
) -> Result<(NamespaceState, SnapshotManifest)> {
    let mut envelopes = get_envelope(connection, &root).await?.unbatch().into_iter();
    let head = envelopes.next().ok_or_else(|| Error::malformed("its root object is an empty batch"))??;
    let mut state =
        NamespaceState::from_head(run_blocking(move || SnapshotHead::from_envelope(&head)).await?);
    let mut manifest = SnapshotManifest { written_bytes: root.size as usize, ..SnapshotManifest::default() };
    let blobs = envelopes.map(|envelope| extract_reference(envelope?)).collect::<Result<Vec<_>>>()?;
    let mut pages =
        stream::iter(blobs).map(|blob| load_page(connection, blob)).buffered(MAX_CONCURRENT_PAGE_LOADS);
    while let Some((page, blob)) = pages.try_next().await? {
        manifest.pages.insert(page.id, blob);
        state.restore_page(page);
    }
    Ok((state, manifest))
}

async fn load_page(connection: &NatsConnection, blob: Blob) -> Result<(SnapshotPage, Blob)> {
    let envelope = get_envelope(connection, &blob).await?;
    Ok((run_blocking(move || SnapshotPage::from_envelope(&envelope)).await?, blob))
}

async fn get_envelope(connection: &NatsConnection, blob: &Blob) -> Result<Envelope> {
    let Some(bytes) = connection.get_object(StreamKind::Snapshots, &blob.name, blob.size).await? else {
        return Err(Error::malformed(format!("its object {} is missing or incomplete", blob.name)));
    };
    Ok(Envelope::from_bytes(bytes)?)
}

/// Also returns the object's compressed size.
async fn put_envelope(
    connection: &NatsConnection,
    name_prefix: String,
    envelope: Envelope,
) -> Result<(Blob, usize)> {
    connection.put_snapshot_object(format!("{name_prefix}-{}", SubjectToken::random()), envelope).await
}

/// Captures `state` immediately. The returned future stores it, trims the journal and deletes older snapshots.
/// After a failure, the manifest still lists the stored pages, so that the next snapshot reuses them.
pub fn save(
    connection: NatsConnection,
    state: &NamespaceState,
    previous_manifest: &SnapshotManifest,
) -> impl Future<Output = SnapshotManifest> + use<> {
    let page_ids: Vec<_> = state.index.iter_pages().map(|(id, _)| id).collect();
    let pages =
        page_ids.iter().filter_map(|id| Some((*id, previous_manifest.pages.get(id)?.clone()))).collect();
    let mut manifest = SnapshotManifest { pages, written_bytes: 0 };
    let changed_pages = state.build_snapshot_pages(|id| !manifest.pages.contains_key(id));
    let snapshot = CapturedState {
        position: state.journal_sequence,
        time: state.journal_time,
        head: state.build_snapshot_head(),
        page_ids,
        changed_pages,
    };
    async move {
        if let Err(error) = store_snapshot(&connection, snapshot, &mut manifest).await {
            tracing::warn!("saving a snapshot failed and will be retried: {error}");
        }
        manifest
    }
}

struct CapturedState {
    position: u64,
    time: u64,
    head: SnapshotHead,
    /// All pages, in load order.
    page_ids: Vec<PageId>,
    changed_pages: Vec<SnapshotPage>,
}

async fn store_snapshot(
    connection: &NatsConnection,
    CapturedState { position, time, head, page_ids, changed_pages }: CapturedState,
    manifest: &mut SnapshotManifest,
) -> Result<()> {
    for page in changed_pages {
        let id = page.id;
        let envelope = run_blocking(move || page.to_envelope()).await?;
        let (blob, compressed_bytes) =
            put_envelope(connection, format!("{}-{}", id.modified_sequence, id.number), envelope).await?;
        manifest.written_bytes += compressed_bytes;
        manifest.pages.insert(id, blob);
    }
    let mut envelopes = vec![run_blocking(move || head.to_envelope()).await?];
    envelopes.extend(page_ids.iter().map(|id| Envelope::new("", Body::Blob(manifest.pages[id].clone()))));
    let batch = Envelope::new("", Body::Batch(Batch { envelopes }));
    let (root, _) = put_envelope(connection, position.to_string(), batch).await?;
    manifest.written_bytes += root.size as usize;
    let total_bytes = root.size + manifest.pages.values().map(|page| page.size).sum::<u64>();

    let (pointer_sequence, previous_position) =
        get_pointer(connection).await?.map_or((0, 0), |previous| (previous.sequence, previous.position));
    if previous_position >= position {
        return Ok(());
    }
    let pointer = Envelope::new(root.name.clone(), Body::Blob(root));
    connection
        .compare_and_set(
            &connection.namespace().format_snapshot_subject(),
            pointer_sequence,
            pointer.to_bytes(),
        )
        .await?;

    // The interval between trims must exceed the load time, or a new standby would never catch up.
    let max_load_millis = total_bytes / MIN_LOAD_BYTES_PER_MILLI;
    let last_trim_time = connection.get_first_timestamp(StreamKind::Journal).await?;
    if last_trim_time.is_some_and(|trimmed_at| time < trimmed_at + max_load_millis) {
        return Ok(());
    }
    // The entry at `position` remains, and its timestamp is the next `last_trim_time`. A standby that lags
    // slightly has already been sent the deleted entries.
    connection.trim_stream(StreamKind::Journal, position).await?;
    // Another orchestrator may have written a newer object, or its own copy of a page that is in use.
    let should_keep = |name: &str, _| {
        parse_position(name).is_some_and(|object_position| object_position >= position)
            || parse_page_id(name).is_some_and(|id| manifest.pages.contains_key(&id))
    };
    connection.sweep_bucket(StreamKind::Snapshots, should_keep).await
}
