//! The table tests' helper. A row is a [`Rule`]: a name, workflows in YAML, and events with the effects
//! that each must produce.
//!
//! ```ignore
//! check_rules([Rule::new("a success ends the run", "name: w\nsteps: { work: { tool: t } }")
//!     .on(Submit(json!({})), [Dispatch("work").with(json!({"attempt": 1}))])
//!     .on(Succeed("work", json!(1)), [Output(json!(1))])]);
//! ```
//!
//! Time is virtual, and only `Event::Advance` moves it. Every rule is also checked across restarts: a
//! standby that is restored from a snapshot before each event must produce the same effects. It is then
//! checked again with runs that yield after every job and are evicted whenever they are parked.

mod client;
mod effect;
mod event;
mod matcher;
mod orchestrator;
mod rule;

pub use effect::Effect::{self, *};
pub use event::Event::{self, *};
pub use hopwise_protocol::views::Status;
pub use matcher::Matcher::*;
pub use rule::{Rule, check_rules};
pub use serde_json::{Value, json};

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;

/// How long a cancelled dispatch may still report its outcome, in milliseconds.
pub const CANCEL_GRACE_PERIOD: u64 = 750;

/// A workflow whose only step is the tool step `work`.
pub const SINGLE_STEP: &str = "name: main\nsteps: { work: { tool: work } }";
