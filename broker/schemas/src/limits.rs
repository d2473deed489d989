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
/// Types within types while two schemas are compared, with names and `$ref`s followed.
pub const MAX_COMPARISON_DEPTH: usize = 200;
/// The steps of one comparison, each about a pair of types, fields or values.
pub const MAX_COMPARISON_STEPS: usize = 2_000_000;
/// The incompatibilities that one comparison lists.
pub const MAX_INCOMPATIBILITIES: usize = 50;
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
