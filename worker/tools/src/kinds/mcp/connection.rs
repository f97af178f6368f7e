//! Connects to an MCP server over stdio or streamable HTTP.

use hopwise_http::Secret;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use reqwest::header::HeaderMap;
use rmcp::RoleClient;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
};

use super::http_client::HttpClient;
use super::large_results::LargeResults;
use super::response::convert_mcp_transport_error;
use crate::error::Unavailable;
use crate::process::{Process, Program, SpawnError};

/// The worker's `concurrency` is the effective limit. Time queued here would count against call timeouts.
const MAX_CONCURRENT_HTTP_REQUESTS: usize = 4096;

pub(super) type Service = RunningService<RoleClient, ClientConfig>;
type HandshakeResult = Result<Service, Box<ClientInitializeError>>;

#[derive(Debug)]
pub(super) enum TransportConfig {
    Stdio(Program),
    Http { url: Secret, headers: HeaderMap },
}

/// Tries the `initialize` handshake, which nearly all servers support, then its 2026 replacement.
/// Stores a spawned server in `process`, so that the caller can read its stderr after a failure.
pub(super) async fn connect(
    transport: &TransportConfig,
    process: &mut Option<Process>,
    large_results: &LargeResults,
) -> Result<Service, Unavailable> {
    let mut result = open_transport(transport, process, large_results, ClientLifecycleMode::Initialize)
        .await
        .map_err(Unavailable::new)?;
    if matches!(&result, Err(error) if matches!(**error, ClientInitializeError::JsonRpcError(_))) {
        let mode = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        result = open_transport(transport, process, large_results, mode)
            .await
            .map_err(Unavailable::new)?
            .or(result);
    }
    result.map_err(|error| match *error {
        ClientInitializeError::TransportError { error, .. } => {
            Unavailable::new(convert_mcp_transport_error(error))
        }
        ClientInitializeError::ConnectionClosed(_) => Unavailable::new("it ended before it was ready"),
        other => Unavailable::new(other),
    })
}

async fn open_transport(
    transport: &TransportConfig,
    process: &mut Option<Process>,
    large_results: &LargeResults,
    mode: ClientLifecycleMode,
) -> Result<HandshakeResult, SpawnError> {
    Ok(match transport {
        TransportConfig::Stdio(program) => {
            let (spawned_process, stdin, stdout) = program.spawn(None)?;
            *process = Some(spawned_process);
            let transport = AsyncRwTransport::new_client(large_results.filter_lines(stdout), stdin)
                .with_max_line_length(MAX_VALUE_BYTES);
            perform_handshake(transport, mode).await
        }
        TransportConfig::Http { url, headers } => {
            let config = StreamableHttpClientTransportConfig::with_uri(url.expose())
                .custom_headers(headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect())
                .max_concurrent_requests(MAX_CONCURRENT_HTTP_REQUESTS);
            perform_handshake(
                StreamableHttpClientTransport::with_client(HttpClient(large_results.clone()), config),
                mode,
            )
            .await
        }
    })
}

async fn perform_handshake(
    transport: impl Transport<RoleClient> + 'static,
    mode: ClientLifecycleMode,
) -> HandshakeResult {
    ClientConfig::new(
        ClientCapabilities::default(),
        Implementation::new("hopwise", env!("CARGO_PKG_VERSION")),
    )
    .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    .serve_with_lifecycle(transport, mode)
    .await
    .map_err(Box::new)
}
