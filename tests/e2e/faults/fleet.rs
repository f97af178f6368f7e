//! Two orchestrators and three workers, each behind its own proxy, and the faults to inject into them.

use std::ops::Range;

use fastrand::Rng;
use hopwise_tests::prelude::*;
use hopwise_tests::{NatsConfig, Proxy};
use tokio::time::sleep;

/// Two of three faults are short. A long one exceeds the ack wait, the lease duration and the non-idempotent
/// tool's timeout.
const SHORT_FAULT_MILLIS: Range<u64> = 50..1000;
const LONG_FAULT_MILLIS: Range<u64> = 3000..4800;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Orchestrator,
    Worker,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Role),
    Suspend(Role),
    Partition(Role),
    KillServer,
    SuspendServer,
    RollingRestart,
    /// The account's storage limit drops below its usage, so every write is rejected.
    FullStore,
    /// The server is killed, and the task stream's newest file is truncated.
    PowerLoss,
    /// One server loses its cluster routes but keeps its client connections.
    PartitionServer,
}

impl Fault {
    pub const ON_ONE_SERVER: [Self; 11] = Self::append_to_common_faults(Self::PowerLoss);
    pub const ON_THREE_SERVERS: [Self; 11] = Self::append_to_common_faults(Self::PartitionServer);

    const fn append_to_common_faults(specific_fault: Self) -> [Self; 11] {
        use Fault::*;
        use Role::*;
        [
            Kill(Worker),
            Kill(Orchestrator),
            Suspend(Worker),
            Suspend(Orchestrator),
            Partition(Worker),
            Partition(Orchestrator),
            KillServer,
            SuspendServer,
            RollingRestart,
            FullStore,
            specific_fault,
        ]
    }
}

struct Member {
    role: Role,
    proxy: Proxy,
    process: Process,
}

pub struct Fleet<'a> {
    environment: &'a TestEnvironment,
    nats_config: NatsConfig,
    members: Vec<Member>,
}

fn spawn_service(environment: &TestEnvironment, role: Role, proxy: &Proxy) -> Result<Process> {
    match role {
        Role::Orchestrator => environment.prepare_orchestrator().with_proxy(proxy).spawn(),
        Role::Worker => environment.prepare_worker().with_proxy(proxy).spawn(),
    }
}

impl<'a> Fleet<'a> {
    pub async fn start(environment: &'a TestEnvironment, nats_config: NatsConfig) -> Result<Self> {
        let mut members = Vec::new();
        for role in [Role::Orchestrator, Role::Orchestrator, Role::Worker, Role::Worker, Role::Worker] {
            let proxy = environment.nats.start_proxy().await?;
            let process = spawn_service(environment, role, &proxy)?;
            process.wait_until_ready().await?;
            members.push(Member { role, proxy, process });
        }
        Ok(Self { environment, nats_config, members })
    }

    /// Returns when the fault has ended. The fleet may not have recovered yet.
    pub async fn inject_fault(&mut self, fault: Fault, mut random: Rng) -> Result<()> {
        self.ensure_all_running()?;
        let nats = &self.environment.nats;
        let duration_range = if random.u8(..3) == 0 { LONG_FAULT_MILLIS } else { SHORT_FAULT_MILLIS };
        let duration = Duration::from_millis(random.u64(duration_range));
        let server = random.usize(..nats.server_count());
        let start_partition = if random.bool() { Proxy::disconnect } else { Proxy::stall };
        match fault {
            Fault::Kill(role) => {
                let target = self.choose_target(role, &mut random).await?;
                self.members[target].process.kill().await?;
                self.restart_member(target)?;
            }
            Fault::Suspend(role) => {
                let target = &self.members[self.choose_target(role, &mut random).await?].process;
                target.suspend()?;
                sleep(duration).await;
                target.resume()?;
            }
            Fault::Partition(role) => {
                let proxy = &self.members[self.choose_target(role, &mut random).await?].proxy;
                start_partition(proxy);
                sleep(duration).await;
                proxy.restore();
            }
            Fault::KillServer => {
                nats.get_server(server).kill().await?;
                sleep(duration).await;
                nats.start_server(server).await?;
            }
            Fault::SuspendServer => {
                nats.get_server(server).suspend()?;
                sleep(duration).await;
                nats.get_server(server).resume()?;
            }
            Fault::RollingRestart => self.restart_one_by_one().await?,
            Fault::FullStore => {
                nats.reload_config(&self.nats_config.clone().with_storage_limit(1)).await?;
                sleep(duration).await;
                nats.reload_config(&self.nats_config).await?;
            }
            Fault::PowerLoss => {
                nats.get_server(server).kill().await?;
                nats.truncate_stream_file(server, "hopwise_TASKS", random.f64())?;
                nats.start_server(server).await?;
            }
            Fault::PartitionServer => {
                nats.list_routes(server).for_each(start_partition);
                sleep(duration).await;
                nats.list_routes(server).for_each(Proxy::restore);
            }
        }
        Ok(())
    }

    /// Returns the index of a random worker, or of the leader.
    async fn choose_target(&self, role: Role, random: &mut Rng) -> Result<usize> {
        let leader =
            if role == Role::Orchestrator { Some(self.environment.wait_for_leader().await?) } else { None };
        let is_candidate = |member: &Member| {
            member.role == role && leader.as_ref().is_none_or(|leader| leader.name() == member.process.name())
        };
        let candidates: Vec<_> =
            (0..self.members.len()).filter(|&index| is_candidate(&self.members[index])).collect();
        random.choice(candidates).context("no member has the requested role")
    }

    fn restart_member(&mut self, index: usize) -> Result<()> {
        let member = &mut self.members[index];
        member.process = spawn_service(self.environment, member.role, &member.proxy)?;
        Ok(())
    }

    async fn restart_one_by_one(&mut self) -> Result<()> {
        for index in 0..self.members.len() {
            let process = &self.members[index].process;
            process.wait_until_ready().await?;
            process.terminate()?;
            ensure!(process.wait_for_exit().await?.success(), "{} did not stop cleanly", process.name());
            self.restart_member(index)?;
        }
        for index in 0..self.environment.nats.server_count() {
            let server = self.environment.nats.get_server(index);
            server.terminate()?;
            server.wait_for_exit().await?;
            self.environment.nats.start_server(index).await?;
        }
        Ok(())
    }

    pub fn ensure_all_running(&self) -> Result<()> {
        for Member { process, .. } in &self.members {
            ensure!(
                process.is_running(),
                "{} exited unexpectedly:\n{}",
                process.name(),
                process.read_stderr()
            );
        }
        Ok(())
    }
}
