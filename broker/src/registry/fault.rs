//! A refusal, with Confluent's error code.

use std::fmt::Display;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};

use crate::http::Failure;

/// Messages quote what callers wrote.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// The first three digits of each are its HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    BadRequest = 400,
    Unauthorized = 40101,
    Forbidden = 40301,
    NoPath = 404,
    NoSubject = 40401,
    NoVersion = 40402,
    NoSchema = 40403,
    SubjectIsSoftDeleted = 40404,
    SubjectIsNotSoftDeleted = 40405,
    VersionIsSoftDeleted = 40406,
    VersionIsNotSoftDeleted = 40407,
    NoConfig = 40408,
    NoMode = 40409,
    WrongMethod = 405,
    SlowBody = 408,
    Incompatible = 409,
    WrongContentType = 415,
    Unprocessable = 422,
    InvalidSchema = 42201,
    InvalidVersion = 42202,
    InvalidLevel = 42203,
    InvalidMode = 42204,
    NotPermitted = 42205,
    IsReferenced = 42206,
    InvalidSubject = 42208,
    TooLarge = 42209,
    InvalidRuleSet = 42210,
    ContextIsNotEmpty = 42211,
    Store = 50001,
    Timeout = 50002,
    Forwarding = 50003,
    NoLeader = 50004,
    Busy = 503,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fault {
    pub error_code: u16,
    pub message: String,
}

impl Code {
    pub fn because(self, message: impl Display) -> Fault {
        let mut message = message.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        let error_code = self as u16;
        Fault {
            error_code,
            message,
        }
    }
}

impl Fault {
    pub fn is(&self, code: Code) -> bool {
        self.error_code == code as u16
    }

    pub fn status(&self) -> u16 {
        match self.error_code {
            code @ ..1000 => code,
            code => code / 100,
        }
    }

    pub fn body(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a fault is JSON")
    }
}

impl From<Failure> for Fault {
    fn from(Failure { status, message }: Failure) -> Self {
        let error_code = match status {
            StatusCode::UNAUTHORIZED => Code::Unauthorized as u16,
            StatusCode::FORBIDDEN => Code::Forbidden as u16,
            status => status.as_u16(),
        };
        Self {
            error_code,
            message,
        }
    }
}

impl From<millrace_schemas::Error> for Fault {
    fn from(error: millrace_schemas::Error) -> Self {
        Code::InvalidSchema.because(format_args!("Invalid schema: {error}"))
    }
}
