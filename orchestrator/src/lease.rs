//! Leader election through a lease that is updated by compare-and-set.
//!
//! Safety does not depend on it: two concurrent leaders publish the same messages with the same ids.
//!
//! The election has its own thread and connection, so a slow journal entry or a large upload causes no
//! failover. An orchestrator whose main thread or main connection has stopped working does not write the lease.

use std::{pin::pin, time::Duration};

use async_nats::RequestErrorKind;
use bytes::Bytes;
use futures_util::StreamExt;
use hopwise_client::{NatsConnection, Result};
use hopwise_protocol::{StreamKind, SubjectToken};
use hopwise_telemetry::liveness::{Watchdog, spawn_dedicated_thread};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::timing::Timing;

const RENEWALS_PER_LEASE_DURATION: u32 = 3;

/// A holder whose liveness probe times out counts as connected until its lease expires.
const LIVENESS_PROBE_TIMEOUT: Duration = Duration::from_millis(250);

/// Acquires and renews the lease in the background until it is released or dropped.
pub struct Lease {
    connection: NatsConnection,
    instance_id: SubjectToken,
    status: LeaseWatch,
    election_guard: DropGuard,
    _connection_monitor: AbortOnDropHandle<()>,
}

impl Lease {
    pub fn start_election(connection: NatsConnection, timing: Timing) -> Self {
        let instance_id = SubjectToken::random();
        let (status_sender, status) = watch::channel(LeaseStatus::Unknown);
        let (working_sender, is_main_connection_working) = watch::channel(true);
        let connection_monitor = tokio::spawn(monitor_connection(connection.clone(), timing, working_sender));
        let main_thread_watchdog = Watchdog::start();
        let (main_connection, candidate_id) = (connection.clone(), instance_id.clone());
        let election = async move {
            let Ok(connection) = main_connection.open_additional_connection("hopwise-lease").await else {
                return;
            };
            let candidate = Candidate {
                connection,
                main_thread_watchdog,
                is_main_connection_working,
                instance_id: candidate_id,
                timing,
                observed_sequence: 0,
                observed_at: Instant::now(),
            };
            candidate.run(status_sender).await;
        };
        let cancellation = CancellationToken::new();
        let election_guard = cancellation.clone().drop_guard();
        spawn_dedicated_thread("lease", async move {
            cancellation.run_until_cancelled(election).await;
        })
        .expect("the process can start a thread and a runtime");
        Self {
            connection,
            instance_id,
            status: LeaseWatch(status),
            election_guard,
            _connection_monitor: AbortOnDropHandle::new(connection_monitor),
        }
    }

    pub fn watch_status(&self) -> LeaseWatch {
        self.status.clone()
    }

