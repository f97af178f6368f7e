//! Serves an agent's requests. The task is suspended, and is dispatched again when all have replies.

use std::{collections::VecDeque, sync::Arc};

use hopwise_protocol::{
    views::QuestionKind,
    wire::{Reply, Request, VERIFY_CITATIONS_TOOL, reply::Answer},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    TaskPhase,
    dispatch::dispatch_task,
    served_tools::{ServedTool, list_served_tools},
};
use crate::run::{
    BudgetAmount, Failure, Json, NamespaceRequest, Node, NodeId, ValueError,
    executor::Executor,
    memory::{
        store::{MemoryError, MemoryOperation, MemoryOutput, MemoryStore},
        tools::{self as memory_tools, MemoryToolError, StoreLocation},
    },
    patterns::{
        agent_tool::ArgumentError,
        delegate::{self, DelegationError},
        handoff,
    },
    question::{Choice, QuestionState, spawn_question},
    size::ENTRY_BYTES,
    size_limit,
    work_queue::{Continuation, PendingRequest},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingCall {
    #[serde(rename = "id")]
    call_id: String,
    #[serde(rename = "source")]
    reply_source: ReplySource,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum ReplySource {
    #[serde(rename = "known")]
    Ready(Answer),
    /// A delegation or an approval question.
    #[serde(rename = "child")]
    Child(NodeId),
}

impl PendingCall {
    pub(super) fn get_size_bytes(&self) -> usize {
        match &self.reply_source {
            ReplySource::Ready(answer) => measure_reply(&self.call_id, Some(answer)),
            ReplySource::Child(_) => measure_reply(&self.call_id, None),
        }
    }
}

pub(super) fn measure_reply(call_id: &str, answer: Option<&Answer>) -> usize {
    let measure_answer =
        |(Answer::ResultJson(text) | Answer::Error(text) | Answer::ApprovedBy(text)): &Answer| text.len();
    ENTRY_BYTES + call_id.len() + answer.map_or(0, measure_answer)
}

/// The model receives these messages as tool errors, so their wording is fixed.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("`{0}` is not one of this agent's tools")]
    UnknownTool(String),
    #[error("a handoff must be the only call of its turn; nothing was passed on")]
    HandoffWithOtherCalls,
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error(transparent)]
    Arguments(#[from] ArgumentError),
    #[error(transparent)]
    Delegation(#[from] DelegationError),
    #[error(transparent)]
    MemoryTool(#[from] MemoryToolError),
}

enum RequestResult {
    Reply(ReplySource),
    /// The request was a handoff, which completed the task.
    TaskCompleted,
    /// The request accesses a memory store that the namespace owns.
    Forward(NamespaceRequest),
    Search {
        store: Arc<MemoryStore>,
        query: String,
    },
}

/// The progress of [`serve_requests`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestProgress {
    #[serde(rename = "node")]
    node: NodeId,
    #[serde(rename = "remaining_requests")]
    remaining_requests: VecDeque<Request>,
    #[serde(rename = "served_calls")]
    served_calls: Vec<PendingCall>,
}

/// A search is a continuation, so that the run can yield before it scans a large store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemorySearch {
    #[serde(rename = "progress")]
    progress: RequestProgress,
    #[serde(rename = "call_id")]
    call_id: String,
    /// The store as it was when the search was requested.
    #[serde(rename = "store")]
    store: Arc<MemoryStore>,
    #[serde(rename = "query")]
    query: String,
}

impl MemorySearch {
    pub fn get_size_bytes(&self) -> usize {
        self.store.get_size_bytes()
    }
}

pub fn search_memory(
    executor: &mut Executor,
    progress: RequestProgress,
    call_id: String,
    store: Arc<MemoryStore>,
    query: String,
) {
    let search = MemorySearch { progress, call_id, store, query };
    executor.push_continuation(Continuation::SearchMemory(search.into()));
}

/// May suspend.
pub fn finish_memory_search(executor: &mut Executor, search: MemorySearch) {
    let MemorySearch { progress, call_id, store, query } = search;
    hopwise_workflow::meter::charge(hopwise_workflow::meter::measure_json(store.get_size_bytes()));
    let output = store.search(&query);
    // A later write of this turn would otherwise copy the store.
    drop(store);
    on_memory_response(executor, progress, call_id, Ok(output));
}

/// May suspend.
pub fn serve_requests(executor: &mut Executor, node: NodeId, requests: Vec<Request>) {
    let progress = RequestProgress { node, remaining_requests: requests.into(), served_calls: Vec::new() };
    serve_remaining_requests(executor, progress);
}

/// May suspend.
pub fn on_memory_response(
    executor: &mut Executor,
    mut progress: RequestProgress,
    call_id: String,
    result: Result<MemoryOutput, MemoryError>,
) {
    let reply_source = build_memory_reply(executor, progress.node, result);
    progress.served_calls.push(PendingCall { call_id, reply_source });
    serve_remaining_requests(executor, progress);
}

fn serve_remaining_requests(executor: &mut Executor, mut progress: RequestProgress) {
    let node = progress.node;
    let tools = list_served_tools(executor.run, node, executor.get_workflow(node));
    let tools = Vec::from_iter(tools.into_iter().map(|tool| (tool.format_name(), tool)));
    while let Some(mut request) = progress.remaining_requests.pop_front() {
        let served_bytes = progress.served_calls.iter().map(PendingCall::get_size_bytes).sum::<usize>();
        if !size_limit::reserve_bytes(executor, node, served_bytes + request.arguments_json.len()) {
            return;
        }
        let call_id = std::mem::take(&mut request.call_id);
        let tool = tools.iter().find(|(name, _)| *name == request.tool).map(|&(_, tool)| tool);
        let is_only_request = progress.remaining_requests.is_empty() && progress.served_calls.is_empty();
        let reply_source = match serve_request(executor, node, request, tool, is_only_request) {
            Ok(RequestResult::Reply(reply_source)) => reply_source,
            Ok(RequestResult::TaskCompleted) => return,
            Ok(RequestResult::Forward(request)) => {
                return executor.send_request(request, PendingRequest::Memory { progress, call_id });
            }
            Ok(RequestResult::Search { store, query }) => {
                return search_memory(executor, progress, call_id, store, query);
            }
            Err(error) => ReplySource::Ready(Answer::Error(error.to_string())),
        };
        progress.served_calls.push(PendingCall { call_id, reply_source });
    }
    let task = executor.run[node].as_task_mut();
    (task.pending_calls, task.phase) = (progress.served_calls, TaskPhase::Suspended);
    let result = reply_if_ready(executor, node);
    executor.fail_node_on_error(node, result);
}

fn serve_request(
    executor: &mut Executor,
    node: NodeId,
    request: Request,
    tool: Option<ServedTool>,
    is_only_request: bool,
) -> Result<RequestResult, RequestError> {
    let arguments = Json::parse(request.arguments_json)?;
    let reply_source = match tool {
        _ if request.approval => ReplySource::Child(ask_approval(executor, node, &request.tool, &arguments)),
        Some(ServedTool::Delegate { agent }) => {
            ReplySource::Child(delegate::start(executor, node, agent, &arguments)?)
        }
        Some(ServedTool::Handoff { agent }) if is_only_request => {
            handoff::hand_off_task(executor, node, agent, &arguments, &request.remark)?;
            return Ok(RequestResult::TaskCompleted);
        }
        Some(ServedTool::Handoff { .. }) => return Err(RequestError::HandoffWithOtherCalls),
        Some(ServedTool::Memory { store, tool }) => {
            match memory_tools::parse_call(executor, node, store, tool, &arguments)? {
                (StoreLocation::Namespace { store_key }, operation) => {
                    let operation = Box::new(operation);
                    return Ok(RequestResult::Forward(NamespaceRequest::AccessMemory {
                        store_key,
                        operation,
                    }));
                }
                (StoreLocation::Scope(scope), MemoryOperation::Search { query }) => {
                    let store = executor.run[scope].as_scope().memory_stores.get(store).cloned();
                    return Ok(RequestResult::Search { store: store.unwrap_or_default(), query });
                }
                (StoreLocation::Scope(scope), operation) => {
                    let stores = &mut executor.run[scope].as_scope_mut().memory_stores;
                    let result = operation.execute_in(stores, store);
                    build_memory_reply(executor, node, result)
                }
            }
        }
        None if request.tool == VERIFY_CITATIONS_TOOL && executor.format.reads_format_2_requests() => {
            // The agent already has its output, so resuming it must not depend on more budget.
            executor.run[node].as_task_mut().reservation.required = BudgetAmount::default();
            let verified = executor.run.verify_citations(node, arguments.decode()?, executor.workflows);
            ReplySource::Ready(Answer::ResultJson(Json::encode(&verified).as_str().into()))
        }
        None => return Err(RequestError::UnknownTool(request.tool)),
    };
    Ok(RequestResult::Reply(reply_source))
}

fn build_memory_reply(
    executor: &mut Executor,
    node: NodeId,
    result: Result<MemoryOutput, MemoryError>,
) -> ReplySource {
    ReplySource::Ready(match result {
        Ok(MemoryOutput { result, evidence }) => {
            if !evidence.is_empty() {
                executor.run[node].as_task_mut().add_evidence(evidence);
            }
            Answer::ResultJson(result.to_string())
        }
        Err(error) => Answer::Error(error.to_string()),
    })
}

fn ask_approval(executor: &mut Executor, node: NodeId, tool: &str, arguments: &Json) -> NodeId {
    #[derive(Serialize)]
    struct Details<'a> {
        tool: &'a str,
        arguments: &'a RawValue,
    }
    let text = format!("May `{tool}` be called with these arguments?");
    let details = Json::encode(&Details { tool, arguments: &arguments.to_raw() });
    spawn_question(
        executor,
        node,
        "approval",
        QuestionState::new(QuestionKind::Approval, text, Some(details)),
    )
}

