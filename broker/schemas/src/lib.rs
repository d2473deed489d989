//! Avro, Protobuf and JSON Schema: parsing, compatibility and decoding, as Confluent's registry has them.
//!
//! Nothing here does I/O. Every call is bounded by [`limits`], but may take milliseconds and up to
//! [`limits::STACK_BYTES`] of stack, so the broker makes none on a shard's thread.

mod avro;
mod cache;
mod document;
mod json;
pub mod limits;
mod output;
mod protobuf;
mod report;
mod walk;
pub mod wire;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use cache::Cache;
pub use report::Incompatibility;

/// A schema's language, which the registry's API calls `schemaType`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Format {
    #[default]
    Avro,
    Protobuf,
    Json,
}

impl Format {
    pub const ALL: [Format; 3] = [Format::Json, Format::Protobuf, Format::Avro];

    /// Its name in the registry's API.
    pub fn as_str(self) -> &'static str {
        match self {
            Format::Avro => "AVRO",
            Format::Protobuf => "PROTOBUF",
            Format::Json => "JSON",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut all = Format::ALL.into_iter();
        all.find(|format| format.as_str().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{name:?} is no schema type: use AVRO, PROTOBUF or JSON"
                ))
            })
    }
}

/// Another schema of the same format, under the name by which it is used: an Avro type's full name,
/// a Protobuf import's path, or the address in a `$ref`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The schema is not valid in its format.
    #[error("{0}")]
    Invalid(String),
    /// The schema or the payload is beyond one of [`limits`].
    #[error("{0}")]
    Limit(String),
    /// The payload was not written with this schema.
    #[error("{0}")]
    Payload(String),
}

impl Error {
    fn invalid(message: impl fmt::Display) -> Self {
        Error::Invalid(report::shorten(message.to_string()))
    }

    fn payload(message: impl fmt::Display) -> Self {
        Error::Payload(report::shorten(message.to_string()))
    }

    /// Says which field of a payload is at fault. A limit is the whole payload's concern.
    fn in_field(self, name: &str) -> Self {
        if matches!(self, Error::Payload(_)) {
            self.within(name)
        } else {
            self
        }
    }

    /// Says which part of a schema or a payload the fault is in.
    fn within(self, place: impl fmt::Display) -> Self {
        let place = report::brief(&place.to_string());
        match self {
            Error::Invalid(why) => Error::Invalid(format!("{place}: {why}")),
            Error::Limit(why) => Error::Limit(format!("{place}: {why}")),
            Error::Payload(why) => Error::Payload(format!("{place}: {why}")),
        }
    }
}

/// A parsed schema with its references. It is cheap to clone, and any thread may hold or drop it.
#[derive(Clone, Debug)]
pub struct Schema(Arc<Parsed>);

#[derive(Debug)]
enum Parsed {
    Avro(avro::Avro),
    Protobuf(protobuf::Protobuf),
    Json(json::Json),
}

impl Schema {
    /// Parses `text`. `references` is everything that it uses, directly or not, dependencies first.
    /// A Protobuf text may also be a `FileDescriptorProto` in base64.
    pub fn parse(format: Format, text: &str, references: &[Reference]) -> Result<Schema, Error> {
        limits::check_sizes(text, references)?;
        let schema = Schema(Arc::new(match format {
            Format::Avro => Parsed::Avro(avro::Avro::parse(text, references)?),
            Format::Protobuf => Parsed::Protobuf(protobuf::Protobuf::parse(text, references)?),
            Format::Json => Parsed::Json(json::Json::parse(text, references)?),
        }));
        // What is stored is parsed again.
        limits::check_sizes(schema.canonical(), references)?;
        limits::check_sizes(schema.normalized(), references)?;
        Ok(schema)
    }

    pub fn format(&self) -> Format {
        match *self.0 {
            Parsed::Avro(_) => Format::Avro,
            Parsed::Protobuf(_) => Format::Protobuf,
            Parsed::Json(_) => Format::Json,
        }
    }

    /// The text to store and compare. Layout is gone from it; docs, defaults and properties are not.
    /// Parsing it with the same references gives the same schema.
    pub fn canonical(&self) -> &str {
        match &*self.0 {
            Parsed::Avro(schema) => &schema.canonical,
            Parsed::Protobuf(schema) => &schema.canonical,
            Parsed::Json(schema) => &schema.canonical,
        }
    }

    /// The canonical text, with whatever has no meaningful order sorted: for `normalize=true`.
    pub fn normalized(&self) -> &str {
        match &*self.0 {
            Parsed::Avro(schema) => &schema.normalized,
            Parsed::Protobuf(schema) => &schema.normalized,
            Parsed::Json(schema) => &schema.normalized,
        }
    }

    /// For `format=serialized`: a Protobuf schema's descriptor in base64, or else the canonical text.
    pub fn serialized(&self) -> String {
        match &*self.0 {
            Parsed::Protobuf(schema) => schema.serialized(),
            _ => self.canonical().to_owned(),
        }
    }

    /// Why this schema cannot read what `writer` wrote, or nothing if it can.
    /// Backward compatibility is `new.can_read(&old)`, and forward is `old.can_read(&new)`.
    pub fn can_read(&self, writer: &Schema) -> Vec<Incompatibility> {
        match (&*self.0, &*writer.0) {
            (Parsed::Avro(reader), Parsed::Avro(writer)) => reader.can_read(writer),
            (Parsed::Protobuf(reader), Parsed::Protobuf(writer)) => reader.can_read(writer),
            (Parsed::Json(reader), Parsed::Json(writer)) => reader.can_read(writer),
            _ => vec![Incompatibility {
                kind: "SCHEMA_TYPE_CHANGED",
                path: "/".to_owned(),
                message: format!(
                    "the reader's schema is {}, and the writer's is {}",
                    self.format(),
                    writer.format()
                ),
            }],
        }
    }

    /// A payload, which is what follows [the header](wire::split), as one line of JSON.
    /// It is text so that fields keep their order and numbers their digits.
    pub fn decode(&self, payload: &[u8]) -> Result<String, Error> {
        self.decode_within(payload, limits::MAX_DECODED_BYTES)
    }

    /// As [`Schema::decode`], but it gives up once the JSON is longer than `max_bytes`.
    pub fn decode_within(&self, payload: &[u8], max_bytes: usize) -> Result<String, Error> {
        if payload.len() > limits::MAX_PAYLOAD_BYTES {
            // A caller may have cut it, so its size is not told.
            return Err(Error::Limit(format!(
                "it has over {} bytes, which is the most that is decoded",
                limits::MAX_PAYLOAD_BYTES
            )));
        }
        let mut output = output::Output::new(max_bytes.min(limits::MAX_DECODED_BYTES));
        match &*self.0 {
            Parsed::Avro(schema) => schema.decode(payload, &mut output)?,
            Parsed::Protobuf(schema) => schema.decode(payload, &mut output)?,
            Parsed::Json(_) => json::decode(payload, &mut output)?,
        }
        Ok(output.into_text())
    }
}
