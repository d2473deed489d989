//! Confluent's rules for Protobuf, with its names for their breaches, in which the writer's is the old
//! schema. Fields are matched by number, so their names are free to change, and so are enums.

use std::collections::BTreeMap;

use prost_reflect::{
    Cardinality, FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor, Syntax,
};

use super::Protobuf;
use crate::Incompatibility;
use crate::walk::{Comparison, Walk};

impl Protobuf {
    pub fn can_read(&self, writer: &Protobuf) -> Vec<Incompatibility> {
        let mut diff = Diff {
            reader: self,
            writer,
            walk: Walk::default(),
        };
        let (new, old) = (self.file.package_name(), writer.file.package_name());
        if new != old {
            diff.at("package", "", |this| {
                this.fault(
                    "PACKAGE_CHANGED",
                    format_args!("the reader's is '{new}', and the writer's '{old}'"),
                )
            });
        }
        diff.declared(
            "",
            self.file.messages().collect(),
            writer.file.messages().collect(),
        );
        diff.walk.finish()
    }
}

struct Diff<'a> {
    reader: &'a Protobuf,
    writer: &'a Protobuf,
    walk: Walk<(String, String)>,
}

impl Comparison for Diff<'_> {
    type Pair = (String, String);

    fn walk(&mut self) -> &mut Walk<Self::Pair> {
        &mut self.walk
    }
}

