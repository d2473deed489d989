//! The fields of Kafka's formats for the records of a coordinator's log.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::Text;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is cut short")]
    Short,
    #[error("the record has a bad {0}")]
    Bad(&'static str),
    #[error("the record has the unknown {0} {1}; a newer release may have written it")]
    Unknown(&'static str, i16),
}

impl From<TryGetError> for RecordError {
    fn from(_: TryGetError) -> Self {
        Self::Short
    }
}

/// Kafka's unsigned varint is protobuf's.
pub fn put_varint(out: &mut Vec<u8>, value: usize) {
    prost::encode_length_delimiter(value, out).expect("a Vec grows");
}

pub fn put_compact_text(out: &mut Vec<u8>, text: &str) {
    put_varint(out, text.len() + 1);
    out.put_slice(text.as_bytes());
}

pub fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    let Some(text) = text else {
        return out.put_i16(-1);
    };
    out.put_i16(i16::try_from(text.len()).expect("long strings are refused"));
    out.put_slice(text.as_bytes());
}

pub fn put_count(out: &mut Vec<u8>, count: impl TryInto<i32, Error: std::fmt::Debug>) {
    out.put_i32(count.try_into().expect("it came from a 32-bit field"));
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn of_version(mut bytes: &'a [u8], version: i16) -> Result<Self, RecordError> {
        match bytes.try_get_i16()? {
            found if found == version => Ok(Self(bytes)),
            other => Err(RecordError::Unknown("value version", other)),
        }
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8], RecordError> {
        self.0.split_off(..length).ok_or(RecordError::Short)
    }

    fn utf8(&mut self, length: usize) -> Result<Text, RecordError> {
        let text = str::from_utf8(self.take(length)?);
        text.map(Text::from).map_err(|_| RecordError::Bad("string"))
    }

    pub fn nullable_text(&mut self) -> Result<Option<Text>, RecordError> {
        let length = usize::try_from(self.0.try_get_i16()?).ok();
        length.map(|length| self.utf8(length)).transpose()
    }

    pub fn text(&mut self) -> Result<Text, RecordError> {
        self.nullable_text()?.ok_or(RecordError::Bad("string"))
    }

    pub fn varint(&mut self) -> Result<usize, RecordError> {
        prost::decode_length_delimiter(&mut self.0).map_err(|_| RecordError::Bad("length"))
    }

    pub fn compact_text(&mut self) -> Result<Text, RecordError> {
        match self.varint() {
            Ok(length @ 1..) => self.utf8(length - 1),
            _ => Err(RecordError::Bad("string")),
        }
    }

    pub fn bytes(&mut self) -> Result<Bytes, RecordError> {
        let length = self.0.try_get_u32()? as usize;
        self.take(length).map(Bytes::copy_from_slice)
    }

    pub fn millis(&mut self) -> Result<Duration, RecordError> {
        let millis = u64::try_from(self.0.try_get_i32()?);
        millis
            .map(Duration::from_millis)
            .map_err(|_| RecordError::Bad("timeout"))
    }
}
