use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use hopwise_client::{BudgetIncrease, DeadLetterSelector, OriginalMessage};
use hopwise_protocol::{
    SubjectToken,
    views::{DeadLetterFilter, DeadLetterView, RunQuery, RunSummary, Status, Verdict},
};
use serde_json::{Value, json};

use super::{
    arguments::{WorkerOption, parse_run_id, parse_usd, read_json_argument},
    verdict::report_verdict,
};
use crate::{
    app::App,
    exit_code::ExitCode,
    queries::{require_batch, require_run},
    session::Session,
    terminal::{
        Table,
        format::{format_age, format_count, format_elapsed, format_json, truncate_to_line},
        hint::add_connection_options,
        transcript::format_section,
    },
    worker_startup::{ExistingRun, ensure_worker_for_runs},
};

const MAX_MESSAGE_CHARACTERS: usize = 80;

/// Inspect, replay, resolve or drop dead letters: work that failed
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hopwise dlq list
  hopwise dlq show 5f0c
  hopwise dlq replay --run order-42
  hopwise dlq replay 5f0c --tokens 50000
  hopwise dlq resolve 5f0c --value '{"refunded":true}'
  hopwise dlq drop --batch triage-tickets"#)]
pub struct DlqArgs {
    #[command(subcommand)]
    subcommand: DlqCommand,
}

#[derive(clap::Subcommand)]
enum DlqCommand {
    /// List dead letters, oldest first
    List(FilterArgs),
    /// Show a dead letter, with every attempt's error and the original message
    Show { id: SubjectToken },
    /// Continue runs from the step that failed. A dead letter that would repeat a side effect needs its id
    Replay {
        #[command(flatten)]
        selection: SelectionArgs,
        /// Add this many tokens to the budget that stopped the run
        #[arg(long, value_name = "N")]
        tokens: Option<u64>,
        /// Add this amount to the cost budget that stopped the run
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        cost: Option<f64>,
        #[command(flatten)]
        worker: WorkerOption,
    },
    /// Continue a run with a value as the output of its failed step or unanswered call
    Resolve {
        id: SubjectToken,
        /// JSON, @FILE, or @- for stdin
        #[arg(long, value_name = "JSON|@FILE", allow_negative_numbers = true)]
        value: String,
        #[command(flatten)]
        worker: WorkerOption,
    },
    /// Delete dead letters; their runs keep their results
    Drop(SelectionArgs),
}

#[derive(clap::Args)]
struct FilterArgs {
    /// The dead letters of this run
    #[arg(long, value_parser = parse_run_id)]
    run: Option<SubjectToken>,
    /// The dead letters of this batch
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    batch: Option<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("selection").required(true).args(["ids", "run", "batch", "all"]))]
struct SelectionArgs {
    #[arg(value_name = "ID")]
    ids: Vec<SubjectToken>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Every dead letter
    #[arg(long)]
    all: bool,
}

impl From<SelectionArgs> for DeadLetterSelector {
    fn from(selection: SelectionArgs) -> Self {
        // The `selection` group allows exactly one of these.
        match selection {
            SelectionArgs { all: true, .. } => Self::All,
            SelectionArgs { filter: FilterArgs { run: Some(run), .. }, .. } => Self::Run(run),
            SelectionArgs { filter: FilterArgs { batch: Some(batch), .. }, .. } => Self::Batch(batch),
            SelectionArgs { ids, .. } => Self::Ids(ids),
        }
    }
}

impl DlqArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        match self.subcommand {
            DlqCommand::List(filter) => list_dead_letters(app, filter).await,
            DlqCommand::Show { id } => show_dead_letter(app, &id).await,
            DlqCommand::Replay { selection, tokens, cost, worker } => {
                let increase = BudgetIncrease { tokens: tokens.unwrap_or(0), cost_usd: cost.unwrap_or(0.0) };
                replay_dead_letters(app, &selection.into(), increase, &worker).await
            }
            DlqCommand::Resolve { id, value, worker } => resolve_dead_letter(app, &id, &value, &worker).await,
            DlqCommand::Drop(selection) => discard_dead_letters(app, &selection.into()).await,
        }
    }
}

async fn list_dead_letters(app: &App, FilterArgs { run, batch }: FilterArgs) -> Result<ExitCode> {
    let filter = DeadLetterFilter { id: None, run: run.as_ref().map(SubjectToken::to_string), batch };
    let dead_letters = match app.open_session_if_exists().await? {
        Some(session) => session.acquire_leader().await?.list_dead_letters(filter).await?,
        None => Vec::new(),
    };
    app.print_list(&dead_letters, "No dead letters.", || {
        let mut table = Table::new(&["ID", "RUN", "STEP", "REASON", "AGE", "MESSAGE"]);
        for dead_letter in &dead_letters {
            table.add_row([
                dead_letter.id.to_string(),
                dead_letter.run.as_ref().map_or_default(SubjectToken::to_string),
                dead_letter.step.clone(),
                dead_letter.reason.clone(),
                format_elapsed(Some(dead_letter.time), None),
                truncate_to_line(&dead_letter.message, MAX_MESSAGE_CHARACTERS),
            ]);
        }
        table.to_string()
    })
}

async fn show_dead_letter(app: &App, id: &SubjectToken) -> Result<ExitCode> {
    let session = app.open_existing_session().await?;
    let dead_letter = require_dead_letter(session, id).await?;
    let mut json = json!(dead_letter);
    json["original"] = match session.client.get_original_message(&dead_letter).await? {
        Some(OriginalMessage::Envelope(envelope)) => json!(envelope),
        Some(OriginalMessage::Text(text)) if !text.is_empty() => text.into(),
        _ => Value::Null,
    };
    app.print_output(&json, || format_dead_letter(&dead_letter, &json["original"]))?;
    Ok(ExitCode::Success)
}

