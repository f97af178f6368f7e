use std::{
    collections::BTreeMap,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hopwise_client::{Client, NatsConnection, StreamDescription};
use hopwise_protocol::StreamKind;
use tokio::fs::{self, File};

use crate::{app::App, exit_code::ExitCode, terminal::format::format_count};

/// Written last, so that only a complete export has it.
const MANIFEST_FILE: &str = "streams.json";

/// Move a namespace's streams to another NATS account or server
///
/// Stop its orchestrators, workers and publishers first, and start them only after the import.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise streams export exported\n  hopwise streams import exported")]
pub struct StreamsArgs {
    #[command(subcommand)]
    subcommand: StreamsCommand,
}

#[derive(clap::Subcommand)]
enum StreamsCommand {
    /// Copy the streams into a new directory
    Export { directory: PathBuf },
    /// Create the streams from an export
    Import { directory: PathBuf },
}

impl StreamsArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        ensure!(
            app.has_server(),
            "`streams` needs --server (NATS_URL); to move a local stack, copy `.hopwise`"
        );
        let client = &app.open_session().await?.client;
        let (verb, names) = match &self.subcommand {
            StreamsCommand::Export { directory } => ("Exported", export_streams(client, directory).await?),
            StreamsCommand::Import { directory } => {
                ("Imported", import_streams(client.connection(), directory).await?)
            }
        };
        app.print_output(&names, || format!("{verb} {}.", format_count(names.len(), "stream")))?;
        Ok(ExitCode::Success)
    }
}

/// Excludes the task stream, because an orchestrator rebuilds it from the journal.
fn list_exported_streams() -> impl Iterator<Item = StreamKind> {
    StreamKind::ALL.into_iter().filter(|&kind| kind != StreamKind::Tasks)
}

async fn read_last_sequences(connection: &NatsConnection) -> Result<Vec<u64>> {
    let mut sequences = Vec::new();
    for kind in list_exported_streams() {
        let state = connection.find_stream_state(kind).await?;
        let name = connection.namespace().format_stream_name(kind);
        sequences.push(
            state.with_context(|| format!("there is no stream {name}; check --namespace"))?.last_sequence,
        );
    }
    Ok(sequences)
}

async fn export_streams(client: &Client, directory: &Path) -> Result<Vec<String>> {
    const STOP_SERVICES_HINT: &str =
        "stop the namespace's orchestrators, workers and publishers, and export again";
    let connection = client.connection();
    let sequences = read_last_sequences(connection).await?;
    ensure!(!client.has_leader().await, "an orchestrator is running; {STOP_SERVICES_HINT}");
    // Only its owner may read it, because it contains every prompt and result.
    let created = DirBuilder::new().mode(0o700).create(directory);
    created.with_context(|| format!("cannot create {}; name a new directory", directory.display()))?;
    let mut manifest = BTreeMap::new();
    for kind in list_exported_streams() {
        let name = connection.namespace().format_stream_name(kind);
        let mut file = File::create(directory.join(&name)).await?;
        let description = connection
            .export_stream(kind, &mut file)
            .await
            .with_context(|| format!("cannot export {name}"))?;
        file.sync_all().await?;
        manifest.insert(name, description);
    }
    ensure!(
        read_last_sequences(connection).await? == sequences,
        "a stream changed during the export; {STOP_SERVICES_HINT}"
    );
    fs::write(directory.join(MANIFEST_FILE), serde_json::to_vec_pretty(&manifest)?).await?;
    for path in [&directory.join(MANIFEST_FILE), directory] {
        File::open(path).await?.sync_all().await?;
    }
    Ok(manifest.into_keys().collect())
}

async fn import_streams(connection: &NatsConnection, directory: &Path) -> Result<Vec<String>> {
    let manifest = fs::read(directory.join(MANIFEST_FILE)).await;
    let manifest = manifest.with_context(|| format!("{} is not a complete export", directory.display()))?;
    let manifest: BTreeMap<String, StreamDescription> = serde_json::from_slice(&manifest)?;
    let mut streams = Vec::new();
    for kind in list_exported_streams() {
        let name = connection.namespace().format_stream_name(kind);
        let description = manifest
            .get(&name)
            .with_context(|| format!("the export has no stream {name}; check --namespace"))?;
        ensure!(
            connection.find_stream_state(kind).await?.is_none(),
            "the stream {name} exists; import where the namespace has no streams"
        );
        streams.push((kind, description, File::open(directory.join(&name)).await?, name));
    }
    for (kind, description, mut file, name) in streams {
        let imported = connection.import_stream(kind, description, &mut file).await;
        imported.with_context(|| {
            format!("cannot import {name}; delete the namespace's streams, and import again")
        })?;
    }
    Ok(manifest.into_keys().collect())
}
