//! The harness of Hopwise's end-to-end tests. It runs the built programs and never mocks NATS.
//!
//! A [`TestEnvironment`] has a `nats-server`, an orchestrator, a mock model and mock tools. Declare tools
//! before starting a worker, because they are written into its worker configuration.
//!
//! ```ignore
//! use hopwise_tests::prelude::*;
//!
//! #[tokio::test]
//! async fn a_finished_call_is_not_repeated_after_a_crash() -> Result<()> {
//!     let environment = TestEnvironment::start().await?;
//!     let refund = environment.mock_tool("refund").queue_replies([tool::reply_json(json!("done"))]);
//!     let replies = [call_tool("refund", json!({})), hang(), reply_text("Refunded")];
//!     let clerk = environment.mock_agent("CLERK").queue_replies(replies);
//!     let worker = environment.start_worker().await?;
//!
//!     let workflow = "
//!         name: refund
//!         agents: { clerk: { instructions: CLERK, tools: [refund] } }
//!         steps: { help: { agent: clerk, prompt: '{{ input.text }}' } }";
//!     let run = environment.deploy_and_submit(workflow, json!({"text": "It broke"})).await?;
//!     clerk.wait_for_call(2).await?;
//!     worker.kill().await?;
//!     environment.start_worker().await?;
//!
//!     assert_eq!(run.wait_for_output().await?, "Refunded");
//!     assert_eq!(refund.call_count(), 1);
//!     Ok(())
//! }
//! ```
//!
//! Every wait has a timeout. A failing test prints the last lines of each process's stderr.

mod environment;
mod mock;
mod nats;
pub mod paths;
mod port;
mod process;
mod process_builder;
mod proxy;
mod run;
mod text;
mod wait;

pub use environment::TestEnvironment;
pub use mock::{Gate, Reply, ScriptedMock, model, tool};
pub use nats::{NatsCluster, NatsConfig};
pub use port::Port;
pub use process::Process;
pub use process_builder::{Build, ProcessBuilder, ProcessOutput};
pub use proxy::Proxy;
pub use run::RunHandle;
pub use text::build_random_text;
pub use wait::{WAIT_TIMEOUT, await_with_timeout, wait_until, wait_until_true, wait_until_with_timeout};

/// The imports that most tests use.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use anyhow::{Context, Result, bail, ensure};
    pub use hopwise_protocol::views::Status;
    pub use serde_json::{Value, json};

    pub use crate::model::{call_tool, call_tools, hang, reply_json, reply_text};
    pub use crate::{
        Gate, Process, RunHandle, TestEnvironment, assert_contains, await_with_timeout, model, tool,
        wait_until, wait_until_true,
    };
}

/// Asserts that `text` contains every `substring`.
#[macro_export]
macro_rules! assert_contains {
    ($text:expr, $($substring:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(
            let substring = $substring.to_string();
            assert!(text.contains(&substring), "expected {substring:?} in:\n{text}");
        )+
    }};
}
