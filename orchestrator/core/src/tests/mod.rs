//! Table tests of the core's rules, one file per topic. See [`harness`] for the format of a row.

mod admission;
mod budgets;
mod cancellation;
mod child_workflows;
mod dead_letters;
mod deadlines;
mod debate;
mod delegates;
mod expiry;
mod expressions;
mod for_each;
mod handoffs;
mod harness;
mod locks;
mod memory;
mod on_failure;
mod outcomes;
mod pauses;
mod questions;
mod retries;
mod review;
mod route;
mod run_limits;
mod schedules;
mod steps;
mod submission_cursors;
