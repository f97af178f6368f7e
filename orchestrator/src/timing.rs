//! The orchestrator's intervals and timeouts.

use std::time::Duration;

use clap::Args;
use hopwise_config::parse_duration;

/// The timings that tests override through hidden options or their environment variables. They are not a
/// supported interface. All orchestrators of a namespace must use the same values.
#[derive(Clone, Copy, Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Timing {
    /// How long a lease is valid after a renewal, which happens three times per duration. A shorter value
    /// shortens failover from an unresponsive leader, but causes more spurious failovers under load.
    #[arg(long, hide = true, env = "HOPWISE_LEASE_DURATION", default_value = "3s", value_parser = parse_duration)]
    pub lease_duration: Duration,

    /// How often a standby reads the lease.
    #[arg(long, hide = true, env = "HOPWISE_LEASE_POLL_INTERVAL", default_value = "250ms", value_parser = parse_duration)]
    pub lease_poll_interval: Duration,

    /// How often the reconciler compares the open dispatches with the task stream.
    #[arg(long, hide = true, env = "HOPWISE_RECONCILIATION_INTERVAL", default_value = "2s", value_parser = parse_duration)]
    pub reconciliation_interval: Duration,

    /// How long a published dispatch may be absent from the task stream before it counts as lost.
    #[arg(long, hide = true, env = "HOPWISE_DISPATCH_GRACE_PERIOD", default_value = "1s", value_parser = parse_duration)]
    pub dispatch_grace_period: Duration,

    /// How often the store is checked for data loss and the clock is synchronized.
    #[arg(long, hide = true, env = "HOPWISE_INTEGRITY_CHECK_INTERVAL", default_value = "2s", value_parser = parse_duration)]
    pub integrity_check_interval: Duration,

    /// How often the submission stream is trimmed and the storage usage is read.
    #[arg(long, hide = true, env = "HOPWISE_INTAKE_MAINTENANCE_INTERVAL", default_value = "1s", value_parser = parse_duration)]
    pub intake_maintenance_interval: Duration,

    /// The lower bound of the retention sweep's interval, which is otherwise a quarter of `--retention`.
    #[arg(long, hide = true, env = "HOPWISE_MIN_SWEEP_INTERVAL", default_value = "1s", value_parser = parse_duration)]
    pub min_sweep_interval: Duration,

    /// How long a blob is kept after its last possible reference. It covers clock skew, and the time
    /// between storing a blob and storing the message that refers to it.
    #[arg(long, hide = true, env = "HOPWISE_RETENTION_MARGIN", default_value = "60s", value_parser = parse_duration)]
    pub retention_margin: Duration,
}
