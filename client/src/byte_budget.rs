//! Bounds the total size of the messages that one stage holds in memory.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Reservations up to this size have a pool of their own, so they never wait for a larger one.
const MAX_SMALL_BYTES: usize = 4 << 20;
const SMALL_POOL_BYTES: usize = 32 << 20;

/// A reservation above this size takes the whole pool.
const LARGE_POOL_BYTES: usize = 128 << 20;

/// Returns its bytes to the budget when it is dropped.
pub type Reservation = OwnedSemaphorePermit;

#[derive(Clone)]
pub struct ByteBudget {
    small_pool: Arc<Semaphore>,
    large_pool: Arc<Semaphore>,
}

impl Default for ByteBudget {
    fn default() -> Self {
        Self {
            small_pool: Arc::new(Semaphore::new(SMALL_POOL_BYTES)),
            large_pool: Arc::new(Semaphore::new(LARGE_POOL_BYTES)),
        }
    }
}

impl ByteBudget {
    pub fn uses_large_pool(size_bytes: usize) -> bool {
        size_bytes > MAX_SMALL_BYTES
    }

    /// Waits until `size_bytes` are free. Each pool serves its callers in order.
    pub async fn reserve_bytes(&self, size_bytes: usize) -> Reservation {
        let (pool, permit_count) = self.select_pool(size_bytes);
        pool.acquire_many_owned(permit_count).await.expect("the semaphore is never closed")
    }

    pub fn try_reserve_bytes(&self, size_bytes: usize) -> Option<Reservation> {
        let (pool, permit_count) = self.select_pool(size_bytes);
        pool.try_acquire_many_owned(permit_count).ok()
    }

    fn select_pool(&self, size_bytes: usize) -> (Arc<Semaphore>, u32) {
        let pool = if Self::uses_large_pool(size_bytes) { &self.large_pool } else { &self.small_pool };
        (pool.clone(), size_bytes.min(LARGE_POOL_BYTES) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_above_the_capacity_excludes_only_other_large_ones() {
        let budget = ByteBudget::default();
        let reservation = budget.try_reserve_bytes(usize::MAX).unwrap();
        assert!(budget.try_reserve_bytes(MAX_SMALL_BYTES + 1).is_none());
        assert!(budget.try_reserve_bytes(MAX_SMALL_BYTES).is_some());
        drop(reservation);
        assert!(budget.try_reserve_bytes(MAX_SMALL_BYTES + 1).is_some());
    }
}