    pub async fn release(self) -> Result<()> {
        drop(self.election_guard);
        let subject = self.connection.namespace().format_lease_subject();
        if let Some(message) = self.connection.get_last_message(StreamKind::State, &subject).await?
            && message.payload == self.instance_id.as_bytes()
        {
            self.connection.compare_and_set(&subject, message.sequence, Bytes::new()).await?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum LeaseStatus {
    Unknown,
    HeldByOther,
    Held {
        /// The sequence of the write that acquired the lease.
        epoch: u64,
        /// On the local monotonic clock, which advances while the process is frozen.
        expires_at: Instant,
    },
}

impl LeaseStatus {
    fn get_epoch(self) -> Option<u64> {
        if let Self::Held { epoch, .. } = self { Some(epoch) } else { None }
    }
}

/// This orchestrator's latest knowledge of the lease.
#[derive(Clone)]
pub struct LeaseWatch(watch::Receiver<LeaseStatus>);

impl LeaseWatch {
    /// A late renewal keeps the epoch, unless another orchestrator acquired the lease in between.
    pub fn get_epoch(&self) -> Option<u64> {
        self.0.borrow().get_epoch()
    }

    /// Whether this orchestrator holds the lease and it has not expired.
    pub fn is_valid(&self) -> bool {
        matches!(*self.0.borrow(), LeaseStatus::Held { expires_at, .. } if Instant::now() < expires_at)
    }

    pub fn is_held_by_other(&self) -> bool {
        matches!(*self.0.borrow(), LeaseStatus::HeldByOther)
    }

    pub async fn wait_for_change(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Waits until the lease is valid in `lease_epoch`. Never returns after that epoch has ended.
    pub async fn wait_until_valid(&mut self, lease_epoch: Option<u64>) {
        while !self.is_valid() || self.get_epoch() != lease_epoch {
            self.wait_for_change().await;
        }
    }
}

/// Updates `is_working` with whether JetStream answers on the main connection. In a cluster, its server can
/// be partitioned while the election's server is not.
async fn monitor_connection(connection: NatsConnection, timing: Timing, is_working: watch::Sender<bool>) {
    let Timing { lease_duration, lease_poll_interval, .. } = timing;
    let subject = connection.namespace().format_lease_subject();
    loop {
        let mut round_trip = pin!(async {
            while connection.get_last_message(StreamKind::State, &subject).await.is_err() {
                sleep(lease_poll_interval).await;
            }
        });
        // Counted in intervals, to exclude the time in which this thread is blocked.
        let mut wait_duration = Duration::ZERO;
        while timeout(lease_poll_interval, &mut round_trip).await.is_err() {
            wait_duration += lease_poll_interval;
            if wait_duration >= lease_duration {
                is_working.send_replace(false);
            }
        }
        is_working.send_replace(true);
        sleep(lease_duration / RENEWALS_PER_LEASE_DURATION).await;
    }
}

struct Candidate {
    /// The election's own connection.
    connection: NatsConnection,
    main_thread_watchdog: Watchdog,
    is_main_connection_working: watch::Receiver<bool>,
    instance_id: SubjectToken,
    timing: Timing,
    /// The lease's last sequence, and when this candidate first read it.
    observed_sequence: u64,
    observed_at: Instant,
}

enum Acquisition {
    Acquired {
        sequence: u64,
        is_renewal: bool,
    },
    HeldByOther,
    /// The lease is available, but this orchestrator could not act as the leader.
    Declined,
}

impl Candidate {
    async fn run(mut self, status_sender: watch::Sender<LeaseStatus>) {
        let client = self.connection.client().clone();
        let liveness_subject = self.connection.namespace().format_liveness_subject(&self.instance_id);
        let Ok(mut probes) = client.subscribe(liveness_subject).await else { return };
        let answer_probes = async {
            while let Some(probe) = probes.next().await {
                if let Some(reply_subject) = probe.reply {
                    let _ = client.publish(reply_subject, Bytes::new()).await;
                }
            }
        };
        tokio::join!(answer_probes, self.poll_lease(status_sender));
    }

    async fn poll_lease(&mut self, status_sender: watch::Sender<LeaseStatus>) {
        let Timing { lease_duration, lease_poll_interval, .. } = self.timing;
        let mut last_success_at = Instant::now();
        loop {
            let started_at = Instant::now();
            let acquisition = self.try_acquire().await;
            if acquisition.is_ok() {
                last_success_at = Instant::now();
            }
            match acquisition {
                Ok(Acquisition::Acquired { sequence, is_renewal }) => {
                    let epoch = status_sender.borrow().get_epoch().filter(|_| is_renewal).unwrap_or(sequence);
                    let expires_at = started_at + lease_duration;
                    status_sender.send_replace(LeaseStatus::Held { epoch, expires_at });
                    sleep_until(started_at + lease_duration / RENEWALS_PER_LEASE_DURATION).await;
                }
                Ok(Acquisition::HeldByOther) => {
                    status_sender.send_replace(LeaseStatus::HeldByOther);
                    sleep(lease_poll_interval).await;
                }
                Ok(Acquisition::Declined) => sleep(lease_poll_interval).await,
                Err(error) => {
                    tracing::debug!("failed to read or write the lease: {error}");
                    // The server may be partitioned from its cluster. A reconnection selects one at random.
                    if self.connection.is_clustered() && last_success_at.elapsed() > lease_duration {
                        last_success_at = Instant::now();
                        let _ = self.connection.client().force_reconnect().await;
                    }
                    sleep(lease_poll_interval).await;
                }
            }
        }
    }

    async fn try_acquire(&mut self) -> Result<Acquisition> {
        let subject = self.connection.namespace().format_lease_subject();
        let message = self.connection.get_last_message(StreamKind::State, &subject).await?;
        let sequence = message.as_ref().map_or(0, |message| message.sequence);
        if sequence != self.observed_sequence {
            (self.observed_sequence, self.observed_at) = (sequence, Instant::now());
        }
        let holder = message
            .and_then(|message| String::from_utf8_lossy(&message.payload).parse::<SubjectToken>().ok());
        let is_renewal = holder.as_ref() == Some(&self.instance_id);
        if let Some(holder) = holder.filter(|_| !is_renewal)
            && self.observed_at.elapsed() < self.timing.lease_duration
            && self.is_connected(&holder).await
        {
            return Ok(Acquisition::HeldByOther);
        }
        if self.main_thread_watchdog.get_stall_duration().is_some()
            || !*self.is_main_connection_working.borrow()
        {
            return Ok(Acquisition::Declined);
        }
        let payload = Bytes::copy_from_slice(self.instance_id.as_bytes());
        let sequence = self.connection.compare_and_set(&subject, sequence, payload).await?;
        Ok(Acquisition::Acquired { sequence, is_renewal })
    }

    /// A killed holder's connection closes immediately, so its lease can be acquired before it expires.
    async fn is_connected(&self, holder: &SubjectToken) -> bool {
        let subject = self.connection.namespace().format_liveness_subject(holder);
        let reply = timeout(LIVENESS_PROBE_TIMEOUT, self.connection.client().request(subject, Bytes::new()));
        !matches!(reply.await, Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders)
    }
}
