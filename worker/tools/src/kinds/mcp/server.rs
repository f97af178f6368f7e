//! The lifecycle of an MCP server's session: started on first use, shared by all calls, and replaced
//! after it disconnects or stalls.

use std::sync::Arc;

use hopwise_http::Redactor;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::connection::TransportConfig;
use super::session::Session;
use crate::error::Unavailable;

#[derive(Debug)]
pub(super) struct Server {
    name: String,
    transport: TransportConfig,
    redactor: Arc<Redactor>,
    state: Mutex<ServerState>,
}

#[derive(Debug)]
enum ServerState {
    Stopped,
    Running(Arc<Session>),
    Failed { failed_at: Instant, error: Unavailable },
}

impl Server {
    pub fn new(name: &str, transport: TransportConfig, redactor: Arc<Redactor>) -> Self {
        Self { name: name.into(), transport, redactor, state: Mutex::new(ServerState::Stopped) }
    }

    pub async fn get_or_start_session(self: &Arc<Self>) -> Result<Arc<Session>, Unavailable> {
        // Spawned, so that startup continues after the caller times out.
        let server = self.clone();
        tokio::spawn(async move { server.ensure_session().await }).await.map_err(Unavailable::new)?
    }

    async fn ensure_session(&self) -> Result<Arc<Session>, Unavailable> {
        let requested_at = Instant::now();
        let mut state = self.state.lock().await;
        match &*state {
            ServerState::Running(session) if session.is_usable() => return Ok(session.clone()),
            // Callers that waited during a failed start share its error, instead of retrying one by one.
            ServerState::Failed { failed_at, error } if *failed_at > requested_at => {
                return Err(error.clone());
            }
            ServerState::Running(_) => {
                tracing::warn!(server = self.name, "restarting an MCP server that disconnected or stalled")
            }
            ServerState::Failed { .. } | ServerState::Stopped => {}
        }
        *state = ServerState::Stopped;
        let result = Session::start(&self.transport)
            .await
            .map(Arc::new)
            .map_err(|error| Unavailable::new(self.redactor.redact_error(&error.cause)));
        *state = match &result {
            Ok(session) => ServerState::Running(session.clone()),
            Err(error) => ServerState::Failed { failed_at: Instant::now(), error: error.clone() },
        };
        result
    }

    pub async fn close(&self) {
        // The lock is held during startup, when the server does not yet need a graceful shutdown.
        let state =
            self.state.try_lock().map(|mut state| std::mem::replace(&mut *state, ServerState::Stopped));
        if let Ok(ServerState::Running(session)) = state
            && let Some(session) = Arc::into_inner(session)
        {
            session.close().await;
        }
    }
}
