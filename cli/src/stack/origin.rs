//! The files that each local run was started from, so that later commands resume it with the same files.

use std::path::PathBuf;

use anyhow::{Result, bail};
use hopwise_protocol::views::RunSummary;
use serde::{Deserialize, Serialize};

use super::{
    files::{read_if_exists, write_atomically},
    fingerprint::WorkerFingerprint,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    #[serde(rename = "workflow_file")]
    pub workflow_file: Option<PathBuf>,
    #[serde(rename = "kit")]
    pub fingerprint: WorkerFingerprint,
}

pub struct OriginStore {
    directory: PathBuf,
}

impl OriginStore {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub fn save_run_origin(&self, run: &str, origin: &Origin) -> Result<()> {
        write_atomically(&self.get_path("run", run), &serde_json::to_string(origin)?)
    }

    /// Saves the default for runs that no local command started, such as scheduled runs.
    pub fn save_workflow_origin(&self, workflow: &str, origin: &Origin) -> Result<()> {
        write_atomically(&self.get_path("workflow", workflow), &serde_json::to_string(origin)?)
    }

    /// The origin of `run`, or else that of `workflow`.
    pub fn find_origin(&self, run: &str, workflow: &str) -> Result<Option<Origin>> {
        let json = match read_if_exists(&self.get_path("run", run))? {
            None => read_if_exists(&self.get_path("workflow", workflow))?,
            json => json,
        };
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Fails if a worker with `fingerprint` would execute tasks of a run that was started with another file.
    pub fn require_same_config_file(
        &self,
        fingerprint: &WorkerFingerprint,
        runs: &[RunSummary],
    ) -> Result<()> {
        for run in runs {
            if let Some(origin) = self.find_origin(&run.id, &run.workflow)?
                && origin.fingerprint.config_file != fingerprint.config_file
            {
                bail!(
                    "run {id} is unfinished and was started with {}, while this command has {fingerprint}.\n\
                     Finish it with `hopwise resume {id}` or cancel it with `hopwise cancel {id}`, then try again.",
                    origin.fingerprint,
                    id = run.id,
                );
            }
        }
        Ok(())
    }

    fn get_path(&self, prefix: &str, name: &str) -> PathBuf {
        self.directory.join(format!("{prefix}-{name}.json"))
    }
}
