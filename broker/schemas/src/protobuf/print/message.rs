//! Messages and their fields.
//!
//! A map or a group declares a nested message where it stands, so the other nested messages are
//! written between such fields where that keeps their places.

use std::collections::{BTreeMap, VecDeque};

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto as Field};

use super::{Printer, options_of, range_text};
use crate::protobuf::join;
use crate::protobuf::names::{entry_name, json_name};
use crate::protobuf::options::literal;

const MAX_FIELD_NUMBER: i32 = (1 << 29) - 1;

/// The messages of one scope that are yet to be written.
pub(super) struct Nested<'a> {
    scope: String,
    /// Those that a field declares, by that field's name.
    of_fields: BTreeMap<&'a str, &'a DescriptorProto>,
    /// The others, each with the number of the former that come before it.
    others: VecDeque<(usize, &'a DescriptorProto)>,
    fields_written: usize,
}

impl<'a> Printer<'a> {
    pub(super) fn nested(
        &self,
        scope: &str,
        messages: &'a [DescriptorProto],
        fields: &'a [Field],
        extensions: &'a [Field],
    ) -> Nested<'a> {
        let mut users: BTreeMap<&str, Vec<&Field>> = BTreeMap::new();
        fields
            .iter()
            .chain(extensions)
            .for_each(|field| users.entry(field.type_name()).or_default().push(field));
        let sort = |with_maps: bool| {
            let mut nested = Nested {
                scope: scope.to_owned(),
                of_fields: BTreeMap::new(),
                others: VecDeque::new(),
                fields_written: 0,
            };
            for message in messages {
                let users = users.get(format!(".{}", join(scope, message.name())).as_str());
                let declares = |field: &&&Field| {
                    is_group(field, message) || (with_maps && is_map(field, message))
                };
                match users.and_then(|users| users.iter().find(declares)) {
                    Some(field) if !nested.of_fields.contains_key(field.name()) => {
                        _ = nested.of_fields.insert(field.name(), message)
                    }
                    _ => nested.others.push_back((nested.of_fields.len(), message)),
                }
            }
            nested
        };
        // Java's deserializer counts only the messages that it sees in the text, and its serializer
        // counts entries too. So they stay written out where they come before another message.
        let nested = sort(true);
        if self.has_entries && nested.others.iter().any(|(before, _)| *before > 0) {
            sort(false)
        } else {
            nested
        }
    }

    /// Writes the messages that have fewer than `count` declaring fields before them.
    pub(super) fn messages_before(&mut self, count: usize, nested: &mut Nested<'a>) {
        while let Some((_, message)) = nested.others.pop_front_if(|(before, _)| *before < count) {
            self.block(format_args!("message {}", message.name()), |this| {
                this.body(message, &nested.scope)
            });
        }
    }

    fn make_room_for(&mut self, fields: &[&Field], nested: &mut Nested<'a>) {
        let declaring = fields
            .iter()
            .filter(|field| nested.of_fields.contains_key(field.name()))
            .count();
        if declaring > 0 {
            nested.fields_written += declaring;
            self.messages_before(nested.fields_written, nested);
        }
    }

    fn body(&mut self, message: &'a DescriptorProto, outer: &str) {
        let mut nested = self.nested(
            &join(outer, message.name()),
            &message.nested_type,
            &message.field,
            &message.extension,
        );
        let ranges = message
            .reserved_range
            .iter()
            .map(|range| (range.start(), range.end().saturating_sub(1)));
        self.reserved(ranges, MAX_FIELD_NUMBER, &message.reserved_name);
        self.option_statements(options_of!(message));
        let mut oneofs: BTreeMap<i32, Vec<&Field>> = BTreeMap::new();
        for field in self.ordered(&message.field, |field| field.number()) {
            if let Some(oneof) = real_oneof(field) {
                oneofs.entry(oneof).or_default().push(field);
            } else {
                self.make_room_for(&[field], &mut nested);
                self.field(field, &nested);
            }
        }
        self.in_new_section = true;
        for (at, fields) in self.ordered(oneofs, |(_, fields)| fields[0].number()) {
            let Some(oneof) = message.oneof_decl.get(at as usize) else {
                continue;
            };
            self.make_room_for(&fields, &mut nested);
            self.block(format_args!("oneof {}", oneof.name()), |this| {
                this.option_statements(options_of!(oneof));
                fields.iter().for_each(|field| this.field(field, &nested));
            });
        }
        self.in_new_section = true;
        for range in self.ordered(&message.extension_range, |range| range.start()) {
            let numbers = range_text(
                (range.start(), range.end().saturating_sub(1)),
                MAX_FIELD_NUMBER,
            );
            let options = self.option_list(Vec::new(), options_of!(range));
            self.line(format_args!("extensions {numbers}{options};"));
        }
        self.extensions(&message.extension, &mut nested);
        self.messages_before(usize::MAX, &mut nested);
        message
            .enum_type
            .iter()
            .for_each(|declared| self.enumeration(declared));
    }

    pub(super) fn extensions(&mut self, extensions: &[Field], nested: &mut Nested<'a>) {
        self.in_new_section = true;
        let extensions = self.ordered(extensions, |field| (field.extendee.clone(), field.number()));
        for fields in extensions.chunk_by(|a, b| a.extendee == b.extendee) {
            self.make_room_for(fields, nested);
            let extendee = self.type_name(fields[0].extendee(), &nested.scope);
            self.block(format_args!("extend {extendee}"), |this| {
                fields.iter().for_each(|field| this.field(field, nested))
            });
        }
        self.in_new_section = true;
    }

    fn field(&mut self, field: &Field, nested: &Nested<'a>) {
        let (name, number, scope) = (field.name(), field.number(), nested.scope.as_str());
        let label = match field.label() {
            _ if real_oneof(field).is_some() => "",
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if self.is_proto3() && !field.proto3_optional() => "",
            Label::Optional => "optional ",
        };
        let default = self
            .default(field, scope)
            .map(|value| format!("default = {value}"));
        let in_json = field
            .json_name
            .as_ref()
            .filter(|given| **given != json_name(name));
        let in_json = in_json.map(|given| format!("json_name = {}", literal(given.as_bytes())));
        let options = self.option_list(
            default.into_iter().chain(in_json).collect(),
            options_of!(field),
        );
        match nested.of_fields.get(name) {
            Some(group) if field.r#type() == Type::Group => {
                self.block(
                    format_args!("{label}group {} = {number}{options}", group.name()),
                    |this| this.body(group, scope),
                );
            }
            Some(entry) => {
                let types: Vec<_> = entry
                    .field
                    .iter()
                    .map(|part| self.field_type(part, scope))
                    .collect();
                self.line(format_args!(
                    "map<{}> {name} = {number}{options};",
                    types.join(", ")
                ));
            }
            None => self.line(format_args!(
                "{label}{} {name} = {number}{options};",
                self.field_type(field, scope)
            )),
        }
    }

    fn field_type(&self, field: &Field, scope: &str) -> String {
        match field.type_name() {
            "" => field
                .r#type()
                .as_str_name()
                .trim_start_matches("TYPE_")
                .to_lowercase(),
            name => self.type_name(name, scope).to_owned(),
        }
    }

    /// Compilers spell bytes and floats each in their own way, so those are spelled again.
    fn default(&self, field: &Field, scope: &str) -> Option<String> {
        let given = field.default_value.as_ref()?;
        Some(match field.r#type() {
            Type::String => literal(given.as_bytes()),
            Type::Float | Type::Double => {
                format!("{:?}", given.parse::<f64>().ok()?).to_lowercase()
            }
            Type::Bytes => {
                let value = match self.pool.get_extension_by_name(&join(scope, field.name())) {
                    Some(extension) => extension.default_value(),
                    None => self
                        .pool
                        .get_message_by_name(scope)?
                        .get_field_by_name(field.name())?
                        .default_value(),
                };
                literal(value.as_bytes()?)
            }
            _ => given.clone(),
        })
    }
}

