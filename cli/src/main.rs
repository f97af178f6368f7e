//! Hopwise's command line, and the local stack that it uses when no server is configured.
//!
//! It has no run logic: a command reads files, calls the client API and prints the result.

mod admission;
mod app;
mod batch;
mod commands;
mod deployment;
mod eval;
mod exit_code;
mod follow;
mod number;
mod permissions;
mod project;
mod queries;
mod recovery;
mod rows;
mod run_id;
mod run_startup;
mod session;
mod stack;
mod terminal;
mod worker_startup;

use admission::IdConflict;
use anyhow::Result;
use app::App;
use clap::{CommandFactory, FromArgMatches};
use commands::{Cli, Command};
use exit_code::ExitCode;
use hopwise_protocol::{failure_reason::FailureReason, views::Status};
use hopwise_telemetry::{LogFormat, logs, traces};
use hopwise_workflow::Diagnostics;
use stack::{StackDirectory, supervise_server};
use terminal::{hint, print_json, print_stderr};

fn main() {
    let matches = Cli::command().get_matches();
    hint::set_connection_options(&matches);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let prints_json = cli.json;
    let result = match &cli.command {
        Command::SuperviseServer { directory, program } => {
            supervise_server(&StackDirectory::new(directory), program).map(|()| ExitCode::Success)
        }
        _ => execute_command(cli),
    };
    std::process::exit(result.unwrap_or_else(|error| report_error(&error, prints_json)) as i32);
}

fn execute_command(cli: Cli) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        // Commands print their own errors, which text logs would duplicate.
        let log_filter = match (cli.log_format, &cli.command) {
            (LogFormat::Json, _) => "info",
            (_, Command::Dev(_)) => "warn",
            _ => "off,hopwise_orchestrator=error,hopwise_client::connection::retry=warn",
        };
        logs::init(cli.log_format, log_filter)?;
        traces::start_exporter("hopwise");
        let app = App::new(cli.connect_args, cli.json)?;
        let result = app.supervise_command(cli.command.execute(&app)).await;
        traces::flush_spans().await;
        result
    });
    // Dropping the runtime would wait for any thread that is blocked on a file lock.
    runtime.shutdown_background();
    result
}

fn report_error(error: &anyhow::Error, prints_json: bool) -> ExitCode {
    let diagnostics = error.downcast_ref::<Diagnostics>();
    let message = format!("{error:#}");
    let message = message.trim_prefix("error: ");
    match diagnostics {
        Some(_) => print_stderr(error),
        None => hint::print_hint(format!("error: {message}")),
    }
    let is_id_conflict = error.is::<IdConflict>();
    if prints_json {
        let mut body = serde_json::json!({ "error": message, "diagnostics": diagnostics });
        if is_id_conflict {
            body["status"] = Status::Rejected.as_str().into();
            body["reason"] = FailureReason::IdConflict.as_str().into();
        }
        // `error` may itself be a failed write to stdout.
        let _ = print_json(&body);
    }
    if is_id_conflict { ExitCode::Failure } else { ExitCode::Error }
}
