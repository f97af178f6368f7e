//! The state in which a command stops following a run, and its report.

use std::path::Path;

use anyhow::Result;
use hopwise_protocol::{
    SubjectToken,
    views::{Question, RawJson, RunResult, Status},
};
use serde_json::{json, value::to_raw_value};

use crate::{
    app::App,
    exit_code::ExitCode,
    recovery::print_run_hints,
    session::Session,
    terminal::{
        print_json, print_stderr,
        report::{format_question, format_question_with_command, format_run_status, print_run_output},
    },
};

pub enum RunOutcome {
    Ended(Box<RunResult>),
    WaitingForAnswers(SubjectToken, Vec<Question>),
}

impl RunOutcome {
    /// The output for `--json`.
    pub fn to_json(&self) -> Result<RawJson> {
        Ok(match self {
            Self::Ended(result) => to_raw_value(result)?,
            Self::WaitingForAnswers(run, questions) => {
                to_raw_value(&json!({ "run": run, "status": Status::Waiting, "questions": questions }))?
            }
        })
    }

    /// Prints the run's status to stderr, with recovery hints or its open questions.
    pub async fn print_status(&self, session: &Session, workflow_file: Option<&Path>) {
        match self {
            Self::Ended(result) => {
                print_stderr(format_run_status(result));
                if !session.is_temporary() {
                    print_run_hints(session, result, workflow_file).await;
                }
            }
            Self::WaitingForAnswers(_, questions) if session.is_temporary() => {
                questions.iter().map(format_question).for_each(print_stderr);
                print_stderr(
                    "A recording contains no answers to questions, so this run can continue only at a terminal.",
                );
            }
            Self::WaitingForAnswers(run, questions) => {
                print_stderr(format!("Run {run} waits for a person."));
                questions.iter().map(format_question_with_command).for_each(print_stderr);
            }
        }
    }

    /// Prints the status and the output, for a command that acts on a single run.
    pub async fn print_report(
        &self,
        app: &App,
        session: &Session,
        workflow_file: Option<&Path>,
    ) -> Result<ExitCode> {
        self.print_status(session, workflow_file).await;
        match self {
            _ if app.prints_json => print_json(&self.to_json()?)?,
            Self::Ended(result) => print_run_output(result)?,
            Self::WaitingForAnswers(..) => {}
        }
        Ok(match self {
            Self::Ended(result) => ExitCode::from_status(result.status),
            Self::WaitingForAnswers(..) => ExitCode::Failure,
        })
    }
}
