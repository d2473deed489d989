//! Messages as JSON values, to and from their bytes, by a schema.
//!
//! A request may hold the fields of any version, and those that its own lacks are dropped. Replies
//! are read as strictly as the Java client reads them, and no byte may be left over. A UUID is 32
//! hexadecimal digits, and bytes are text.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes};
use serde_json::{Map, Value, json};

use super::records;
use super::schema::{Api, Field};

pub const NIL_UUID: &str = "00000000000000000000000000000000";
const UNSUPPORTED_VERSION: [u8; 2] = 35i16.to_be_bytes();

/// A whole frame.
pub fn encode(api: &Api, version: i16, id: i32, client: &str, body: &Value) -> Result<Vec<u8>> {
    let mut writer = Writer {
        out: vec![0; 4],
        version,
        flexible: api.flexible.has(version),
    };
    writer.out.put_i16(api.key);
    writer.out.put_i16(version);
    writer.out.put_i32(id);
    writer.out.put_i16(client.len().try_into()?);
    writer.out.put_slice(client.as_bytes());
    if writer.flexible {
        writer.varint(0);
    }
    writer.structure(&api.request, body)?;
    let length = u32::try_from(writer.out.len() - 4)?;
    writer.out[..4].copy_from_slice(&length.to_be_bytes());
    Ok(writer.out)
}

/// Reads what follows a reply's correlation id.
pub fn decode(api: &Api, mut version: i16, input: Bytes) -> Result<Value> {
    // A client must be able to read this reply before it knows the broker's versions.
    let has_old_header = api.name == "ApiVersions";
    if has_old_header && input.starts_with(&UNSUPPORTED_VERSION) {
        version = 0;
    }
    let mut reader = Reader {
        input,
        version,
        flexible: api.flexible.has(version),
    };
    if reader.flexible && !has_old_header {
        ensure!(reader.varint()? == 0, "the header has tagged fields");
    }
    let body = reader.structure(&api.response)?;
    ensure!(reader.input.is_empty(), "bytes follow the reply");
    Ok(body)
}

/// What a field holds when a message leaves it out.
fn default(field: &Field) -> Result<Value> {
    let given = field.default.as_ref().map(|given| match given {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    });
    Ok(match (field.kind.as_str(), given) {
        (_, Some(text)) if text == "null" => Value::Null,
        _ if field.is_array() => json!([]),
        _ if !field.fields.is_empty() => {
            let each = |field: &Field| Ok((field.name.clone(), default(field)?));
            Value::Object(field.fields.iter().map(each).collect::<Result<_>>()?)
        }
        ("string" | "bytes" | "records", text) => text.unwrap_or_default().into(),
        ("uuid", _) => NIL_UUID.into(),
        ("bool", text) => (text.is_some_and(|text| text.eq_ignore_ascii_case("true"))).into(),
        (_, None) => 0.into(),
        (_, Some(text)) => match text.strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16)?.into(),
            None => text.parse::<i64>()?.into(),
        },
    })
}

struct Writer {
    out: Vec<u8>,
    version: i16,
    flexible: bool,
}

impl Writer {
    fn structure(&mut self, fields: &[Field], value: &Value) -> Result<()> {
        let given = value.as_object().context("expected an object")?;
        for name in given.keys() {
            let is_known = fields.iter().any(|field| field.name == *name);
            ensure!(is_known, "there is no field {name}");
        }
        let (version, mut tagged) = (self.version, Vec::new());
        for field in fields.iter().filter(|field| field.versions.has(version)) {
            let written = match (field.tag_in(version), given.get(&field.name)) {
                (None, Some(value)) => self.field(field, value),
                (None, None) => self.field(field, &default(field)?),
                (Some(_), None) => Ok(()),
                (Some(tag), Some(value)) => {
                    let start = self.out.len();
                    let written = self.field(field, value);
                    tagged.push((tag, self.out.split_off(start)));
                    written
                }
            };
            written.with_context(|| field.name.clone())?;
        }
        if self.flexible {
            tagged.sort();
            self.varint(tagged.len() as u64);
            for (tag, bytes) in tagged {
                self.varint(tag);
                self.varint(bytes.len() as u64);
                self.out.extend(bytes);
            }
        }
        Ok(())
    }

    /// A null is written even where the schema forbids it, to see what a broker does then.
    fn field(&mut self, field: &Field, value: &Value) -> Result<()> {
        if !field.is_array() {
            if !field.fields.is_empty() && field.nullable_versions.has(self.version) {
                self.out.put_i8(if value.is_null() { -1 } else { 1 });
                if value.is_null() {
                    return Ok(());
                }
            }
            return self.element(field, value);
        }
        if value.is_null() {
            return self.length(None, 4);
        }
        let elements = value.as_array().context("expected an array")?;
        self.length(Some(elements.len()), 4)?;
        elements.iter().try_for_each(|one| self.element(field, one))
    }

