//! The headers of a published submission.

use async_nats::Message;

pub const CONTENT_TYPE_HEADER: &str = "Content-Type";
pub const MESSAGE_ID_HEADER: &str = "Nats-Msg-Id";
pub const TRACEPARENT_HEADER: &str = "traceparent";

/// Carries the id of a submission that was stored again, without triggering the server's deduplication.
pub const RESTORED_ID_HEADER: &str = "Hopwise-Message-Id";

/// Matches `name` case-insensitively, because clients differ in its case. An empty value counts as absent.
pub fn get_header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let mut headers = message.headers.iter().flat_map(|headers| headers.iter());
    let (_, values) = headers.find(|(key, _)| AsRef::<str>::as_ref(key).eq_ignore_ascii_case(name))?;
    values.first().map(|value| value.as_str()).filter(|value| !value.is_empty())
}
