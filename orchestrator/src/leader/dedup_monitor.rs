//! Restores a submission that the server deduplicates because another workflow has just used its id.
//!
//! The server's deduplication cannot be disabled or scoped by subject. A core NATS subscription still
//! receives every publish, so the leader can ensure that the conflict reaches the journal and gets a result.

use std::{collections::HashMap, mem, time::Duration};

use async_nats::{HeaderMap, Message, Subject, Subscriber};
use futures_util::StreamExt;
use hopwise_client::{NatsConnection, Result};
use tokio::time::Instant;

use super::submission_headers::{CONTENT_TYPE_HEADER, MESSAGE_ID_HEADER, RESTORED_ID_HEADER, get_header};

/// An id is tracked for one to two intervals, which is much longer than the stream's `duplicate_window`.
const ROTATION_INTERVAL: Duration = Duration::from_secs(1);

pub async fn restore_dropped_submissions(
    connection: NatsConnection,
    mut submissions: Subscriber,
) -> Result<()> {
    // The subject of the first publish of each id.
    let (mut current, mut previous) = (HashMap::<String, Subject>::new(), HashMap::new());
    let mut rotated_at = Instant::now();
    while let Some(message) = submissions.next().await {
        let Some(id) = get_header(&message, MESSAGE_ID_HEADER) else { continue };
        if rotated_at.elapsed() > ROTATION_INTERVAL {
            (previous, rotated_at) = (mem::take(&mut current), Instant::now());
        }
        let first_subject = previous.remove(id).unwrap_or_else(|| message.subject.clone());
        if *current.entry(id.into()).or_insert(first_subject) != message.subject {
            // If the server stored the original after all, the duplicate has no effect.
            let write = connection.store_message(
                &message.subject,
                Some(build_headers(&message, id)),
                message.payload.clone(),
            );
            if let Err(error) = write.await {
                tracing::warn!(
                    "failed to record the id conflict of {id:?} on {:?}: {error}",
                    &*message.subject
                );
            }
        }
    }
    Ok(())
}

fn build_headers(message: &Message, id: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(RESTORED_ID_HEADER, id);
    get_header(message, CONTENT_TYPE_HEADER)
        .into_iter()
        .for_each(|value| headers.insert(CONTENT_TYPE_HEADER, value));
    headers
}
