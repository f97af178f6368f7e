//! The view of a task and its dispatches.

use hopwise_protocol::views::{DispatchView, RunQuery, TaskView};
use hopwise_workflow::meter;

use crate::{
    namespace::Catalog,
    run::{Json, NodeId, Run},
};

/// The work that one view may spend on rendering released inputs again, which suffices for about 16 MiB.
pub const MAX_RENDER_UNITS: u64 = 4_000_000;

/// Returns `None` if `node_id` is not a task. Once the meter's total exceeds `max_meter_total`, a released
/// input is omitted unless `query` names the task.
pub fn build_task_view(
    run: &Run,
    node_id: NodeId,
    query: &RunQuery,
    catalog: &Catalog,
    max_meter_total: u64,
) -> Option<TaskView> {
    let node = &run[node_id];
    let task = node.get_task()?;
    let may_render = meter::get_total() <= max_meter_total || query.path.as_ref() == Some(&node.path);
    let input = query.include_values.then(|| run.load_task_input(node_id, catalog, may_render)).flatten();
    let dispatches = (1..).zip(&task.dispatches).map(|(record_count, dispatch)| {
        let number = task.count_dispatches(record_count);
        let end = dispatch.end.as_ref();
        DispatchView {
            number,
            message_id: task.derive_message_id(number).to_string(),
            causation_id: run.derive_causation_id(task, number),
            attempt: dispatch.attempt,
            sent_at: dispatch.sent_at,
            started_at: end.map(|end| end.started_at).filter(|&started_at| started_at > 0),
            ended_at: end.map(|end| end.ended_at),
            worker: end.map(|end| end.worker.clone()).filter(|worker| !worker.is_empty()),
            outcome: end.map(|end| Json::encode(&end.exit).to_plain_text()),
            error: end.and_then(|end| end.error.clone()),
        }
    });
    Some(TaskView {
        id: task.id.into(),
        path: node.path.clone(),
        queue: task.queue.clone(),
        name: task.get_name().into(),
        model: task.get_model(run.get_scope_workflow(node.scope, catalog)).map(str::to_owned),
        role: task.role,
        hop_count: task.hop_count,
        attempt_count: task.attempt,
        input: input.as_ref().map(Json::to_raw),
        has_checkpoints: task.may_have_checkpoints(),
        tool_errors: task.tool_errors.clone(),
        dispatches: dispatches.collect(),
    })
}
