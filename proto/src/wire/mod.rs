//! Kafka's requests and responses as bytes. A frame is a four-byte length and that many bytes.

mod bare;
mod fetch;
mod guard;
mod request;
mod response;
pub mod shapes;
#[cfg(test)]
mod tests;

pub use fetch::{FetchReply, FetchedPartition, TopicKey};
pub use guard::{MAX_REPEATED_NAME_BYTES, MAX_REQUEST_ELEMENTS, MAX_STRING_BYTES};
pub use request::{Decoded, Header, decode};
pub use response::Response;

/// Why a connection has to be closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the request ends before its last field")]
    Truncated,
    #[error("the request has a length that does not fit its bytes")]
    Length,
    #[error("the request has more than {MAX_REQUEST_ELEMENTS} array elements")]
    TooManyElements,
    #[error("the request has a string of more than {MAX_STRING_BYTES} bytes")]
    LongString,
    #[error(
        "the request's names, counted once for each array element under them, are more than \
         {MAX_REPEATED_NAME_BYTES} bytes"
    )]
    RepeatedNames,
    #[error("version {version} of API {key} is not supported")]
    Unsupported { key: i16, version: i16 },
    #[error("the request is malformed: {0}")]
    Decode(String),
    #[error("the response cannot be encoded: {0}")]
    Encode(String),
}
