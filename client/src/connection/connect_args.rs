//! The connection options that every program takes.

use std::{path::PathBuf, time::Duration};

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions};
use hopwise_protocol::{Namespace, SubjectToken};

use crate::{Error, Result};

const DEFAULT_SERVER: &str = "nats://127.0.0.1:4222";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectArgs {
    /// NATS server URLs, separated by commas
    #[arg(long, global = true, env = "NATS_URL", hide_env_values = true, value_name = "URL")]
    pub server: Option<String>,
    /// First token of every subject
    #[arg(long, global = true, env = "HOPWISE_NAMESPACE", default_value = "hopwise", value_name = "NAME")]
    pub namespace: Namespace,
    /// NATS user
    #[arg(long, global = true, env = "NATS_USER")]
    pub user: Option<String>,
    /// NATS password
    #[arg(long, global = true, env = "NATS_PASSWORD", hide_env_values = true)]
    pub password: Option<String>,
    /// NATS token
    #[arg(long, global = true, env = "NATS_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// NATS credentials file
    #[arg(long, global = true, env = "NATS_CREDS", value_name = "FILE")]
    pub creds: Option<PathBuf>,
    /// File with an NKey seed
    #[arg(long, global = true, env = "NATS_NKEY", value_name = "FILE")]
    pub nkey: Option<PathBuf>,
    /// TLS client certificate
    #[arg(long, global = true, env = "NATS_CERT", requires = "tlskey", value_name = "FILE")]
    pub tlscert: Option<PathBuf>,
    /// TLS client key
    #[arg(long, global = true, env = "NATS_KEY", requires = "tlscert", value_name = "FILE")]
    pub tlskey: Option<PathBuf>,
    /// TLS certificate authority
    #[arg(long, global = true, env = "NATS_CA", value_name = "FILE")]
    pub tlsca: Option<PathBuf>,
    /// Prefix of reply subjects [default: _INBOX.<user>, or _INBOX]
    #[arg(long, global = true, env = "NATS_INBOX_PREFIX", value_name = "SUBJECT")]
    pub inbox_prefix: Option<String>,
}

impl ConnectArgs {
    /// Arguments for a server that requires no credentials.
    pub fn new(server: impl Into<String>, namespace: Namespace) -> Self {
        Self {
            server: Some(server.into()),
            namespace,
            user: None,
            password: None,
            token: None,
            creds: None,
            nkey: None,
            tlscert: None,
            tlskey: None,
            tlsca: None,
            inbox_prefix: None,
        }
    }

    pub(super) fn list_servers(&self) -> Vec<&str> {
        self.server.as_deref().unwrap_or(DEFAULT_SERVER).split(',').map(str::trim).collect()
    }

    pub(super) async fn build_options(&self) -> Result<ConnectOptions> {
        let build_file_error =
            |path: &PathBuf, error| Error::ConnectionRefused(format!("{}: {error}", path.display()));
        let mut options = ConnectOptions::new()
            // With the default interval, detecting an unresponsive connection takes three minutes.
            .ping_interval(Duration::from_secs(4))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|attempt_count| {
                Duration::from_millis(25 * attempt_count.saturating_sub(1).min(20) as u64)
            });
        if let Some(user) = &self.user {
            options = options.user_and_password(user.clone(), self.password.clone().unwrap_or_default());
        }
        if let Some(token) = &self.token {
            options = options.token(token.clone());
        }
        if let Some(path) = &self.creds {
            options = options.credentials_file(path).await.map_err(|error| build_file_error(path, error))?;
        }
        if let Some(path) = &self.nkey {
            let seed = std::fs::read_to_string(path).map_err(|error| build_file_error(path, error))?;
            options = options.nkey(seed.trim().to_owned());
        }
        if let (Some(certificate), Some(key)) = (&self.tlscert, &self.tlskey) {
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        if let Some(authority) = &self.tlsca {
            options = options.add_root_certificates(authority.clone()).require_tls(true);
        }
        // A per-user prefix lets the server's permissions keep one role from reading another's replies.
        let user_token = self.user.as_ref().and_then(|user| user.parse::<SubjectToken>().ok());
        if let Some(prefix) = self.inbox_prefix.clone().or(user_token.map(|user| format!("_INBOX.{user}"))) {
            options = options.custom_inbox_prefix(prefix);
        }
        Ok(options)
    }
}

pub(super) fn classify_error(error: ConnectError) -> Error {
    match error.kind() {
        ConnectErrorKind::Dns | ConnectErrorKind::TimedOut | ConnectErrorKind::Io => {
            Error::Unreachable(error.to_string())
        }
        _ => Error::ConnectionRefused(error.to_string()),
    }
}
