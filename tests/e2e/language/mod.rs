//! The workflow language with real servers and workers. Its pure rules are table tests in `hopwise-core`.

mod failures;
mod for_each;
mod limits;
mod numbers;
mod ordering;
mod schemas;
mod steps;
