//! End-to-end tests of the built programs against a real `nats-server`.

mod architecture;
mod cli;
mod dashboard;
mod examples;
mod faults;
mod isolation;
mod language;
mod operations;
mod patterns;
mod resilience;
mod runs;
mod sources;
mod stored_names;
mod upgrade;
mod worker;
