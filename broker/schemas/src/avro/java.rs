//! Where Avro's Java library, whose schemas most clients send, goes its own way.

use crate::document::{Doc, Object};

/// A default or a property. Java reads a number that has a fraction or an exponent as a double.
pub(super) fn as_java_writes(value: &Doc) -> Doc {
    match value {
        Doc::Number(digits) if digits == "-0" => Doc::Number("0".to_owned()),
        Doc::Number(digits) if digits.contains(['.', 'e', 'E']) => {
            let number = value.number().filter(|number: &f64| number.is_finite());
            Doc::Number(number.map_or_else(|| digits.clone(), double))
        }
        Doc::List(items) => Doc::List(items.iter().map(as_java_writes).collect()),
        Doc::Object(object) => {
            let members = object
                .iter()
                .map(|(name, value)| (name.to_owned(), as_java_writes(value)));
            Doc::Object(Object::new(members.collect()))
        }
        other => other.clone(),
    }
}

/// As `Double.toString` has it.
fn double(number: f64) -> String {
    if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return format!("{number:?}");
    }
    let text = format!("{number:E}");
    if text.contains('.') {
        text
    } else {
        text.replace('E', ".0E")
    }
}

/// A name in the ASCII that the specification demands. Java takes the letters of any script.
pub(super) fn plain_name(name: &str) -> String {
    escape(name, char::is_alphanumeric)
}

/// The same for a namespace. Java long checked none, so they are named after topics and inner classes.
pub(super) fn plain_namespace(space: &str) -> String {
    let parts = space.split('.').map(|part| {
        let lead = if part.starts_with(|c: char| c.is_ascii_digit()) {
            "_n_"
        } else {
            ""
        };
        lead.to_owned() + &escape(part, |c| !c.is_whitespace() && !c.is_control())
    });
    Vec::from_iter(parts).join(".")
}

fn escape(text: &str, is_allowed: impl Fn(char) -> bool) -> String {
    let mut plain = String::new();
    for c in text.chars() {
        if c.is_ascii_alphanumeric() || c == '_' || !is_allowed(c) {
            plain.push(c);
        } else {
            plain += &format!("_u{:x}_", u32::from(c));
        }
    }
    plain
}
