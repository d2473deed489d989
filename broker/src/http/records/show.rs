//! A record as JSON. Bytes that are not UTF-8 go under their name with `_base64` after it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use millrace_proto::Offset;
use millrace_proto::batch::Record;
use serde_json::{Value, json};

pub(super) const MAX_HEADERS: usize = 256;

/// The key, the value and the headers together each get `max_bytes`.
pub(super) fn show((partition, offset): (i32, Offset), record: &Record, max_bytes: usize) -> Value {
    let mut shown = json!({
        "partition": partition,
        "offset": offset.0,
        "timestamp_ms": record.timestamp.0,
        "key_bytes": record.key.as_ref().map(Bytes::len),
        "value_bytes": record.value.as_ref().map(Bytes::len),
    });
    let mut is_cut = record.headers.len() > MAX_HEADERS;
    for (name, bytes) in [("key", &record.key), ("value", &record.value)] {
        is_cut |= put(&mut shown, name, bytes.as_deref(), &mut { max_bytes });
    }
    let mut room = max_bytes;
    let headers = record.headers.iter().take(MAX_HEADERS).map(|(key, value)| {
        let mut header = json!({});
        is_cut |= put(&mut header, "key", Some(key), &mut room);
        is_cut |= put(&mut header, "value", value.as_deref(), &mut room);
        header
    });
    shown["headers"] = headers.collect();
    shown["truncated"] = is_cut.into();
    shown
}

/// Takes what fits from `room`, and says whether it left any out.
fn put(object: &mut Value, name: &str, bytes: Option<&[u8]>, room: &mut usize) -> bool {
    let Some(bytes) = bytes else {
        object[name] = Value::Null;
        return false;
    };
    let (kept, rest) = bytes.split_at(bytes.len().min(*room));
    *room -= kept.len();
    // A cut in the middle of a character does not make text binary.
    let text = str::from_utf8(kept).or_else(|error| match error.error_len() {
        None if !rest.is_empty() => str::from_utf8(&kept[..error.valid_up_to()]),
        _ => Err(error),
    });
    match text {
        Ok(text) => object[name] = text.into(),
        Err(_) => object[format!("{name}_base64")] = BASE64_STANDARD.encode(kept).into(),
    }
    !rest.is_empty()
}
