use anyhow::Result;
use clap::Parser;
use hopwise_client::{ConnectArgs, NatsConnection, retry_transient};
use hopwise_orchestrator::{Options, Orchestrator};
use hopwise_telemetry::{Service, ServiceArgs};

const PROGRAM_NAME: &str = "hopwise-orchestrator";

/// Accepts submissions, decides each run's next steps, and stores results and dead letters.
///
/// Start any number: one is the leader, and the others are standbys.
#[derive(Parser)]
#[command(name = PROGRAM_NAME, version)]
struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connect: ConnectArgs,
    #[command(flatten)]
    service: ServiceArgs,
}

// The state machine is sequential, and passing each message between threads would cost more than it saves.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<std::process::ExitCode> {
    let args = Args::parse();
    let service = Service::start(PROGRAM_NAME, &args.service)?;
    let result = serve(args, &service).await;
    service.finish().await;
    Ok(result.map_err(|error| tracing::error!("{error:#}")).map_or(1, |()| 0).into())
}

async fn serve(args: Args, service: &Service) -> Result<()> {
    let startup = async {
        let connection =
            retry_transient("connect", || NatsConnection::connect(&args.connect, PROGRAM_NAME)).await?;
        Orchestrator::start(connection, args.options).await
    };
    match service.shutdown.run_until_cancelled(startup).await {
        Some(orchestrator) => orchestrator?.serve(service).await,
        None => Ok(()),
    }
}
