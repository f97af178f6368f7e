//! Read-only projections of the state onto the public JSON types, as methods of the namespace and the run.

mod dead_letters;
mod lists;
mod questions;
mod run;
mod steps;
mod task;
mod wait_reasons;

pub use questions::QuestionSelection;
