//! A response frame, ready for a vectored write.

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::WireError;

/// The length, the correlation id and an empty list of tagged fields.
const MAX_HEADER_BYTES: usize = 9;

/// A frame's own bytes, and the shared ones that go between them without being copied.
#[derive(Debug)]
pub struct Response {
    pub(super) own: Vec<u8>,
    /// Each follows the given number of own bytes. In order.
    shared: Vec<(usize, Bytes)>,
    shared_bytes: usize,
}

impl Response {
    pub fn encode<R: Encodable + HeaderVersion>(
        correlation_id: i32,
        version: i16,
        body: &R,
    ) -> Result<Self, WireError> {
        let refused = |error: &dyn std::fmt::Display| WireError::Encode(error.to_string());
        let body_bytes = body
            .compute_size(version)
            .map_err(|error| refused(&error))?;
        let mut response =
            Self::start(correlation_id, R::header_version(version) >= 1, body_bytes)?;
        body.encode(&mut response.own, version)
            .map_err(|error| refused(&error))?;
        response.finish()
    }

    pub(super) fn start(
        correlation_id: i32,
        flexible: bool,
        own_body_bytes: usize,
    ) -> Result<Self, WireError> {
        let mut own = Vec::new();
        let reserved = own.try_reserve_exact(MAX_HEADER_BYTES + own_body_bytes);
        reserved.map_err(|error| WireError::Encode(error.to_string()))?;
        own.put_i32(0);
        own.put_i32(correlation_id);
        if flexible {
            own.put_u8(0);
        }
        Ok(Self {
            own,
            shared: Vec::new(),
            shared_bytes: 0,
        })
    }

    pub(super) fn share(&mut self, bytes: Bytes) {
        self.shared_bytes += bytes.len();
        self.shared.push((self.own.len(), bytes));
    }

    pub(super) fn finish(mut self) -> Result<Self, WireError> {
        let length = i32::try_from(self.size() - 4);
        let length = length.map_err(|_| WireError::Encode("it is over 2 GiB".into()))?;
        self.own[..4].copy_from_slice(&length.to_be_bytes());
        Ok(self)
    }

    /// The frame's length in bytes, with the length field.
    pub fn size(&self) -> usize {
        self.own.len() + self.shared_bytes
    }

    /// Hands over the frame's bytes in order. No chunk is empty.
    pub fn into_chunks(self, mut take: impl FnMut(Bytes)) {
        let mut own = Bytes::from(self.own);
        let mut taken = 0;
        for (position, shared) in self.shared {
            take(own.split_to(position - taken));
            take(shared);
            taken = position;
        }
        if !own.is_empty() {
            take(own);
        }
    }
}
