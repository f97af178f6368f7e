//! A schedule that fires under both builds.

use std::collections::BTreeSet;

use hopwise_protocol::views::RunFilter;
use hopwise_tests::prelude::*;
use jiff::{SignedDuration, Timestamp};

use super::cohort::Cohort;

const WORKFLOW_NAME: &str = "schedule";

/// Longer than a live test takes.
const ACTIVE_MINUTES: i64 = 40;

/// Fires every second for the next `ACTIVE_MINUTES`, and again each year. A fixture of any age therefore
/// has a missed tick, while the number of missed ticks stays small.
fn build_cron_expression() -> String {
    let now = Timestamp::now();
    let fields = ["%-M", "%-H", "%-d", "%-m"].map(|format| {
        let times = (0..=ACTIVE_MINUTES).map(|minutes| now + SignedDuration::from_mins(minutes));
        let values: BTreeSet<_> = times.map(|time| time.strftime(format).to_string()).collect();
        Vec::from_iter(values).join(",")
    });
    format!("* {} *", fields.join(" "))
}

pub fn is_scheduled(workflow: &str) -> bool {
    workflow.ends_with(WORKFLOW_NAME)
}

/// Returns a run that the schedule started.
pub async fn deploy_schedule(cohort: Cohort<'_>) -> Result<RunHandle> {
    // A `value` step ends as it starts, so no run of the schedule is open when the programs stop.
    let workflow = format!(
        "
    schedule: {{ cron: '{}', input: {{ desk: freight }} }}
    steps:
      report: {{ value: ['{{{{ input.desk }}}}', '{{{{ run.time }}}}'] }}",
        build_cron_expression()
    );
    cohort.deploy_workflow(WORKFLOW_NAME, &workflow).await?;
    wait_for_scheduled_run(cohort, 0).await
}

/// Waits for a run that the schedule started at or after `since_millis`, and verifies its output.
pub async fn wait_for_scheduled_run(cohort: Cohort<'_>, since_millis: u64) -> Result<RunHandle> {
    let (environment, workflow) = (&cohort.deployment.environment, cohort.get_id(WORKFLOW_NAME));
    let filter =
        RunFilter { workflow: Some(workflow.clone()), since: Some(since_millis), ..RunFilter::default() };
    let summary = wait_until("a scheduled run", async || {
        Ok(environment.client().list_runs(filter.clone()).await?.pop())
    })
    .await?;
    let run = environment.get_run(&summary.id);
    let tick = Timestamp::from_millisecond(run.fetch_view().await?.time.try_into()?)?;
    assert_eq!(*run.id, format!("{workflow}-{}", tick.strftime("%Y%m%dT%H%M%SZ")));
    cohort.assert_success(&run, json!(["freight", tick.to_string()]), &[]).await?;
    Ok(run)
}
