//! Each multi-agent pattern with real workers, and across a restart. Their pure rules are table tests in
//! `hopwise-core`.

mod child_workflows;
mod citations;
mod debate;
mod delegates;
mod handoffs;
mod locks;
mod memory;
mod questions;
mod review;
mod route;
mod schedule;
