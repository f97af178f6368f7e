//! Deploying and listing workflow versions.
//!
//! A `source` is a `hopwise_workflow::Source`, which this crate must not depend on.

use hopwise_protocol::{
    views::{Query, Verdict, WorkflowView},
    wire::{Deploy, command::Kind},
};
use serde::Serialize;

use super::client::Client;
use crate::{Error, Result};

impl Client {
    /// The live version of each workflow.
    pub async fn list_workflows(&self) -> Result<Vec<WorkflowView>> {
        self.send_query(Query::Workflows).await
    }

    /// Stores a version and makes it live, so that submissions and schedules use it.
    pub async fn deploy_workflow(&self, source: &impl Serialize) -> Result<Verdict> {
        self.send_command(Kind::Deploy(encode_source(source)?)).await
    }

    /// Stores a version for submissions that pin it. The live version does not change.
    pub async fn store_workflow_version(&self, source: &impl Serialize) -> Result<Verdict> {
        self.send_command(Kind::StoreVersion(encode_source(source)?)).await
    }
}

fn encode_source(source: &impl Serialize) -> Result<Deploy> {
    Ok(Deploy { source_json: serde_json::to_string(source).map_err(Error::malformed)? })
}
