//! Logs, health, metrics and traces for Hopwise's programs.
//!
//! A service flattens [`ServiceArgs`] into its command line, calls [`Service::start`] first
//! and [`Service::finish`] last. A short-lived command uses only the parts that it needs:
//! [`logs::init`], [`shutdown_on_signal`] and [`traces`]. This crate never depends on NATS
//! or on run logic.

mod endpoints;
pub mod liveness;
pub mod logs;
pub mod memory;
mod signals;
pub mod traces;

use std::net::SocketAddr;

use anyhow::Result;
pub use endpoints::ReadinessFlag;
pub use logs::LogFormat;
pub use signals::shutdown_on_signal;
pub use tokio_util::sync::CancellationToken;

/// The options that every long-running program accepts.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Operations", about = None, long_about = None)]
pub struct ServiceArgs {
    /// How to write logs to stderr; RUST_LOG sets their level
    #[arg(long, env = "HOPWISE_LOG_FORMAT", value_enum, default_value_t, value_name = "FORMAT")]
    pub log_format: LogFormat,

    /// Serve /healthz, /readyz and /metrics on this address, such as 127.0.0.1:9464
    #[arg(long, env = "HOPWISE_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,

    /// Probe /readyz at the --listen address, and exit with 0 if it is ready
    #[arg(long, requires = "listen")]
    pub health_check: bool,
}

/// The readiness and shutdown state of a running program.
#[derive(Clone, Debug)]
pub struct Service {
    /// Initially false. `/readyz` reports false regardless once `shutdown` is cancelled.
    pub ready: ReadinessFlag,
    /// Cancelled on SIGTERM or SIGINT: the program accepts no new work, completes in-flight work, and exits.
    pub shutdown: CancellationToken,
}

impl Service {
    /// Sets up logs, signals, traces and, with `--listen`, the endpoints and metrics.
    ///
    /// Call it once, inside a Tokio runtime, before creating any metric handle. With
    /// `--health-check` it probes the running process instead, and exits.
    pub fn start(name: &'static str, args: &ServiceArgs) -> Result<Self> {
        if let (true, Some(address)) = (args.health_check, args.listen) {
            endpoints::probe_readiness(address)?;
            std::process::exit(0);
        }
        logs::init(args.log_format, "info")?;
        let service = Self { ready: ReadinessFlag::default(), shutdown: shutdown_on_signal()? };
        if let Some(address) = args.listen {
            endpoints::serve_endpoints(address, service.clone())?;
        }
        traces::start_exporter(name);
        Ok(service)
    }

    /// Exports the queued spans.
    pub async fn finish(self) {
        traces::flush_spans().await;
    }
}
