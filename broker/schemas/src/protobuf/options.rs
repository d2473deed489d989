//! Options, between their text and their bytes. A text's options are encoded and then spelled again,
//! as a descriptor's are, so that both give one spelling. One that is not declared stays as written.

use std::cell::RefCell;
use std::fmt::Write;

use prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, UninterpretedOption};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, ReflectMessage};

use super::encoding::{Extensions, Member, Raw, Value, fields, pieces};
use super::{Maps, join, outwards};
use crate::Error;
use crate::limits::{MAX_PROTOBUF_NESTING, Parts, check_depth, check_name};

/// The number of `uninterpreted_option` in each kind of options.
const UNINTERPRETED: u32 = 999;

/// Where some options stand.
pub(super) struct Site<'a> {
    /// Such as `google.protobuf.FieldOptions`.
    pub options: &'a MessageDescriptor,
    scope: &'a str,
}

type Change<'a> = &'a dyn Fn(&Site, &[u8]) -> Result<Vec<u8>, Error>;

/// An encoded `FileDescriptorProto` with each set of options changed, and with no source positions.
pub(super) fn rewrite(file: &[u8], parts: &mut Parts, change: Change) -> Result<Vec<u8>, Error> {
    let descriptor = FileDescriptorProto::default().descriptor();
    Rewriter { parts, change }.element(&descriptor, file, "", 0)
}

struct Rewriter<'a> {
    parts: &'a mut Parts,
    change: Change<'a>,
}

impl Rewriter<'_> {
    fn element(
        &mut self,
        kind: &MessageDescriptor,
        bytes: &[u8],
        outer: &str,
        depth: usize,
    ) -> Result<Vec<u8>, Error> {
        // The file and a field are levels too.
        check_depth(depth.saturating_sub(2), MAX_PROTOBUF_NESTING)?;
        let members = fields(&[bytes])?;
        // A file's scope is its package. Anything else has its name first.
        let name = members
            .iter()
            .rfind(|(number, _)| *number == if depth == 0 { 2 } else { 1 });
        let scope = match name {
            Some((_, Raw::Sized(name))) => join(outer, &String::from_utf8_lossy(name)),
            _ => outer.to_owned(),
        };
        check_name(&scope)?;
        let mut out = Vec::new();
        for (number, raw) in members {
            let Some(field) = kind.get_field(number) else {
                continue;
            };
            self.parts.add(usize::from(field.is_list()))?;
            let changed = match (field.name(), field.kind(), raw) {
                ("source_code_info", ..) | ("syntax", _, Raw::Sized([])) => continue,
                ("options", Kind::Message(options), Raw::Sized(bytes)) => {
                    self.parts.add(fields(&[bytes])?.len())?;
                    (self.change)(
                        &Site {
                            options: &options,
                            scope: &scope,
                        },
                        bytes,
                    )?
                }
                (_, Kind::Message(inner), Raw::Sized(bytes)) => {
                    self.element(&inner, bytes, &scope, depth + 1)?
                }
                _ => {
                    raw.write(number, &mut out);
                    continue;
                }
            };
            if !changed.is_empty() || field.is_list() {
                Raw::Sized(&changed).write(number, &mut out);
            }
        }
        Ok(out)
    }
}

pub(super) struct Options<'a> {
    pool: &'a DescriptorPool,
    maps: &'a Maps,
    extensions: &'a Extensions,
    /// The values spelled so far. One byte of a descriptor may spell a long name.
    spelled: RefCell<Parts>,
}

impl<'a> Options<'a> {
    pub fn new(pool: &'a DescriptorPool, maps: &'a Maps, extensions: &'a Extensions) -> Self {
        Options {
            pool,
            maps,
            extensions,
            spelled: RefCell::default(),
        }
    }

    /// The pool's own copy knows its extensions.
    fn declared(&self, site: &Site) -> MessageDescriptor {
        self.pool
            .get_message_by_name(site.options.full_name())
            .unwrap_or_else(|| site.options.clone())
    }

