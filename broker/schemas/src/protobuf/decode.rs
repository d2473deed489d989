//! A payload, as Protobuf's own mapping to JSON has it, but with fields named as in the schema.
//! Fields that the schema lacks are left out.

use prost_reflect::prost_types::Duration;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::encoding::{Extensions, Raw, Value, fields, pieces, varint};
use super::{Maps, Protobuf, join};
use crate::Error;
use crate::limits::{MAX_VALUE_DEPTH, check_depth};
use crate::output::{Output, decimal, instant, utf8};
use crate::wire::unzigzag;

/// Ten thousand years, the longest that a `Duration` may be.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;

type Written<'a> = [(u32, Raw<'a>)];

impl Protobuf {
    pub fn decode(&self, mut payload: &[u8], output: &mut Output) -> Result<(), Error> {
        let message = self.message_of(&mut payload)?;
        Decoder {
            maps: &self.maps,
            extensions: &self.extensions,
            output,
            depth: 0,
        }
        .message(&message, &[payload])
    }

    /// A payload starts with a count and that many places, each among the messages within the last.
    /// A count of zero stands for the file's first message.
    fn message_of(&self, payload: &mut &[u8]) -> Result<MessageDescriptor, Error> {
        let unknown = || Error::payload("its message indexes name no message of the schema");
        let mut next = || usize::try_from(unzigzag(varint(payload)?)).map_err(|_| unknown());
        let count = next()?;
        let first = if count == 0 { 0 } else { next()? };
        // The descriptors' own iterators would look up every message that they pass.
        let outermost = &self.file.file_descriptor_proto().message_type;
        let mut declared = outermost.get(first).ok_or_else(unknown)?;
        let mut name = join(self.file.package_name(), declared.name());
        for _ in 1..count {
            declared = declared.nested_type.get(next()?).ok_or_else(unknown)?;
            name = join(&name, declared.name());
        }
        let pool = self.file.parent_pool();
        pool.get_message_by_name(&name).ok_or_else(unknown)
    }
}

struct Decoder<'a> {
    maps: &'a Maps,
    extensions: &'a Extensions,
    output: &'a mut Output,
    /// Of messages, some of which open no bracket.
    depth: usize,
}

