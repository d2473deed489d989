//! From a frame's bytes to a typed request.

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::{Request, StrBytes};

use super::guard::Guard;
use super::{WireError, shapes};

/// The fields that every request starts with, whatever its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl Header {
    const BYTES: usize = 8;

    /// `frame` is what follows the length.
    pub fn peek(frame: &[u8]) -> Result<Self, WireError> {
        let mut fields = frame.get(..Self::BYTES).ok_or(WireError::Truncated)?;
        Ok(Self {
            key: fields.get_i16(),
            version: fields.get_i16(),
            correlation_id: fields.get_i32(),
        })
    }
}

#[derive(Debug)]
pub struct Decoded<R> {
    pub client_id: StrBytes,
    /// Its strings and records are slices of the frame.
    pub request: R,
    /// How many array elements it has, which its memory is proportional to.
    pub elements: usize,
}

/// Decodes a frame whose header names `R`. Like Kafka, it ignores bytes after the last field.
pub fn decode<R: Request>(mut frame: Bytes) -> Result<Decoded<R>, WireError> {
    let Header { key, version, .. } = Header::peek(&frame)?;
    let known = key == R::KEY && (R::VERSIONS.min..=R::VERSIONS.max).contains(&version);
    let shape = shapes::of(key).filter(|_| known);
    let shape = shape.ok_or(WireError::Unsupported { key, version })?;

    let mut guard = Guard::new(
        &frame[Header::BYTES..],
        version,
        R::header_version(version) >= 2,
    );
    let client_id = frame.slice_ref(guard.client_id()?);
    let body_bytes = guard.remaining();
    guard.structure(shape)?;
    let elements = guard.elements();

    frame.advance(frame.len() - body_bytes);
    let malformed = |error: &dyn std::fmt::Display| WireError::Decode(error.to_string());
    Ok(Decoded {
        client_id: StrBytes::from_utf8(client_id).map_err(|error| malformed(&error))?,
        request: R::decode(&mut frame, version).map_err(|error| malformed(&error))?,
        elements,
    })
}