fn format_dead_letter(dead_letter: &DeadLetterView, original: &Value) -> String {
    let DeadLetterView { id, reason, step, queue, .. } = dead_letter;
    let mut text = format!("Dead letter {id}: {reason}, {}\n", format_age(dead_letter.time));
    if let (Some(run), Some(workflow)) = (&dead_letter.run, &dead_letter.workflow) {
        text += &format!("Run {run} of {workflow}\n");
    }
    if !step.is_empty() {
        text += &format!("Step {step} on queue {queue}\n");
    }
    if dead_letter.repeats_side_effect {
        text += "A replay would repeat a non-idempotent call.\n";
    }
    text += &format_section("Cause", &dead_letter.message);
    for (error, number) in dead_letter.errors.iter().zip(1..) {
        text += &format_section(&format!("Error {number}"), error);
    }
    if !original.is_null() {
        text += &format_section("Original message", &format_json(&original.to_string()));
    }
    text + "\n" + &add_connection_options(&dead_letter.advice)
}

async fn replay_dead_letters(
    app: &App,
    selector: &DeadLetterSelector,
    increase: BudgetIncrease,
    worker: &WorkerOption,
) -> Result<ExitCode> {
    let session = app.open_existing_session().await?;
    let dead_letters = session.acquire_leader().await?.list_selected_dead_letters(selector).await?;
    ensure_worker_for_dead_letters(session, &dead_letters, worker).await?;
    let mut verdict = session.acquire_leader().await?.replay_dead_letters(selector, increase).await?;
    if is_empty_match(&verdict)
        && let Some(run) = require_selected_target(session, selector).await?
        && run.status.has_ended()
        && run.status != Status::Succeeded
    {
        verdict
            .rejection_reasons
            .push(format!("run {id} has no dead letter to replay; see `hopwise result {id}`", id = run.id));
    }
    report_dead_letter_verdict(app, session, &verdict, "Replayed", &dead_letters).await
}

async fn resolve_dead_letter(
    app: &App,
    id: &SubjectToken,
    value: &str,
    worker: &WorkerOption,
) -> Result<ExitCode> {
    let session = app.open_existing_session().await?;
    let value_json = read_json_argument("--value", value)?;
    let dead_letters = [require_dead_letter(session, id).await?];
    ensure_worker_for_dead_letters(session, &dead_letters, worker).await?;
    let verdict = session.acquire_leader().await?.resolve_dead_letter(id, &value_json).await?;
    report_dead_letter_verdict(app, session, &verdict, "Resolved", &dead_letters).await
}

async fn discard_dead_letters(app: &App, selector: &DeadLetterSelector) -> Result<ExitCode> {
    let session = app.open_existing_session().await?;
    let verdict = session.acquire_leader().await?.discard_dead_letters(selector).await?;
    if is_empty_match(&verdict) {
        require_selected_target(session, selector).await?;
    }
    report_dead_letter_verdict(app, session, &verdict, "Dropped", &[]).await
}

async fn require_dead_letter(session: &Session, id: &SubjectToken) -> Result<DeadLetterView> {
    let dead_letter = session.acquire_leader().await?.get_dead_letter(id).await?;
    dead_letter
        .with_context(|| format!("there is no dead letter {id}; `hopwise dlq list` lists the dead letters"))
}

fn is_empty_match(verdict: &Verdict) -> bool {
    verdict.applied_count == 0 && verdict.rejection_reasons.is_empty()
}

/// Fails if `selector` names a run or batch that does not exist. Returns the run if it names one.
async fn require_selected_target(
    session: &Session,
    selector: &DeadLetterSelector,
) -> Result<Option<RunSummary>> {
    match selector {
        DeadLetterSelector::Run(run) => {
            Ok(Some(require_run(session, RunQuery::outline(run.clone(), 0)).await?.summary))
        }
        DeadLetterSelector::Batch(batch) => require_batch(session, batch).await.map(|()| None),
        _ => Ok(None),
    }
}

/// The distinct runs of `dead_letters`, sorted by id.
fn collect_runs<'a>(dead_letters: impl IntoIterator<Item = &'a DeadLetterView>) -> Vec<ExistingRun> {
    let workflows_by_run: BTreeMap<_, _> = dead_letters
        .into_iter()
        .filter_map(|dead_letter| dead_letter.run.clone().zip(dead_letter.workflow.clone()))
        .collect();
    workflows_by_run.into_iter().map(|(id, workflow)| ExistingRun { id, workflow }).collect()
}

async fn ensure_worker_for_dead_letters(
    session: &Session,
    dead_letters: &[DeadLetterView],
    worker: &WorkerOption,
) -> Result<()> {
    let runs = collect_runs(dead_letters);
    if runs.is_empty() {
        return Ok(());
    }
    ensure_worker_for_runs(session, &runs, worker.config_file.as_deref()).await
}

/// Follows the runs of those `dead_letters` to which the command was applied.
async fn report_dead_letter_verdict(
    app: &App,
    session: &Session,
    verdict: &Verdict,
    verb: &str,
    dead_letters: &[DeadLetterView],
) -> Result<ExitCode> {
    let applied_ids: HashSet<_> = verdict.applied.iter().map(String::as_str).collect();
    let is_truncated = applied_ids.len() != verdict.applied_count;
    let applied =
        dead_letters.iter().filter(|dead_letter| is_truncated || applied_ids.contains(&*dead_letter.id));
    let resumed_runs: Vec<_> = collect_runs(applied).into_iter().map(|run| run.id).collect();
    let message = format!("{verb} {}.", format_count(verdict.applied_count, "dead letter"));
    report_verdict(app, session, verdict, message, &resumed_runs).await
}
