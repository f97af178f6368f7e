//! What the released version stored must open, whole, in the current build.
//!
//! `scenario` fills a store with the released programs and verifies it with the current ones. `cold`
//! runs its second half on a committed fixture, and `live` runs both halves around a replacement of
//! the programs.

mod cases;
mod cohort;
mod cold;
mod deployment;
mod fixture;
mod live;
mod mocks;
mod recording;
mod run_state;
mod scenario;
mod schedule;
mod store;
