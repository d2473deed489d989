//! What bounds the time, memory and stack of every call. docs/schemas.md lists the same numbers.

use crate::{Error, Reference};

/// The text of one schema.
pub const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// The schemas that one uses, directly or not.
pub const MAX_REFERENCES: usize = 100;
/// A schema and all its references together.
pub const MAX_TOTAL_BYTES: usize = 4 << 20;
/// Brackets within brackets, in a schema's text. It is below serde_json's own limit of 128.
pub const MAX_NESTING: usize = 100;
/// The same for Protobuf, whose own compiler stops here too.
pub const MAX_PROTOBUF_NESTING: usize = 32;
/// The types, fields, options and subschemas of a schema and its references together.
pub const MAX_PARTS: usize = 50_000;
/// The values in one JSON text, those in defaults and `enum`s too.
pub const MAX_JSON_VALUES: usize = 100_000;
/// A full name, with its namespace or package, or an address in `$id` or `$ref`.
pub const MAX_NAME_BYTES: usize = 512;
/// A string in a Protobuf text. Its parsers may take a frame of the stack for each character.
pub const MAX_PROTOBUF_STRING_BYTES: usize = 16 << 10;
/// The reserved ranges, or the extension ranges, of one Protobuf message or enum.
pub const MAX_RANGES: usize = 1000;
/// The extensions of one Protobuf message. The parser of options searches them all for each name.
pub const MAX_EXTENSIONS: usize = 1000;
/// Types within types while two schemas are compared, with names and `$ref`s followed.
pub const MAX_COMPARISON_DEPTH: usize = 200;
/// The steps of one comparison, each about a pair of types, fields or values.
pub const MAX_COMPARISON_STEPS: usize = 2_000_000;
/// The incompatibilities that one comparison lists.
pub const MAX_INCOMPATIBILITIES: usize = 50;
/// A payload that is decoded.
pub const MAX_PAYLOAD_BYTES: usize = 2 << 20;
/// Values within values, in a payload.
pub const MAX_VALUE_DEPTH: usize = 100;
/// The JSON that one payload decodes to.
pub const MAX_DECODED_BYTES: usize = 8 << 20;
/// The stack that a calling thread needs, even in a debug build. Only what is used gets memory.
pub const STACK_BYTES: usize = 16 << 20;

pub(crate) fn check_sizes(text: &str, references: &[Reference]) -> Result<(), Error> {
    let texts = || {
        references
            .iter()
            .map(|reference| reference.text.len())
            .chain([text.len()])
    };
    let (largest, total) = (texts().max().unwrap_or(0), texts().sum::<usize>());
    let message = if largest > MAX_SCHEMA_BYTES {
        format!(
            "a schema of {largest} bytes is over the limit of {MAX_SCHEMA_BYTES}: \
             move some of its types into references"
        )
    } else if references.len() > MAX_REFERENCES {
        format!(
            "the schema uses {} others, directly or not, and the limit is {MAX_REFERENCES}",
            references.len()
        )
    } else if total > MAX_TOTAL_BYTES {
        format!(
            "the schema and its references have {total} bytes, and the limit is {MAX_TOTAL_BYTES}"
        )
    } else {
        return Ok(());
    };
    Err(Error::Limit(message))
}

/// Counts a schema's parts as they are read.
#[derive(Default)]
pub(crate) struct Parts(usize);

impl Parts {
    pub fn add(&mut self, count: usize) -> Result<(), Error> {
        self.0 += count;
        if self.0 > MAX_PARTS {
            return Err(Error::Limit(format!(
                "the schema and its references have over {MAX_PARTS} types, fields and other parts"
            )));
        }
        Ok(())
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if name.len() > MAX_NAME_BYTES {
        let name = crate::report::brief(name);
        return Err(Error::Limit(format!(
            "the name {name} is over {MAX_NAME_BYTES} bytes long"
        )));
    }
    Ok(())
}

pub(crate) fn check_depth(depth: usize, limit: usize) -> Result<(), Error> {
    if depth > limit {
        return Err(Error::Limit(format!(
            "it nests more than {limit} levels deep"
        )));
    }
    Ok(())
}