impl Decoder<'_> {
    fn message(&mut self, message: &MessageDescriptor, parts: &[&[u8]]) -> Result<(), Error> {
        self.depth += 1;
        check_depth(self.depth, MAX_VALUE_DEPTH)?;
        let all = fields(parts)?;
        self.well_known(message, &all)
            .unwrap_or_else(|| self.members(message, &all))?;
        self.depth -= 1;
        Ok(())
    }

    fn members(&mut self, message: &MessageDescriptor, all: &Written) -> Result<(), Error> {
        self.output.open('{')?;
        for written in all.chunk_by(|a, b| a.0 == b.0) {
            if let Some(member) = self.extensions.member(message, written[0].0) {
                self.output.member(member.name())?;
                self.field(&member.kind(), member.is_list(), written)
                    .map_err(|error| error.in_field(member.name()))?;
            }
        }
        self.output.close('}')
    }

    fn field(&mut self, kind: &Kind, is_list: bool, written: &Written) -> Result<(), Error> {
        match kind {
            Kind::Message(entry) if is_list && self.maps.has(entry) => self.map(entry, written),
            _ if is_list => {
                self.output.open('[')?;
                for (_, raw) in written {
                    raw.items(kind, |item| {
                        self.output.item().and_then(|()| self.value(kind, item))
                    })?;
                }
                self.output.close(']')
            }
            Kind::Message(message) => self.message(message, &pieces(written)?),
            _ => self.value(kind, last(kind, written)?),
        }
    }

    fn field_of(&mut self, field: &FieldDescriptor, all: &Written) -> Result<(), Error> {
        self.field(
            &field.kind(),
            field.is_list(),
            numbered(field.number(), all),
        )
    }

    fn map(&mut self, entry: &MessageDescriptor, written: &Written) -> Result<(), Error> {
        let no_key = || Error::payload("a map's key is neither a string nor an integer");
        let (key, value) = entry
            .get_field(1)
            .zip(entry.get_field(2))
            .ok_or_else(no_key)?;
        self.output.open('{')?;
        for bytes in pieces(written)? {
            let all = fields(&[bytes])?;
            match last(&key.kind(), numbered(1, &all))? {
                Value::Text(bytes) => self.output.member(utf8(bytes)?),
                Value::Small(number) => self.output.member(&number.to_string()),
                Value::Large(number) => self.output.member(&number.to_string()),
                Value::Bool(flag) => self.output.member(&flag.to_string()),
                _ => Err(no_key()),
            }?;
            self.field_of(&value, &all)?;
        }
        self.output.close('}')
    }

    fn value(&mut self, kind: &Kind, value: Value) -> Result<(), Error> {
        match (value, kind) {
            (Value::Small(number), _) => self.output.raw(number),
            (Value::Large(number), _) => self.output.string(&number.to_string()),
            (Value::Float(number), _) => self.output.float(number),
            (Value::Double(number), _) => self.output.float(number),
            (Value::Bool(flag), _) => self.output.raw(flag),
            (Value::Text(bytes), _) => self.output.string(utf8(bytes)?),
            (Value::Message(bytes), Kind::Message(message)) => self.message(message, &[bytes]),
            (Value::Bytes(bytes) | Value::Message(bytes), _) => self.output.base64(bytes),
            (Value::Enum(number), _) => {
                match kind.as_enum().and_then(|values| values.get_value(number)) {
                    Some(value) if value.full_name() == "google.protobuf.NULL_VALUE" => {
                        self.output.raw("null")
                    }
                    Some(value) => self.output.string(value.name()),
                    None => self.output.raw(number),
                }
            }
        }
    }

    /// Writes a message that stands for one value, unless it is of another type or out of range.
    fn well_known(
        &mut self,
        message: &MessageDescriptor,
        all: &Written,
    ) -> Option<Result<(), Error>> {
        let integer = |number| match numbered(number, all).last() {
            Some((_, Raw::Varint(bits))) => Some(*bits as i64),
            other => other.is_none().then_some(0),
        };
        Some(match (message.package_name(), message.name()) {
            ("google.protobuf", "Timestamp") => {
                self.output.string(&instant(integer(1)?, integer(2)?)?)
            }
            ("google.protobuf", "Duration") => {
                let seconds =
                    integer(1).filter(|seconds| seconds.unsigned_abs() <= MAX_DURATION_SECONDS)?;
                self.output.string(
                    &Duration {
                        seconds,
                        nanos: integer(2)?.try_into().ok()?,
                    }
                    .to_string(),
                )
            }
            ("google.protobuf", "Value") => self.field_of(&message.get_field(all.last()?.0)?, all),
            ("google.protobuf", name) if is_wrapper(name) => {
                self.field_of(&message.get_field(1)?, all)
            }
            ("confluent.type", "Decimal") => {
                let &(_, Raw::Sized(bytes)) = numbered(1, all).last()? else {
                    return None;
                };
                self.output
                    .raw(decimal(bytes, integer(3)?.try_into().ok()?)?)
            }
            _ => return None,
        })
    }
}

fn is_wrapper(name: &str) -> bool {
    let wrapped = [
        "Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes", "List",
    ];
    name == "Struct"
        || name
            .strip_suffix("Value")
            .is_some_and(|stem| wrapped.contains(&stem))
}

fn numbered<'w, 'a>(number: u32, all: &'w Written<'a>) -> &'w Written<'a> {
    &all[all.partition_point(|field| field.0 < number)
        ..all.partition_point(|field| field.0 <= number)]
}

/// Of a scalar that was written several times, the last counts.
fn last<'a>(kind: &Kind, written: &Written<'a>) -> Result<Value<'a>, Error> {
    written
        .last()
        .map_or(Raw::zero(kind), |field| field.1)
        .value(kind)
}
