//! Errors as HTTP responses.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use hopwise_client::Error as ClientError;

pub type ApiResult<T> = Result<Json<T>, ApiError>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    NotFound(String),
    /// Requests carry values as JSON text, because JavaScript would round large numbers.
    #[error("the value is not JSON: {0}")]
    InvalidJson(serde_json::Error),
    #[error(transparent)]
    Client(#[from] ClientError),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::InvalidJson(_) | Self::Client(ClientError::Rejected(_)) => StatusCode::BAD_REQUEST,
            Self::Client(ClientError::PermissionDenied(_)) => StatusCode::FORBIDDEN,
            Self::Client(error) if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            Self::Client(_) => StatusCode::BAD_GATEWAY,
        };
        (status, self.to_string()).into_response()
    }
}
