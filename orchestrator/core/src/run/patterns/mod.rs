//! The patterns that combine steps and agents, one module each.
//!
//! A pattern defines its state type and the functions that `handlers` calls: `start`, `on_child_ended`,
//! and others such as `on_timer` where it needs them. All of its state is in its node, so it survives a
//! restart, and its tasks are subject to the run's limits and budgets like any others.
//!
//! The prompts here are stored in recordings, so their wording is fixed.

pub mod agent_tool;
pub mod debate;
pub mod delegate;
pub mod for_each;
pub mod guard;
pub mod handoff;
pub mod lock;
mod prompt;
pub mod review;
pub mod route;
pub mod scope;
pub mod step_notes;