/// Dispatches the suspended task at `node` with its replies, if all of its calls have ended. May suspend.
pub fn reply_if_ready(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    let run = &*executor.run;
    let task = run[node].as_task();
    let children = task.pending_calls.iter().filter_map(|call| match call.reply_source {
        ReplySource::Child(child) => Some(&run[child]),
        ReplySource::Ready(_) => None,
    });
    // Several children may end before the first notifies its parent, and each of them then calls this.
    if task.phase != TaskPhase::Suspended
        || run[node].has_ended()
        || !children.clone().all(|child| child.has_ended())
    {
        return Ok(());
    }
    let reply_bytes = children.clone().filter_map(Node::get_output).map(Json::get_text_bytes).sum();
    let mut failures = children.filter_map(|child| child.get_failure());
    if let Some(failure) = failures.find(|failure| !failure.is_recoverable()) {
        return Err(failure.clone());
    }
    if !size_limit::reserve_bytes(executor, node, reply_bytes) {
        return Ok(());
    }
    let calls = std::mem::take(&mut executor.run[node].as_task_mut().pending_calls);
    let replies = calls.into_iter().map(|call| build_reply(executor, call)).collect();
    executor.run[node].as_task_mut().replies = replies;
    dispatch_task(executor, node);
    Ok(())
}

fn build_reply(executor: &mut Executor, PendingCall { call_id, reply_source }: PendingCall) -> Reply {
    let answer = match reply_source {
        ReplySource::Ready(answer) => answer,
        ReplySource::Child(child) if executor.run[child].is_question() => {
            let decision = executor.run[child].as_question().get_decision();
            match decision.choice {
                Choice::Approve => Answer::ApprovedBy(decision.author),
                Choice::Reject | Choice::Value(_) => {
                    Answer::Error(format!("the call was not made: it was {decision}"))
                }
            }
        }
        ReplySource::Child(child) => delegate::build_answer(executor, child),
    };
    Reply { call_id, answer: Some(answer) }
}
