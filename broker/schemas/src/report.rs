//! What a comparison finds.

use std::fmt;

/// One reason why a reader cannot read what a writer wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incompatibility {
    /// Confluent's name for it, such as `READER_FIELD_MISSING_DEFAULT_VALUE`.
    pub kind: &'static str,
    /// The field at fault, such as `Order.customer.name` or `#/properties/name`.
    pub path: String,
    /// What is wrong there, in terms of the reader and the writer.
    pub message: String,
}

impl fmt::Display for Incompatibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}: {}", self.kind, self.path, self.message)
    }
}

/// Messages quote users' names and values, which may be as long as a schema.
pub(crate) fn shorten(mut text: String) -> String {
    const MAX_MESSAGE_BYTES: usize = 1000;
    if text.len() > MAX_MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        text.push('…');
    }
    text
}
