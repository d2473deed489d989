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
pub(crate) fn shorten(message: String) -> String {
    cut(&message, 1000)
}

/// The start of a name or a value, to put in a message.
pub(crate) fn brief(text: &str) -> String {
    cut(text, 100)
}

fn cut(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let mark = if kept.len() < text.len() { "…" } else { "" };
    [kept, mark].concat()
}
