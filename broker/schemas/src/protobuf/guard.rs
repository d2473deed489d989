//! What must hold before `protox` and `prost-reflect` see a file. Both recurse as deep as it nests,
//! trust a descriptor's names, and gather every error where there can be one for each pair of parts.

use std::collections::BTreeSet;

use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
};

use super::join;
use crate::Error;
use crate::document::string_length;
use crate::limits::{
    MAX_NAME_BYTES, MAX_PROTOBUF_NESTING, MAX_PROTOBUF_STRING_BYTES, MAX_RANGES, Parts,
    check_depth, check_name,
};

/// The parser copies the options of an `extensions` statement for each of its ranges.
const MAX_RANGES_SHARING_OPTIONS: usize = 10;

/// Checks a text that has no comments.
pub(super) fn text(mut text: &str) -> Result<(), Error> {
    if text.trim_start().starts_with("edition") {
        return Err(no_editions());
    }
    let (mut braces, mut angles, mut name_bytes) = (0_usize, 0_usize, 0);
    let (mut parts, mut ranges, mut after_dot) = (Parts::default(), None, false);
    let mut string_bytes = 0;
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        let length = match first {
            '"' | '\'' => string_length(text).ok_or_else(|| {
                Error::invalid(format_args!(
                    "a string does not end on its line: {}",
                    text.lines().next().unwrap_or("")
                ))
            })?,
            _ if in_word(first) => text.find(|c| !in_word(c)).unwrap_or(text.len()),
            _ => first.len_utf8(),
        };
        let token = &text[..length];
        match token {
            "{" => braces += 1,
            "}" => braces = braces.saturating_sub(1),
            "<" => angles += 1,
            ">" => angles = angles.saturating_sub(1),
            // A comment of the text format, which could hide a quote from this scan.
            "#" => return Err(Error::invalid("a comment starts with #: use //")),
            "/" if text.starts_with("/*") => return Err(Error::invalid("a comment does not end")),
            "extensions" => ranges = Some(0),
            "," => ranges = ranges.map(|count| count + 1),
            "[" if ranges.take() >= Some(MAX_RANGES_SHARING_OPTIONS) => {
                return Err(Error::Limit(format!(
                    "over {MAX_RANGES_SHARING_OPTIONS} extension ranges share their options"
                )));
            }
            ";" => ranges = None,
            _ => {}
        }
        if first == '.' || in_word(first) {
            name_bytes = length
                + if after_dot || first == '.' {
                    name_bytes
                } else {
                    0
                };
        } else {
            name_bytes = 0;
        }
        if name_bytes > MAX_NAME_BYTES + 1 {
            return Err(Error::Limit(format!(
                "a name is over {MAX_NAME_BYTES} bytes long"
            )));
        }
        // Strings that follow one another are joined.
        string_bytes = if matches!(first, '"' | '\'') {
            string_bytes + length - 2
        } else {
            0
        };
        if string_bytes > MAX_PROTOBUF_STRING_BYTES {
            return Err(Error::Limit(format!(
                "a string is over {MAX_PROTOBUF_STRING_BYTES} bytes long"
            )));
        }
        check_depth(braces + angles, MAX_PROTOBUF_NESTING)?;
        parts.add(usize::from(matches!(first, ';' | ',' | '{')))?;
        (text, after_dot) = (&text[length..], first == '.');
    }
    Ok(())
}

fn no_editions() -> Error {
    Error::invalid("Protobuf's editions are not supported: use proto2 or proto3")
}

pub(super) fn file(file: &FileDescriptorProto) -> Result<(), Error> {
    match file.syntax.as_deref() {
        None | Some("proto2" | "proto3") => {}
        Some("editions") => return Err(no_editions()),
        Some(other) => {
            return Err(Error::invalid(format_args!(
                "{other:?} is no syntax of Protobuf"
            )));
        }
    }
    let package = file.package();
    if !package.is_empty() {
        check_name(package)?;
        package
            .split('.')
            .try_for_each(|part| named("", part).map(drop))?;
    }
    for service in &file.service {
        let scope = named(package, service.name())?;
        for method in &service.method {
            named(&scope, method.name())?;
            [method.input_type(), method.output_type()]
                .into_iter()
                .try_for_each(check_name)?;
        }
    }
    contents(
        package,
        &file.message_type,
        &file.enum_type,
        &file.extension,
    )
}

fn contents(
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
    extensions: &[FieldDescriptorProto],
) -> Result<(), Error> {
    messages
        .iter()
        .try_for_each(|declared| message(scope, declared))?;
    extensions
        .iter()
        .try_for_each(|declared| field(scope, declared))?;
    for declared in enums {
        let name = named(scope, declared.name())?;
        few(&name, declared.reserved_range.len())?;
        for value in &declared.value {
            named(scope, value.name())?;
            if declared
                .reserved_range
                .iter()
                .any(|range| (range.start()..=range.end()).contains(&value.number()))
            {
                return Err(Error::invalid(format_args!(
                    "{name}.{} has a reserved number",
                    value.name()
                )));
            }
        }
    }
    Ok(())
}

fn message(scope: &str, message: &DescriptorProto) -> Result<(), Error> {
    let name = named(scope, message.name())?;
    few(
        &name,
        message
            .reserved_range
            .len()
            .max(message.extension_range.len()),
    )?;
    message
        .oneof_decl
        .iter()
        .try_for_each(|oneof| named(&name, oneof.name()).map(drop))?;
    let reserved_names: BTreeSet<&str> = message.reserved_name.iter().map(String::as_str).collect();
    let mut numbers = BTreeSet::new();
    for declared in &message.field {
        field(&name, declared)?;
        let number = declared.number();
        let fault = if !numbers.insert(number) {
            "the number of another field"
        } else if message
            .reserved_range
            .iter()
            .any(|range| (range.start()..range.end()).contains(&number))
        {
            "a reserved number"
        } else if reserved_names.contains(declared.name()) {
            "a reserved name"
        } else {
            continue;
        };
        return Err(Error::invalid(format_args!(
            "{name}.{} = {number} has {fault}",
            declared.name()
        )));
    }
    contents(
        &name,
        &message.nested_type,
        &message.enum_type,
        &message.extension,
    )
}

fn field(scope: &str, field: &FieldDescriptorProto) -> Result<(), Error> {
    let name = named(scope, field.name())?;
    if field.r#type() == Type::Bytes && !is_escaped(field.default_value()) {
        return Err(Error::invalid(format_args!(
            "the default of {name} is not escaped as in C"
        )));
    }
    [field.type_name(), field.extendee()]
        .into_iter()
        .try_for_each(check_name)
}

/// The pool panics on an octal escape over 255, and on `\x` before a wide character.
fn is_escaped(default: &str) -> bool {
    let mut rest = default.as_bytes();
    loop {
        rest = match rest {
            [b'\\', b'4'..=b'7', b'0'..=b'7', b'0'..=b'7', ..] => return false,
            [b'\\', _, after @ ..] | [_, after @ ..] => after,
            [] => return default.is_ascii(),
        };
    }
}

/// The full name of something in `scope`, if it is one that a text could have.
fn named(scope: &str, name: &str) -> Result<String, Error> {
    let full = join(scope, name);
    check_name(&full)?;
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if !starts_well
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        return Err(Error::invalid(format_args!("{full:?} is not a valid name")));
    }
    Ok(full)
}

fn few(name: &str, ranges: usize) -> Result<(), Error> {
    if ranges > MAX_RANGES {
        return Err(Error::Limit(format!(
            "{name} has over {MAX_RANGES} ranges of numbers"
        )));
    }
    Ok(())
}
