//! Protobuf's binary encoding, read in place.
//!
//! `prost-reflect`'s own messages may take a hundred times the memory of their bytes, and its JSON
//! follows an `Any` inside an `Any` to any depth.

use std::collections::BTreeMap;

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use prost_reflect::{
    DescriptorPool, ExtensionDescriptor, FieldDescriptor, Kind, MessageDescriptor,
};

use crate::Error;
use crate::limits::MAX_EXTENSIONS;
use crate::wire::unzigzag;

/// A field's value, before its type is known.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Raw<'a> {
    Varint(u64),
    Four([u8; 4]),
    Eight([u8; 8]),
    Sized(&'a [u8]),
    Group(&'a [u8]),
}

pub(super) enum Value<'a> {
    Small(i64),
    /// Of a type with 64 bits.
    Large(i128),
    Float(f32),
    Double(f64),
    Bool(bool),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Enum(i32),
    Message(&'a [u8]),
}

/// The fields in `parts`, which are pieces of one message, by number and then in the order written.
pub(super) fn fields<'a>(parts: &[&'a [u8]]) -> Result<Vec<(u32, Raw<'a>)>, Error> {
    let mut fields = Vec::new();
    for mut bytes in parts.iter().copied() {
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).map_err(|_| malformed())?;
            fields.push((number, read(wire_type, &mut bytes)?));
        }
    }
    fields.sort_by_key(|(number, _)| *number);
    Ok(fields)
}

pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64, Error> {
    decode_varint(bytes).map_err(|_| malformed())
}

fn read<'a>(wire_type: WireType, bytes: &mut &'a [u8]) -> Result<Raw<'a>, Error> {
    fn array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Error> {
        bytes
            .split_off(..N)
            .and_then(|taken| taken.try_into().ok())
            .ok_or_else(malformed)
    }
    Ok(match wire_type {
        WireType::Varint => Raw::Varint(varint(bytes)?),
        WireType::ThirtyTwoBit => Raw::Four(array(bytes)?),
        WireType::SixtyFourBit => Raw::Eight(array(bytes)?),
        WireType::LengthDelimited => {
            let length = usize::try_from(varint(bytes)?).map_err(|_| malformed())?;
            Raw::Sized(bytes.split_off(..length).ok_or_else(malformed)?)
        }
        WireType::StartGroup => Raw::Group(group(bytes)?),
        WireType::EndGroup => return Err(malformed()),
    })
}

fn group<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Error> {
    let (whole, mut depth) = (*bytes, 0_usize);
    loop {
        let length = whole.len() - bytes.len();
        match decode_key(bytes).map_err(|_| malformed())?.1 {
            WireType::StartGroup => depth += 1,
            WireType::EndGroup if depth == 0 => return Ok(&whole[..length]),
            WireType::EndGroup => depth -= 1,
            other => _ = read(other, bytes)?,
        }
    }
}

fn malformed() -> Error {
    Error::payload("the bytes are not a whole Protobuf message")
}

impl<'a> Raw<'a> {
    pub fn write(self, number: u32, out: &mut Vec<u8>) {
        let (wire_type, bytes) = match &self {
            Raw::Varint(_) => (WireType::Varint, &[][..]),
            Raw::Four(bytes) => (WireType::ThirtyTwoBit, &bytes[..]),
            Raw::Eight(bytes) => (WireType::SixtyFourBit, &bytes[..]),
            Raw::Sized(bytes) => (WireType::LengthDelimited, *bytes),
            Raw::Group(bytes) => (WireType::StartGroup, *bytes),
        };
        encode_key(number, wire_type, out);
        match self {
            Raw::Varint(value) => encode_varint(value, out),
            Raw::Sized(_) => encode_varint(bytes.len() as u64, out),
            _ => {}
        }
        out.extend_from_slice(bytes);
        if wire_type == WireType::StartGroup {
            encode_key(number, WireType::EndGroup, out);
        }
    }

    /// What a field of this kind holds if it is not written.
    pub fn zero(kind: &Kind) -> Self {
        match wire_type(kind) {
            WireType::Varint => Raw::Varint(0),
            WireType::ThirtyTwoBit => Raw::Four([0; 4]),
            WireType::SixtyFourBit => Raw::Eight([0; 8]),
            _ => Raw::Sized(&[]),
        }
    }

