//! Why a run could not go on. Bad records are no such reason: they are counted in its result.

use std::io;
use std::time::Duration;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] millrace_client::Error),
    #[error("{what} must be from {min} to {max}, not {value}")]
    OutOfRange {
        what: &'static str,
        value: u64,
        min: u64,
        max: u64,
    },
    #[error("the broker sent a malformed reply: {0}")]
    Malformed(&'static str),
    #[error("the broker acknowledged nothing for {0:?}")]
    Stalled(Duration),
    #[error("{0} needs a rate, not full speed")]
    Unpaced(&'static str),
    #[error("{0} is only for a workload with a {1}")]
    NoSide(&'static str, &'static str),
    #[error(
        "ageing and trickle spread their work over a turn, so they take --duration and not --bytes"
    )]
    Untimed,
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

impl From<bytes::TryGetError> for Error {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed("it ends too soon")
    }
}
