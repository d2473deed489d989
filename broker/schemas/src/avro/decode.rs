//! Avro's binary encoding, as plain JSON: a union is its value, bytes are base64, and decimals,
//! dates and times are spelled out. Nothing is allocated for a length that the payload claims.

use prost::encoding::decode_varint;

use super::{Avro, Id, Primitive, Properties, Shape, Type};
use crate::Error;
use crate::output::{Output, decimal, instant, utf8};

const DAY_SECONDS: i64 = 86_400;
const SECOND_NANOS: i64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) enum Logical {
    Decimal { scale: u8 },
    Date,
    Time { per_second: i64 },
    Timestamp { per_second: i64, is_local: bool },
}

impl Logical {
    /// One that is unknown, or on the wrong type, is ignored, as the specification asks.
    pub fn of(shape: &Shape, properties: &Properties) -> Option<Logical> {
        let get = |wanted| {
            properties
                .iter()
                .find(|(name, _)| name == wanted)
                .map(|(_, value)| value)
        };
        let name = get("logicalType")?.text()?;
        let (stem, unit) = name.rsplit_once('-').unwrap_or((name, ""));
        let units = [
            ("millis", 1000),
            ("micros", 1_000_000),
            ("nanos", SECOND_NANOS),
        ];
        let per_second = units
            .iter()
            .find(|(word, _)| *word == unit)
            .map(|(_, count)| *count);
        Some(match (stem, shape) {
            ("decimal", Shape::Primitive(Primitive::Bytes) | Shape::Fixed(_)) => Logical::Decimal {
                scale: get("scale").map_or(Some(0), |scale| scale.number())?,
            },
            ("date", Shape::Primitive(Primitive::Int)) => Logical::Date,
            ("time", Shape::Primitive(Primitive::Int | Primitive::Long)) => Logical::Time {
                per_second: per_second?,
            },
            ("timestamp" | "local-timestamp", Shape::Primitive(Primitive::Long)) => {
                Logical::Timestamp {
                    per_second: per_second?,
                    is_local: stem != "timestamp",
                }
            }
            _ => return None,
        })
    }

    fn spell(self, value: i64) -> Option<String> {
        let since_1970 = |per_second: i64| {
            instant(
                value.div_euclid(per_second),
                value.rem_euclid(per_second) * (SECOND_NANOS / per_second),
            )
        };
        let text = match self {
            Logical::Date => instant(value.checked_mul(DAY_SECONDS)?, 0)?
                .split_once('T')?
                .0
                .to_owned(),
            Logical::Time { per_second } => since_1970(per_second)?
                .strip_prefix("1970-01-01T")?
                .replace('Z', ""),
            Logical::Timestamp {
                per_second,
                is_local: true,
            } => since_1970(per_second)?.replace('Z', ""),
            Logical::Timestamp { per_second, .. } => since_1970(per_second)?,
            Logical::Decimal { .. } => return None,
        };
        Some(text)
    }
}

impl Avro {
    pub fn decode(&self, payload: &[u8], output: &mut Output) -> Result<(), Error> {
        let mut decoder = Decoder {
            types: &self.types,
            rest: payload,
            output,
        };
        let root = &self.types[self.root];
        // Confluent's serializers write bare bytes with no length.
        if matches!(root.shape, Shape::Primitive(Primitive::Bytes)) {
            return decoder.bytes(root, payload);
        }
        decoder.value(self.root)?;
        match decoder.rest.len() {
            0 => Ok(()),
            left => Err(Error::payload(format_args!(
                "{left} bytes are left after the value"
            ))),
        }
    }
}

struct Decoder<'a> {
    types: &'a [Type],
    rest: &'a [u8],
    output: &'a mut Output,
}

impl<'a> Decoder<'a> {
    fn value(&mut self, id: Id) -> Result<(), Error> {
        let declared = &self.types[id];
        match &declared.shape {
            Shape::Primitive(primitive) => self.primitive(declared, *primitive),
            Shape::Fixed(size) => self
                .take(*size)
                .and_then(|bytes| self.bytes(declared, bytes)),
            Shape::Enum { symbols, .. } => self
                .choice(symbols, "symbol")
                .and_then(|symbol| self.output.string(symbol)),
            Shape::Union(branches) => self
                .choice(branches, "branch")
                .and_then(|&id| self.value(id)),
            Shape::Array(items) => self.blocks(['[', ']'], |this| {
                this.output.item().and_then(|()| this.value(*items))
            }),
            Shape::Map(values) => self.blocks(['{', '}'], |this| {
                let key = utf8(this.sized()?)?;
                this.output.member(key)?;
                this.value(*values)
            }),
            Shape::Record { fields, .. } => {
                self.output.open('{')?;
                for field in fields {
                    self.output.member(&field.name)?;
                    self.value(field.type_id)
                        .map_err(|error| error.in_field(&field.name))?;
                }
                self.output.close('}')
            }
        }
    }

    fn primitive(&mut self, declared: &Type, primitive: Primitive) -> Result<(), Error> {
        match primitive {
            Primitive::Null => self.output.raw("null"),
            Primitive::Boolean => match self.array()? {
                [byte @ (0 | 1)] => self.output.raw(byte == 1),
                [byte] => Err(Error::payload(format_args!("{byte} is no boolean"))),
            },
            Primitive::Int | Primitive::Long => {
                let value = self.long()?;
                if primitive == Primitive::Int && i32::try_from(value).is_err() {
                    return Err(Error::payload(format_args!(
                        "{value} is too large for an int"
                    )));
                }
                match declared.logical.and_then(|logical| logical.spell(value)) {
                    Some(text) => self.output.string(&text),
                    None => self.output.raw(value),
                }
            }
            Primitive::Float => self
                .array()
                .and_then(|bytes| self.output.float(f32::from_le_bytes(bytes))),
            Primitive::Double => self
                .array()
                .and_then(|bytes| self.output.float(f64::from_le_bytes(bytes))),
            Primitive::Bytes => self.sized().and_then(|bytes| self.bytes(declared, bytes)),
            Primitive::String => self
                .sized()
                .and_then(utf8)
                .and_then(|text| self.output.string(text)),
        }
    }

    fn bytes(&mut self, declared: &Type, bytes: &[u8]) -> Result<(), Error> {
        if let Some(Logical::Decimal { scale }) = declared.logical
            && let Some(number) = decimal(bytes, scale)
        {
            return self.output.raw(number);
        }
        self.output.base64(bytes)
    }

    fn blocks(
        &mut self,
        [open, close]: [char; 2],
        item: impl Fn(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.output.open(open)?;
        loop {
            let count = self.long()?;
            if count == 0 {
                return self.output.close(close);
            } else if count < 0 {
                // The block's size, for readers that skip it.
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    fn choice<T>(&mut self, among: &'a [T], what: &str) -> Result<&'a T, Error> {
        let index = self.long()?;
        let chosen = usize::try_from(index)
            .ok()
            .and_then(|index| among.get(index));
        chosen.ok_or_else(|| Error::payload(format_args!("there is no {what} number {index}")))
    }

    fn long(&mut self) -> Result<i64, Error> {
        let zigzag = decode_varint(&mut self.rest).map_err(|_| ends_early())?;
        Ok(crate::wire::unzigzag(zigzag))
    }

    fn sized(&mut self) -> Result<&'a [u8], Error> {
        let length =
            usize::try_from(self.long()?).map_err(|_| Error::payload("a length is negative"))?;
        self.take(length)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..length).ok_or_else(ends_early)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.take(N)?.try_into().map_err(|_| ends_early())
    }
}

fn ends_early() -> Error {
    Error::payload("the bytes end inside a value")
}
