use std::{io::ErrorKind, net::SocketAddr};

use anyhow::Result;
use hopwise_dashboard::{BindError, DEFAULT_ADDRESS, Dashboard};

use crate::{app::App, exit_code::ExitCode, permissions, terminal::hint::print_hint};

/// Serve the dashboard
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hopwise ui\n  hopwise ui --server nats://127.0.0.1:4222 --listen 127.0.0.1:9000"
)]
pub struct UiArgs {
    #[command(flatten)]
    dashboard: DashboardOptions,
}

#[derive(clap::Args)]
pub struct DashboardOptions {
    /// The dashboard's address. Its token is HOPWISE_UI_TOKEN, or else generated and in the printed URL
    /// [default: 127.0.0.1:7878, or a free port if that is in use]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

impl DashboardOptions {
    pub async fn bind_dashboard(&self) -> Result<Dashboard> {
        let token = std::env::var("HOPWISE_UI_TOKEN").ok().filter(|token| !token.is_empty());
        let address = self.listen.map_or_else(|| DEFAULT_ADDRESS.parse(), Ok)?;
        let dashboard = match Dashboard::bind(address, token.as_deref()).await {
            Err(BindError::Listen { cause, .. })
                if cause.kind() == ErrorKind::AddrInUse && self.listen.is_none() =>
            {
                Dashboard::bind(SocketAddr::new(address.ip(), 0), token.as_deref()).await?
            }
            result => result?,
        };
        if dashboard.has_generated_token() {
            permissions::restrict_stdout();
        }
        Ok(dashboard)
    }
}

impl UiArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let dashboard = self.dashboard.bind_dashboard().await?;
        let session = app.open_existing_session().await?;
        if session.is_on_demand() {
            print_hint(
                "No worker runs here, so a run that you answer or replay waits for `hopwise resume` or `hopwise dev`.",
            );
        }
        let shutdown = app.take_shutdown_token();
        app.print_output(&serde_json::json!({ "dashboard": dashboard.get_url() }), || {
            format!("Dashboard: {}", dashboard.get_url())
        })?;
        dashboard.serve(session.client.clone(), shutdown.cancelled_owned()).await?;
        Ok(ExitCode::Success)
    }
}