    /// Encodes those of the parser's options that are declared.
    pub fn interpret(&self, site: &Site, bytes: &[u8]) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        for (number, raw) in fields(&[bytes])? {
            let written = uninterpreted(number, raw);
            let text = written.and_then(|option| self.in_text_format(&option, site.scope));
            match text
                .and_then(|text| DynamicMessage::parse_text_format(self.declared(site), &text).ok())
            {
                Some(message) => out.extend(message.encode_to_vec()),
                None => raw.write(number, &mut out),
            }
        }
        Ok(out)
    }

    /// `(a).b = 1` is `[package.a] { b: 1 }`.
    fn in_text_format(&self, option: &UninterpretedOption, scope: &str) -> Option<String> {
        let inner_levels = option
            .name
            .len()
            .checked_sub(1)
            .filter(|levels| *levels < MAX_PROTOBUF_NESTING)?;
        let names = option.name.iter().map(|part| {
            let name = &part.name_part;
            if !part.is_extension {
                return Some(name.clone());
            }
            let mut candidates = outwards(scope).map(|scope| {
                name.strip_prefix('.')
                    .map_or_else(|| join(scope, name), str::to_owned)
            });
            Some(
                candidates
                    .find_map(|full| self.pool.get_extension_by_name(&full))?
                    .json_name()
                    .to_owned(),
            )
        });
        let names = names.collect::<Option<Vec<_>>>()?.join(" { ");
        Some(format!(
            "{names}: {}{}",
            value_as_written(option),
            " }".repeat(inner_levels)
        ))
    }

    /// Options whose `identifier_value` is their whole text, such as `packed = true`.
    pub fn spell(&self, site: &Site, bytes: &[u8]) -> Result<Vec<u8>, Error> {
        let (declared, mut texts) = (self.declared(site), Vec::new());
        let all = fields(&[bytes]).map_err(Error::invalid)?;
        for written in all.chunk_by(|a, b| a.0 == b.0) {
            if written[0].0 == UNINTERPRETED {
                texts.extend(
                    written
                        .iter()
                        .filter_map(|&(number, raw)| uninterpreted(number, raw))
                        .map(|option| as_written(&option)),
                );
            } else if let Some(member) = self.extensions.member(&declared, written[0].0) {
                let name = member.name().replace('[', "(").replace(']', ")");
                let values = self
                    .values(&member, written, 0)
                    .map_err(|error| Error::invalid(error.within(&name)))?;
                texts.extend(values.iter().map(|value| format!("{name} = {value}")));
            }
        }
        let mut out = Vec::new();
        for text in texts {
            let option = UninterpretedOption {
                identifier_value: Some(text),
                ..Default::default()
            };
            Raw::Sized(&option.encode_to_vec()).write(UNINTERPRETED, &mut out);
        }
        Ok(out)
    }

    fn values(
        &self,
        member: &Member,
        written: &[(u32, Raw)],
        depth: usize,
    ) -> Result<Vec<String>, Error> {
        let (kind, mut values) = (member.kind(), Vec::new());
        if member.is_list() {
            for (_, raw) in written {
                raw.items(&kind, |item| {
                    self.value(&kind, item, depth).map(|text| values.push(text))
                })?;
            }
            if kind.as_message().is_some_and(|entry| self.maps.has(entry)) {
                values.sort();
            }
        } else if let Kind::Message(message) = &kind {
            values.push(self.aggregate(message, &pieces(written)?, depth)?);
        } else if let Some(&(_, last)) = written.last() {
            let is_unset = matches!(member, Member::Field(field) if !field.supports_presence())
                && last == Raw::zero(&kind);
            if !is_unset {
                values.push(self.value(&kind, last.value(&kind)?, depth)?);
            }
        }
        Ok(values)
    }

    fn value(&self, kind: &Kind, value: Value, depth: usize) -> Result<String, Error> {
        self.spelled.borrow_mut().add(1)?;
        Ok(match (value, kind) {
            (Value::Small(number), _) => number.to_string(),
            (Value::Large(number), _) => number.to_string(),
            (Value::Float(number), _) => float(number),
            (Value::Double(number), _) => float(number),
            (Value::Bool(flag), _) => flag.to_string(),
            (Value::Message(bytes), Kind::Message(message)) => {
                self.aggregate(message, &[bytes], depth)?
            }
            (Value::Text(bytes) | Value::Bytes(bytes) | Value::Message(bytes), _) => literal(bytes),
            (Value::Enum(number), _) => {
                let named = kind.as_enum().and_then(|values| values.get_value(number));
                named.map_or_else(|| number.to_string(), |value| value.name().to_owned())
            }
        })
    }

    fn aggregate(
        &self,
        message: &MessageDescriptor,
        parts: &[&[u8]],
        depth: usize,
    ) -> Result<String, Error> {
        check_depth(depth, MAX_PROTOBUF_NESTING)?;
        self.spelled.borrow_mut().add(1)?;
        let mut members = Vec::new();
        for written in fields(parts)?.chunk_by(|a, b| a.0 == b.0) {
            let Some(member) = self.extensions.member(message, written[0].0) else {
                continue;
            };
            let (name, values) = (
                member.name(),
                self.values(&member, written, depth + 1)?.join(", "),
            );
            if !values.is_empty() {
                members.push(if member.is_list() {
                    format!("{name}: [{values}]")
                } else {
                    format!("{name}: {values}")
                });
            }
        }
        Ok(if members.is_empty() {
            "{}".to_owned()
        } else {
            format!("{{ {} }}", members.join(", "))
        })
    }
}

fn uninterpreted(number: u32, raw: Raw) -> Option<UninterpretedOption> {
    match (number, raw) {
        (UNINTERPRETED, Raw::Sized(bytes)) => UninterpretedOption::decode(bytes).ok(),
        _ => None,
    }
}

fn as_written(option: &UninterpretedOption) -> String {
    let names = option.name.iter().map(|part| {
        if part.is_extension {
            format!("({})", part.name_part)
        } else {
            part.name_part.clone()
        }
    });
    format!(
        "{} = {}",
        names.collect::<Vec<_>>().join("."),
        value_as_written(option)
    )
}

fn value_as_written(option: &UninterpretedOption) -> String {
    (option.identifier_value.clone())
        .or_else(|| option.positive_int_value.map(|number| number.to_string()))
        .or_else(|| option.negative_int_value.map(|number| number.to_string()))
        .or_else(|| option.double_value.map(float))
        .or_else(|| option.string_value.as_deref().map(literal))
        .unwrap_or_else(|| format!("{{ {} }}", option.aggregate_value()))
}

/// The parser takes `-inf` only as a default, so infinity is a number that is too large.
pub(super) fn float(number: impl std::fmt::Debug) -> String {
    format!("{number:?}").to_lowercase().replace("inf", "1e999")
}

/// A string in quotes, as a `.proto` text has it.
pub(super) fn literal(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\\' | '\n' | '\r' | '\t' => text.extend(c.escape_default()),
                _ if c.is_ascii_control() => _ = write!(text, "\\{:03o}", c as u8),
                _ => text.push(c),
            }
        }
        chunk
            .invalid()
            .iter()
            .for_each(|byte| _ = write!(text, "\\{byte:03o}"));
    }
    text + "\""
}
