//! Pauses the intake while storage is nearly full.
//!
//! Waiting submissions and their blobs are not counted. Only admission frees them, so a backlog that
//! counted would block itself. Admission moves their bytes into the runs' history, so a backlog's whole size
//! is exempt until its last submission is admitted.

use std::{collections::VecDeque, fmt, path::Path};

use async_nats::jetstream::object_store::ObjectInfo;
use bytes::Bytes;
use futures_util::StreamExt;
use hopwise_client::{BlobName, Error, NatsConnection, Result, get_stored_size};
use hopwise_core::run::to_millis;
use hopwise_protocol::StreamKind;
use metrics::gauge;
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use crate::options::Options;

/// The intake pauses at this fraction of the storage limit, which reserves the rest for open runs.
const MAX_STORAGE_FRACTION: f64 = 0.8;

/// The fraction of a disk that nats-server uses by default.
const MAX_DISK_FRACTION: f64 = 0.75;

/// Free space that is never counted, so that even a small store pauses before other files fill its disk.
const DISK_RESERVE_BYTES: u64 = 256 << 20;

/// The leader's latest measurement.
#[derive(Clone, Copy, Default)]
pub struct StorageUsage {
    /// Of the whole account, with every replica.
    pub used_bytes: u64,
    /// The part of `used_bytes` that is exempt as a backlog. It is measured only above the threshold.
    pub backlog_bytes: u64,
    pub limit_bytes: Option<u64>,
}

impl StorageUsage {
    pub fn has_capacity(&self) -> bool {
        let counted_bytes = self.used_bytes.saturating_sub(self.backlog_bytes);
        self.limit_bytes.is_none_or(|limit| (counted_bytes as f64) < limit as f64 * MAX_STORAGE_FRACTION)
    }
}

impl fmt::Display for StorageUsage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used_mib = self.used_bytes >> 20;
        match self.limit_bytes.map(|bytes| bytes >> 20) {
            None => formatter.write_str(
                "no storage limit is set, so runs are admitted until the disk is full; set \
                 HOPWISE_MAX_STORAGE_MIB or HOPWISE_STORE_DIRECTORY for the orchestrator",
            ),
            Some(limit_mib) if self.has_capacity() => {
                write!(formatter, "{used_mib} MiB of the {limit_mib} MiB limit are used")
            }
            Some(limit_mib) => write!(
                formatter,
                "storage is nearly full ({used_mib} MiB of the {limit_mib} MiB limit), so submissions wait; \
                 free disk space, raise HOPWISE_MAX_STORAGE_MIB if it is set, or shorten HOPWISE_RETENTION"
            ),
        }
    }
}

/// Requests the usage from the leader. Fails if no leader of this version replies.
pub async fn fetch_storage_usage(connection: &NatsConnection) -> Result<StorageUsage> {
    let subject = connection.namespace().format_storage_usage_subject();
    let reply = connection.send_request(subject, Bytes::new()).await?;
    let (used_bytes, backlog_bytes, limit_bytes) =
        serde_json::from_slice(&reply.payload).map_err(Error::malformed)?;
    Ok(StorageUsage { used_bytes, backlog_bytes, limit_bytes })
}

/// Updates `capacity_sender` from the storage usage, and answers [`fetch_storage_usage`].
pub async fn monitor_storage(
    connection: &NatsConnection,
    options: &Options,
    capacity_sender: watch::Sender<bool>,
) -> Result<()> {
    let subject = connection.namespace().format_storage_usage_subject();
    let mut requests = connection.client().subscribe(subject).await.map_err(Error::unavailable)?;
    let (usage_sender, mut latest_usage) = watch::channel(StorageUsage::default());
    let update_usage = async {
        let mut backlog = Backlog::default();
        loop {
            match measure_usage(connection, options, &mut backlog).await {
                Ok(usage) => {
                    gauge!("hopwise_storage_used_bytes").set(usage.used_bytes as f64);
                    gauge!("hopwise_storage_limit_bytes").set(usage.limit_bytes.unwrap_or(0) as f64);
                    if usage_sender.send_replace(usage).has_capacity() && !usage.has_capacity() {
                        tracing::error!("{usage}");
                    }
                }
                Err(error) => tracing::debug!("failed to measure the storage usage: {error}"),
            }
            capacity_sender.send_replace(usage_sender.borrow().has_capacity());
            sleep(options.timing.intake_maintenance_interval).await;
        }
    };
    let answer_requests = async {
        let _ = latest_usage.changed().await;
        while let Some(request) = requests.next().await {
            let StorageUsage { used_bytes, backlog_bytes, limit_bytes } = *latest_usage.borrow();
            if let Some(reply) = request.reply.filter(|reply| !connection.namespace().is_reserved(reply)) {
                let payload = json!([used_bytes, backlog_bytes, limit_bytes]).to_string();
                let _ = connection.client().publish(reply, payload.into()).await;
            }
        }
    };
    tokio::select! {
        () = update_usage => Ok(()),
        () = answer_requests => Ok(()),
    }
}

