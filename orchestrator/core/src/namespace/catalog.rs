//! Every stored version of every workflow.

use std::{collections::BTreeMap, sync::Arc};

use hopwise_workflow::{Diagnostics, Source, Workflow};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{migration::JournalFormat, run::WorkflowLookup};

/// The number of deployed workflows that [`VersionError::NotDeployed`] lists.
const MAX_LISTED_WORKFLOWS: usize = 20;

/// Cheap to clone, so that a run's view can be built on another thread.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog(Arc<BTreeMap<String, CatalogEntry>>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CatalogEntry {
    /// The version that a submission runs by default. Empty if versions were only stored, never deployed.
    #[serde(rename = "latest")]
    live_version: String,
    #[serde(rename = "versions")]
    versions: BTreeMap<String, WorkflowVersion>,
    /// Schedule ticks at or before this timestamp start no run.
    #[serde(rename = "scheduled_through")]
    pub scheduled_through: u64,
}

/// Serialized as its source.
#[derive(Clone)]
pub struct WorkflowVersion {
    pub source: Arc<Source>,
    pub workflow: Arc<Workflow>,
}

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error("the source cannot be read: {0}")]
    MalformedSource(#[from] serde_json::Error),
    #[error("{0}")]
    InvalidWorkflow(Diagnostics),
}

/// These messages are stored in run state, so their wording is fixed.
#[derive(Debug, thiserror::Error)]
pub enum VersionError {
    #[error(
        "the workflow {name:?} is not deployed{}; correct the name, or run `hopwise deploy FILE`",
        format_deployed_names(.deployed_names)
    )]
    NotDeployed { name: String, deployed_names: Vec<String> },
    #[error("`{name}` has no version {version:?}; deploy it")]
    UnknownVersion { name: String, version: String },
}

fn format_deployed_names(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!(" (deployed: {})", names.join(", ")) }
}

impl WorkflowVersion {
    fn new(source: Source, workflow: Workflow) -> Self {
        Self { source: Arc::new(source), workflow: Arc::new(workflow) }
    }
}

impl Serialize for WorkflowVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.source.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for WorkflowVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = Source::deserialize(deserializer)?;
        // Not `compile`: a check that was added after the deploy must not make a snapshot unreadable.
        let workflow = Workflow::load(&source).map_err(D::Error::custom)?;
        Ok(Self::new(source, workflow))
    }
}

impl CatalogEntry {
    pub fn get_live(&self) -> Option<&WorkflowVersion> {
        self.versions.get(&self.live_version)
    }
}

impl WorkflowLookup for Catalog {
    fn get_workflow(&self, name: &str, version: &str) -> Option<&Arc<Workflow>> {
        Some(&self.0.get(name)?.versions.get(version)?.workflow)
    }

    fn get_source(&self, name: &str, version: &str) -> Option<&Source> {
        Some(&self.0.get(name)?.versions.get(version)?.source)
    }
}

impl Catalog {
    pub fn get_entry(&self, name: &str) -> Option<&CatalogEntry> {
        self.0.get(name)
    }

    pub fn list_live(&self) -> impl Iterator<Item = &WorkflowVersion> {
        self.0.values().filter_map(CatalogEntry::get_live)
    }

    /// Adds a version without making it live.
    pub(super) fn store_version(
        &mut self,
        source_json: &str,
        format: JournalFormat,
    ) -> Result<Arc<Workflow>, DeployError> {
        let source = serde_json::from_str(source_json)?;
        let workflow = format.compile(&source).map_err(DeployError::InvalidWorkflow)?;
        let version = WorkflowVersion::new(source, workflow);
        let workflow = version.workflow.clone();
        let entry = Arc::make_mut(&mut self.0).entry(workflow.name.clone()).or_default();
        entry.versions.entry(workflow.version.clone()).or_insert(version);
        Ok(workflow)
    }

    /// Makes a stored version the one that new runs use.
    pub(super) fn set_live(&mut self, workflow: &Workflow, now: u64) {
        let entry = Arc::make_mut(&mut self.0).entry(workflow.name.clone()).or_default();
        if entry.live_version != workflow.version {
            entry.live_version.clone_from(&workflow.version);
            // A new schedule does not backfill the ticks before its deploy.
            entry.scheduled_through = now;
        }
    }

    /// Returns whether the schedule tick at the timestamp `tick` starts a run, which it does at most once.
    /// A deploy may reach the journal before a tick of the previous version, so a `version` that is not
    /// empty must be the live one.
    pub(super) fn consume_tick(&mut self, name: &str, version: &str, tick: u64) -> bool {
        let is_pending = self.get_entry(name).is_some_and(|entry| {
            entry.scheduled_through < tick && (version.is_empty() || version == entry.live_version)
        });
        if is_pending && let Some(entry) = Arc::make_mut(&mut self.0).get_mut(name) {
            entry.scheduled_through = tick;
        }
        is_pending
    }

    /// Returns the versions that a run pins: of its workflow, and of every workflow that it may start.
    /// An empty `version`, or a child that is not in `child_versions`, resolves to the live version.
    pub(super) fn resolve_versions(
        &self,
        name: &str,
        version: &str,
        child_versions: Option<&BTreeMap<String, String>>,
    ) -> Result<BTreeMap<String, String>, VersionError> {
        let mut resolved = BTreeMap::new();
        let mut unresolved = vec![(name, version)];
        while let Some((name, version)) = unresolved.pop() {
            if resolved.contains_key(name) {
                continue;
            }
            let workflow = self.resolve_version(name, version)?;
            resolved.insert(name.to_owned(), workflow.version.clone());
            unresolved.extend(workflow.list_child_workflows().into_iter().map(|child| {
                (child, child_versions.and_then(|versions| versions.get(child)).map_or("", String::as_str))
            }));
        }
        Ok(resolved)
    }

    fn resolve_version(&self, name: &str, version: &str) -> Result<&Workflow, VersionError> {
        match (version, self.get_entry(name)) {
            ("", Some(entry)) if let Some(live) = entry.get_live() => Ok(&live.workflow),
            ("", _) | (_, None) => {
                let listed = self.list_live().take(MAX_LISTED_WORKFLOWS);
                let deployed_names = listed.map(|live| live.workflow.name.clone()).collect();
                Err(VersionError::NotDeployed { name: name.into(), deployed_names })
            }
            (_, Some(entry)) => match entry.versions.get(version) {
                Some(stored) => Ok(&stored.workflow),
                None => Err(VersionError::UnknownVersion { name: name.into(), version: version.into() }),
            },
        }
    }
}
