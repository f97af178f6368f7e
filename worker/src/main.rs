//! The `hopwise-worker` program.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use hopwise_client::{ConnectArgs, NatsConnection, retry_transient};
use hopwise_telemetry::{Service, ServiceArgs, memory::MemoryArgs};
use hopwise_worker::{Worker, WorkerConfig, WorkerConfigError};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const PROGRAM_NAME: &str = "hopwise-worker";
const READINESS_POLL_INTERVAL: Duration = Duration::from_millis(250);
const TARGET_OPEN_FILE_LIMIT: u64 = 1 << 16;

/// Pulls tasks from its queues and runs agents and tools
#[derive(Parser)]
#[command(name = PROGRAM_NAME, version)]
struct Args {
    /// The worker configuration: its queues, models and tools
    #[arg(long, env = "HOPWISE_WORKER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// For tests: how long to wait for each reply from the holder of a redelivered task
    #[arg(long, env = "HOPWISE_HOLDER_REPLY_TIMEOUT", hide = true, value_parser = hopwise_config::parse_duration)]
    holder_reply_timeout: Option<Duration>,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    connect: ConnectArgs,
    #[command(flatten)]
    service: ServiceArgs,
}

// A worker is I/O-bound, and moving a task between threads costs more than running it. To use more cores,
// run more workers. Only a multi-thread runtime can replace its thread during `run_blocking`.
#[tokio::main(flavor = "multi_thread", worker_threads = 1)]
async fn main() -> ExitCode {
    let Err(error) = run_worker(Args::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::from(if error.is::<WorkerConfigError>() { 2 } else { 1 })
}

/// Each in-flight call uses a socket, and the default soft limit is usually 1024.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < TARGET_OPEN_FILE_LIMIT) {
        let current = Some(
            limit.maximum.map_or(TARGET_OPEN_FILE_LIMIT, |hard_limit| hard_limit.min(TARGET_OPEN_FILE_LIMIT)),
        );
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
            tracing::debug!("cannot raise the open file limit: {error}");
        }
    }
}

/// By default, glibc keeps freed blocks of up to 32 MiB in each thread's arena, outside every reservation.
fn configure_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` only sets parameters of the allocator, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

async fn run_worker(args: Args) -> anyhow::Result<()> {
    let service = Service::start(PROGRAM_NAME, &args.service)?;
    raise_open_file_limit();
    configure_allocator();
    let mut config = WorkerConfig::load(args.config.as_deref())?;
    config.holder_reply_timeout = args.holder_reply_timeout.unwrap_or(config.holder_reply_timeout);
    config.memory_limit_bytes = args.memory.get_limit_bytes();
    config.register_connection_secrets(&args.connect);
    let queues = config.capabilities().queues.iter().map(|queue| &**queue).collect::<Vec<_>>().join(",");
    let start = async {
        let connect = || NatsConnection::connect(&args.connect, PROGRAM_NAME);
        Worker::start(retry_transient("connect to NATS", connect).await?, config).await
    };
    let Some(worker) = service.shutdown.run_until_cancelled(start).await.transpose()? else {
        return Ok(());
    };
    tracing::info!(worker = worker.id(), queues, "serving");
    let readiness_loop = async {
        loop {
            service.ready.set(worker.is_connected());
            tokio::time::sleep(READINESS_POLL_INTERVAL).await;
        }
    };
    let result = tokio::select! {
        () = service.shutdown.cancelled() => Ok(()),
        error = worker.wait_for_fatal_error() => Err(error.into()),
        never = readiness_loop => never,
    };
    service.ready.set(false);
    tracing::info!("draining");
    worker.stop_pulling().await;
    worker.drain().await;
    service.finish().await;
    result
}
