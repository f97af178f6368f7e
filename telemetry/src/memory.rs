//! The memory limit from which a program sizes its caches and its admission.

use std::sync::LazyLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Applies if the operating system reports neither a cgroup limit nor its memory.
const FALLBACK_LIMIT_BYTES: u64 = 1 << 30;

static SYSTEM_LIMIT_BYTES: LazyLock<u64> =
    LazyLock::new(|| read_system_limit_bytes().unwrap_or(FALLBACK_LIMIT_BYTES));

/// The memory option of the orchestrator and the worker.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct MemoryArgs {
    /// Memory to stay within, in MiB [default: the cgroup's limit, or else the machine's memory]
    #[arg(long, env = "HOPWISE_MAX_MEMORY_MIB", value_name = "MIB", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_memory_mib: Option<u64>,
}

impl MemoryArgs {
    /// Returns `max_memory_mib` in bytes, or else the system's limit, which is read once for each process.
    pub fn get_limit_bytes(&self) -> u64 {
        self.max_memory_mib.map_or_else(|| *SYSTEM_LIMIT_BYTES, |mib| mib.saturating_mul(1 << 20))
    }
}

/// Returns the lowest limit of this process's cgroup (v1 or v2) and its ancestors, or else the machine's memory.
fn read_system_limit_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let limits = system.process(pid).and_then(|process| process.cgroup_limits());
    Some(limits.map_or(system.total_memory(), |limits| limits.total_memory)).filter(|&bytes| bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_option_overrides_the_system_limit() {
        assert_eq!(MemoryArgs { max_memory_mib: Some(3) }.get_limit_bytes(), 3 << 20);
        assert_eq!(MemoryArgs { max_memory_mib: Some(u64::MAX) }.get_limit_bytes(), u64::MAX);
        assert_eq!(Some(MemoryArgs::default().get_limit_bytes()), read_system_limit_bytes());
    }
}