    pub fn value(self, kind: &Kind) -> Result<Value<'a>, Error> {
        Ok(match (kind, self) {
            (Kind::Int32, Raw::Varint(bits)) => Value::Small((bits as i32).into()),
            (Kind::Uint32, Raw::Varint(bits)) => Value::Small((bits as u32).into()),
            (Kind::Sint32, Raw::Varint(bits)) => Value::Small(unzigzag((bits as u32).into())),
            (Kind::Int64, Raw::Varint(bits)) => Value::Large((bits as i64).into()),
            (Kind::Uint64, Raw::Varint(bits)) => Value::Large(bits.into()),
            (Kind::Sint64, Raw::Varint(bits)) => Value::Large(unzigzag(bits).into()),
            (Kind::Bool, Raw::Varint(bits)) => Value::Bool(bits != 0),
            (Kind::Enum(_), Raw::Varint(bits)) => Value::Enum(bits as i32),
            (Kind::Fixed32, Raw::Four(bytes)) => Value::Small(u32::from_le_bytes(bytes).into()),
            (Kind::Sfixed32, Raw::Four(bytes)) => Value::Small(i32::from_le_bytes(bytes).into()),
            (Kind::Float, Raw::Four(bytes)) => Value::Float(f32::from_le_bytes(bytes)),
            (Kind::Fixed64, Raw::Eight(bytes)) => Value::Large(u64::from_le_bytes(bytes).into()),
            (Kind::Sfixed64, Raw::Eight(bytes)) => Value::Large(i64::from_le_bytes(bytes).into()),
            (Kind::Double, Raw::Eight(bytes)) => Value::Double(f64::from_le_bytes(bytes)),
            (Kind::String, Raw::Sized(bytes)) => Value::Text(bytes),
            (Kind::Bytes, Raw::Sized(bytes)) => Value::Bytes(bytes),
            (Kind::Message(_), Raw::Sized(bytes) | Raw::Group(bytes)) => Value::Message(bytes),
            _ => {
                return Err(Error::payload(
                    "the bytes are of another type than the schema's",
                ));
            }
        })
    }

    /// Calls `each` with an item of a repeated field, or with all of them if they are packed.
    pub fn items(
        self,
        kind: &Kind,
        mut each: impl FnMut(Value<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match (self, wire_type(kind)) {
            (Raw::Sized(mut packed), wire_type) if wire_type != WireType::LengthDelimited => {
                while !packed.is_empty() {
                    each(read(wire_type, &mut packed)?.value(kind)?)?;
                }
                Ok(())
            }
            _ => each(self.value(kind)?),
        }
    }
}

fn wire_type(kind: &Kind) -> WireType {
    match kind {
        Kind::Fixed32 | Kind::Sfixed32 | Kind::Float => WireType::ThirtyTwoBit,
        Kind::Fixed64 | Kind::Sfixed64 | Kind::Double => WireType::SixtyFourBit,
        Kind::String | Kind::Bytes | Kind::Message(_) => WireType::LengthDelimited,
        _ => WireType::Varint,
    }
}

/// The pieces of a message that was written more than once, which are to be merged.
pub(super) fn pieces<'a>(written: &[(u32, Raw<'a>)]) -> Result<Vec<&'a [u8]>, Error> {
    let piece = |&(_, raw): &(u32, Raw<'a>)| match raw {
        Raw::Sized(bytes) | Raw::Group(bytes) => Ok(bytes),
        _ => Err(malformed()),
    };
    written.iter().map(piece).collect()
}

/// A field of a message, or an extension of it.
pub(super) enum Member {
    Field(FieldDescriptor),
    Extension(ExtensionDescriptor),
}

/// By the message's name and their number. A descriptor would search them one by one.
#[derive(Debug, Default)]
pub(super) struct Extensions(BTreeMap<String, BTreeMap<u32, ExtensionDescriptor>>);

impl Extensions {
    pub fn of(pool: &DescriptorPool) -> Result<Self, Error> {
        let mut all = Self::default();
        for extension in pool.all_extensions() {
            let message = extension.containing_message();
            let name = message.full_name();
            if message.extensions().len() > MAX_EXTENSIONS {
                return Err(Error::Limit(format!(
                    "{name} has over {MAX_EXTENSIONS} extensions"
                )));
            }
            let own = all.0.entry(name.to_owned()).or_default();
            own.entry(extension.number()).or_insert(extension);
        }
        Ok(all)
    }

    pub fn member(&self, message: &MessageDescriptor, number: u32) -> Option<Member> {
        let extension = || self.0.get(message.full_name())?.get(&number).cloned();
        let field = message.get_field(number).map(Member::Field);
        field.or_else(|| extension().map(Member::Extension))
    }
}

impl Member {
    /// As JSON and the text format have it: an extension's is in brackets.
    pub fn name(&self) -> &str {
        match self {
            Member::Field(field) => field.name(),
            Member::Extension(extension) => extension.json_name(),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Member::Field(field) => field.kind(),
            Member::Extension(extension) => extension.kind(),
        }
    }

    pub fn is_list(&self) -> bool {
        match self {
            Member::Field(field) => field.is_list(),
            Member::Extension(extension) => extension.is_list(),
        }
    }
}
