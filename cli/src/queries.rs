//! Queries that several commands share, with error messages that name a command to run.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use hopwise_protocol::views::{RunFilter, RunQuery, RunResult, RunView, StepState, StepView, WorkflowView};

use crate::{
    session::Session,
    terminal::{format::suggest_alternatives, print_stderr},
};

/// How long to wait for a published result before asking the leader for it.
const RESULT_PUBLICATION_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn require_run(session: &Session, query: RunQuery) -> Result<RunView> {
    let id = query.id.clone();
    let view = session.acquire_leader().await?.get_run(query).await?;
    view.with_context(|| format!("there is no run {id}, or it has expired; `hopwise runs` lists the runs"))
}

/// Fails if no retained run belongs to `batch`, so that a misspelled name is not reported as an empty batch.
pub async fn require_batch(session: &Session, batch: &str) -> Result<()> {
    let filter = RunFilter { batch: Some(batch.into()), limit: Some(1), ..RunFilter::default() };
    if session.acquire_leader().await?.list_runs(filter).await?.is_empty() {
        bail!("no run belongs to a batch named `{batch}`; `hopwise runs` shows each run's batch");
    }
    Ok(())
}

pub async fn require_workflow(session: &Session, name: &str) -> Result<WorkflowView> {
    let deployed = session.acquire_leader().await?.list_workflows().await?;
    match deployed.iter().find(|workflow| &*workflow.id == name) {
        Some(workflow) => Ok(workflow.clone()),
        None => bail!(
            "no workflow `{name}` is deployed; {}\n`hopwise deploy FILE` deploys one.",
            suggest_alternatives(name, deployed.iter().map(|workflow| &*workflow.id))
        ),
    }
}

/// The result of the current revision of `ended_run`. The stored result may predate a replay. It may also
/// have expired, because a dead letter retains its run for longer than the stream retains the result.
pub async fn wait_for_current_result(session: &Session, ended_run: &RunView) -> Result<RunResult> {
    let run = &ended_run.summary;
    let from_stream = session.client.wait_for_result(Some(&run.workflow), &run.id, run.revision);
    let from_leader = async {
        tokio::time::sleep(RESULT_PUBLICATION_TIMEOUT).await;
        let query = RunQuery { max_children: Some(0), ..RunQuery::full(run.id.clone()) };
        require_run(session, query).await.ok()?.result
    };
    tokio::select! {
        result = from_stream => Ok(result?),
        Some(result) = from_leader => Ok(result),
    }
}

/// On a server, prints a warning for each queue that has a running task of `run` and no worker.
pub async fn warn_about_unserved_queues(session: &Session, run: &RunView) {
    let running =
        run.steps.iter().flat_map(StepView::iter_subtree).filter(|step| step.state == StepState::Running);
    let mut queues: BTreeSet<_> = running.filter_map(|step| Some(&step.task.as_ref()?.queue)).collect();
    if session.stack.is_some() || queues.is_empty() {
        return;
    }
    // The credentials may not permit worker discovery, and the warning is optional.
    let Ok(workers) = session.client.discover_workers(queues.clone()).await else { return };
    queues.retain(|queue| !workers.iter().any(|worker| worker.queues.contains(queue)));
    for queue in queues {
        print_stderr(format!(
            "No worker answers for the queue `{queue}`; start hopwise-worker with it in `queues`."
        ));
    }
}
