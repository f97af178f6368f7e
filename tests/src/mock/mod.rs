//! The mock model and tools, on one loopback HTTP server in the test process.

mod chat;
pub mod model;
mod script;
pub mod tool;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::serve::ListenerExt;
pub use script::{Gate, Reply, ScriptedMock};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Mocks {
    pub address: SocketAddr,
    pub model: Arc<model::Model>,
    pub tools: Arc<tool::Tools>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Mocks {
    pub async fn start() -> Result<Self> {
        let (model, tools) = (Arc::<model::Model>::default(), Arc::<tool::Tools>::default());
        let routes = Router::new()
            .route(
                "/model/{caller}/v1/chat/completions",
                post(model::handle_request).with_state(model.clone()),
            )
            .route("/tool/{caller}/{name}", post(tool::handle_request).with_state(tools.clone()))
            .layer(DefaultBodyLimit::disable());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let _server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self { address, model, tools, _server })
    }
}
