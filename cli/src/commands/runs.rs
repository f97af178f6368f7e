use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hopwise_protocol::views::{RunFilter, Status};
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};

use crate::{
    app::App,
    exit_code::ExitCode,
    terminal::{
        Table,
        format::{format_age, format_cost, format_elapsed},
        print_stderr,
    },
};

/// The default of `--limit` without `--json`.
const DEFAULT_LIMIT: usize = 50;

/// List runs, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopwise runs --status failed --since 2h
  hopwise runs --workflow triage --since 2025-03-01 --until 2025-04-01
  hopwise runs --batch triage-tickets --json")]
pub struct RunsArgs {
    /// Only runs of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only runs with this status
    #[arg(long, value_parser = create_status_parser())]
    status: Option<Status>,
    /// Only runs of this batch
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
    /// Only runs started at or after this time: an age such as 90m or 7d, or a local date or time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,
    /// Only runs started before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<u64>,
    /// The maximum number of runs [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn create_status_parser() -> impl TypedValueParser<Value = Status> {
    PossibleValuesParser::new(Status::ALL.map(Status::as_str))
        .try_map(|name| serde_json::from_value::<Status>(name.into()))
}

impl RunsArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let Self { workflow, status, batch, since, until, limit } = self;
        let limit = limit.unwrap_or(if app.prints_json { usize::MAX } else { DEFAULT_LIMIT });
        let filter = RunFilter {
            workflow,
            status,
            batch,
            since,
            until,
            offset: 0,
            limit: Some(limit.saturating_add(1)),
        };
        let mut runs = match app.open_session_if_exists().await? {
            Some(session) => session.acquire_leader().await?.list_runs(filter).await?,
            None => Vec::new(),
        };
        let has_more = runs.len() > limit;
        runs.truncate(limit);
        let result = app.print_list(&runs, "No runs.", || {
            let mut table =
                Table::new(&["RUN", "WORKFLOW", "STATUS", "STARTED", "TIME", "TOKENS", "COST", "BATCH"]);
            for run in &runs {
                table.add_row([
                    run.id.to_string(),
                    run.workflow.to_string(),
                    run.status.as_str().into(),
                    format_age(run.started_at),
                    format_elapsed(Some(run.started_at), run.ended_at),
                    run.tokens.to_string(),
                    format_cost(run.cost_usd),
                    run.batch.clone().unwrap_or_default(),
                ]);
            }
            table.to_string()
        });
        if has_more {
            print_stderr("There are older runs; raise --limit to see them.");
        }
        result
    }
}

/// Returns Unix milliseconds.
fn parse_time(text: &str) -> Result<u64> {
    parse_time_relative_to(text, &Timestamp::now().to_zoned_datetime(TimeZone::system()))
        .context("give an age such as 90m or 7d, or a time such as 2025-03-31 or 2025-03-31T14:00")
}

fn parse_time_relative_to(text: &str, now: &ZonedDateTime) -> Option<u64> {
    let instant = text.parse::<Timestamp>().ok();
    let parse_local_time =
        || Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    let parse_age = || Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp());
    Some(instant.or_else(parse_local_time).or_else(parse_age)?.as_millisecond().max(0).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_a_local_time_or_an_instant() {
        const HOUR_MILLISECONDS: u64 = 3_600_000;
        let now: ZonedDateTime = "1970-01-03T02:00+02:00[+02:00]".parse().unwrap();
        let actual = ["90m", "1d", "1970-01-02", "1970-01-02T00:00Z", "1900-01-01", "soon"]
            .map(|text| parse_time_relative_to(text, &now));
        assert_eq!(
            actual,
            [
                Some(93 * HOUR_MILLISECONDS / 2),
                Some(24 * HOUR_MILLISECONDS),
                Some(22 * HOUR_MILLISECONDS),
                Some(24 * HOUR_MILLISECONDS),
                Some(0),
                None
            ]
        );
    }
}
