//! The `command` kind, which runs a program once for each call.

use std::collections::BTreeMap;
use std::path::Path;

use hopwise_http::{Secret, run_blocking};
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use tokio::io::AsyncReadExt;

use crate::error::CallError;
use crate::kind::{BoxFuture, Call, ToolDefinition, ToolKind};
use crate::output::decode_text;
use crate::process::{ExitStatus, InvalidProgram, Program};
use crate::text_conversion::TextFormat;

#[derive(Debug)]
pub(super) struct CommandKind {
    name: String,
    program: Program,
}

impl ToolKind for CommandKind {
    fn list_static_tools(&self) -> Option<Vec<ToolDefinition>> {
        let description = format!("Runs `{}`.", self.name);
        Some(vec![ToolDefinition { member_name: None, description, parameters: None, is_idempotent: false }])
    }

    fn call<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<String, CallError>> {
        Box::pin(self.run_program(call))
    }
}

impl CommandKind {
    pub fn new(
        name: &str,
        command: &[Secret],
        env: &BTreeMap<String, Secret>,
        base_directory: &Path,
    ) -> Result<Self, InvalidProgram> {
        Ok(Self { name: name.into(), program: Program::new(command, env, base_directory)? })
    }

    async fn run_program(&self, call: &Call<'_>) -> Result<String, CallError> {
        let key_variable = ("HOPWISE_IDEMPOTENCY_KEY", call.idempotency_key);
        let (mut process, mut stdin, mut stdout) =
            self.program.spawn(Some(key_variable)).map_err(|error| CallError::not_sent(error.to_string()))?;
        let convert_io_error = |error| CallError::unknown(format!("lost touch with the command: {error}"));
        let write_arguments = async move {
            // A command that needs no arguments may exit without reading them.
            let _ = tokio::io::copy(&mut call.arguments_json.as_bytes().chain(&b"\n"[..]), &mut stdin).await;
            Ok(())
        };
        let read_output = async {
            let mut output = Vec::new();
            while stdout.read_buf(&mut output).await.map_err(convert_io_error)? > 0 {
                if output.len() > MAX_VALUE_BYTES {
                    return Err(call.create_size_error());
                }
                call.reservation.grow_for_response(output.len()).await;
            }
            Ok(output)
        };
        let wait_for_exit = async { process.wait().await.map_err(convert_io_error) };
        let result = call
            .enforce_deadline(async { tokio::try_join!(write_arguments, read_output, wait_for_exit) })
            .await;
        let stderr = process.kill_and_read_stderr().await;

        let ((), output, exit_status) = result?;
        run_blocking(output.len(), || convert_output(call, &decode_text(&output, ""), &stderr, exit_status))
            .await
    }
}

fn convert_output(
    call: &Call<'_>,
    output: &str,
    stderr: &str,
    exit_status: ExitStatus,
) -> Result<String, CallError> {
    let diagnostics = [stderr.trim(), output.trim()]
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or("it printed nothing");
    match exit_status {
        ExitStatus::Code(0) => call.convert_text(output, TextFormat::Undeclared),
        ExitStatus::Code(code) => {
            Err(CallError::transient(format!("the command exited with code {code}: {diagnostics}")))
        }
        ExitStatus::Signal(signal) => {
            Err(CallError::unknown(format!("the command was killed by signal {signal}: {diagnostics}")))
        }
    }
}
