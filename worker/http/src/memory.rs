//! Divides a worker's memory among its tasks and the responses that they read.
//!
//! A [`Reservation`] grows before its owner allocates. Owners that each wait to grow cannot deadlock: one
//! reservation of each pool may take the overdraft, with which it grows without limit until it is released.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

/// A response, the task's copy of it, and a checkpoint's or an outcome's message and encoding.
const RESPONSE_COPY_COUNT: usize = 4;
const BYTES_PER_PERMIT: usize = 1 << 10;
const MIN_EXEMPT_BYTES: usize = 32 << 10;
const MAX_EXEMPT_BYTES: usize = 512 << 10;

static LIMIT_BYTES: AtomicUsize = AtomicUsize::new(1 << 30);
/// A reservation of up to this size takes nothing from its pool, so a small task never waits for a large one.
static EXEMPT_BYTES: AtomicUsize = AtomicUsize::new(MAX_EXEMPT_BYTES);

// The rest of the limit is for the two overdrafts, one `run_blocking` call, caches and the program itself.
static TASK_POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(get_limit_bytes() / 4));
static RESPONSE_POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(get_limit_bytes() / 8));

/// Sets the memory limit of the process. The pools keep the size that they have at their first use.
pub fn set_limit(limit_bytes: usize, slot_count: usize) {
    LIMIT_BYTES.store(limit_bytes, Relaxed);
    EXEMPT_BYTES.store((limit_bytes / 16 / slot_count).clamp(MIN_EXEMPT_BYTES, MAX_EXEMPT_BYTES), Relaxed);
}

pub fn get_limit_bytes() -> usize {
    LIMIT_BYTES.load(Relaxed)
}

#[derive(Debug)]
struct Pool {
    permit_count: usize,
    permits: Semaphore,
    overdraft: Semaphore,
}

impl Pool {
    fn new(capacity_bytes: usize) -> Self {
        let permit_count = (capacity_bytes / BYTES_PER_PERMIT).min(u32::MAX as usize);
        Self { permit_count, permits: Semaphore::new(permit_count), overdraft: Semaphore::new(1) }
    }
}

/// Memory that is reserved until [`Self::release`], or until the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Reservation {
    pool: &'static Pool,
    grant: Arc<Mutex<Option<Grant>>>,
    wait_clock: Arc<Mutex<WaitClock>>,
}

/// Measures the time during which at least one wait is in progress.
#[derive(Debug, Default)]
struct WaitClock {
    wait_count: usize,
    start_time: Option<Instant>,
    previous_time: Duration,
}

