//! Default values of the options that a workflow file omits.

use std::time::Duration;

use crate::step::Retry;

pub const MODEL: &str = "default";
pub const QUEUE: &str = "default";
pub const RETRY: Retry = Retry { attempts: 3, delay: Duration::from_secs(1) };
pub const TIMEOUT: Duration = Duration::from_mins(10);
pub const CONCURRENCY: usize = 64;
pub const MAX_TURNS: u32 = 20;
pub const REVIEW_ROUNDS: u32 = 3;
pub const DEBATE_ROUNDS: u32 = 1;
pub const LOCK_TIMEOUT: Duration = Duration::from_mins(10);
pub const MAX_HOPS: u32 = 64;
pub const MAX_TASKS: u64 = 100_000;
pub const DEADLINE: Duration = Duration::from_hours(1);
pub const TIMEZONE: &str = "UTC";