impl Diff<'_> {
    /// Any message may be a payload's type, so the reader needs each of the writer's.
    fn declared(
        &mut self,
        mark: &str,
        read: Vec<MessageDescriptor>,
        written: Vec<MessageDescriptor>,
    ) {
        let read: BTreeMap<_, _> = read
            .iter()
            .map(|message| (message.name(), message))
            .collect();
        let maps = &self.writer.maps;
        for old in written.iter().filter(|message| !maps.has(message)) {
            self.at(mark, old.name(), |this| match read.get(old.name()) {
                Some(new) => {
                    this.messages(new, old);
                    this.declared(
                        ".",
                        new.child_messages().collect(),
                        old.child_messages().collect(),
                    );
                }
                None => this.fault(
                    "MESSAGE_REMOVED",
                    format_args!("the reader lacks the writer's message {}", old.full_name()),
                ),
            });
        }
    }

    fn messages(&mut self, reader: &MessageDescriptor, writer: &MessageDescriptor) {
        self.once(
            (reader.full_name().to_owned(), writer.full_name().to_owned()),
            |this| {
                if !this.spend(reader.fields().len() + writer.fields().len()) {
                    return;
                }
                for old in writer.fields() {
                    let new = reader.get_field(old.number());
                    this.at(
                        ".",
                        new.as_ref().unwrap_or(&old).name(),
                        |this| match &new {
                            Some(new) => this.fields(new, &old),
                            None if is_required(&old) => this.fault(
                                "REQUIRED_FIELD_REMOVED",
                                format_args!(
                                    "the reader lacks the writer's required field {}",
                                    old.number()
                                ),
                            ),
                            None => {}
                        },
                    );
                }
                for new in reader.fields().filter(is_required) {
                    if !writer
                        .get_field(new.number())
                        .as_ref()
                        .is_some_and(is_required)
                    {
                        this.at(".", new.name(), |this| {
                            this.fault(
                                "REQUIRED_FIELD_ADDED",
                                format_args!(
                                    "the reader requires field {}, and the writer does not",
                                    new.number()
                                ),
                            )
                        });
                    }
                }
                let old_oneofs: BTreeMap<_, _> = writer
                    .oneofs()
                    .map(|oneof| (oneof.name().to_owned(), oneof))
                    .collect();
                for oneof in reader.oneofs().filter(is_real) {
                    this.at(".", oneof.name(), |this| {
                        this.oneof(&oneof, writer, old_oneofs.get(oneof.name()))
                    });
                }
            },
        );
    }

    /// A reader keeps only one field of a oneof, so a writer must not have been able to set two.
    fn oneof(
        &mut self,
        oneof: &OneofDescriptor,
        writer: &MessageDescriptor,
        namesake: Option<&OneofDescriptor>,
    ) {
        let written = oneof
            .fields()
            .filter_map(|field| writer.get_field(field.number()));
        let (kept, moved): (Vec<_>, Vec<_>) =
            written.partition(|field| field.containing_oneof().as_ref().is_some_and(is_real));
        let names: Vec<_> = moved.iter().map(FieldDescriptor::name).collect();
        if moved.len() > 1 {
            self.fault(
                "MULTIPLE_FIELDS_MOVED_TO_ONEOF",
                format_args!("the writer may set all of {names:?}, and the reader keeps one"),
            );
        } else if moved.len() == 1 && !kept.is_empty() {
            self.fault(
                "FIELD_MOVED_TO_EXISTING_ONEOF",
                format_args!(
                    "the writer may set {names:?} beside this oneof, and the reader keeps one"
                ),
            );
        } else if let Some((one, other)) = kept
            .iter()
            .zip(kept.iter().skip(1))
            .find(|(one, other)| one.containing_oneof() != other.containing_oneof())
        {
            let (one, other) = (one.name(), other.name());
            self.fault(
                "FIELD_MOVED_TO_EXISTING_ONEOF",
                format_args!(
                    "the writer may set both '{one}' and '{other}', and the reader keeps one"
                ),
            );
        }
        for old in namesake.iter().flat_map(|oneof| oneof.fields()) {
            let new = oneof.parent_message().get_field(old.number());
            if new.and_then(|field| field.containing_oneof()).as_ref() != Some(oneof) {
                self.at(".", old.name(), |this| {
                    this.fault(
                        "ONEOF_FIELD_REMOVED",
                        format_args!(
                            "the reader's oneof lacks the writer's field {}",
                            old.number()
                        ),
                    )
                });
            }
        }
    }

    fn fields(&mut self, reader: &FieldDescriptor, writer: &FieldDescriptor) {
        let (new, old) = (reader.kind(), writer.kind());
        let kind = match (&new, &old) {
            _ if reader.is_group() != writer.is_group() => "FIELD_KIND_CHANGED",
            (Kind::Message(new), Kind::Message(old)) => {
                match (self.reader.maps.has(new), self.writer.maps.has(old)) {
                    (true, true) => return self.messages(new, old),
                    (false, false) if local_name(new) != local_name(old) => {
                        "FIELD_NAMED_TYPE_CHANGED"
                    }
                    // The files' own messages are compared where they are declared.
                    (false, false)
                        if new.parent_file() == self.reader.file
                            && old.parent_file() == self.writer.file =>
                    {
                        return;
                    }
                    (false, false) => return self.messages(new, old),
                    _ => "FIELD_KIND_CHANGED",
                }
            }
            (Kind::Message(_), _) | (_, Kind::Message(_)) => "FIELD_KIND_CHANGED",
            _ if family(&new) != family(&old) => "FIELD_SCALAR_KIND_CHANGED",
            (Kind::String | Kind::Bytes, _) => return,
            _ => return self.labels(reader, writer),
        };
        let (new, old) = (type_name(reader), type_name(writer));
        self.fault(
            kind,
            format_args!(
                "field {} is {new} for the reader, and {old} for the writer",
                reader.number()
            ),
        );
    }

    /// Repeated numbers are packed, which a reader of one number cannot take.
    fn labels(&mut self, reader: &FieldDescriptor, writer: &FieldDescriptor) {
        let has_label = writer.parent_file().syntax() == Syntax::Proto2
            || writer.field_descriptor_proto().proto3_optional();
        if reader.cardinality() != writer.cardinality()
            && !is_required(reader)
            && (writer.is_list() || has_label)
        {
            let [new, old] =
                [reader, writer].map(|field| format!("{:?}", field.cardinality()).to_lowercase());
            self.fault(
                "FIELD_NUMERIC_LABEL_CHANGED",
                format_args!(
                    "field {} is {new} for the reader, and {old} for the writer",
                    reader.number()
                ),
            );
        }
    }
}

fn is_required(field: &FieldDescriptor) -> bool {
    field.cardinality() == Cardinality::Required
}

fn is_real(oneof: &OneofDescriptor) -> bool {
    oneof
        .fields()
        .next()
        .is_some_and(|field| !field.field_descriptor_proto().proto3_optional())
}

fn local_name(message: &MessageDescriptor) -> &str {
    message.full_name()[message.package_name().len()..].trim_start_matches('.')
}

/// One of the scalar types that are encoded as this one is.
fn family(kind: &Kind) -> Kind {
    match kind {
        Kind::Int32 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => Kind::Int64,
        Kind::Sint32 => Kind::Sint64,
        Kind::Sfixed32 => Kind::Fixed32,
        Kind::Sfixed64 => Kind::Fixed64,
        Kind::String => Kind::Bytes,
        other => other.clone(),
    }
}

fn type_name(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(message) if field.is_group() => format!("the group {}", message.full_name()),
        Kind::Message(message) => message.full_name().to_owned(),
        Kind::Enum(values) => values.full_name().to_owned(),
        scalar => format!("{scalar:?}").to_lowercase(),
    }
}
