//! Serves the read-only queries of the CLI and the dashboard.

use std::fmt::Display;

use async_nats::Message;
use hopwise_client::{NatsConnection, Result, run_blocking};
use hopwise_core::{
    namespace::{Catalog, NamespaceState, RunLocation},
    view::QuestionSelection,
};
use hopwise_protocol::views::{Query, QuestionFilter, QuestionPage, RunQuery};
use serde::Serialize;

use super::{dispatch::Dispatcher, records::RecordReader};

/// The part of a reply that is done without the state.
enum PreparedReply {
    Encoded(Vec<u8>),
    /// Runs on a blocking thread.
    Deferred(Box<dyn FnOnce() -> Vec<u8> + Send>),
    Run(RunLocation, RunQuery),
    Questions {
        selection: Box<QuestionSelection>,
        encode_page: fn(QuestionPage) -> Vec<u8>,
    },
}

/// Reads `state` synchronously, and returns a future that completes the reply and sends it.
pub fn serve_query(
    connection: NatsConnection,
    record_reader: RecordReader,
    request: Message,
    state: &NamespaceState,
    dispatcher: &Dispatcher,
) -> impl Future<Output = Result<()>> + use<> {
    let query = if *request.subject == connection.namespace().format_admission_subject() {
        serde_json::from_slice(&request.payload).map(Query::Admission)
    } else {
        serde_json::from_slice(&request.payload)
    };
    let prepared = match query {
        Ok(query) => prepare_reply(query, state, dispatcher),
        Err(error) => PreparedReply::Encoded(encode_error(format!(
            "the orchestrator cannot read this query ({error}); use the same version of Hopwise"
        ))),
    };
    let catalog = state.shared.catalog.clone();
    async move {
        let reply = complete_reply(&record_reader, prepared, catalog).await.unwrap_or_else(encode_error);
        if let Some(subject) = request.reply.filter(|subject| !connection.namespace().is_reserved(subject)) {
            // If the reply is lost, the client times out and may retry.
            let _ = connection.send_reply(subject, reply.into()).await;
        }
        Ok(())
    }
}

fn prepare_reply(query: Query, state: &NamespaceState, dispatcher: &Dispatcher) -> PreparedReply {
    let prepare_questions = |filter, encode_page| PreparedReply::Questions {
        selection: state.select_questions(filter).into(),
        encode_page,
    };
    PreparedReply::Encoded(match query {
        Query::Admission(query) => encode_success(&state.get_admission(&query)),
        Query::Runs(filter) => {
            let summaries = state.list_runs(&filter);
            return PreparedReply::Deferred(Box::new(move || encode_success(&summaries)));
        }
        Query::DeadLetters(filter) => {
            let views = state.iter_dead_letters(&filter);
            return PreparedReply::Deferred(Box::new(move || encode_success(&Vec::from_iter(views))));
        }
        Query::Questions => {
            return prepare_questions(QuestionFilter::default(), |page| encode_success(&page.questions));
        }
        Query::QuestionPage(filter) => return prepare_questions(filter, |page| encode_success(&page)),
        Query::PendingCounts(run_id) => encode_success(&state.count_pending_items(run_id.as_deref())),
        Query::Workflows => encode_success(&state.list_workflows()),
        Query::Queues => encode_success(&dispatcher.list_queue_views()),
        Query::Run(query) => match state.locate_run(&query.id) {
            // A reference to a run makes its next event copy it, which a poll should not cause.
            Some(RunLocation::Memory(run)) if query.max_children.is_some() && !query.include_values => {
                encode_success(&run.build_view(&query, &state.shared.catalog))
            }
            Some(location) => return PreparedReply::Run(location, query),
            None => encode_success(&()),
        },
    })
}

async fn complete_reply(
    record_reader: &RecordReader,
    prepared: PreparedReply,
    catalog: Catalog,
) -> Result<Vec<u8>> {
    Ok(match prepared {
        PreparedReply::Encoded(reply) => reply,
        PreparedReply::Deferred(encode_reply) => run_blocking(encode_reply).await,
        PreparedReply::Run(location, query) => {
            let run = record_reader.load_run(location, &query.id).await?;
            run_blocking(move || encode_success(&run.map(|run| run.build_view(&query, &catalog)))).await
        }
        PreparedReply::Questions { mut selection, encode_page } => {
            let mut resident_runs = Vec::new();
            for (run_id, location) in std::mem::take(&mut selection.runs) {
                match location {
                    RunLocation::Memory(run) => resident_runs.push(run),
                    // One evicted run is in memory at a time.
                    RunLocation::Record(sequence) => {
                        let Some(run) = record_reader.read_run(sequence, &run_id).await? else { continue };
                        let add_run = move || {
                            selection.add_run(&run);
                            selection
                        };
                        selection = run_blocking(add_run).await;
                    }
                }
            }
            run_blocking(move || {
                resident_runs.iter().for_each(|run| selection.add_run(run));
                encode_page(selection.build_page())
            })
            .await
        }
    })
}

fn encode_success(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Ok::<_, ()>(value)).unwrap_or_else(encode_error)
}

fn encode_error(error: impl Display) -> Vec<u8> {
    serde_json::json!({ "Err": error.to_string() }).to_string().into()
}
