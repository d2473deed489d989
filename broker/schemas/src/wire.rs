//! Confluent's wire format: a zero byte, the schema's id in four big-endian bytes, and the payload.

/// The schema id and the payload of a key or value, if it has the header. Ids start at 1.
pub fn split(bytes: &[u8]) -> Option<(i32, &[u8])> {
    let (&[0, a, b, c, d], payload) = bytes.split_first_chunk()? else {
        return None;
    };
    Some((i32::from_be_bytes([a, b, c, d]), payload)).filter(|(id, _)| *id > 0)
}
