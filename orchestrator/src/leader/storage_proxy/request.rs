//! Parses a role's request. The forwarded request is built only from the parsed fields, so the server never
//! receives an unchecked field.

use std::time::Duration;

use async_nats::jetstream::object_store::ObjectInfo;
use bytes::Bytes;
use hopwise_client::{ChunkHash, Manifest, decode_object_name};
use hopwise_protocol::{
    Namespace, StreamKind, SubjectToken,
    wire::{Body, Envelope},
};
use serde::{Deserialize, Serialize};

/// A literal subject of the checkpoint stream or the blob bucket.
#[derive(Debug, PartialEq)]
pub enum Resource {
    CheckpointLog { queue: SubjectToken },
    Metadata { name: String },
    Chunks { nuid: SubjectToken },
    SharedChunk { hash: ChunkHash },
    SweepMarker,
    Prefetch,
}

impl Resource {
    fn parse(namespace: &Namespace, kind: StreamKind, subject: &str) -> Option<Self> {
        let tokens: Vec<_> = subject.split('.').collect();
        let is_bucket =
            |bucket: &str| kind == StreamKind::Blobs && bucket == namespace.format_store_name(kind);
        match tokens[..] {
            [prefix, "turns", queue, task]
                if kind == StreamKind::Checkpoints && prefix == namespace.to_string() =>
            {
                task.parse::<SubjectToken>().ok()?;
                Some(Self::CheckpointLog { queue: queue.parse().ok()? })
            }
            ["$O", bucket, "M", name] if is_bucket(bucket) => {
                Some(Self::Metadata { name: decode_object_name(name)? })
            }
            ["$O", bucket, "C", nuid] if is_bucket(bucket) => Some(Self::Chunks { nuid: nuid.parse().ok()? }),
            ["$O", bucket, "C", "blake3", token] if is_bucket(bucket) => {
                // Uppercase digits would name a second subject, which no sweep deletes.
                let hash = token.parse::<ChunkHash>().ok().filter(|hash| hash.to_hex().as_str() == token)?;
                Some(Self::SharedChunk { hash })
            }
            ["$O", bucket, "C", "sweep", "marker"] if is_bucket(bucket) => Some(Self::SweepMarker),
            ["$O", bucket, "PREFETCH"] if is_bucket(bucket) => Some(Self::Prefetch),
            _ => None,
        }
    }
}

#[derive(Deserialize, Serialize)]
pub struct MessageQuery {
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_by_subj: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_by_subj: Option<String>,
}

/// The settings of an ordered consumer that a client may choose. The proxy sets the others.
#[derive(Deserialize, Serialize)]
pub struct ConsumerConfig {
    pub deliver_subject: String,
    filter_subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliver_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    opt_start_seq: Option<u64>,
    #[serde(default)]
    flow_control: bool,
    #[serde(default)]
    idle_heartbeat: u64,
}

impl ConsumerConfig {
    pub fn to_request(&self, stream_name: &str) -> serde_json::Value {
        const INACTIVE_THRESHOLD: Duration = Duration::from_secs(30);
        let mut config = serde_json::json!(self);
        config["ack_policy"] = "none".into();
        config["num_replicas"] = 1.into();
        config["mem_storage"] = true.into();
        config["inactive_threshold"] = (INACTIVE_THRESHOLD.as_nanos() as u64).into();
        serde_json::json!({ "stream_name": stream_name, "config": config })
    }
}

pub enum Request {
    GetBucketInfo,
    GetMessage {
        kind: StreamKind,
        resource: Resource,
        query: MessageQuery,
    },
    ConsumeChunks {
        nuid: SubjectToken,
        config: ConsumerConfig,
    },
    PutChunk {
        nuid: SubjectToken,
    },
    PutSharedChunk {
        hash: ChunkHash,
    },
    /// A manifest has no `nuid`.
    PutMetadata {
        name: String,
        nuid: Option<SubjectToken>,
    },
    Prefetch {
        name: String,
    },
}

impl Request {
    /// `subject` is the one that the client published to. `None` for a request that no role may make.
    pub fn parse(namespace: &Namespace, subject: &str, payload: &Bytes) -> Option<Self> {
        let Some(operation) = subject.strip_prefix("$JS.API.") else {
            return Self::parse_write(namespace, subject, payload);
        };
        let find_stream_kind = |name: &str| {
            [StreamKind::Checkpoints, StreamKind::Blobs]
                .into_iter()
                .find(|&kind| namespace.format_stream_name(kind) == name)
        };
        match operation.split('.').collect::<Vec<_>>()[..] {
            ["STREAM", "INFO", stream] if find_stream_kind(stream)? == StreamKind::Blobs => {
                Some(Self::GetBucketInfo)
            }
            ["STREAM", "MSG", "GET", stream] => {
                let (kind, query) =
                    (find_stream_kind(stream)?, serde_json::from_slice::<MessageQuery>(payload).ok()?);
                let subject = match (&query.last_by_subj, &query.next_by_subj, query.seq) {
                    (Some(subject), None, None | Some(0)) | (None, Some(subject), _) => subject,
                    _ => return None,
                };
                Some(Self::GetMessage { kind, resource: Resource::parse(namespace, kind, subject)?, query })
            }
            ["CONSUMER", "CREATE", stream, ..] => {
                #[derive(Deserialize)]
                struct Body {
                    config: ConsumerConfig,
                }
                let Body { config } = serde_json::from_slice(payload).ok()?;
                match Resource::parse(namespace, find_stream_kind(stream)?, &config.filter_subject)? {
                    Resource::Chunks { nuid } => Some(Self::ConsumeChunks { nuid, config }),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn parse_write(namespace: &Namespace, subject: &str, payload: &Bytes) -> Option<Self> {
        match Resource::parse(namespace, StreamKind::Blobs, subject)? {
            Resource::Chunks { nuid } => Some(Self::PutChunk { nuid }),
            Resource::Metadata { name } => {
                // Retention reads the name from the metadata, so it must match the subject.
                let info =
                    serde_json::from_slice::<ObjectInfo>(payload).ok().filter(|info| info.name == name)?;
                let nuid = match Manifest::from_object_info(&info) {
                    Some(_) => None,
                    None => Some(info.nuid.parse().ok()?),
                };
                Some(Self::PutMetadata { name, nuid })
            }
            Resource::SharedChunk { hash } => Some(Self::PutSharedChunk { hash }),
            Resource::Prefetch => match Envelope::from_bytes(payload.clone()).ok()?.body? {
                Body::Blob(blob) => Some(Self::Prefetch { name: blob.name }),
                _ => None,
            },
            Resource::CheckpointLog { .. } | Resource::SweepMarker => None,
        }
    }
}
