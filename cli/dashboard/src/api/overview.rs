//! Counts and lists that span a namespace.

use axum::{
    Json,
    extract::{Query, State},
};
use hopwise_client::Client;
use hopwise_protocol::{
    SubjectToken,
    views::{PendingCounts, QueueView, WorkerView},
};
use serde::{Deserialize, Serialize};

use super::error::ApiResult;

#[derive(Deserialize)]
pub struct CountParams {
    run: Option<SubjectToken>,
}

pub async fn count_pending_items(
    State(client): State<Client>,
    Query(params): Query<CountParams>,
) -> ApiResult<PendingCounts> {
    Ok(Json(client.count_pending_items(params.run).await?))
}

pub async fn list_workflow_names(State(client): State<Client>) -> ApiResult<Vec<SubjectToken>> {
    Ok(Json(client.list_workflows().await?.into_iter().map(|workflow| workflow.id).collect()))
}

#[derive(Serialize)]
pub struct QueuesAndWorkers {
    queues: Vec<QueueView>,
    workers: Vec<WorkerView>,
}

pub async fn list_queues_and_workers(State(client): State<Client>) -> ApiResult<QueuesAndWorkers> {
    let queues = client.list_queues().await?;
    let active_queues = queues.iter().filter(|queue| queue.backlog + queue.running_count > 0);
    let workers = client.discover_workers(active_queues.map(|queue| &queue.id).collect()).await?;
    Ok(Json(QueuesAndWorkers { queues, workers }))
}
