//! Changing one field of a Protocol Buffers message of any type, with every length kept right.

use prost::encoding::{decode_varint, encode_varint};

/// Above every field number in the schemas, so that few strings pass for messages.
const MAX_FIELD: u64 = 20;
const MAX_DEPTH: usize = 5;

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Set(u64),
    Add(u64),
    Remove,
    Repeat,
    /// A field that is zero is absent, so this puts a number beside one that is there.
    Beside(u8, u64),
}

impl Change {
    pub fn new(kind: u8, value: u64) -> Self {
        match kind % 8 {
            0..3 => Self::Set(value),
            3..5 => Self::Add(value),
            5 => Self::Remove,
            6 => Self::Repeat,
            _ => Self::Beside(1 + kind / 8 % MAX_FIELD as u8, value),
        }
    }
}

#[derive(Clone)]
enum Value {
    Varint(u64),
    Fixed(u64),
    Bytes(Vec<u8>),
    Message(Fields),
}

type Fields = Vec<(u64, Value)>;

fn parse(mut bytes: &[u8], depth: usize) -> Option<Fields> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok()?;
        let value = match key & 7 {
            0 => Value::Varint(decode_varint(&mut bytes).ok()?),
            1 => Value::Fixed(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
            2 => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                let inner = bytes.split_off(..length)?;
                let nested = (depth < MAX_DEPTH)
                    .then(|| parse(inner, depth + 1))
                    .flatten();
                nested.map_or_else(|| Value::Bytes(inner.to_vec()), Value::Message)
            }
            _ => return None,
        };
        fields.push((
            Some(key >> 3).filter(|n| (1..=MAX_FIELD).contains(n))?,
            value,
        ));
    }
    Some(fields)
}

fn write(fields: &Fields) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, value) in fields {
        let mut put = |kind: u64, first: Option<u64>, rest: &[u8]| {
            encode_varint(*number << 3 | kind, &mut out);
            if let Some(first) = first {
                encode_varint(first, &mut out);
            }
            out.extend_from_slice(rest);
        };
        match value {
            Value::Varint(value) => put(0, Some(*value), &[]),
            Value::Fixed(value) => put(1, None, &value.to_le_bytes()),
            Value::Bytes(bytes) => put(2, Some(bytes.len() as u64), bytes),
            Value::Message(inner) => {
                let bytes = write(inner);
                put(2, Some(bytes.len() as u64), &bytes);
            }
        }
    }
    out
}

fn count(fields: &Fields) -> usize {
    let inside = |(_, value): &(u64, Value)| match value {
        Value::Message(inner) => count(inner),
        _ => 0,
    };
    fields.len() + fields.iter().map(inside).sum::<usize>()
}

fn apply(fields: &mut Fields, mut place: usize, change: Change) {
    let mut at = 0;
    while place > 0 {
        place -= 1;
        if let Value::Message(inner) = &mut fields[at].1 {
            match place.checked_sub(count(inner)) {
                Some(further) => place = further,
                None => return apply(inner, place, change),
            }
        }
        at += 1;
    }
    match (change, &mut fields[at].1) {
        (Change::Set(new), Value::Varint(old) | Value::Fixed(old)) => *old = new,
        (Change::Add(more), Value::Varint(old) | Value::Fixed(old)) => {
            *old = old.wrapping_add(more);
        }
        (Change::Set(length), Value::Bytes(bytes)) => bytes.truncate(length as usize),
        (Change::Add(byte), Value::Bytes(bytes)) if !bytes.is_empty() => {
            let at = (byte >> 8) as usize % bytes.len();
            bytes[at] ^= byte as u8;
        }
        (Change::Repeat, _) => fields.insert(at, fields[at].clone()),
        (Change::Beside(number, value), _) => fields.push((number.into(), Value::Varint(value))),
        _ => drop(fields.remove(at)),
    }
}

/// `place` counts the fields depth first, and wraps around. `None` if there are none.
pub fn change(message: &[u8], place: usize, change: Change) -> Option<Vec<u8>> {
    let mut fields = parse(message, 0)?;
    let place = place.checked_rem(count(&fields))?;
    apply(&mut fields, place, change);
    Some(write(&fields))
}

#[test]
fn a_nested_number_grows_with_the_lengths_around_it() {
    let message = [0x08, 1, 0x12, 2, 0x18, 5, 0x20, 9];
    let grown = [0x08, 1, 0x12, 3, 0x18, 0x80, 1, 0x20, 9];
    assert_eq!(change(&message, 2, Change::Set(128)).unwrap(), grown);
    assert_eq!(change(&message, 3, Change::Remove).unwrap(), message[..6]);
}