    fn element(&mut self, field: &Field, value: &Value) -> Result<()> {
        let number = || (value.as_i64()).with_context(|| format!("{value} is no whole number"));
        let text = || (value.as_str()).with_context(|| format!("{value} is no text"));
        match field.element() {
            "bool" => (self.out).put_u8(value.as_bool().context("expected true or false")?.into()),
            "int8" => self.out.put_i8(number()?.try_into()?),
            "int16" => self.out.put_i16(number()?.try_into()?),
            "uint16" => self.out.put_u16(number()?.try_into()?),
            "int32" => self.out.put_i32(number()?.try_into()?),
            "int64" => self.out.put_i64(number()?),
            "float64" => (self.out).put_f64(value.as_f64().context("expected a number")?),
            "uuid" => self.out.put_u128(u128::from_str_radix(text()?, 16)?),
            "string" if value.is_null() => self.length(None, 2)?,
            "bytes" | "records" if value.is_null() => self.length(None, 4)?,
            "string" => self.bytes(text()?.as_bytes(), 2)?,
            "bytes" => self.bytes(text()?.as_bytes(), 4)?,
            "records" => self.bytes(&records::build(value)?, 4)?,
            _ => self.structure(&field.fields, value)?,
        }
        Ok(())
    }

    fn bytes(&mut self, bytes: &[u8], width: usize) -> Result<()> {
        self.length(Some(bytes.len()), width)?;
        self.out.put_slice(bytes);
        Ok(())
    }

    /// `width` is its size in bytes where it is not a varint.
    fn length(&mut self, length: Option<usize>, width: usize) -> Result<()> {
        let length = length.map_or(-1, |length| length as i64);
        match width {
            _ if self.flexible => self.varint((length + 1) as u64),
            2 => self.out.put_i16(length.try_into()?),
            _ => self.out.put_i32(length.try_into()?),
        }
        Ok(())
    }

    fn varint(&mut self, mut rest: u64) {
        while rest >= 0x80 {
            self.out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.out.push(rest as u8);
    }
}

struct Reader {
    input: Bytes,
    version: i16,
    flexible: bool,
}

impl Reader {
    fn structure(&mut self, fields: &[Field]) -> Result<Value> {
        let (version, mut object) = (self.version, Map::new());
        for field in fields.iter().filter(|field| field.versions.has(version)) {
            let value = match field.tag_in(version) {
                Some(_) => default(field),
                None => self.field(field),
            };
            object.insert(field.name.clone(), value.context(field.name.clone())?);
        }
        let tag_count = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..tag_count {
            let (tag, size) = (self.varint()?, self.varint()?);
            let Some(field) = fields.iter().find(|one| one.tag_in(version) == Some(tag)) else {
                bail!("tag {tag} is unknown");
            };
            let before = self.input.len();
            object.insert(field.name.clone(), self.field(field)?);
            let is_whole = (before - self.input.len()) as u64 == size;
            ensure!(is_whole, "{} has the wrong size", field.name);
        }
        Ok(object.into())
    }

    fn field(&mut self, field: &Field) -> Result<Value> {
        let nullable = field.nullable_versions.has(self.version);
        let value = if field.is_array() {
            match self.length(4)? {
                Some(count) => (0..count)
                    .map(|_| self.element(field))
                    .collect::<Result<_>>()?,
                None => Value::Null,
            }
        } else if nullable && !field.fields.is_empty() && self.input.try_get_i8()? < 0 {
            Value::Null
        } else {
            self.element(field)?
        };
        ensure!(nullable || !value.is_null(), "it may not be null");
        Ok(value)
    }

    fn element(&mut self, field: &Field) -> Result<Value> {
        Ok(match field.element() {
            "bool" => (self.input.try_get_u8()? != 0).into(),
            "int8" => self.input.try_get_i8()?.into(),
            "int16" => self.input.try_get_i16()?.into(),
            "uint16" => self.input.try_get_u16()?.into(),
            "int32" => self.input.try_get_i32()?.into(),
            "int64" => self.input.try_get_i64()?.into(),
            "float64" => self.input.try_get_f64()?.into(),
            "uuid" => format!("{:032x}", self.input.try_get_u128()?).into(),
            "string" => {
                let text = self.bytes(2)?.map(|bytes| String::from_utf8(bytes.into()));
                text.transpose()?.into()
            }
            "bytes" => records::text(self.bytes(4)?),
            "records" => self.bytes(4)?.map(records::describe).transpose()?.into(),
            _ => self.structure(&field.fields)?,
        })
    }

    fn bytes(&mut self, width: usize) -> Result<Option<Bytes>> {
        Ok(self
            .length(width)?
            .map(|length| self.input.split_to(length)))
    }

    fn length(&mut self, width: usize) -> Result<Option<usize>> {
        let length = match width {
            _ if self.flexible => self.varint()? as i64 - 1,
            _ => self.input.try_get_int(width)?,
        };
        let is_possible = (-1..=self.input.len() as i64).contains(&length);
        ensure!(is_possible, "a length of {length} is impossible");
        Ok(length.try_into().ok())
    }

    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.input.try_get_u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        bail!("a varint is too long")
    }
}
