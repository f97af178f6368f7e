use anyhow::Result;
use clap_complete::Shell;

use crate::{app::App, exit_code::ExitCode};

/// Print a script that completes commands in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopwise completions bash > ~/.local/share/bash-completion/completions/hopwise
  hopwise completions fish > ~/.config/fish/completions/hopwise.fish")]
pub struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub fn execute(self, app: &App, root: &clap::Command) -> Result<ExitCode> {
        // `clap_complete` would also complete hidden commands.
        let visible = root.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut root = clap::Command::new("hopwise").args(root.get_arguments().cloned()).subcommands(visible);
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, "hopwise", &mut script);
        let script = String::from_utf8(script)?;
        let json = serde_json::json!({ "shell": self.shell.to_string(), "script": script });
        app.print_output(&json, || script)?;
        Ok(ExitCode::Success)
    }
}
