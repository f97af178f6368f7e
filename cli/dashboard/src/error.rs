//! The errors of `Dashboard::bind`.

use std::{io, net::SocketAddr};

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(
        "the dashboard's token must be at least {min_length} printable ASCII characters, with no spaces; \
         `openssl rand -hex 16` generates one"
    )]
    WeakToken { min_length: usize },
    #[error("the dashboard cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },
}
