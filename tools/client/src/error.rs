//! What can go wrong, in words for the person who runs a tool.

use std::io::{self, ErrorKind};
use std::time::Duration;

use kafka_protocol::ResponseError;

pub type Result<T> = std::result::Result<T, Error>;

/// One of the PEM texts that TLS is set up from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Pem {
    #[error("the authorities to trust")]
    Authorities,
    #[error("the client's certificate")]
    Certificate,
    #[error("the client's key")]
    Key,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address:?}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("lost the connection to {address}: {cause}")]
    Disconnected { address: String, cause: io::Error },
    #[error("{address} gave no answer within {timeout:?}")]
    Silent { address: String, timeout: Duration },
    #[error("{address} does not answer as a Kafka listener does: {detail}")]
    Protocol { address: String, detail: String },
    #[error("cannot use {part}: {problem}")]
    Pem { part: Pem, problem: &'static str },
    #[error("{address} takes only TLS")]
    NeedsTls { address: String },
    #[error("{address} does not speak TLS")]
    NoTls { address: String },
    #[error("the certificate of {address} is not signed by a trusted authority")]
    Untrusted { address: String },
    #[error("the certificate of {address} is not for that host, but for [{}]", .names.join(", "))]
    WrongHost { address: String, names: Vec<String> },
    #[error("{address} refuses the client's certificate: {reason}")]
    CertificateRefused {
        address: String,
        reason: &'static str,
    },
    #[error("TLS with {address} failed: {detail}")]
    Tls { address: String, detail: String },
    #[error("{address} wants a login, by one of {mechanisms}")]
    NeedsLogin { address: String, mechanisms: String },
    #[error("{address} cannot be trusted with a login: {detail}")]
    Unproven {
        address: String,
        detail: &'static str,
    },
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

    /// What a failed read or write on a connection means.
    pub fn of_stream(address: &str, cause: io::Error) -> Self {
        if let Some(cause) = cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            return crate::tls::failure(address, cause);
        }
        let cause = match cause.kind() {
            kind @ ErrorKind::UnexpectedEof => io::Error::new(kind, "the broker closed it"),
            _ => cause,
        };
        let address = address.to_owned();
        Self::Disconnected { address, cause }
    }

    /// As [`Self::of_stream`], on a socket that blocks for up to `timeout`.
    pub fn of_wait(address: &str, timeout: Duration, cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Silent {
                address: address.to_owned(),
                timeout,
            },
            _ => Self::of_stream(address, cause),
        }
    }

    /// Whether the address gave no sign of what it makes of our TLS and our login.
    pub(crate) fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::Connect { .. }
                | Self::Disconnected { .. }
                | Self::Silent { .. }
                | Self::Protocol { .. }
        )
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
        ResponseError::BrokerNotAvailable => "it is down, or there is no such node",
        ResponseError::NonEmptyGroup | ResponseError::UnknownMemberId => "it has members",
        ResponseError::OffsetOutOfRange => "the offset is outside the log",
        ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => {
            "the batch is larger than the topic allows"
        }
        ResponseError::TopicAuthorizationFailed
        | ResponseError::GroupAuthorizationFailed
        | ResponseError::ClusterAuthorizationFailed
        | ResponseError::TransactionalIdAuthorizationFailed => "no ACL allows this",
        ResponseError::IllegalSaslState => "it expects no login",
        _ => "the broker refused",
    }
}
