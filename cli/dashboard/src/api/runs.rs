//! The run list, a run's outline, and a single step.

use axum::{
    Json,
    extract::{Path, Query, State},
};
use hopwise_client::{Client, get_unix_millis};
use hopwise_protocol::{
    SubjectToken,
    views::{
        self, COORDINATION_WARNING_THRESHOLD, RawJson, RunFilter, RunQuery, RunSummary, RunView, StepView,
        Verdict,
    },
};
use serde::{Deserialize, Serialize};

use super::{
    error::{ApiError, ApiResult},
    excerpt::Excerpt,
};

const PAGE_SIZE: usize = 50;

/// Per step.
const MAX_TIMELINE_CHILDREN: usize = 6;

/// Every item of a large `for_each` step may add a warning.
const MAX_WARNINGS: usize = 100;

#[derive(Serialize)]
pub struct RunPage {
    runs: Vec<RunSummary>,
    #[serde(rename = "more")]
    has_more: bool,
    page_size: usize,
}

pub async fn list_runs(State(client): State<Client>, Query(filter): Query<RunFilter>) -> ApiResult<RunPage> {
    let mut runs = client.list_runs(RunFilter { limit: Some(PAGE_SIZE + 1), ..filter }).await?;
    let has_more = runs.len() > PAGE_SIZE;
    runs.truncate(PAGE_SIZE);
    Ok(Json(RunPage { runs, has_more, page_size: PAGE_SIZE }))
}

#[derive(Serialize)]
pub struct RunOutline {
    run: RunView,
    depths: Vec<usize>,
    critical_path: Vec<usize>,
    #[serde(rename = "coordination_warning")]
    coordination_warning_threshold: f64,
    #[serde(rename = "warnings_left_out")]
    omitted_warning_count: usize,
    /// The end of an unfinished step's timeline bar. The browser's clock may differ from the server's.
    now: u64,
}

pub async fn get_run_outline(
    State(client): State<Client>,
    Path(id): Path<SubjectToken>,
) -> ApiResult<RunOutline> {
    let mut run = require_run(&client, RunQuery::outline(id, MAX_TIMELINE_CHILDREN)).await?;
    let mut omitted_warning_count = 0;
    if let Some(result) = &mut run.result {
        omitted_warning_count = result.warnings.len().saturating_sub(MAX_WARNINGS);
        result.warnings.truncate(MAX_WARNINGS);
    }
    Ok(Json(RunOutline {
        depths: views::compute_depths(&run.steps),
        critical_path: views::find_critical_path(&run.steps),
        run,
        coordination_warning_threshold: COORDINATION_WARNING_THRESHOLD,
        omitted_warning_count,
        now: get_unix_millis(),
    }))
}

#[derive(Deserialize)]
pub struct StepParams {
    path: String,
    offset: Option<usize>,
}

#[derive(Serialize)]
pub struct StepPage {
    run: RunSummary,
    step: StepView,
    page_size: usize,
    now: u64,
}

pub async fn get_step(
    State(client): State<Client>,
    Path(id): Path<SubjectToken>,
    Query(params): Query<StepParams>,
) -> ApiResult<StepPage> {
    let query = RunQuery { offset: params.offset, ..RunQuery::outline(id, PAGE_SIZE) };
    let (run, mut step) = require_step(&client, query, params.path).await?;
    step.children.iter_mut().for_each(|child| child.children.clear());
    Ok(Json(StepPage { run, step, page_size: PAGE_SIZE, now: get_unix_millis() }))
}

#[derive(Deserialize)]
pub struct ValuesParams {
    /// A step's path, or `None` for the run's input and output.
    path: Option<String>,
}

#[derive(Serialize)]
pub struct InputAndOutput {
    input: Option<Excerpt>,
    output: Option<Excerpt>,
}

/// Values may be large and rarely change, so they are not part of the responses that pages poll.
pub async fn get_values(
    State(client): State<Client>,
    Path(id): Path<SubjectToken>,
    Query(params): Query<ValuesParams>,
) -> ApiResult<InputAndOutput> {
    let query = RunQuery { max_children: Some(0), ..RunQuery::full(id) };
    let (input, output) = match params.path {
        Some(path) => {
            let (_, step) = require_step(&client, query, path).await?;
            (step.task.and_then(|task| task.input), step.output)
        }
        None => {
            let run = require_run(&client, query).await?;
            let is_present = |partial: &RawJson| partial.get() != "null";
            (run.input, run.result.and_then(|result| result.output.or(result.partial.filter(is_present))))
        }
    };
    let to_excerpt = |value: RawJson| Excerpt::from_json(value.get());
    Ok(Json(InputAndOutput { input: input.map(to_excerpt), output: output.map(to_excerpt) }))
}

/// Requires the JSON body `null`, because a cross-site form cannot send JSON.
pub async fn cancel_run(
    State(client): State<Client>,
    Path(id): Path<SubjectToken>,
    Json(()): Json<()>,
) -> ApiResult<Verdict> {
    Ok(Json(client.cancel_run(&id).await?))
}

async fn require_run(client: &Client, query: RunQuery) -> Result<RunView, ApiError> {
    let id = query.id.clone();
    client.get_run(query).await?.ok_or_else(|| {
        ApiError::NotFound(format!("there is no run `{id}`; it has expired, or has not been admitted yet"))
    })
}

async fn require_step(
    client: &Client,
    query: RunQuery,
    path: String,
) -> Result<(RunSummary, StepView), ApiError> {
    let mut run = require_run(client, RunQuery { path: Some(path.clone()), ..query }).await?;
    match run.steps.pop() {
        Some(step) => Ok((run.summary, step)),
        None => Err(ApiError::NotFound(format!("run `{}` has no step `{path}`", run.summary.id))),
    }
}
