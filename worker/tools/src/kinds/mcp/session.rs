//! One session with an MCP server, and the calls in flight on it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hopwise_http::run_blocking;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, RequestMetaObject};
use serde_json::json;
use tokio::time::timeout;

use super::connection::{Service, TransportConfig, connect};
use super::large_results::{LargeResult, LargeResults};
use super::response::{convert_result, convert_service_error, convert_tool};
use crate::error::{CallError, CallErrorKind, Unavailable};
use crate::kind::{Call, ToolDefinition};
use crate::process::Process;

const IDEMPOTENCY_KEY_FIELD: &str = "hopwise/idempotency-key";
/// Long enough for `npx` or `uvx` to download a server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Session {
    service: Service,
    definitions: Arc<[ToolDefinition]>,
    process: Mutex<Option<Process>>,
    large_results: LargeResults,
    /// Set when a call gets no response. New calls then use a new session, and this one closes after its
    /// last call in flight, so that one stalled call does not fail the others.
    is_draining: AtomicBool,
    in_flight_count: AtomicUsize,
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Session").field("is_draining", &self.is_draining).finish_non_exhaustive()
    }
}

impl Session {
    pub async fn start(transport: &TransportConfig) -> Result<Self, Unavailable> {
        let (mut process, large_results) = (None, LargeResults::default());
        let startup = async {
            let service = connect(transport, &mut process, &large_results).await?;
            let tools = service
                .list_all_tools()
                .await
                .map_err(|error| Unavailable::new(convert_service_error(error)))?;
            Ok((service, tools))
        };
        let result = timeout(START_TIMEOUT, startup)
            .await
            .unwrap_or_else(|_| Err(Unavailable::new(format!("it did not answer within {START_TIMEOUT:?}"))));
        match result {
            Ok((service, tools)) => Ok(Self {
                service,
                definitions: tools.iter().map(convert_tool).collect(),
                process: Mutex::new(process),
                large_results,
                is_draining: false.into(),
                in_flight_count: 0.into(),
            }),
            Err(error) => Err(Unavailable::new(append_stderr(error.cause, process).await)),
        }
    }

    pub fn is_usable(&self) -> bool {
        !self.is_draining.load(SeqCst) && !self.service.is_transport_closed()
    }

    pub fn definitions(&self) -> &Arc<[ToolDefinition]> {
        &self.definitions
    }

    pub async fn call_tool(&self, call: &Call<'_>) -> Result<String, CallError> {
        let mut request = CallToolRequestParams::new(call.member_name.to_owned());
        request.arguments = Some(run_blocking(call.arguments_json.len(), || call.parse_arguments()).await?);
        request
            .meta
            .get_or_insert_with(RequestMetaObject::new)
            .insert(IDEMPOTENCY_KEY_FIELD.into(), call.idempotency_key.into());

        let mut guard = InFlightGuard::acquire(self)
            .ok_or_else(|| CallError::not_sent("the MCP server is restarting"))?;
        let response = async {
            // `Service::call_tool` resends the request up to ten times while the server returns `input_required`.
            Ok(match call.is_idempotent {
                true => self.service.call_tool(request).await.map(CallToolResponse::Complete),
                false => self.service.call_tool_once(request).await,
            })
        };
        let result = match call.enforce_extended_deadline(&self.large_results.reservation, response).await? {
            Ok(CallToolResponse::Complete(result)) => self.read_result(result, call).await,
            Ok(CallToolResponse::InputRequired(_)) => Err(CallError::permanent(
                "the MCP server answered `input_required`, which needs a second request for this non-idempotent \
                 tool; list the tool under `idempotent` if a repeated call is harmless",
            )),
            Ok(_) => Err(convert_service_error(ServiceError::UnexpectedResponse)),
            Err(ServiceError::ResponseTooLarge { .. }) => return Err(call.create_size_error()),
            Err(ServiceError::TransportClosed) => {
                let message = "the MCP server went away without answering".into();
                Err(CallError::unknown(append_stderr(message, self.take_process()).await))
            }
            Err(error) => Err(convert_service_error(error)),
        };
        guard.has_response =
            !matches!(result, Err(CallError { kind: CallErrorKind::Unknown | CallErrorKind::NotSent, .. }));
        result
    }

    async fn read_result(&self, result: CallToolResult, call: &Call<'_>) -> Result<String, CallError> {
        let json = match self.large_results.take_result(&result) {
            Some(LargeResult { json, reservation }) => {
                call.reservation.absorb(&reservation);
                json.ok_or_else(|| call.create_size_error())?
            }
            None => json!(result).to_string(),
        };
        run_blocking(json.len(), || convert_result(&json, call)).await
    }

    /// Closes the transport, which tells a stdio server to exit, and kills the server after `CLOSE_TIMEOUT`.
    pub async fn close(mut self) {
        let _ = self.service.close_with_timeout(CLOSE_TIMEOUT).await;
        if let Some(mut process) = self.take_process() {
            let _ = timeout(CLOSE_TIMEOUT, process.wait()).await;
            process.kill_and_read_stderr().await;
        }
    }

    fn take_process(&self) -> Option<Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// Counts one call. Dropping it without `has_response`, as on cancellation, starts draining the session.
struct InFlightGuard<'a> {
    session: &'a Session,
    has_response: bool,
}

impl<'a> InFlightGuard<'a> {
    fn acquire(session: &'a Session) -> Option<Self> {
        session.in_flight_count.fetch_add(1, SeqCst);
        // Constructed unconditionally, because its `Drop` decrements `in_flight_count`.
        let guard = Self { session, has_response: false };
        session.is_usable().then_some(guard)
    }
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.session.is_draining.fetch_or(!self.has_response, SeqCst);
        if self.session.in_flight_count.fetch_sub(1, SeqCst) == 1 && self.session.is_draining.load(SeqCst) {
            self.session.large_results.close();
            drop(self.session.take_process());
        }
    }
}

/// Kills `process`, and appends the tail of its stderr to `message`.
async fn append_stderr(message: String, process: Option<Process>) -> String {
    let Some(mut process) = process else { return message };
    match process.kill_and_read_stderr().await.trim() {
        "" => message,
        stderr => format!("{message}; it printed: {stderr}"),
    }
}
