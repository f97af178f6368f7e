//! Logs, metrics and spans for the core's effects. Only the leader reports them, and never for the
//! entries that it applies while catching up.

use hopwise_client::get_unix_millis;
use hopwise_core::{
    namespace::{DispatchKey, NamespaceState, OutboxMessage},
    run::{NodeId, Run},
};
use hopwise_protocol::{SubjectToken, trace_context::TraceParent, views::RunResult};
use hopwise_telemetry::traces::{self, Span, SpanKind};
use metrics::{counter, gauge, histogram};

use super::dispatch::Dispatcher;

pub fn record_leadership(is_leader: bool) {
    gauge!("hopwise_orchestrator_active").set(u8::from(is_leader));
}

pub fn update_gauges(state: &NamespaceState, dispatcher: &Dispatcher) {
    gauge!("hopwise_runs_open").set(state.open_run_count as f64);
    let usage = state.get_memory_usage();
    gauge!("hopwise_runs_in_memory").set(state.runs.len() as f64);
    gauge!("hopwise_state_bytes").set((usage.resident_bytes + usage.index_bytes) as f64);
    gauge!("hopwise_dead_letters").set(state.shared.dead_letters.len() as f64);
    for queue in dispatcher.list_queue_views() {
        let age_millis =
            queue.oldest_dispatch_at.map_or(0, |oldest| get_unix_millis().saturating_sub(oldest));
        gauge!("hopwise_queue_backlog", "queue" => queue.id.to_string()).set(queue.backlog as f64);
        gauge!("hopwise_queue_oldest_task_age_seconds", "queue" => queue.id.to_string())
            .set(age_millis as f64 / 1000.0);
    }
}

pub fn record_retry(key: &DispatchKey, state: &NamespaceState) {
    counter!("hopwise_retries_total", "queue" => key.queue.to_string()).increment(1);
    let Some(run) = state.runs.get(&key.run_id) else { return };
    let task_node =
        run.nodes.iter().rposition(|node| node.get_task().is_some_and(|task| task.id == key.task_id));
    if let Some(node) = task_node {
        let _span = create_log_span(run, Some(node)).entered();
        tracing::info!("step `{}` failed, and will be retried", run[node].path);
    }
}

pub fn record_outbox_message(outbox_id: u64, state: &NamespaceState) {
    match state.shared.outbox.get(&outbox_id) {
        Some(OutboxMessage::Result(result)) => {
            if let Some(run) = state.runs.get(&result.run) {
                record_run_end(run, result);
            }
        }
        Some(OutboxMessage::StoreDeadLetter { id, .. }) => {
            let Some(dead_letter) = state.shared.dead_letters.get(id) else { return };
            let run = dead_letter.view.run.as_ref().and_then(|run_id| state.runs.get(run_id));
            let _span = run.map(|run| create_log_span(run, dead_letter.target.get_node()).entered());
            tracing::warn!("dead letter {id}, {}: {}", dead_letter.view.reason, dead_letter.view.message);
        }
        _ => {}
    }
}

/// Creates a span that adds the run's id to log lines and, if `node` is a task, the ids of its latest dispatch.
fn create_log_span(run: &Run, node: Option<NodeId>) -> tracing::Span {
    let task = node.and_then(|node| run.nodes.get(node)?.get_task());
    let dispatch_id = task.map(|task| task.derive_message_id(task.get_dispatch_number()));
    tracing::error_span!(
        "message",
        run_id = &*run.identity.id,
        task_id = task.map(|task| SubjectToken::from(task.id)).as_deref().unwrap_or_default(),
        message_id = dispatch_id.as_deref().unwrap_or(&run.identity.message_id),
        hop_count = task.map_or(run.hop_count, |task| task.hop_count)
    )
}

fn record_run_end(run: &Run, result: &RunResult) {
    let status = result.status.as_str();
    let (started_at, ended_at) = (run.identity.started_at, run.ended_at.unwrap_or_else(get_unix_millis));
    create_log_span(run, None).in_scope(|| {
        tracing::info!(workflow = &*result.workflow, status, reason = result.reason, "run ended")
    });
    // A rejected submission can name any workflow, which would make the label's cardinality unbounded.
    let workflow = if run.nodes.is_empty() { SubjectToken::unknown() } else { result.workflow.clone() };
    counter!("hopwise_runs_total", "workflow" => workflow.to_string(), "status" => status).increment(1);
    histogram!("hopwise_run_duration_seconds", "workflow" => workflow.to_string())
        .record((ended_at - started_at) as f64 / 1000.0);
    if traces::is_enabled() {
        traces::export_span(Span {
            name: format!("invoke_workflow {workflow}").into(),
            kind: SpanKind::Consumer,
            context: run.derive_trace_context(),
            parent: TraceParent::parse(&run.identity.traceparent).map(|publisher| publisher.span_id),
            start_unix_ns: started_at * 1_000_000,
            end_unix_ns: ended_at * 1_000_000,
            attributes: vec![
                ("gen_ai.operation.name", "invoke_workflow".into()),
                ("gen_ai.workflow.name", workflow.to_string().into()),
                ("hopwise.run.id", result.run.to_string().into()),
                ("hopwise.run.status", status.into()),
            ],
            error: result.reason.clone(),
        });
    }
}
