use anyhow::Result;
use hopwise_protocol::{SubjectToken, views::Answer};
use serde_json::value::RawValue;

use super::{
    arguments::{WorkerOption, read_json_argument},
    verdict::report_verdict,
};
use crate::{
    app::App,
    exit_code::ExitCode,
    follow::get_default_author,
    worker_startup::{ExistingRun, ensure_worker_for_runs},
};

/// Answer a question. With no server and no `dev`, also continue its run
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("choice").required(true), after_help = r#"Examples:
  hopwise answer 5f0c --approve
  hopwise answer 5f0c --reject --comment too-much
  hopwise answer 5f0c --value '{"amount":20}'"#)]
pub struct AnswerArgs {
    /// The question's id
    id: SubjectToken,
    /// Approve the request
    #[arg(long, group = "choice")]
    approve: bool,
    /// Reject the request
    #[arg(long, group = "choice")]
    reject: bool,
    /// Answer with a value: JSON, @FILE, or @- for stdin
    #[arg(long, group = "choice", value_name = "JSON|@FILE", allow_negative_numbers = true)]
    value: Option<String>,
    /// A comment that is stored with the answer
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    /// The answer's author [default: $USER]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    #[command(flatten)]
    worker: WorkerOption,
}

impl AnswerArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let value = self.value.map(|value| read_json_argument("--value", &value)).transpose()?;
        let answer = Answer {
            approve: value.is_none().then_some(self.approve),
            value: value.map(RawValue::from_string).transpose()?,
            answered_by: self.by.unwrap_or_else(get_default_author),
            comment: self.comment.unwrap_or_default(),
        };
        let session = app.open_existing_session().await?;
        let mut resumed_runs = Vec::new();
        // An approver's credentials may allow no query, so query only if the run needs this command's worker.
        if session.is_on_demand() || self.worker.config_file.is_some() {
            let question = session.acquire_leader().await?.get_question(&self.id).await?;
            if let Some(question) = question {
                let run = ExistingRun { id: question.run.clone(), workflow: question.workflow };
                ensure_worker_for_runs(session, &[run], self.worker.config_file.as_deref()).await?;
                resumed_runs.push(question.run);
            }
        }
        let verdict = session.acquire_leader().await?.answer_question(&self.id, &answer).await?;
        report_verdict(app, session, &verdict, format!("Answered {}.", self.id), &resumed_runs).await
    }
}
