//! The main loop. It applies the journal to the state, and runs a [`Leader`] while it holds the lease.

use std::{mem, time::Duration};

use anyhow::{Result, bail};
use async_nats::connection::State as ConnectionState;
use hopwise_client::{Error, NatsConnection};
use hopwise_core::namespace::{Entry, NamespaceState};
use hopwise_protocol::{StreamKind, wire::event};
use tokio::{sync::watch, task::JoinSet, time::MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use crate::{
    integrity,
    journal_reader::{JournalMessage, JournalReader},
    leader::{Leader, LeaderEvent},
    lease::{Lease, LeaseWatch},
    options::Options,
    recovery::Recovery,
    snapshot::{self, SnapshotManifest},
    verdict_buffer::VerdictBuffer,
};

const TICK_INTERVAL: Duration = Duration::from_millis(500);

/// A leader saves a snapshot at shutdown if the next start would have to apply more journal than this.
const SHUTDOWN_SNAPSHOT_THRESHOLD_BYTES: usize = 1 << 20;

/// Bounds the graceful shutdown, so that the process exits even if the server is unreachable.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Behind the journal, disconnected, unable to renew the lease, or yet to read the lease.
    NotReady,
    Standby,
    Leader,
}

pub struct Replica {
    connection: NatsConnection,
    options: Options,
    state: NamespaceState,
    journal_reader: JournalReader,
    lease: LeaseWatch,
    recovery: Recovery,
    /// The journal's last sequence at the latest load, lease change or leader start. A leader with an older
    /// state would repeat completed effects. `None` while `catch_up_request` is pending.
    catch_up_sequence: Option<u64>,
    catch_up_request: JoinSet<hopwise_client::Result<u64>>,
    lease_epoch: Option<u64>,
    leader: Option<Leader>,
    verdict_buffer: VerdictBuffer,
    /// The size of the journal messages applied since the last snapshot.
    journal_bytes: usize,
    snapshot_manifest: SnapshotManifest,
    snapshot_task: JoinSet<SnapshotManifest>,
}