/// Counts as a wait until it is dropped.
pub struct WaitGuard<'a>(&'a Mutex<WaitClock>);

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        let clock = &mut *lock(self.0);
        clock.wait_count -= 1;
        if clock.wait_count == 0 {
            clock.previous_time += clock.start_time.take().map_or_default(|time| time.elapsed());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
enum Grant {
    Pooled(SemaphorePermit<'static>),
    Overdraft { _permit: SemaphorePermit<'static> },
}

impl Reservation {
    /// For a task's input and log, which it holds as long as its calls take.
    pub fn for_task() -> Self {
        Self { pool: &TASK_POOL, grant: Arc::default(), wait_clock: Arc::default() }
    }

    /// For a response, from its first byte until it is stored. Its owner must not wait without a timeout
    /// for another reservation.
    pub fn for_response() -> Self {
        Self { pool: &RESPONSE_POOL, grant: Arc::default(), wait_clock: Arc::default() }
    }

    /// Waits until at least `byte_count` bytes are reserved in total. Waiters are served in order.
    pub async fn grow_to(&self, byte_count: usize) {
        if !self.try_grow_to(byte_count) {
            // Boxed, so that the futures of callers that never wait stay small.
            Box::pin(self.wait_for_grant(byte_count)).await;
        }
    }

    /// Like [`Self::grow_to`], for all the copies of a response of `response_bytes`.
    pub async fn grow_for_response(&self, response_bytes: usize) {
        self.grow_to(response_bytes.saturating_mul(RESPONSE_COPY_COUNT)).await;
    }

    /// Like [`Self::grow_to`], but returns `false` instead of waiting.
    pub fn try_grow_to(&self, byte_count: usize) -> bool {
        let missing_count = self.count_missing_permits(byte_count);
        if missing_count == 0 {
            return true;
        }
        let grant = self.pool.permits.try_acquire_many(missing_count).map(Grant::Pooled);
        (grant.or_else(|_| self.pool.overdraft.try_acquire().map(|_permit| Grant::Overdraft { _permit })))
            .map(|grant| self.add_grant(grant))
            .is_ok()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.grant).is_none()
    }

    pub fn release(&self) {
        *lock(&self.grant) = None;
    }

    /// Moves the memory of `other`, which must be of the same pool, to this reservation.
    pub fn absorb(&self, other: &Self) {
        let grant = lock(&other.grant).take();
        grant.into_iter().for_each(|grant| self.add_grant(grant));
    }

    /// The time spent waiting in [`Self::grow_to`], including a wait in progress.
    pub fn get_wait_time(&self) -> Duration {
        let clock = lock(&self.wait_clock);
        clock.previous_time + clock.start_time.map_or_default(|time| time.elapsed())
    }

    /// Adds the guard's lifetime to [`Self::get_wait_time`].
    pub fn start_wait(&self) -> WaitGuard<'_> {
        let mut clock = lock(&self.wait_clock);
        clock.wait_count += 1;
        clock.start_time.get_or_insert_with(Instant::now);
        WaitGuard(&self.wait_clock)
    }

    /// An empty reservation of the same pool, which shares this one's wait time.
    pub fn create_sibling(&self) -> Self {
        Self { grant: Arc::default(), ..self.clone() }
    }

    async fn wait_for_grant(&self, byte_count: usize) {
        let fits_in_pool = byte_count.div_ceil(BYTES_PER_PERMIT) <= self.pool.permit_count;
        let missing_count = self.count_missing_permits(byte_count);
        let _wait = self.start_wait();
        self.add_grant(tokio::select! {
            biased;
            Ok(permits) = self.pool.permits.acquire_many(missing_count), if fits_in_pool => Grant::Pooled(permits),
            Ok(_permit) = self.pool.overdraft.acquire() => Grant::Overdraft { _permit },
        });
    }

    fn count_missing_permits(&self, byte_count: usize) -> u32 {
        if byte_count <= EXEMPT_BYTES.load(Relaxed) {
            return 0;
        }
        let held_count = match &*lock(&self.grant) {
            None => 0,
            Some(Grant::Pooled(permits)) => permits.num_permits(),
            Some(Grant::Overdraft { .. }) => usize::MAX,
        };
        byte_count.div_ceil(BYTES_PER_PERMIT).saturating_sub(held_count).try_into().unwrap_or(u32::MAX)
    }

    /// The overdraft replaces any permits, which other reservations can then use.
    fn add_grant(&self, grant: Grant) {
        match (&mut *lock(&self.grant), grant) {
            (Some(Grant::Pooled(held)), Grant::Pooled(permits)) => held.merge(permits),
            (Some(Grant::Overdraft { .. }), _) => {}
            (held, grant) => *held = Some(grant),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{JoinSet, yield_now};

    use super::*;

    const MIB: usize = 1 << 20;

    fn create_pool(capacity_bytes: usize) -> impl Fn() -> Reservation {
        let pool: &Pool = Box::leak(Box::new(Pool::new(capacity_bytes)));
        move || Reservation { pool, grant: Arc::default(), wait_clock: Arc::default() }
    }

    #[test]
    fn only_one_reservation_exceeds_the_pool_and_a_small_one_is_always_granted() {
        let create_reservation = create_pool(4 * MIB);
        let [first, second, third] = [(); 3].map(|()| create_reservation());
        assert!(first.try_grow_to(3 * MIB) && second.try_grow_to(100 * MIB));
        assert!(!third.try_grow_to(2 * MIB) && third.try_grow_to(MIB));
        assert!(create_reservation().try_grow_to(MIN_EXEMPT_BYTES));
        first.absorb(&second);
        assert!(second.is_empty() && third.try_grow_to(4 * MIB) && !third.try_grow_to(5 * MIB));
        first.release();
        assert!(third.try_grow_to(5 * MIB));
    }

    #[test]
    fn siblings_share_a_wait_time_that_stops_with_the_last_wait() {
        let reservation = create_pool(MIB)();
        let sibling = reservation.create_sibling();
        let (first_wait, second_wait) = (sibling.start_wait(), sibling.start_wait());
        drop(first_wait);
        assert!(lock(&reservation.wait_clock).start_time.is_some());
        drop(second_wait);
        assert_eq!(reservation.get_wait_time(), sibling.get_wait_time());
        assert!(lock(&reservation.wait_clock).start_time.is_none());
    }

    #[tokio::test]
    async fn reservations_that_grow_concurrently_all_finish_within_the_pool_and_one_overdraft() {
        let (create_reservation, used_mib) = (create_pool(8 * MIB), Arc::new(AtomicUsize::new(0)));
        let owners = JoinSet::from_iter((0..32).map(|index| {
            let (reservation, used_mib, final_mib) = (create_reservation(), used_mib.clone(), 1 + index % 12);
            async move {
                for mib in 1..=final_mib {
                    reservation.grow_to(mib * MIB).await;
                    assert!(used_mib.fetch_add(1, Relaxed) < 8 + 12);
                    yield_now().await;
                }
                used_mib.fetch_sub(final_mib, Relaxed);
            }
        }));
        let results = tokio::time::timeout(Duration::from_secs(60), owners.join_all()).await;
        assert_eq!(results.expect("the reservations deadlocked").len(), 32);
    }
}
