//! What can go wrong, in words for the person who runs a tool.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address:?}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("lost the connection to {address}: {cause}")]
    Disconnected { address: String, cause: io::Error },
    #[error("{address} gave no answer within {timeout:?}")]
    Silent { address: String, timeout: Duration },
    #[error("{address} does not answer as a plain-text Kafka listener does: {detail}")]
    Protocol { address: String, detail: String },
    #[error("{address} has no version of {api} that this client speaks")]
    Unsupported { address: String, api: String },
    #[error("the reply leaves out {0}")]
    Unanswered(String),
    #[error("cannot encode the request: {0}")]
    Encode(String),
    #[error("{subject}: {} ({code})", .message.as_deref().unwrap_or(meaning(*.code)))]
    Refused {
        /// What the broker refused, such as `topic "orders"`.
        subject: String,
        code: ResponseError,
        /// The broker's own words, if it gave any.
        message: Option<String>,
    },
}

impl Error {
    /// Turns a reply's error code into a result.
    pub fn check(code: i16, message: Option<&str>, subject: impl FnOnce() -> String) -> Result<()> {
        let Some(code) = ResponseError::try_from_code(code) else {
            return Ok(());
        };
        let message = message.filter(|text| !text.is_empty());
        Err(Self::Refused {
            subject: subject(),
            code,
            message: message.map(|text| text.replace(char::is_control, " ")),
        })
    }

    /// The Kafka error code, if a broker answered with one.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Disconnected { .. } => true,
            Self::Refused { code, .. } => {
                code.is_retriable() || *code == ResponseError::ConcurrentTransactions
            }
            _ => false,
        }
    }
}

/// Words for the codes that come with none.
fn meaning(code: ResponseError) -> &'static str {
    match code {
        ResponseError::UnknownTopicOrPartition | ResponseError::TransactionalIdNotFound => {
            "it does not exist"
        }
        ResponseError::InvalidTopicException => {
            "a name is 1 to 249 letters, digits, '.', '_' or '-', and internal topics are read-only"
        }
        ResponseError::LeaderNotAvailable => "it has no leader",
        ResponseError::OffsetOutOfRange => "the offset is outside the log",
        ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => {
            "the batch is larger than the topic allows"
        }
        _ => "the broker refused",
    }
}
