//! Why a run could not go on. Bad records are no such reason: they are counted in its result.

use std::io;
use std::time::Duration;

use crate::Errors;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] millrace_client::Error),
    /// `key` is a key of the workload's file, and the name of its flag if it has one.
    #[error("{key} {problem}")]
    Invalid { key: &'static str, problem: String },
    #[error("{place}: {problem}")]
    File { place: String, problem: String },
    #[error("the broker sent a malformed reply: {0}")]
    Malformed(&'static str),
    #[error("the broker acknowledged nothing for {0:?}")]
    Stalled(Duration),
    #[error("the consumer groups did not form in time: {0}")]
    NoGroups(String),
    #[error(
        "the broker {0} nothing during the ageing turn: start it with {settings}, or give a longer --duration",
        settings = crate::AGEING_SETTINGS.map(|(name, value)| format!("{name}={value}")).join(" and ")
    )]
    NoCleanUp(&'static str),
    #[error("old data shrank during the quiet turn, though its topics were set to keep everything")]
    NotQuiet,
    #[error("interrupted")]
    Interrupted,
    #[error("cannot wait for events: {0}")]
    Poll(#[from] io::Error),
}

impl Error {
    /// Whether a change of leader or a broker's restart can explain it.
    pub(crate) fn is_retriable(&self) -> bool {
        use millrace_client::Error::{Disconnected, Refused};
        match self {
            Self::Client(Disconnected { .. }) => true,
            Self::Client(Refused { code, .. }) => code.is_retriable(),
            _ => false,
        }
    }
}

/// Counts an error that the run goes on after.
pub(crate) fn count(error: &Error, errors: &mut Errors) {
    use millrace_client::Error::{Disconnected, Refused};
    match error {
        Error::Client(Disconnected { .. }) => errors.lost_connections += 1,
        Error::Client(Refused { code, .. }) => {
            *errors.refusals.entry(code.to_string()).or_default() += 1
        }
        _ => {}
    }
}

impl From<bytes::TryGetError> for Error {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed("it ends too soon")
    }
}
