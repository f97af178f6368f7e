//! Builds the message that a worker receives for a dispatch.

use hopwise_protocol::{
    SubjectToken, ids,
    trace_context::TraceParent,
    views::TaskRole,
    wire::{self, AgentWork, Body, Envelope, ToolWork, task::Work},
};

use super::{
    DispatchRecord, Task, TaskKind, output::get_tool_output_schema, served_tools::list_served_tools,
};
use crate::run::{NodeId, Run, WorkflowLookup, patterns::route};

impl Run {
    /// Builds the envelope of the latest dispatch of the task at `node`, identically on every orchestrator.
    pub fn build_task_envelope(&self, node: NodeId, workflows: &dyn WorkflowLookup) -> Envelope {
        let task = self[node].as_task();
        let dispatch_number = task.get_dispatch_number();
        let body = wire::Task {
            dispatch: dispatch_number,
            workflow: self.identity.workflow.to_string(),
            path: self[node].path.clone(),
            max_hops: self.max_hops,
            timeout: task.timeout_millis,
            allowance: task.reservation.allowance,
            replies: task.replies.clone(),
            repeat_unknown_through: task.repeat_unknown_through,
            history: None,
            work: Some(self.build_work(node, workflows)),
        };
        Envelope {
            run_id: self.identity.id.to_string(),
            task_id: SubjectToken::from(task.id).to_string(),
            causation_id: self.derive_causation_id(task, dispatch_number),
            from: "orchestrator".into(),
            to: task.get_name().into(),
            hop_count: task.hop_count,
            attempt: task.attempt,
            deadline: self.get_deadline().unwrap_or_default(),
            traceparent: self.derive_trace_context().to_string(),
            ..Envelope::new(task.derive_message_id(dispatch_number).to_string(), Body::Task(body))
        }
    }

    fn build_work(&self, node: NodeId, workflows: &dyn WorkflowLookup) -> Work {
        let task = self[node].as_task();
        let workflow = self.get_scope_workflow(self[node].scope, workflows);
        let work = match &task.kind {
            TaskKind::Tool(name) => {
                let step = &workflow.steps[self[node].step_index];
                let schema = get_tool_output_schema(step).filter(|_| task.role != TaskRole::Review);
                return Work::Tool(ToolWork {
                    name: name.clone(),
                    arguments_json: task.input.as_str().into(),
                    output_schema_json: schema.map_or_default(|schema| schema.json.to_string()),
                });
            }
            TaskKind::Classifier(model) => route::build_classifier_work(model),
            TaskKind::Agent(name) => {
                let agent = &workflow.agents[name];
                let served_tools = list_served_tools(self, node, workflow);
                AgentWork {
                    name: name.clone(),
                    model: agent.model.clone(),
                    instructions: agent.instructions.clone(),
                    tools: agent.tools.clone(),
                    approve: agent.approve.clone(),
                    served: served_tools.iter().map(|tool| tool.build_definition(workflow)).collect(),
                    output_schema_json: agent
                        .output
                        .as_ref()
                        .map_or_default(|schema| schema.json.to_string()),
                    max_turns: agent.max_turns,
                    check_citations: agent.check_citations,
                    tracks_evidence: self.checks_citations(workflows),
                    ..AgentWork::default()
                }
            }
        };
        let output_schema_json = task.output_schema.as_deref().map_or(work.output_schema_json, str::to_owned);
        Work::Agent(AgentWork { prompt: task.input.to_plain_text(), output_schema_json, ..work })
    }

    /// Returns the id of the outcome that caused a dispatch or, for the run's first tasks, of the submission.
    pub fn derive_causation_id(&self, task: &Task, dispatch_number: u32) -> String {
        let cause_message_id = match task.cause.map(|cause| self[cause].as_task()) {
            _ if dispatch_number > 1 => task.derive_message_id(dispatch_number - 1),
            Some(cause) => {
                // The cause may be a supervisor, which is dispatched again after its delegates.
                let sent_at = task.dispatches.first().map_or(u64::MAX, |first| first.sent_at);
                let has_ended_earlier = |dispatch: &&DispatchRecord| {
                    dispatch.end.as_ref().is_some_and(|end| end.ended_at <= sent_at)
                };
                let record_count = cause.dispatches.iter().filter(has_ended_earlier).count();
                cause.derive_message_id(cause.count_dispatches(record_count))
            }
            None => return self.identity.message_id.clone(),
        };
        ids::derive_outcome_id(&cause_message_id)
    }

    /// Returns the run's span: a child of the publisher's span, or else the root of a new trace.
    pub fn derive_trace_context(&self) -> TraceParent {
        let key = self.identity.key;
        let span_id = key.as_u64_pair().1.wrapping_add(self.revision.into()).to_be_bytes();
        match TraceParent::parse(&self.identity.traceparent) {
            Some(publisher) => publisher.create_child(span_id),
            None => TraceParent::new(key.into_bytes(), span_id),
        }
    }
}
