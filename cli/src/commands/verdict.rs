//! Reporting the verdict on a command or an answer, and following the runs that it resumed.

use anyhow::Result;
use hopwise_protocol::{
    SubjectToken,
    views::{RawJson, Verdict},
};
use serde::Serialize;

use crate::{
    app::App,
    exit_code::ExitCode,
    follow::{RunOutcome, follow_run},
    session::Session,
    terminal::{hint::print_hint, print_json, print_stderr, report::print_run_output},
};

const MAX_PRINTED_REFUSALS: usize = 20;

#[derive(Serialize)]
struct VerdictJson<'a> {
    #[serde(flatten)]
    verdict: &'a Verdict,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    results: Vec<RawJson>,
}

/// Follows `resumed_runs` only if this command runs a worker, which they depend on.
pub async fn report_verdict(
    app: &App,
    session: &Session,
    verdict: &Verdict,
    success_message: String,
    resumed_runs: &[SubjectToken],
) -> Result<ExitCode> {
    for reason in verdict.rejection_reasons.iter().take(MAX_PRINTED_REFUSALS) {
        print_hint(format!("Refused: {reason}"));
    }
    if verdict.rejection_reasons.len() > MAX_PRINTED_REFUSALS {
        print_stderr("More were refused.");
    }
    let was_applied = !verdict.applied.is_empty();
    if was_applied || verdict.rejection_reasons.is_empty() {
        print_stderr(success_message);
    }
    let mut exit_code = ExitCode::from_success(verdict.rejection_reasons.is_empty());
    let mut results = Vec::new();
    for run in resumed_runs.iter().filter(|_| was_applied && session.has_worker()) {
        let outcome = follow_run(app, session, run).await?;
        outcome.print_status(session, None).await;
        if let RunOutcome::Ended(result) = &outcome {
            exit_code = exit_code.max(ExitCode::from_status(result.status));
            if !app.prints_json {
                print_run_output(result)?;
            }
        }
        if app.prints_json {
            results.push(outcome.to_json()?);
        }
    }
    if app.prints_json {
        print_json(&VerdictJson { verdict, results })?;
    }
    Ok(exit_code)
}
