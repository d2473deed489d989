//! A record as one line of JSON. What `consume` writes, `produce` reads.
//!
//! Bytes that are not UTF-8 go under another name, so that no reader takes base64 for the text.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use millrace_proto::batch::Record;
use millrace_proto::{Offset, Timestamp};
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::decode::Decoded;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const SHAPE: &str = r#"give one object to a line, such as {"key":"k","value":"v"}"#;

type Header = (Vec<u8>, Option<Vec<u8>>);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    pub partition: Option<i32>,
    pub timestamp: Option<Timestamp>,
}

pub fn write(partition: i32, offset: Offset, record: &Record) -> String {
    let headers = (record.headers.iter()).map(|(key, value)| pair(Some(key), value.as_ref()));
    let mut object = pair(record.key.as_ref(), record.value.as_ref());
    object.insert("partition".to_owned(), partition.into());
    object.insert("offset".to_owned(), offset.0.into());
    object.insert("timestamp_ms".to_owned(), record.timestamp.0.into());
    object.insert("headers".to_owned(), headers.collect());
    Value::from(object).to_string()
}

/// Adds to what [`write`] gave. The bytes stay beside their meaning, so `produce` still copies them.
pub fn add_decoded(line: &mut String, part: &str, Decoded { id, json }: &Decoded) {
    line.pop();
    *line += &format!(r#","{part}_schema_id":{id},"#);
    *line += &match json {
        Ok(json) => format!(r#""{part}_decoded":{json}}}"#),
        Err(why) => format!(r#""{part}_decode_error":{}}}"#, Value::from(why.as_str())),
    };
}

fn pair(key: Option<&Bytes>, value: Option<&Bytes>) -> Map<String, Value> {
    let field = |(name, bytes): (&str, Option<&Bytes>)| match bytes {
        None => (name.to_owned(), Value::Null),
        Some(bytes) => match str::from_utf8(bytes) {
            Ok(text) => (name.to_owned(), text.into()),
            Err(_) => (
                format!("{name}_base64"),
                BASE64_STANDARD.encode(bytes).into(),
            ),
        },
    };
    [("key", key), ("value", value)]
        .into_iter()
        .map(field)
        .collect()
}

/// `None` for a blank line.
pub fn read(line: &[u8]) -> Result<Option<Parsed>> {
    let is_utf16 = matches!(
        line,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]
    );
    ensure!(
        !is_utf16,
        "it looks like UTF-16; `iconv -f UTF-16 -t UTF-8` converts it"
    );
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let line = str::from_utf8(line).context("it is not UTF-8; give other bytes as value_base64")?;
    match line.trim_start().chars().next() {
        None => return Ok(None),
        Some('{') => {}
        Some('[') => bail!("it is an array; {SHAPE}, as `jq -c '.[]'` makes them"),
        Some(_) => bail!("it is not an object; {SHAPE}"),
    }
    let fields: Fields<'_> = serde_json::from_str(line).map_err(|error| match error.is_eof() {
        true => anyhow!("its object does not end; {SHAPE}, as `jq -c` makes them"),
        false => anyhow!(
            "{}; {SHAPE}",
            error.to_string().replace(" at line 1 ", " at ")
        ),
    })?;
    // A record that lost its value by mistake would delete its key from a compacted topic.
    ensure!(
        fields.value.is_some() || fields.value_base64.is_some(),
        r#"it has no value; for a tombstone, give "value":null"#
    );
    ensure!(
        fields.timestamp_ms.is_none_or(|ms| ms >= Timestamp::NONE.0),
        "timestamp_ms is before 1970"
    );
    Ok(Some(Parsed {
        key: bytes("key", fields.key, fields.key_base64)?,
        value: bytes("value", fields.value, fields.value_base64)?,
        headers: fields.headers.unwrap_or_default().0,
        partition: fields.partition,
        timestamp: fields.timestamp_ms.map(Timestamp),
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    headers: Option<Headers>,
    partition: Option<i32>,
    timestamp_ms: Option<i64>,
    /// The broker gives the new one.
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    /// `consume --decode` adds these six.
    #[serde(rename = "key_schema_id")]
    _key_schema_id: Option<IgnoredAny>,
    #[serde(rename = "key_decoded")]
    _key_decoded: Option<IgnoredAny>,
    #[serde(rename = "key_decode_error")]
    _key_decode_error: Option<IgnoredAny>,
    #[serde(rename = "value_schema_id")]
    _value_schema_id: Option<IgnoredAny>,
    #[serde(rename = "value_decoded")]
    _value_decoded: Option<IgnoredAny>,
    #[serde(rename = "value_decode_error")]
    _value_decode_error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HeaderFields<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

fn even_if_null<'a, D: Deserializer<'a>>(from: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// A string is its text. Any other JSON is kept as it was written, so no number is rounded.
fn bytes(name: &str, plain: Option<&RawValue>, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    match (
        plain.map(RawValue::get).filter(|raw| *raw != "null"),
        base64,
    ) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => bail!("it has both {name} and {name}_base64"),
        (Some(raw), None) if raw.starts_with('"') => match serde_json::from_str::<String>(raw) {
            Ok(text) => Ok(Some(text.into())),
            Err(_) => bail!("{name} has half of a surrogate pair"),
        },
        (Some(raw), None) => Ok(Some(raw.into())),
        (None, Some(text)) => match BASE64_STANDARD.decode(text) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(_) => bail!("{name}_base64 is not standard, padded base64"),
        },
    }
}

/// A list of pairs, or an object. Either keeps its order and its repeats.
#[derive(Default)]
struct Headers(Vec<Header>);

impl<'a> Deserialize<'a> for Headers {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'a> de::Visitor<'a> for Headers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("headers, as an object or as a list of objects with key and value")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(each) = list.next_element::<HeaderFields<'a>>()? {
            let key = bytes("key", each.key, each.key_base64).map_err(de::Error::custom)?;
            let key = key.ok_or_else(|| de::Error::custom("a header has no key"))?;
            let value = bytes("value", each.value, each.value_base64);
            self.0.push((key, value.map_err(de::Error::custom)?));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((key, raw)) = object.next_entry::<String, &'a RawValue>()? {
            let value = bytes("a header", Some(raw), None).map_err(de::Error::custom)?;
            self.0.push((key.into(), value));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_that_is_no_string_is_kept_as_it_was_written() {
        let line = "\u{feff}{\"key\":7,\"value\":{\"z\": 1.10,\"a\":12345678901234567890123},\"headers\":{\"b\":\"1\",\"a\":null}}\r";
        let expected = Parsed {
            key: Some("7".into()),
            value: Some(r#"{"z": 1.10,"a":12345678901234567890123}"#.into()),
            headers: vec![("b".into(), Some("1".into())), ("a".into(), None)],
            ..Parsed::default()
        };
        assert_eq!(read(line.as_bytes()).unwrap(), Some(expected));
        assert_eq!(read(b" \r").unwrap(), None);
    }

    #[test]
    fn a_line_that_is_no_record_says_why() {
        for (line, words) in [
            (&br#"{"key":"k"}"#[..], "tombstone"),
            (br#"{"vaule":"v"}"#, "unknown field `vaule`"),
            (br#"{"value":"a","value":"b"}"#, "duplicate field"),
            (br#"{"value":"v","value_base64":"dg=="}"#, "both"),
            (br#"{"value_base64":"!"}"#, "base64"),
            (br#"{"value":"\ud800"}"#, "surrogate"),
            (br#"{"value":"v","headers":[{"value":"1"}]}"#, "no key"),
            (br#"{"value":"v","timestamp_ms":-5}"#, "1970"),
            (br#"{"value":"v"} {"value":"w"}"#, "column 15"),
            (b"{", "jq -c"),
            (b"[{}]", "array"),
            (b"\xff\xfe{\0", "UTF-16"),
            (b"{\"value\":\"\xe9\"}", "not UTF-8"),
        ] {
            let error = read(line).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
