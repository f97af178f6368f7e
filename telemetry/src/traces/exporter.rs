//! Exports spans in batches from a bounded queue, so a slow receiver never blocks the caller.
//!
//! The SDK's batch processor is not used, because it does not expose its count of dropped spans.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::Span;
use super::settings::Settings;

/// Bounds the queue to a few megabytes.
const MAX_QUEUED_SPANS: usize = 8192;
const MAX_BATCH_SPANS: usize = 512;
/// The time from a batch's first span until the batch is sent, unless it fills earlier.
const MAX_BATCH_DELAY: Duration = Duration::from_secs(1);

enum ExportRequest {
    Span(Span),
    /// The sender is notified once all earlier spans are exported.
    Flush(oneshot::Sender<()>),
}

pub(super) struct Exporter {
    queue: mpsc::Sender<ExportRequest>,
    dropped_count: Arc<AtomicUsize>,
    flush_timeout: Duration,
}

impl Exporter {
    pub fn start(settings: Settings) -> Result<Self> {
        super::install_crypto_provider();
        // The library's error is discarded, because it may quote a URL that contains a key.
        let mut otlp_exporter = SpanExporter::builder()
            .with_http()
            .with_endpoint(settings.url)
            .with_timeout(settings.timeout)
            .build()
            .map_err(|_| {
                anyhow!(
                    "cannot create the OTLP exporter; check OTEL_EXPORTER_OTLP_ENDPOINT, and that \
                     OTEL_EXPORTER_OTLP_COMPRESSION is gzip or unset"
                )
            })?;
        let attributes =
            settings.resource_attributes.into_iter().map(|(key, value)| KeyValue::new(key, value));
        otlp_exporter.set_resource(&Resource::builder_empty().with_attributes(attributes).build());

        let (queue, requests) = mpsc::channel(MAX_QUEUED_SPANS);
        let exporter = Self { queue, dropped_count: Arc::default(), flush_timeout: settings.timeout };
        tokio::spawn(export_batches(otlp_exporter, requests, exporter.dropped_count.clone()));
        Ok(exporter)
    }

    pub fn enqueue_span(&self, span: Span) {
        if span.context.sampled && self.queue.try_send(ExportRequest::Span(span)).is_err() {
            self.dropped_count.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub async fn flush(&self) {
        let (sender, receiver) = oneshot::channel();
        let flush =
            async { self.queue.send(ExportRequest::Flush(sender)).await.is_ok() && receiver.await.is_ok() };
        if timeout(self.flush_timeout, flush).await != Ok(true) {
            tracing::warn!("the remaining spans were not exported within {:?}", self.flush_timeout);
        }
    }
}

async fn export_batches(
    otlp_exporter: SpanExporter,
    mut requests: mpsc::Receiver<ExportRequest>,
    dropped_count: Arc<AtomicUsize>,
) {
    let mut was_dropping = false;
    while let Some(first_request) = requests.recv().await {
        let (spans, flush_sender) = collect_batch(first_request, &mut requests).await;
        if !spans.is_empty() {
            let span_count = spans.len();
            let error = otlp_exporter.export(spans).await.err();
            let failed_count = if error.is_some() { span_count } else { 0 };
            let lost_count = dropped_count.swap(0, Ordering::Relaxed) + failed_count;
            metrics::counter!("hopwise_spans_dropped_total").increment(lost_count as u64);
            // Logs once per outage, so that an unavailable receiver does not flood the log.
            match error {
                _ if was_dropping || lost_count == 0 => {}
                Some(error) => tracing::warn!("dropping spans: {error}"),
                None => tracing::warn!("dropping spans: the trace receiver is too slow"),
            }
            was_dropping = lost_count > 0;
        }
        if let Some(sender) = flush_sender {
            let _ = sender.send(());
        }
    }
}

/// Collects spans until there are `MAX_BATCH_SPANS`, `MAX_BATCH_DELAY` has elapsed, or a flush is requested.
async fn collect_batch(
    mut request: ExportRequest,
    requests: &mut mpsc::Receiver<ExportRequest>,
) -> (Vec<SpanData>, Option<oneshot::Sender<()>>) {
    let deadline = Instant::now() + MAX_BATCH_DELAY;
    let mut spans = Vec::new();
    loop {
        match request {
            ExportRequest::Span(span) => spans.push(span.into()),
            ExportRequest::Flush(sender) => return (spans, Some(sender)),
        }
        if spans.len() == MAX_BATCH_SPANS {
            return (spans, None);
        }
        let Ok(Some(next_request)) = timeout_at(deadline, requests.recv()).await else {
            return (spans, None);
        };
        request = next_request;
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Bytes;
    use axum::routing::post;
    use hopwise_protocol::trace_context::TraceParent;
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    use prost::Message;

    use super::*;
    use crate::traces::SpanKind;

    fn create_span(index: usize, sampled: bool) -> Span {
        Span {
            name: index.to_string().into(),
            kind: SpanKind::Internal,
            context: TraceParent { sampled, ..TraceParent::random() },
            parent: None,
            start_unix_ns: 1,
            end_unix_ns: 2,
            attributes: vec![("index", 1.into())],
            error: None,
        }
    }

    #[tokio::test]
    async fn flush_exports_sampled_spans_up_to_the_queue_capacity() -> Result<()> {
        let (sender, mut requests) = mpsc::unbounded_channel();
        let handler =
            async move |body: Bytes| sender.send(ExportTraceServiceRequest::decode(body).unwrap()).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/v1/traces", post(handler))).into_future(),
        );
        let settings = Settings::from_variables("test", |name| {
            (name == "OTEL_EXPORTER_OTLP_ENDPOINT").then(|| endpoint.clone())
        });
        let exporter = Exporter::start(settings?.unwrap())?;

        // The runtime is single-threaded, so nothing is sent before the flush and the queue overflows.
        exporter.enqueue_span(create_span(usize::MAX, false));
        (0..MAX_QUEUED_SPANS + 10).for_each(|index| exporter.enqueue_span(create_span(index, true)));
        exporter.flush().await;
        exporter.enqueue_span(create_span(MAX_QUEUED_SPANS, true));
        exporter.flush().await;

        let mut names = Vec::new();
        while let Ok(request) = requests.try_recv() {
            let spans = &request.resource_spans[0].scope_spans[0].spans;
            assert!(spans.len() <= MAX_BATCH_SPANS);
            names.extend(spans.iter().map(|span| span.name.clone()));
        }
        assert_eq!(names, (0..=MAX_QUEUED_SPANS).map(|index| index.to_string()).collect::<Vec<_>>());
        Ok(())
    }
}
