//! The fields of Kafka's flexible encoding, where a length is a varint and one more than it is.

use bytes::{Buf, BufMut};

use crate::coordination::RecordError;
use crate::coordination::record::{Reader, put_compact_text, put_varint};
use crate::group::messages::Text;

pub fn put_nullable_text(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => put_compact_text(out, text),
        None => out.put_u8(0),
    }
}

pub fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    let items = items.into_iter();
    put_varint(out, items.len() + 1);
    items.for_each(|item| put(out, item));
}

/// Ends a structure. None here has a tagged field but number 0.
pub fn put_tag(out: &mut Vec<u8>, field: Option<&[u8]>) {
    let Some(field) = field else {
        return out.put_u8(0);
    };
    out.put_slice(&[1, 0]);
    put_varint(out, field.len());
    out.put_slice(field);
}

pub fn nullable_text(from: &mut Reader<'_>) -> Result<Option<Text>, RecordError> {
    match from.0.first() {
        Some(0) => from.take(1).map(|_| None),
        _ => from.compact_text().map(Some),
    }
}

pub fn length(from: &mut Reader<'_>) -> Result<usize, RecordError> {
    (from.varint()?.checked_sub(1)).ok_or(RecordError::Bad("length"))
}

pub fn list<'a, T, C: FromIterator<T>>(
    from: &mut Reader<'a>,
    mut item: impl FnMut(&mut Reader<'a>) -> Result<T, RecordError>,
) -> Result<C, RecordError> {
    (0..length(from)?).map(|_| item(from)).collect()
}

pub fn int(from: &mut Reader<'_>) -> Result<i32, RecordError> {
    Ok(from.0.try_get_i32()?)
}

/// Reads the end of a structure, and gives its tagged field 0. Any others are passed over.
pub fn tag<'a>(from: &mut Reader<'a>) -> Result<Option<Reader<'a>>, RecordError> {
    let mut found = None;
    for _ in 0..from.varint()? {
        let (number, size) = (from.varint()?, from.varint()?);
        let field = from.take(size)?;
        if number == 0 {
            found = Some(Reader(field));
        }
    }
    Ok(found)
}

pub fn tagged_long(from: &mut Reader<'_>) -> Result<Option<i64>, RecordError> {
    Ok(tag(from)?
        .map(|mut field| field.0.try_get_i64())
        .transpose()?)
}
