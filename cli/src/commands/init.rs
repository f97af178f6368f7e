use std::{fs, path::PathBuf};

use anyhow::{Context, Result, bail};

use crate::{app::App, exit_code::ExitCode};

const STARTER_FILES: [(&str, &str); 3] = [
    ("workflow.yaml", include_str!("../../starter/workflow.yaml")),
    ("agent.yaml", include_str!("../../starter/agent.yaml")),
    ("worker.yaml", include_str!("../../starter/worker.yaml")),
];

/// Write a starter project that runs with no model and no API key
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise init\n  hopwise init my-project")]
pub struct InitArgs {
    /// The output directory
    #[arg(default_value = ".", value_name = "FOLDER")]
    output_directory: PathBuf,
}

impl InitArgs {
    pub fn execute(self, app: &App) -> Result<ExitCode> {
        let files = STARTER_FILES.map(|(name, _)| self.output_directory.join(name));
        if let Some(existing) = files.iter().find(|file| file.symlink_metadata().is_ok()) {
            bail!(
                "{} exists, so nothing was written; name another directory: hopwise init FOLDER",
                existing.display()
            );
        }
        fs::create_dir_all(&self.output_directory)
            .with_context(|| format!("cannot create {}", self.output_directory.display()))?;
        for (file, (_, text)) in files.iter().zip(STARTER_FILES) {
            fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
        }
        app.print_output(&serde_json::json!({ "files": files }), || {
            let location = if self.output_directory.as_os_str() == "." { "here".into() } else { format!("in {}", self.output_directory.display()) };
            format!(
                "Wrote workflow.yaml, agent.yaml and worker.yaml {location}. From that directory:\n  \
                 hopwise run workflow.yaml                            needs no model\n  \
                 HOPWISE_MODEL=ollama/NAME hopwise run agent.yaml     or openai/NAME, anthropic/NAME, gemini/NAME"
            )
        })?;
        Ok(ExitCode::Success)
    }
}