impl Replica {
    pub async fn run(
        connection: NatsConnection,
        options: Options,
        role_sender: watch::Sender<Role>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let load =
            async { tokio::try_join!(snapshot::load(&connection), Recovery::load(connection.clone())) };
        let Some(loaded) = shutdown.run_until_cancelled(load).await else { return Ok(()) };
        let ((state, snapshot_manifest), recovery) = loaded?;
        let timing = options.timing;
        let lease = Lease::start_election(connection.clone(), timing);
        let mut replica = Self {
            journal_reader: JournalReader::new(connection.clone(), &state),
            connection: connection.clone(),
            options,
            state,
            lease: lease.watch_status(),
            recovery,
            catch_up_sequence: None,
            catch_up_request: JoinSet::new(),
            lease_epoch: None,
            leader: None,
            verdict_buffer: VerdictBuffer::default(),
            journal_bytes: 0,
            snapshot_manifest,
            snapshot_task: JoinSet::new(),
        };
        replica.request_catch_up_sequence();
        // Spawned, so that they are not polled for every journal message.
        let mut monitors = JoinSet::new();
        monitors.spawn(integrity::monitor_store(connection.clone(), timing.integrity_check_interval));
        monitors.spawn(async move { connection.wait_for_fatal_error().await.into() });
        let result = tokio::select! {
            () = shutdown.cancelled() => Ok(()),
            Some(error) = monitors.join_next() => Err(error.unwrap_or_else(Into::into)),
            result = replica.run_event_loop(&role_sender) => result,
        };
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, replica.shut_down(lease, result.is_ok())).await;
        result
    }

    async fn run_event_loop(&mut self, role_sender: &watch::Sender<Role>) -> Result<()> {
        let mut ticks = tokio::time::interval(TICK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut event = None;
            // The holder must know that it is one before it applies an entry that might kill it.
            let is_lease_known = self.lease_epoch.is_some() || self.lease.is_held_by_other();
            tokio::select! {
                message = self.journal_reader.read_message(), if is_lease_known => self.apply_message(message?).await?,
                next_event = wait_for_leader_event(&mut self.leader) => event = Some(next_event?),
                () = self.lease.wait_for_change() => {}
                _ = ticks.tick() => event = Some(LeaderEvent::Tick),
                Some(sequence) = self.catch_up_request.join_next() => self.catch_up_sequence = Some(sequence??),
                Some(manifest) = self.snapshot_task.join_next() => self.snapshot_manifest = manifest?,
            }
            let role = self.update_role().await?;
            role_sender.send_if_modified(|current| mem::replace(current, role) != role);
            let Some(leader) = &mut self.leader else { continue };
            // Only a snapshot lets the journal be trimmed, so each retention sweep takes one.
            let is_snapshot_due = (matches!(event, Some(LeaderEvent::SweepDue)) && self.journal_bytes > 0)
                || self.snapshot_manifest.is_snapshot_due(self.journal_bytes);
            if let Some(event) = event {
                leader.handle_event(event, &mut self.state);
            }
            // A late renewal only pauses the leader: a restart would add to the load that delayed it.
            if self.lease.is_valid() {
                leader.send_pending(&self.state);
            }
            if is_snapshot_due && self.snapshot_task.is_empty() {
                self.journal_bytes = 0;
                let connection = self.connection.clone();
                self.snapshot_task.spawn(snapshot::save(connection, &self.state, &self.snapshot_manifest));
            }
        }
    }

    async fn apply_message(&mut self, message: JournalMessage) -> Result<()> {
        if message.sequence > self.state.journal_sequence + 1 && self.reload_if_trimmed().await? {
            return Ok(());
        }
        self.journal_bytes += message.size_bytes + snapshot::MESSAGE_OVERHEAD_BYTES;
        let mut has_new_leader = false;
        self.state.start_message(message.sequence, message.time);
        for (index, entry) in message.entries.into_iter().enumerate() {
            let position = (message.sequence, index);
            match entry.get_event() {
                Some(event::Kind::Published(_) | event::Kind::Evicted(_))
                    if self.recovery.is_unreliable(position) =>
                {
                    continue;
                }
                Some(event::Kind::LeaderElected(_)) => has_new_leader = true,
                Some(event::Kind::Continued(_)) => self.journal_bytes += snapshot::CONTINUATION_BYTES,
                _ => {}
            }
            self.recovery.mark_entry(position).await?;
            let is_quarantined = self.recovery.is_quarantined(position);
            self.state.apply_entry(if is_quarantined { Entry::Quarantined(entry.into()) } else { entry });
        }
        self.recovery.finish_message(message.sequence).await?;
        let effects = self.state.finish_message();
        match &mut self.leader {
            Some(leader) => effects.into_iter().for_each(|effect| leader.handle_effect(effect, &self.state)),
            None => self.verdict_buffer.push_verdicts(message.time, effects),
        }
        if has_new_leader && self.lease_epoch.is_none() {
            self.reload_if_quarantined().await?;
        }
        Ok(())
    }

    /// Loads the latest snapshot if another replica has quarantined an entry that this one has applied.
    async fn reload_if_quarantined(&mut self) -> Result<()> {
        if self.recovery.refresh_record(self.state.journal_sequence).await? {
            self.reload_snapshot().await?;
        }
        Ok(())
    }

    async fn reload_snapshot(&mut self) -> Result<()> {
        // Freed first, so that two states are never in memory together.
        (self.leader, self.state) = (None, NamespaceState::default());
        (self.state, self.snapshot_manifest) = snapshot::load(&self.connection).await?;
        self.journal_reader = JournalReader::new(self.connection.clone(), &self.state);
        self.journal_bytes = 0;
        self.request_catch_up_sequence();
        Ok(())
    }

    /// Loads the latest snapshot if the journal was trimmed past `state.journal_sequence`. Returns whether it did.
    async fn reload_if_trimmed(&mut self) -> Result<bool> {
        let first_sequence = self.connection.get_first_sequence(StreamKind::Journal).await?;
        if first_sequence <= self.state.journal_sequence + 1 {
            return Ok(false);
        }
        self.reload_snapshot().await?;
        let position = self.state.journal_sequence;
        if first_sequence > position + 1 {
            bail!(Error::StoreCorrupted(format!(
                "the journal starts at entry {first_sequence}, but the latest snapshot ends at entry {position}"
            )));
        }
        Ok(true)
    }

    fn request_catch_up_sequence(&mut self) {
        let connection = self.connection.clone();
        (self.catch_up_sequence, self.catch_up_request) = (None, JoinSet::new());
        self.catch_up_request.spawn(async move { connection.get_last_sequence(StreamKind::Journal).await });
    }

    fn is_caught_up(&self) -> bool {
        self.catch_up_sequence.is_some_and(|sequence| self.state.journal_sequence >= sequence)
    }

    fn is_connected(&self) -> bool {
        self.connection.client().connection_state() == ConnectionState::Connected
    }

    /// Starts or drops the `Leader` to match the lease, and returns the resulting role.
    async fn update_role(&mut self) -> Result<Role> {
        let lease_epoch = self.lease.get_epoch();
        if mem::replace(&mut self.lease_epoch, lease_epoch) != lease_epoch {
            if self.leader.take().is_some() {
                tracing::warn!("lost leadership: another orchestrator acquired the lease");
            }
            self.recovery.abandon_attempt();
            if lease_epoch.is_some() {
                self.reload_if_quarantined().await?;
                self.recovery.start_attempt(self.state.journal_sequence).await?;
            }
            self.request_catch_up_sequence();
        }
        if lease_epoch.is_some() && self.is_caught_up() && self.leader.is_none() {
            self.recovery.finish_attempt().await?;
            integrity::check_evicted_runs(&self.connection, &self.state).await?;
            let mut leader =
                Leader::start(&self.connection, &self.options, self.lease.clone(), &self.state).await?;
            self.verdict_buffer
                .take_verdicts()
                .for_each(|verdict| leader.handle_effect(verdict, &self.state));
            self.leader = Some(leader);
            let namespace = self.connection.namespace();
            tracing::info!(
                open_runs = self.state.open_run_count,
                "became the leader of namespace {namespace}"
            );
            // This round trip confirms that the server has the query subscriptions, which a flush does not.
            self.request_catch_up_sequence();
        }
        Ok(match self.leader {
            _ if !self.is_caught_up() || !self.is_connected() => Role::NotReady,
            Some(_) if self.lease.is_valid() => Role::Leader,
            None if self.lease.is_held_by_other() => Role::Standby,
            _ => Role::NotReady,
        })
    }

    /// Only makes the takeover faster: without it, the lease expires and the journal is applied again.
    async fn shut_down(mut self, lease: Lease, is_state_valid: bool) {
        let leader = self.leader.take();
        let should_save_snapshot =
            is_state_valid && leader.is_some() && self.journal_bytes > SHUTDOWN_SNAPSHOT_THRESHOLD_BYTES;
        if let Some(leader) = leader {
            leader.shut_down().await;
        }
        let _ = lease.release().await;
        if should_save_snapshot {
            snapshot::save(self.connection, &self.state, &self.snapshot_manifest).await;
        }
    }
}

async fn wait_for_leader_event(leader: &mut Option<Leader>) -> Result<LeaderEvent> {
    match leader {
        Some(leader) => leader.wait_for_event().await,
        None => std::future::pending().await,
    }
}
