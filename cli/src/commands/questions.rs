use anyhow::Result;
use hopwise_protocol::SubjectToken;

use super::arguments::parse_run_id;
use crate::{app::App, exit_code::ExitCode, terminal::report::format_question_with_command};

/// List the open questions, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise questions\n  hopwise questions --run order-42 --json")]
pub struct QuestionsArgs {
    /// Only the questions of this run
    #[arg(long, value_parser = parse_run_id)]
    run: Option<SubjectToken>,

    /// Only the oldest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl QuestionsArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let questions = match app.open_session_if_exists().await? {
            Some(session) => {
                session
                    .acquire_leader()
                    .await?
                    .list_run_questions(self.run.as_ref(), self.limit.unwrap_or(usize::MAX))
                    .await?
            }
            None => Vec::new(),
        };
        app.print_list(&questions, "No open questions.", || {
            questions.iter().map(format_question_with_command).collect::<Vec<_>>().join("\n\n")
        })
    }
}
