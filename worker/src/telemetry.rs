//! The worker's metrics, spans and log lines. No prompt, argument or result is included in a metric or span.

use hopwise_models::Api;
use hopwise_protocol::{
    failure_reason::FailureReason,
    trace_context::TraceParent,
    wire::{Envelope, ModelFault, ModelReply, outcome::End, task::Work},
};
use hopwise_telemetry::traces::{self, AttributeValue, Span, SpanKind};
use hopwise_tools::{CallError, CallErrorKind, Tool};
use metrics::{Gauge, Histogram, counter, gauge, histogram};
use tracing::Level;

use crate::config::NamedModel;

pub fn get_running_tasks_gauge() -> Gauge {
    gauge!("hopwise_tasks_running")
}

pub fn count_memory_suspension() {
    counter!("hopwise_memory_suspensions_total").increment(1);
}

pub struct TaskDurationMetrics {
    agent: Histogram,
    tool: Histogram,
}

impl TaskDurationMetrics {
    pub fn new(queue: &str) -> Self {
        let create_histogram =
            |kind| histogram!("hopwise_task_duration_seconds", "queue" => queue.to_owned(), "kind" => kind);
        Self { agent: create_histogram("agent"), tool: create_histogram("tool") }
    }

    pub fn get_histogram(&self, work: &Work) -> &Histogram {
        match work {
            Work::Agent(_) => &self.agent,
            Work::Tool(_) => &self.tool,
        }
    }
}

/// A started span, or `None` if tracing is disabled.
#[derive(Clone, Copy)]
pub struct TraceSpan(Option<ActiveSpan>);

#[derive(Clone, Copy)]
struct ActiveSpan {
    parent: Option<TraceParent>,
    context: TraceParent,
    start_unix_ns: u64,
}

