//! Checks of the orchestrator, the dead letters, the queues and the workers.

use std::collections::BTreeMap;

use anyhow::Result;
use hopwise_protocol::views::{CircuitView, DeadLetterFilter, WorkerView, WorkflowView};
use hopwise_workflow::WorkerCapabilities;

use super::findings::{Findings, Health};
use crate::{
    project::Project,
    session::Session,
    terminal::format::{format_count, format_elapsed},
};

pub async fn check_orchestrator_and_workers(findings: &mut Findings, session: &Session) -> Result<()> {
    let workflows = session.acquire_leader().await?.list_workflows().await?;
    let queues = session.acquire_leader().await?.list_queues().await?;
    let dead_letter_count =
        session.acquire_leader().await?.list_dead_letters(DeadLetterFilter::default()).await?.len();
    findings.add_finding(
        "orchestrator",
        Health::Ok,
        format!("it answers, with {}", format_count(workflows.len(), "workflow")),
    );
    let warning = (dead_letter_count > 0)
        .then(|| format!("{}; see `hopwise dlq list`", format_count(dead_letter_count, "dead letter")));
    findings.add_problems("dead_letters", Health::Warning, Vec::from_iter(warning), "none".into());
    if !session.can_runs_progress()? {
        findings.add_finding(
            "workers",
            Health::Ok,
            "started on demand; `hopwise check --worker FILE` checks their models and tools",
        );
        return Ok(());
    }

    let mut backlog_by_queue: BTreeMap<_, _> =
        workflows.iter().flat_map(|workflow| &workflow.queues).map(|queue| (queue, 0)).collect();
    backlog_by_queue
        .extend(queues.iter().filter(|queue| queue.backlog > 0).map(|queue| (&queue.id, queue.backlog)));
    let mut workers = session.client.discover_workers(backlog_by_queue.keys().copied().collect()).await?;
    workers.retain(|worker| !worker.is_draining);
    let problem = workers.is_empty().then(|| "none answers; start hopwise-worker".to_owned());
    findings.add_problems(
        "workers",
        Health::Problem,
        Vec::from_iter(problem),
        format_count(workers.len(), "worker"),
    );
    let open_circuits = workers
        .iter()
        .flat_map(|worker| worker.open_circuits.iter().map(|circuit| describe_circuit(worker, circuit)));
    findings.add_problems("circuits", Health::Problem, open_circuits.collect(), "none is open".into());
    backlog_by_queue.retain(|queue, _| !workers.iter().any(|worker| worker.queues.contains(queue)));
    let unserved = backlog_by_queue.iter().map(|(queue, backlog)| {
        format!(
            "no worker serves `{queue}` ({} waiting); add it to a worker's `queues`",
            format_count(backlog, "task")
        )
    });
    findings.add_problems("queues", Health::Problem, unserved.collect(), "each has a worker".into());
    let missing = workflows
        .iter()
        .map(|workflow| list_missing_capabilities(workflow, &workers))
        .collect::<Result<Vec<_>>>()?;
    findings.add_problems(
        "workflows",
        Health::Problem,
        missing.concat(),
        "workers have every model and tool that they name".into(),
    );
    Ok(())
}

fn describe_circuit(worker: &WorkerView, circuit: &CircuitView) -> String {
    format!(
        "the circuit of {} is open on {}, for {} so far ({}); tasks wait or use a fallback until a probe succeeds",
        circuit.name,
        worker.id,
        format_elapsed(Some(circuit.opened_at), None),
        circuit.error
    )
}

/// One message for each model or tool of `deployed` that no worker on its queues has.
fn list_missing_capabilities(deployed: &WorkflowView, workers: &[WorkerView]) -> Result<Vec<String>> {
    let iter_serving_workers =
        || workers.iter().filter(|worker| worker.queues.iter().any(|queue| deployed.queues.contains(queue)));
    let capabilities = WorkerCapabilities {
        models: iter_serving_workers().flat_map(|worker| worker.models.clone()).collect(),
        // `WorkerView` does not report which models have a price.
        priced_models: vec!["*".into()],
        tools: iter_serving_workers().flat_map(|worker| worker.tools.clone()).collect(),
    };
    let project = Project::from_deployed(deployed)?;
    let problems = project.get_root_workflow().check_capabilities(&capabilities).err().unwrap_or_default();
    let mut problems: Vec<_> = problems
        .iter()
        .map(|problem| {
            format!(
                "`{}`: {}",
                deployed.id,
                problem.message.replace("the worker has no", "no worker has the")
            )
        })
        .collect();
    problems.sort();
    problems.dedup();
    Ok(problems)
}
