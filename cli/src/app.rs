//! The state of one invocation: its session, its output format and its handling of Ctrl-C.

use std::{
    cell::{Cell, RefCell},
    future::pending,
};

use anyhow::{Context, Result, anyhow, bail};
use hopwise_client::ConnectArgs;
use hopwise_telemetry::CancellationToken;
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::SetOnce;

use crate::{
    admission::IdConflict,
    exit_code::ExitCode,
    session::Session,
    stack::{DevOptions, LocalStack, StackDirectory},
    terminal::{hint::print_hint, print_json, print_stderr, print_stdout},
};

pub struct App {
    pub prints_json: bool,
    connect_args: ConnectArgs,
    session: SetOnce<Session>,
    shutdown: CancellationToken,
    command_handles_shutdown: Cell<bool>,
    resume_hint: RefCell<Option<String>>,
}

impl App {
    pub fn new(mut connect_args: ConnectArgs, prints_json: bool) -> Result<Self> {
        connect_args.server.take_if(|server| server.is_empty());
        Ok(Self {
            prints_json,
            connect_args,
            session: SetOnce::new(),
            shutdown: hopwise_telemetry::shutdown_on_signal()?,
            command_handles_shutdown: false.into(),
            resume_hint: None.into(),
        })
    }

    /// Polls `command` until it returns, a signal arrives or the local stack fails. Then closes the session.
    pub async fn supervise_command(
        &self,
        command: impl Future<Output = Result<ExitCode>>,
    ) -> Result<ExitCode> {
        let interrupted = async {
            self.shutdown.cancelled().await;
            if self.command_handles_shutdown.get() {
                pending::<()>().await;
            }
        };
        let result = tokio::select! {
            biased;
            result = command => result,
            () = interrupted => {
                print_hint(format!("Interrupted. {}", self.resume_hint.take().unwrap_or_default()));
                Ok(ExitCode::Failure)
            }
            Err(error) = async { self.session.wait().await.monitor_stack().await } => Err(error),
        };
        if let Some(session) = self.session.get()
            && let Err(error) = session.close().await
        {
            // The command's output is still valid, so `result` does not change.
            print_stderr(format!("The local stack failed: {error:#}"));
        }
        result.map_err(|error| match self.resume_hint.take() {
            Some(hint) if !error.is::<IdConflict>() => anyhow!("{error:#}\n{hint}"),
            _ => error,
        })
    }

    /// Sets the hint to print if the command is interrupted or fails.
    pub fn set_resume_hint(&self, hint: impl Into<String>) {
        self.resume_hint.replace(Some(hint.into()));
    }

    pub fn clear_resume_hint(&self) {
        self.resume_hint.take();
    }

    /// After this call Ctrl-C only cancels the returned token, and the command must return by itself.
    pub fn take_shutdown_token(&self) -> CancellationToken {
        self.command_handles_shutdown.set(true);
        self.shutdown.clone()
    }

    pub fn has_server(&self) -> bool {
        self.connect_args.server.is_some()
    }

    /// Connects to the configured server, or else to the local stack, which is created if it is missing.
    pub async fn open_session(&self) -> Result<&Session> {
        if self.has_server() {
            return Ok(self.set_session(Session::connect(&self.connect_args).await?));
        }
        self.open_local_session(None).await
    }

    /// Like `open_session`, but returns `None` instead of creating a local stack.
    pub async fn open_session_if_exists(&self) -> Result<Option<&Session>> {
        let exists = self.has_server() || StackDirectory::default().is_initialized();
        if exists { self.open_session().await.map(Some) } else { Ok(None) }
    }

    pub async fn open_existing_session(&self) -> Result<&Session> {
        self.open_session_if_exists().await?.context(
            "no local stack exists here; change to the directory that contains .hopwise, \
             or pass --server (NATS_URL)",
        )
    }

    /// For a command that starts no worker, and so needs a server or `hopwise dev`.
    pub async fn open_session_with_workers(&self) -> Result<&Session> {
        if !self.has_server() && !StackDirectory::default().is_dev_running(&self.connect_args.namespace)? {
            bail!(
                "no worker would run the tasks: --server is not set and no `hopwise dev` runs in this directory.\n\
                 Start `hopwise dev`, pass --server (NATS_URL), or use `hopwise run`."
            );
        }
        self.open_session().await
    }

    pub async fn open_local_session(&self, dev_options: Option<DevOptions>) -> Result<&Session> {
        let stack =
            LocalStack::join(StackDirectory::default(), &self.connect_args.namespace, dev_options).await?;
        Ok(self.set_session(Session::from_stack(stack, None)))
    }

    /// Starts a private stack that is deleted when the command exits.
    pub async fn open_temporary_session(&self) -> Result<&Session> {
        let temporary_directory = TempDir::with_prefix("hopwise-")?;
        let directory = StackDirectory::new(temporary_directory.path().join("stack"));
        let stack = LocalStack::join(directory, &self.connect_args.namespace, None).await?;
        Ok(self.set_session(Session::from_stack(stack, Some(temporary_directory))))
    }

    fn set_session(&self, session: Session) -> &Session {
        assert!(self.session.set(session).is_ok(), "a command opens at most one session");
        self.session.get().expect("`session` is set")
    }

    /// Prints `value` with `--json`, and otherwise the result of `format_text`.
    pub fn print_output(&self, value: &impl Serialize, format_text: impl FnOnce() -> String) -> Result<()> {
        if self.prints_json { print_json(value) } else { print_stdout(format_text()) }
    }

    /// Like `print_output`. `empty_message` goes to stderr, so that a script does not read it as an item.
    pub fn print_list<T: Serialize>(
        &self,
        items: &[T],
        empty_message: &str,
        format_text: impl FnOnce() -> String,
    ) -> Result<ExitCode> {
        if items.is_empty() && !self.prints_json {
            print_stderr(empty_message);
        } else {
            self.print_output(&items, format_text)?;
        }
        Ok(ExitCode::Success)
    }
}