type Attributes = Vec<(&'static str, AttributeValue)>;

impl TraceSpan {
    pub fn start_dispatch(header: &Envelope) -> Self {
        if tracing::enabled!(Level::DEBUG) {
            header.create_span().in_scope(|| tracing::debug!(attempt = header.attempt, "dispatch started"));
        }
        Self(traces::is_enabled().then(|| ActiveSpan::with_parent(TraceParent::parse(&header.traceparent))))
    }

    pub fn start_child(self) -> Self {
        Self(self.0.map(|span| ActiveSpan::with_parent(Some(span.context))))
    }

    pub fn end_dispatch(self, header: &Envelope, queue: &str, end: &End) {
        let (outcome, failure) = match end {
            End::Success(_) => ("success", None),
            End::Failure(failure) => ("failure", Some(failure)),
            End::Suspension(_) => ("suspension", None),
            End::Lost(_) => ("superseded", None),
        };
        if let Some(failure) = failure.filter(|failure| failure.reason != FailureReason::Cancelled.as_str()) {
            let (reason, attempt) = (&failure.reason, header.attempt);
            header
                .create_span()
                .in_scope(|| tracing::warn!(reason, attempt, error = failure.message, "the task failed"));
        } else if tracing::enabled!(Level::DEBUG) {
            header.create_span().in_scope(|| tracing::debug!(outcome, "dispatch finished"));
        }
        self.export_span(SpanKind::Consumer, failure.map(|failure| failure.reason.as_str()), || {
            let attributes = vec![
                ("messaging.system", "nats".into()),
                ("messaging.destination.name", queue.into()),
                ("messaging.message.id", header.message_id.as_str().into()),
                ("hopwise.run.id", header.run_id.as_str().into()),
                ("hopwise.task.id", header.task_id.as_str().into()),
                ("hopwise.attempt", u64::from(header.attempt).into()),
                ("hopwise.outcome", outcome.into()),
            ];
            (format!("process {queue}"), attributes)
        });
    }

    pub fn end_model_call(self, agent_name: &str, model: NamedModel<'_>, reply: &ModelReply) {
        let error_type = (reply.fault() != ModelFault::None)
            .then(|| reply.fault().as_str_name().trim_start_matches("MODEL_FAULT_").to_ascii_lowercase());
        self.record_model_call(agent_name, model, reply, error_type);
    }

    /// For a call that a step timeout, a deadline or a cancel interrupted.
    pub fn end_abandoned_model_call(self, agent_name: &str, model: NamedModel<'_>, estimate: &ModelReply) {
        self.record_model_call(agent_name, model, estimate, Some("abandoned".into()));
    }

    fn record_model_call(
        self,
        agent_name: &str,
        model: NamedModel<'_>,
        reply: &ModelReply,
        error_type: Option<String>,
    ) {
        // Tracing backends bill `gen_ai.usage.*`, so an upper bound uses different attributes.
        let (source, input_attribute, output_attribute) = match reply.usage_estimated() {
            true => {
                ("estimated", "hopwise.usage.estimated_input_tokens", "hopwise.usage.estimated_output_tokens")
            }
            false => ("measured", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
        };
        let get_model_name = || model.name.to_owned();
        let result = error_type.clone().unwrap_or("ok".into());
        counter!("hopwise_model_calls_total", "model" => get_model_name(), "result" => result).increment(1);
        for (direction, tokens) in [("input", reply.input_tokens), ("output", reply.output_tokens)] {
            counter!("hopwise_tokens_total", "model" => get_model_name(), "direction" => direction, "source" => source)
                .increment(tokens);
        }
        if let Some(cost) = reply.cost {
            counter!("hopwise_cost_nano_usd_total", "model" => get_model_name(), "source" => source)
                .increment(cost);
        }
        self.export_span(SpanKind::Client, error_type.as_deref(), || {
            let config = model.model.config();
            let attributes = vec![
                ("gen_ai.operation.name", "chat".into()),
                (
                    "gen_ai.provider.name",
                    if config.api == Api::Anthropic { "anthropic" } else { "openai" }.into(),
                ),
                ("gen_ai.request.model", config.model.as_str().into()),
                ("gen_ai.agent.name", agent_name.into()),
                (input_attribute, reply.input_tokens.into()),
                (output_attribute, reply.output_tokens.into()),
            ];
            (format!("chat {}", config.model), attributes)
        });
    }

    /// Awaits a tool call in a child span.
    pub async fn trace_tool_call<T>(
        self,
        tool: &Tool,
        call_id: &str,
        call: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let span = self.start_child();
        let call_result = call.await;
        let error_type = call_result.as_ref().err().map(|error| match error.kind {
            CallErrorKind::Unknown => "unknown",
            _ => "error",
        });
        let result = error_type.unwrap_or("ok");
        counter!("hopwise_tool_calls_total", "tool" => tool.name.clone(), "result" => result).increment(1);
        span.export_span(SpanKind::Internal, error_type, || {
            let attributes = vec![
                ("gen_ai.operation.name", "execute_tool".into()),
                ("gen_ai.tool.name", tool.name.as_str().into()),
                ("gen_ai.tool.call.id", call_id.into()),
            ];
            (format!("execute_tool {}", tool.name), attributes)
        });
        call_result
    }

    fn export_span(
        self,
        kind: SpanKind,
        error: Option<&str>,
        describe_span: impl FnOnce() -> (String, Attributes),
    ) {
        let Some(span) = self.0 else { return };
        let (name, attributes) = describe_span();
        traces::export_span(Span {
            name: name.into(),
            kind,
            context: span.context,
            parent: span.parent.map(|parent| parent.span_id),
            start_unix_ns: span.start_unix_ns,
            end_unix_ns: traces::get_unix_nanos(),
            attributes,
            error: error.map(str::to_owned),
        });
    }
}

impl ActiveSpan {
    fn with_parent(parent: Option<TraceParent>) -> Self {
        let context = parent.map_or_else(TraceParent::random, TraceParent::create_random_child);
        Self { parent, context, start_unix_ns: traces::get_unix_nanos() }
    }
}
