//! Following a run until it ends, or until it waits for an answer that this command cannot get.

mod outcome;
mod progress;
mod question_prompt;
mod watcher;

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use hopwise_protocol::{
    SubjectToken,
    views::{RunQuery, Status},
};
pub use outcome::RunOutcome;
pub use progress::ProgressDisplay;
pub use question_prompt::get_default_author;
use question_prompt::prompt_for_answer;
pub use watcher::{RunObservation, RunWatcher};

use crate::{
    app::App,
    queries::warn_about_unserved_queues,
    session::Session,
    terminal::{is_interactive, print_stderr, report::format_question_with_command},
};

/// Per step.
const MAX_DISPLAYED_CHILDREN: usize = 5;

/// Later questions are printed once earlier ones are answered.
const MAX_POLLED_QUESTIONS: usize = 100;

/// A run that is unfinished after this delay may have a task on a queue with no worker.
const WORKER_DISCOVERY_DELAY: Duration = Duration::from_secs(2);

/// Displays the run's progress, and prompts for answers to its questions if the terminal is interactive.
pub async fn follow_run(app: &App, session: &Session, run: &SubjectToken) -> Result<RunOutcome> {
    if !session.is_on_demand() {
        app.set_resume_hint(format!("The run is not cancelled: `hopwise resume {run}` follows it again."));
    } else if !session.is_temporary() {
        app.set_resume_hint(format!("Nothing is lost: `hopwise resume {run}` continues the run."));
    }
    let mut watcher =
        RunWatcher::new(session, RunQuery::outline(run.clone(), MAX_DISPLAYED_CHILDREN)).await?;
    let mut progress = ProgressDisplay::new();
    let mut printed_questions = HashSet::new();
    let mut can_prompt = is_interactive();
    let mut discovery_time = Some(Instant::now() + WORKER_DISCOVERY_DELAY);
    let outcome = loop {
        match watcher.poll_run().await? {
            RunObservation::Unavailable => {}
            RunObservation::Ended(view, result) => {
                view.inspect(|view| progress.print_permanently(view));
                break RunOutcome::Ended(result);
            }
            RunObservation::Unfinished(view) if view.summary.status != Status::Waiting => {
                if discovery_time.take_if(|time| *time <= Instant::now()).is_some() && session.stack.is_none()
                {
                    progress.clear();
                    warn_about_unserved_queues(session, &view).await;
                }
                progress.update(&view);
            }
            RunObservation::Unfinished(view) => {
                let limit =
                    if session.is_on_demand() && !can_prompt { usize::MAX } else { MAX_POLLED_QUESTIONS };
                let questions = session.acquire_leader().await?.list_run_questions(Some(run), limit).await?;
                match questions.first() {
                    None => {}
                    Some(question) if can_prompt => {
                        progress.print_permanently(&view);
                        can_prompt = prompt_for_answer(session, question).await?;
                    }
                    Some(_) if session.is_on_demand() => {
                        progress.print_permanently(&view);
                        break RunOutcome::WaitingForAnswers(run.clone(), questions);
                    }
                    Some(_) => {
                        for question in &questions {
                            if printed_questions.insert(question.id.clone()) {
                                progress.print_permanently(&view);
                                print_stderr(format_question_with_command(question));
                            }
                        }
                    }
                }
            }
        }
    };
    app.clear_resume_hint();
    Ok(outcome)
}