async fn measure_usage(
    connection: &NatsConnection,
    options: &Options,
    backlog: &mut Backlog,
) -> Result<StorageUsage> {
    let account = connection.call_api(connection.jetstream().query_account()).await?;
    let configured_limit = options
        .max_storage_mib
        .map(|mib| mib.saturating_mul(1 << 20))
        .or(account.limits.max_storage.and_then(|limit| limit.try_into().ok()));
    let available_bytes = options.store_directory.as_deref().and_then(|path| read_available_bytes(path).ok());
    let disk_limit = available_bytes.map(|bytes| compute_disk_limit(account.storage, bytes));
    let limit_bytes = configured_limit.into_iter().chain(disk_limit).min();
    let mut usage = StorageUsage { used_bytes: account.storage, backlog_bytes: 0, limit_bytes };
    if usage.has_capacity() {
        *backlog = Backlog::default();
    } else {
        let margin_millis = to_millis(options.timing.retention_margin);
        usage.backlog_bytes = backlog.measure_bytes(connection, margin_millis).await?;
    }
    Ok(usage)
}

/// The free space that an unprivileged process may use on the filesystem of `directory`.
pub fn read_available_bytes(directory: &Path) -> std::io::Result<u64> {
    let statistics = rustix::fs::statvfs(directory)?;
    Ok(statistics.f_bavail.saturating_mul(statistics.f_frsize))
}

fn compute_disk_limit(used_bytes: u64, available_bytes: u64) -> u64 {
    let usable_bytes = used_bytes.saturating_add(available_bytes).saturating_sub(DISK_RESERVE_BYTES);
    (usable_bytes as f64 * MAX_DISK_FRACTION) as u64
}

/// The submitters' blobs that retention must keep while the submission stream is not trimmed.
#[derive(Default)]
struct Backlog {
    /// The sequence of each blob's metadata and the blob's size, in ascending order of sequence.
    blobs: VecDeque<(u64, u64)>,
    /// The first sequence of the blob stream that has not been scanned.
    next_sequence: u64,
    /// The backlog's largest size, and the last submission that it had then.
    peak_bytes: u64,
    peak_sequence: u64,
}

impl Backlog {
    /// Measures the submission stream and these blobs, with every replica, and returns `peak_bytes`.
    async fn measure_bytes(&mut self, connection: &NatsConnection, margin_millis: u64) -> Result<u64> {
        let submissions = connection.get_stream_info(StreamKind::Submissions).await?;
        let Some(first_time) = connection.get_first_timestamp(StreamKind::Submissions).await? else {
            return Ok(0);
        };
        let start_time = first_time.saturating_sub(margin_millis);
        let start_sequence = connection.find_sequence_at(StreamKind::Blobs, start_time).await?.unwrap_or(1);
        self.blobs.retain(|&(sequence, _)| sequence >= start_sequence);
        self.next_sequence = self.next_sequence.max(start_sequence);
        let filter = format!("$O.{}.M.>", connection.namespace().format_store_name(StreamKind::Blobs));
        while let Some(message) =
            connection.get_next_message(StreamKind::Blobs, &filter, self.next_sequence).await?
        {
            self.next_sequence = message.sequence + 1;
            let object = serde_json::from_slice::<ObjectInfo>(&message.payload).ok();
            if let Some(object) = object.filter(|object| is_submitter_blob(&object.name)) {
                self.blobs.push_back((message.sequence, get_stored_size(&object)));
            }
        }
        // A submitter writes the metadata, so its sizes can exceed what is stored.
        let stored_bytes = connection.get_stream_info(StreamKind::Blobs).await?.state.bytes;
        let blob_bytes = self.blobs.iter().fold(0_u64, |total, &(_, size)| total.saturating_add(size));
        let bytes =
            (submissions.state.bytes + blob_bytes.min(stored_bytes)) * submissions.config.num_replicas as u64;
        // The stream keeps the last admitted submission, so this sequence is first only once it is admitted.
        if bytes >= self.peak_bytes || submissions.state.first_sequence >= self.peak_sequence {
            (self.peak_bytes, self.peak_sequence) = (bytes, submissions.state.last_sequence);
        }
        Ok(self.peak_bytes)
    }
}

/// A submitter that does not use `hopwise` can choose any name.
fn is_submitter_blob(name: &str) -> bool {
    name.parse::<BlobName>().ok().is_none_or(|name| &*name.kind == "submit")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_disk_limit_pauses_the_intake_before_the_disk_is_full() {
        for (used_mib, available_mib, expected) in
            [(0, 1000, true), (5000, 5000, true), (6000, 4000, false), (1, 200, false), (0, 0, false)]
        {
            let limit_bytes = Some(compute_disk_limit(used_mib << 20, available_mib << 20));
            let usage = StorageUsage { used_bytes: used_mib << 20, backlog_bytes: 0, limit_bytes };
            assert_eq!(usage.has_capacity(), expected, "{used_mib} MiB used, {available_mib} MiB available");
        }
    }
}
