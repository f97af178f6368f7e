//! Token and cost budgets.
//!
//! A dispatch reserves its allowance before it is sent, so that concurrent workers cannot together exceed
//! a limit.

pub mod account;
pub mod reservation;
pub mod wait_queue;
