//! Parses a message that a queue's JetStream consumer delivered.

use async_nats::{Message, Subject};
use bytes::Bytes;
use hopwise_protocol::{
    SubjectToken, ids,
    wire::{BASE_FORMAT, Envelope},
};

use crate::executor::ReceivedTask;

pub struct Delivery {
    pub ack_subject: Subject,
    pub is_redelivery: bool,
    /// The number of undelivered messages in the queue.
    pub backlog: usize,
    /// `None` if the subject lacks a task id or dispatch number, without which no outcome can be addressed.
    pub task: Option<ReceivedTask>,
}

#[derive(Debug, PartialEq)]
pub struct AckMetadata {
    delivery_count: u64,
    backlog: usize,
}

impl Delivery {
    pub fn from_message(message: Message) -> Option<Self> {
        let ack_subject = message.reply?;
        let AckMetadata { delivery_count, backlog } = parse_ack_subject(&ack_subject)?;
        let task = parse_task(&message.subject, message.payload);
        Some(Self { ack_subject, is_redelivery: delivery_count > 1, backlog, task })
    }
}

/// Returns `<queue>` of `<namespace>.task.<queue>.<task id>.<dispatch number>`.
pub fn parse_queue_name(subject: &str) -> &str {
    subject.split('.').nth(2).unwrap_or_default()
}

fn parse_task(subject: &str, payload: Bytes) -> Option<ReceivedTask> {
    let mut tokens = subject.splitn(5, '.').skip(3);
    let task_id: SubjectToken = tokens.next()?.parse().ok()?;
    let dispatch_number = tokens.next()?.parse().ok()?;
    let (envelope, decode_error) = match Envelope::from_bytes(payload.clone()) {
        Ok(envelope) => (envelope, None),
        Err(error) => (build_placeholder_header(&task_id, dispatch_number, payload), Some(error.into())),
    };
    Some(ReceivedTask { task_id, dispatch_number, envelope, decode_error })
}

/// A header for an undecodable task. It keeps any protobuf fields in `payload`, such as the `run_id` of a
/// newer format.
fn build_placeholder_header(task_id: &SubjectToken, dispatch_number: u32, payload: Bytes) -> Envelope {
    let decoded_fields = <Envelope as prost::Message>::decode(payload).unwrap_or_default();
    let task_uuid = task_id.parse().unwrap_or_else(|_| ids::derive_uuid(ids::ROOT_UUID, task_id));
    let message_id = SubjectToken::from(ids::derive_dispatch_id(task_uuid, dispatch_number)).to_string();
    Envelope { format: BASE_FORMAT, message_id, task_id: task_id.to_string(), body: None, ..decoded_fields }
}

/// Parses `$JS.ACK.<stream>.<consumer>.<delivery count>.<stream sequence>.<consumer sequence>.<time>.<backlog>`,
/// or the longer form with a domain and an account before the stream.
pub fn parse_ack_subject(subject: &str) -> Option<AckMetadata> {
    let tokens = subject.strip_prefix("$JS.ACK.")?.split('.');
    let mut numbers = tokens.clone().skip(if tokens.count() > 7 { 4 } else { 2 });
    Some(AckMetadata {
        delivery_count: numbers.next()?.parse().ok()?,
        backlog: numbers.nth(3)?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_ack_subjects_are_parsed() {
        for (subject, expected) in [
            ("$JS.ACK.ns_TASKS.7.2.50.60.1700000000.9", Some((2, 9))),
            ("$JS.ACK._.hash.ns_TASKS.web.1.50.60.1700000000.3", Some((1, 3))),
            ("$JS.ACK.hub.hash.ns_TASKS.web.1.50.60.1700000000.3.extra", Some((1, 3))),
            ("ns.journal.control", None),
        ] {
            let expected = expected.map(|(delivery_count, backlog)| AckMetadata { delivery_count, backlog });
            assert_eq!(parse_ack_subject(subject), expected, "{subject}");
        }
    }
}
