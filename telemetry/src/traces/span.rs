//! A finished span, and its conversion to the OpenTelemetry SDK's type.

use std::borrow::Cow;
use std::time::{Duration, UNIX_EPOCH};

use hopwise_protocol::trace_context::{SpanId, TraceParent};
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::SpanData;

#[derive(Clone, Debug)]
pub struct Span {
    pub name: Cow<'static, str>,
    pub kind: SpanKind,
    /// This span's own trace id and span id.
    pub context: TraceParent,
    pub parent: Option<SpanId>,
    pub start_unix_ns: u64,
    pub end_unix_ns: u64,
    /// For example `("gen_ai.usage.input_tokens", 12.into())`. Must not contain a prompt or a secret.
    pub attributes: Vec<(&'static str, AttributeValue)>,
    /// A reason code, such as `timeout`. It sets the span's error status and its `error.type` attribute.
    pub error: Option<String>,
}

/// An attribute value. Unlike `opentelemetry::Value`, it converts from a borrowed `str` and from `u64`.
#[derive(Clone, Debug)]
pub struct AttributeValue(opentelemetry::Value);

macro_rules! impl_from {
    ($($source:ty => $convert:expr),* $(,)?) => {$(
        impl From<$source> for AttributeValue {
            fn from(value: $source) -> Self {
                Self($convert(value).into())
            }
        }
    )*};
}

impl_from! {
    &str => String::from,
    String => String::from,
    bool => bool::from,
    f64 => f64::from,
    i32 => i64::from,
    u32 => i64::from,
    i64 => i64::from,
    u64 => |value| i64::try_from(value).unwrap_or(i64::MAX),
}

impl From<Span> for SpanData {
    fn from(span: Span) -> Self {
        let error_type = span.error.as_deref().map(|reason| ("error.type", reason.into()));
        let attributes = span.attributes.into_iter().chain(error_type);
        Self {
            span_context: SpanContext::new(
                opentelemetry::TraceId::from_bytes(span.context.trace_id),
                opentelemetry::SpanId::from_bytes(span.context.span_id),
                TraceFlags::default().with_sampled(span.context.sampled),
                false,
                TraceState::NONE,
            ),
            parent_span_id: opentelemetry::SpanId::from_bytes(span.parent.unwrap_or_default()),
            parent_span_is_remote: span.kind == SpanKind::Consumer,
            span_kind: span.kind,
            name: span.name,
            start_time: UNIX_EPOCH + Duration::from_nanos(span.start_unix_ns),
            end_time: UNIX_EPOCH + Duration::from_nanos(span.end_unix_ns),
            attributes: attributes.map(|(key, value)| KeyValue::new(key, value.0)).collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: span.error.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("hopwise").build(),
        }
    }
}
