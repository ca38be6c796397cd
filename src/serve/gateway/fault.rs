//! Errors, in each client's own format.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::llm::{Error, ErrorKind};

/// Why a request got no answer.
#[derive(Debug)]
pub struct Fault {
    pub status: StatusCode,
    /// OpenAI's word for it, which some clients act on.
    pub code: &'static str,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), retry_after: None }
    }

    /// The request is wrong.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// The same, asking the client to `wait` before it tries again.
    pub fn after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub fn openai(&self) -> Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        json!({ "error": { "message": self.message, "type": kind, "param": null, "code": self.code } })
    }

    pub fn ollama(&self) -> Value {
        json!({ "error": self.message })
    }

    pub fn response(&self, is_ollama: bool) -> Response {
        let wait = self.retry_after.map(|wait| [("retry-after", wait.as_secs_f64().ceil().to_string())]);
        (self.status, wait, Json(if is_ollama { self.ollama() } else { self.openai() })).into_response()
    }
}

impl From<Error> for Fault {
    fn from(Error { kind, message, status }: Error) -> Self {
        let own = status.and_then(|status| StatusCode::from_u16(status).ok()).filter(|status| status.as_u16() >= 400);
        let own = own.unwrap_or(StatusCode::BAD_GATEWAY);
        let (status, code, retry_after) = match kind {
            ErrorKind::Overflow { .. } => (StatusCode::BAD_REQUEST, "context_length_exceeded", None),
            ErrorKind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", None),
            ErrorKind::RateLimit { after } => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", after),
            ErrorKind::Quota => (StatusCode::TOO_MANY_REQUESTS, "insufficient_quota", None),
            ErrorKind::Busy { after } => (StatusCode::SERVICE_UNAVAILABLE, "backend_busy", after),
            ErrorKind::CacheFull => (StatusCode::SERVICE_UNAVAILABLE, "backend_busy", None),
            ErrorKind::Unreachable | ErrorKind::Interrupted => (StatusCode::BAD_GATEWAY, "backend_failed", None),
            ErrorKind::Auth => (own, "backend_refused_key", None),
            ErrorKind::Fatal => (own, "backend_refused", None),
        };
        Self { status, code, message, retry_after }
    }
}
