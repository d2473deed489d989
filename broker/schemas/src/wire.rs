//! Confluent's wire format: a zero byte, the schema's id in four big-endian bytes, and the payload.

/// The schema id and the payload of a key or value, if it has the header. Ids start at 1.
pub fn split(bytes: &[u8]) -> Option<(i32, &[u8])> {
    let (&[0, a, b, c, d], payload) = bytes.split_first_chunk()? else {
        return None;
    };
    Some((i32::from_be_bytes([a, b, c, d]), payload)).filter(|(id, _)| *id > 0)
}

/// Avro's integers, Protobuf's `sint`s and message indexes all keep their sign in the lowest bit.
pub(crate) fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
