//! OpenTelemetry traces over OTLP/HTTP, enabled by `OTEL_EXPORTER_OTLP_ENDPOINT`.
//!
//! Callers export finished spans with explicit ids and timestamps instead of using the SDK's tracer,
//! because a run's span can outlive the process that started it.

mod exporter;
mod settings;
mod span;

use std::sync::OnceLock;
use std::time::UNIX_EPOCH;

use exporter::Exporter;
pub use opentelemetry::trace::SpanKind;
use settings::Settings;
pub use span::{AttributeValue, Span};

static EXPORTER: OnceLock<Exporter> = OnceLock::new();

/// Starts the exporter if the standard environment variables enable it. Requires a Tokio runtime.
///
/// Invalid settings are logged and disable traces, so telemetry never stops the program.
pub fn start_exporter(service_name: &str) {
    let settings = Settings::from_variables(service_name, |name| std::env::var(name).ok());
    match settings.and_then(|settings| settings.map(Exporter::start).transpose()) {
        Ok(Some(exporter)) => drop(EXPORTER.set(exporter)),
        Ok(None) => {}
        Err(error) => tracing::error!("traces are disabled: {error:#}"),
    }
}

/// Callers check this first, to avoid building a [`Span`] while traces are disabled.
pub fn is_enabled() -> bool {
    EXPORTER.get().is_some()
}

/// Enqueues `span` without blocking. It is dropped if its trace is not sampled or the queue is full.
pub fn export_span(span: Span) {
    if let Some(exporter) = EXPORTER.get() {
        exporter.enqueue_span(span);
    }
}

/// Sends the queued spans, waiting at most the export timeout. Call it before exiting.
pub async fn flush_spans() {
    if let Some(exporter) = EXPORTER.get() {
        exporter.flush().await;
    }
}

/// The local time in nanoseconds since the Unix epoch.
pub fn get_unix_nanos() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as u64)
}

/// `reqwest` panics without a default rustls crypto provider.
pub(crate) fn install_crypto_provider() {
    // An error means that a provider is already installed.
    #[allow(deprecated, reason = "ring is the provider that the NATS client already links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
