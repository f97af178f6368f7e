//! Injects seeded faults into real processes under load, and verifies the results against the tools' call
//! log.
//!
//!
//! The defaults are short. `scripts/faults` runs the same code with more runs and faults.

mod checker;
mod fleet;
mod workload;

use fleet::{Fault, Fleet};
use futures_util::{StreamExt, TryStreamExt, stream};
use hopwise_tests::NatsConfig;
use hopwise_tests::prelude::*;
use tokio::sync::watch;
use workload::Workload;

const MAX_CONCURRENT_SUBMISSIONS: usize = 32;

/// A fault may start while this many earlier rounds are unfinished, so that it overlaps their recovery.
const MAX_UNFINISHED_ROUNDS: usize = 2;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_one_server_no_run_is_lost_or_incorrect_and_no_non_idempotent_call_repeats() -> Result<()> {
    run_fault_suite(NatsConfig::default(), &Fault::ON_ONE_SERVER).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_three_servers_no_run_is_lost_or_incorrect_and_no_non_idempotent_call_repeats() -> Result<()> {
    run_fault_suite(NatsConfig::for_cluster(), &Fault::ON_THREE_SERVERS).await
}

fn read_env_number(name: &str, default: usize) -> Result<usize> {
    std::env::var(name)
        .map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} is not a number")))
}

/// Each round submits its share of the runs and injects one fault while they are in progress.
async fn run_fault_suite(nats_config: NatsConfig, fault_kinds: &[Fault]) -> Result<()> {
    let seed = read_env_number("HOPWISE_FAULTS_SEED", 1)?;
    let round_count = read_env_number("HOPWISE_FAULTS_COUNT", fault_kinds.len())?;
    let run_count = read_env_number("HOPWISE_FAULTS_RUNS", 30 * round_count)?;
    let label = format!("{} server(s), seed {seed}", nats_config.server_count);
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let start_time = Instant::now();

    let nats_config = nats_config.with_storage_limit(-1);
    let environment = TestEnvironment::start_with_nats_config(nats_config.clone()).await?;
    let workload = Workload::install(&environment);
    let mut fleet = Fleet::start(&environment, nats_config).await?;
    environment.deploy_workflow(workload::WORKFLOW).await?;
    let mut checker = checker::Checker::start(&environment, &workload);

    let submission_limit = watch::Sender::new(0);
    let submit = stream::iter(0..run_count).map(Ok).try_for_each_concurrent(
        MAX_CONCURRENT_SUBMISSIONS,
        async |order_number| {
            submission_limit
                .subscribe()
                .wait_for(|submission_limit| order_number < *submission_limit)
                .await?;
            workload.submit_order(&environment, order_number).await
        },
    );
    let inject_faults = async {
        let count_runs_before = |round: usize| run_count * round / round_count;
        let mut remaining_faults = Vec::new();
        for round in 0..round_count {
            checker.wait_for_results(count_runs_before(round.saturating_sub(MAX_UNFINISHED_ROUNDS))).await?;
            submission_limit.send_replace(count_runs_before(round + 1));
            let target_paid_count =
                workload.count_paid_orders() + random.usize(1..=(run_count / round_count / 2).max(1));
            wait_until_true("the load to reach the tools", async || {
                Ok(workload.count_paid_orders() >= target_paid_count.min(run_count))
            })
            .await?;

            if remaining_faults.is_empty() {
                remaining_faults = fault_kinds.to_vec();
                random.shuffle(&mut remaining_faults);
            }
            let fault = remaining_faults.remove(0);
            eprintln!(
                "[{label}] {:5.1?} fault {}: {fault:?}, {} results",
                start_time.elapsed(),
                round + 1,
                checker.count_results()
            );
            fleet.inject_fault(fault, random.fork()).await.with_context(|| format!("during {fault:?}"))?;
            checker.handle_dead_letters().await?;
        }
        Ok(())
    };
    tokio::try_join!(submit, inject_faults).context(label.clone())?;

    let report = checker.verify_runs(run_count).await.context(label.clone())?;
    fleet.ensure_all_running()?;
    eprintln!(
        "[{label}] {run_count} runs and {round_count} faults in {:.0?}: {report}",
        start_time.elapsed()
    );
    Ok(())
}
