mod findings;
mod server;
mod workers;

use anyhow::Result;
use findings::{Findings, Health};

use crate::{app::App, exit_code::ExitCode};

/// Check the server, its storage, the queues and the workers
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hopwise doctor\n  hopwise doctor --server nats://127.0.0.1:4222 --monitor http://127.0.0.1:8222"
)]
pub struct DoctorArgs {
    /// A server's monitoring port, the only source of its fsync setting. Pass one per server
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    monitor: Vec<String>,
}

impl DoctorArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let session = app.open_existing_session().await?;
        let connection = session.client.connection();
        let mut findings = Findings::default();
        server::check_version(&mut findings, connection);
        server::check_fsync(&mut findings, session, &self.monitor).await;
        let streams_result = server::check_streams(&mut findings, connection).await;
        server::check_writes(&mut findings, connection).await;
        server::check_storage_limit(&mut findings, connection).await;
        let orchestrator_result = workers::check_orchestrator_and_workers(&mut findings, session).await;
        for (id, result) in [("streams", streams_result), ("orchestrator", orchestrator_result)] {
            if let Err(error) = result {
                findings.add_finding(id, Health::Problem, format!("{error:#}"));
            }
        }
        app.print_output(&findings, || findings.to_string())?;
        Ok(ExitCode::from_success(!findings.has_problem()))
    }
}
