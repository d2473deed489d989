//! A walk over a request's bytes that makes it safe to decode.
//!
//! kafka-protocol allocates whatever an array's length claims. The walk allocates nothing, and
//! passes only if every array's elements are really there and are not too many in all. It must
//! see each byte as the decoder will, or a length could hide from it.
//!
//! A name is sent once for all the elements under it, but a handler may compare or copy it for each.
//! So the walk also bounds the request as it would be if every element spelled out those names.

use bytes::Buf;

use super::WireError;
use super::shapes::{Field, Kind};

/// An element takes about a hundred bytes once decoded, though it may take one on the wire.
/// This is several times what a client sends to name every partition of a full node.
pub const MAX_REQUEST_ELEMENTS: usize = 200_000;
/// A tagged field may cost the decoder a map's node, which is as large as this many elements.
const ELEMENTS_PER_TAG: usize = 4;
/// Kafka's limit, even for the compact strings whose length could say more.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// Enough for the most elements under the longest legal name of a topic.
pub const MAX_REPEATED_NAME_BYTES: usize = 64 << 20;

pub(super) struct Guard<'a> {
    rest: &'a [u8],
    version: i16,
    /// Whether lengths are varints and structures end in tagged fields.
    flexible: bool,
    elements: usize,
    /// The strings so far in the structures that the walk is inside.
    name_bytes: usize,
    /// The sum of `name_bytes` over all elements.
    repeated_name_bytes: usize,
}

impl<'a> Guard<'a> {
    pub fn new(rest: &'a [u8], version: i16, flexible: bool) -> Self {
        Self {
            rest,
            version,
            flexible,
            elements: 0,
            name_bytes: 0,
            repeated_name_bytes: 0,
        }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn elements(&self) -> usize {
        self.elements
    }

    /// Walks the end of the request header, whose client id is never a compact string.
    pub fn client_id(&mut self) -> Result<&'a [u8], WireError> {
        let length = self.fixed_length(2)?;
        let client_id = self.take(length)?;
        self.structure(&[])?;
        Ok(client_id)
    }

    pub fn structure(&mut self, fields: &[Field]) -> Result<(), WireError> {
        for field in fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(&field.kind)?;
            }
        }
        if self.flexible {
            for _ in 0..self.varint()? {
                self.tagged_field(fields)?;
            }
        }
        Ok(())
    }

    fn tagged_field(&mut self, fields: &[Field]) -> Result<(), WireError> {
        self.count(ELEMENTS_PER_TAG)?;
        let (tag, size) = (self.varint()?, self.varint()? as usize);
        let is_it = |field: &&Field| field.tag == Some(tag) && field.is_in(self.version);
        let Some(field) = fields.iter().find(is_it) else {
            return self.take(size).map(drop);
        };
        // The decoder ignores the size of a field that it knows.
        let before = self.remaining();
        self.value(&field.kind)?;
        if before - self.remaining() != size {
            return Err(WireError::Length);
        }
        Ok(())
    }

    fn value(&mut self, kind: &Kind) -> Result<(), WireError> {
        let bytes = match *kind {
            Kind::Fixed(bytes) => bytes,
            Kind::Text => self.string_length()?,
            Kind::Blob => self.length(4)?,
            Kind::Struct(fields) => return self.structure(fields),
            Kind::Optional(fields) => match self.take(1)? {
                [1] => return self.structure(fields),
                _ => 0,
            },
            Kind::Array(element) => return self.array(element),
        };
        self.take(bytes).map(drop)
    }

    fn string_length(&mut self) -> Result<usize, WireError> {
        let length = self.length(2)?;
        if length > MAX_STRING_BYTES {
            return Err(WireError::LongString);
        }
        self.name_bytes += length;
        Ok(length)
    }

    fn array(&mut self, element: &Kind) -> Result<(), WireError> {
        let length = self.length(4)?;
        if length > self.remaining() {
            return Err(WireError::Length);
        }
        self.count(length)?;
        let name_bytes = self.name_bytes;
        self.repeated_name_bytes += length * name_bytes;
        if self.repeated_name_bytes > MAX_REPEATED_NAME_BYTES {
            return Err(WireError::RepeatedNames);
        }
        for _ in 0..length {
            self.value(element)?;
            self.name_bytes = name_bytes;
        }
        Ok(())
    }

    fn count(&mut self, elements: usize) -> Result<(), WireError> {
        self.elements += elements;
        if self.elements > MAX_REQUEST_ELEMENTS {
            return Err(WireError::TooManyElements);
        }
        Ok(())
    }

    /// A null counts as empty. The decoder refuses one where it is not allowed.
    fn length(&mut self, classic_width: usize) -> Result<usize, WireError> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1) as usize)
        } else {
            self.fixed_length(classic_width)
        }
    }

    fn fixed_length(&mut self, width: usize) -> Result<usize, WireError> {
        match self.take(width)?.get_int(width) {
            -1 => Ok(0),
            length => usize::try_from(length).map_err(|_| WireError::Length),
        }
    }

    fn varint(&mut self) -> Result<u32, WireError> {
        let mut value = 0;
        for position in 0..5 {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| WireError::Length);
            }
        }
        Err(WireError::Length)
    }

    fn take(&mut self, bytes: usize) -> Result<&'a [u8], WireError> {
        self.rest.split_off(..bytes).ok_or(WireError::Truncated)
    }
}
