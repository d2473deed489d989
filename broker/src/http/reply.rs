//! What a handler gives, and the headers that every reply has.

use std::fmt::Display;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};

pub(crate) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// The console runs its own files and talks to its own node. Trusted Types with no policy make
/// the browser refuse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ALWAYS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub(super) type Answer = Result<Reply, Failure>;

pub(crate) struct Reply(Response<Bytes>);

/// It is sent as `{"error": message}`.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Reply {
    /// A 200 with this Content-Type.
    pub fn new(kind: &'static str, body: impl Into<Bytes>) -> Self {
        Self(Response::new(body.into())).with_header(CONTENT_TYPE, HeaderValue::from_static(kind))
    }

    pub fn json(body: &Value) -> Self {
        let mut bytes = serde_json::to_vec(body).expect("a value is JSON");
        bytes.push(b'\n');
        Self::new(JSON, bytes)
    }

    pub fn with_status(mut self, status: StatusCode) -> Self {
        *self.0.status_mut() = status;
        self
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers_mut().append(name, value);
        self
    }

    /// The connection ends after it.
    pub fn last(self) -> Self {
        self.with_header(CONNECTION, HeaderValue::from_static("close"))
    }

    pub fn is_last(&self) -> bool {
        self.0.headers().contains_key(CONNECTION)
    }

    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    pub fn bytes(&self) -> usize {
        self.0.body().len()
    }

    pub fn finish(mut self) -> Response<Full<Bytes>> {
        for (name, value) in ALWAYS {
            (self.0.headers_mut()).insert(name, HeaderValue::from_static(value));
        }
        self.0.map(Full::new)
    }
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let message = message.to_string();
        Self { status, message }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<Failure> for Reply {
    fn from(Failure { status, message }: Failure) -> Self {
        Self::json(&json!({ "error": message })).with_status(status)
    }
}
