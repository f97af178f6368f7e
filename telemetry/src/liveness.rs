//! Keeps health checks and leases independent of the runtime that does user work.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::SignedDuration;

/// Far above the longest legitimate pause, which is loading a large snapshot.
const DEFAULT_WATCHDOG_TIMEOUT: Duration = Duration::from_secs(60);

/// Lets tests shorten the timeout. It is not a supported interface.
const WATCHDOG_TIMEOUT_VARIABLE: &str = "HOPWISE_WATCHDOG_TIMEOUT";

const HEARTBEATS_PER_TIMEOUT: u32 = 10;

/// Runs `future` on a new thread with its own Tokio runtime. The tasks that it spawns end with it.
pub fn spawn_dedicated_thread(
    name: &str,
    future: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(future)).map(drop)
}

/// Tells other threads whether a runtime still runs its tasks.
#[derive(Clone, Debug)]
pub struct Watchdog {
    last_heartbeat: Arc<Mutex<Instant>>,
    timeout: Duration,
}

impl Watchdog {
    /// Monitors the current runtime until the last clone is dropped.
    pub fn start() -> Self {
        let timeout = std::env::var(WATCHDOG_TIMEOUT_VARIABLE)
            .ok()
            .and_then(|text| text.parse::<SignedDuration>().ok())
            .map_or(DEFAULT_WATCHDOG_TIMEOUT, SignedDuration::unsigned_abs);
        let last_heartbeat = Arc::new(Mutex::new(Instant::now()));
        let weak_heartbeat = Arc::downgrade(&last_heartbeat);
        tokio::spawn(async move {
            while let Some(heartbeat) = weak_heartbeat.upgrade() {
                *heartbeat.lock().unwrap() = Instant::now();
                tokio::time::sleep(timeout / HEARTBEATS_PER_TIMEOUT).await;
            }
        });
        Self { last_heartbeat, timeout }
    }

    /// Returns how long the runtime has been blocked, if that exceeds the timeout.
    pub fn get_stall_duration(&self) -> Option<Duration> {
        Some(self.last_heartbeat.lock().unwrap().elapsed()).filter(|&elapsed| elapsed > self.timeout)
    }
}