/// proto3's `optional` makes a oneof that no text shows.
fn real_oneof(field: &Field) -> Option<i32> {
    field.oneof_index.filter(|_| !field.proto3_optional())
}

fn is_group(field: &Field, message: &DescriptorProto) -> bool {
    field.r#type() == Type::Group && field.name() == message.name().to_ascii_lowercase()
}

/// Whether `map<K, V>` would declare just this field and this entry.
fn is_map(field: &Field, entry: &DescriptorProto) -> bool {
    let [key, value] = &entry.field[..] else {
        return false;
    };
    let is_plain = |part: &Field, name, number| {
        (part.name(), part.number(), part.label()) == (name, number, Label::Optional)
            && part.oneof_index.is_none()
            && part.r#type() != Type::Group
    };
    matches!(options_of!(entry), [only] if only.identifier_value() == "map_entry = true")
        && entry.name() == entry_name(field.name())
        && (field.label(), field.r#type()) == (Label::Repeated, Type::Message)
        && field.extendee.is_none()
        && is_plain(key, "key", 1)
        && is_plain(value, "value", 2)
        && key.type_name().is_empty()
        && !matches!(key.r#type(), Type::Float | Type::Double | Type::Bytes)
        && entry.nested_type.len()
            + entry.enum_type.len()
            + entry.extension.len()
            + entry.extension_range.len()
            == 0
}
