//! Hopwise's dashboard: pages embedded in the binary, and the JSON API that they call.
//!
//! It keeps no state and has no run logic: every query and command goes through [`Client`].

mod access_control;
mod api;
mod assets;
mod error;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use access_control::AccessPolicy;
use axum::middleware::from_fn_with_state;
pub use error::BindError;
use hopwise_client::Client;
use hopwise_protocol::SubjectToken;
use tokio::net::TcpListener;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7878";

pub struct Dashboard {
    listener: TcpListener,
    address: SocketAddr,
    access_policy: AccessPolicy,
    generated_token: Option<String>,
}

impl Dashboard {
    /// Port 0 selects a free port. Without `supplied_token`, a token is generated for this process.
    pub async fn bind(address: SocketAddr, supplied_token: Option<&str>) -> Result<Self, BindError> {
        let token = supplied_token.map_or_else(|| SubjectToken::random().to_string(), String::from);
        let requires_loopback_host = supplied_token.is_none() && access_control::is_loopback(address.ip());
        let access_policy = AccessPolicy::new(&token, requires_loopback_host)?;
        let to_bind_error = |cause| BindError::Listen { address, cause };
        let listener = TcpListener::bind(address).await.map_err(to_bind_error)?;
        let generated_token = supplied_token.is_none().then_some(token);
        Ok(Self {
            address: listener.local_addr().map_err(to_bind_error)?,
            listener,
            access_policy,
            generated_token,
        })
    }

    /// Whether [`Self::get_url`] is a secret.
    pub fn has_generated_token(&self) -> bool {
        self.generated_token.is_some()
    }

    /// The URL for a browser on this machine. A generated token is in the fragment, which a browser
    /// omits from the request line and the `Referer` header.
    pub fn get_url(&self) -> String {
        // Not `localhost`: another user could listen on the same port in the other address family.
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        let fragment = self.generated_token.as_ref().map_or_default(|token| format!("/#token={token}"));
        format!("http://{}{fragment}", SocketAddr::new(ip, self.address.port()))
    }

    pub async fn serve(self, client: Client, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let middleware = from_fn_with_state(Arc::new(self.access_policy), access_control::enforce_policy);
        let app = assets::build_router().nest("/api", api::build_router(client)).layer(middleware);
        // Connections are not drained: an open page never disconnects, and a command is stored atomically.
        tokio::select! {
            result = axum::serve(self.listener, app) => result,
            () = shutdown => Ok(()),
        }
    }
}
