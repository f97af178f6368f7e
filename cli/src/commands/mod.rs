//! The commands, one module each.

mod answer;
mod arguments;
mod cancel;
mod check;
mod completions;
mod deploy;
mod dev;
mod dlq;
mod doctor;
mod eval;
mod init;
mod questions;
mod record;
mod rerun;
mod result;
mod resume;
mod run;
mod runs;
mod show;
mod streams;
mod submit;
mod ui;
mod verdict;
mod workers;

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use hopwise_client::ConnectArgs;
use hopwise_telemetry::LogFormat;

use crate::{app::App, exit_code::ExitCode, stack::SUPERVISOR_COMMAND};

/// A durable runtime for multi-agent LLM work.
///
/// Without --server, commands use a private stack whose data is in ./.hopwise.
#[derive(Parser)]
#[command(
    name = "hopwise",
    version,
    after_help = "\
Examples:
  hopwise init && hopwise run workflow.yaml
  hopwise dev workflow.yaml
  hopwise help submit

Exit codes: 0 success, 1 the run did not succeed, 2 invalid usage, an invalid file or no connection."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// How to write logs to stderr; RUST_LOG sets their level
    #[arg(long, global = true, env = "HOPWISE_LOG_FORMAT", value_enum, default_value_t)]
    #[arg(value_name = "FORMAT", help_heading = "Output")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub connect_args: ConnectArgs,
}

#[derive(Subcommand)]
pub enum Command {
    Init(init::InitArgs),
    Run(run::RunArgs),
    Resume(resume::ResumeArgs),
    Dev(dev::DevArgs),
    Check(check::CheckArgs),
    Deploy(deploy::DeployArgs),
    Submit(submit::SubmitArgs),
    Result(result::ResultArgs),
    Runs(runs::RunsArgs),
    Show(show::ShowArgs),
    Cancel(cancel::CancelArgs),
    Questions(questions::QuestionsArgs),
    Answer(answer::AnswerArgs),
    Dlq(dlq::DlqArgs),
    Rerun(rerun::RerunArgs),
    Record(record::RecordArgs),
    Eval(eval::EvalArgs),
    Workers(workers::WorkersArgs),
    Doctor(doctor::DoctorArgs),
    Streams(streams::StreamsArgs),
    Ui(ui::UiArgs),
    Completions(completions::CompletionsArgs),
    #[command(name = SUPERVISOR_COMMAND, hide = true)]
    SuperviseServer {
        directory: PathBuf,
        program: PathBuf,
    },
}

impl Command {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        match self {
            Self::Init(args) => args.execute(app),
            Self::Run(args) => args.execute(app).await,
            Self::Resume(args) => args.execute(app).await,
            Self::Dev(args) => args.execute(app).await,
            Self::Check(args) => args.execute(app),
            Self::Deploy(args) => args.execute(app).await,
            Self::Submit(args) => args.execute(app).await,
            Self::Result(args) => args.execute(app).await,
            Self::Runs(args) => args.execute(app).await,
            Self::Show(args) => args.execute(app).await,
            Self::Cancel(args) => args.execute(app).await,
            Self::Questions(args) => args.execute(app).await,
            Self::Answer(args) => args.execute(app).await,
            Self::Dlq(args) => args.execute(app).await,
            Self::Rerun(args) => args.execute(app).await,
            Self::Record(args) => args.execute(app).await,
            Self::Eval(args) => args.execute(app).await,
            Self::Workers(args) => args.execute(app).await,
            Self::Doctor(args) => args.execute(app).await,
            Self::Streams(args) => args.execute(app).await,
            Self::Ui(args) => args.execute(app).await,
            Self::Completions(args) => args.execute(app, &Cli::command()),
            Self::SuperviseServer { .. } => unreachable!("`main` runs the supervisor without a runtime"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::terminal::hint::format_connection_options;

    #[test]
    fn connection_options_are_repeated_without_secrets() {
        for (line, expected) in [
            ("hopwise runs", ""),
            ("hopwise --namespace shop runs --server nats://a:1", " --server nats://a:1 --namespace shop"),
            ("hopwise dlq list --user al --password secret", " --user al --password PASSWORD"),
            ("hopwise runs --server nats://al:secret@a:1", " --server SERVER"),
        ] {
            let matches = Cli::command().get_matches_from(line.split(' '));
            assert_eq!(format_connection_options(&matches), expected);
        }
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let help = command.get_after_help().map_or_default(ToString::to_string);
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  hopwise ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words = example.split_whitespace().take_while(|word| *word != ">");
                let parsed = Cli::try_parse_from(words).map(drop).map_err(|error| error.to_string());
                assert_eq!(parsed, Ok(()), "{example}");
            }
        }
    }
}
