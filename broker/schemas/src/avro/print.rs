//! Writes a schema with its members in the order of Avro's Java library, which Confluent stores.

use std::collections::BTreeSet;

use super::java::{plain_name, plain_namespace};
use super::{Field, Id, Name, Properties, Shape, Type, split_name};
use crate::document::{Doc, Object};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Canonical,
    /// With properties and aliases sorted.
    Normalized,
    /// Only what makes it valid or not.
    Outline,
}

pub(super) struct Printer<'a> {
    types: &'a [Type],
    names: BTreeSet<&'a str>,
    style: Style,
    /// The types whose name is enough by now.
    defined: Vec<bool>,
}

#[derive(Default)]
struct Members(Vec<(String, Doc)>);

impl Members {
    fn add(&mut self, name: &str, value: impl Into<Doc>) {
        self.0.push((name.to_owned(), value.into()));
    }

    fn add_some(&mut self, name: &str, value: Option<impl Into<Doc>>) {
        self.0
            .extend(value.map(|value| (name.to_owned(), value.into())));
    }

    fn into_doc(self) -> Doc {
        Doc::Object(Object::new(self.0))
    }
}

impl<'a> Printer<'a> {
    /// The first `imported` types come from references.
    pub fn new(types: &'a [Type], style: Style, imported: usize) -> Self {
        let names = types
            .iter()
            .filter_map(|t| Some(t.name.as_ref()?.full.as_str()))
            .collect();
        Printer {
            types,
            names,
            style,
            defined: (0..types.len()).map(|id| id < imported).collect(),
        }
    }

    /// One schema that holds all of `roots`.
    pub fn record_of(&mut self, roots: &[Id]) -> Doc {
        let field = |(at, &root)| {
            let mut field = Members::default();
            field.add("name", Doc::Text(format!("schema{at}")));
            field.add("type", self.doc(root, ""));
            field.into_doc()
        };
        let mut record = Members::default();
        record.add("type", "record");
        record.add("name", "millrace.outline.AllSchemas");
        record.add(
            "fields",
            Doc::List(roots.iter().enumerate().map(field).collect()),
        );
        record.into_doc()
    }

    pub fn doc(&mut self, id: Id, space: &str) -> Doc {
        let declared = &self.types[id];
        let mut members = Members::default();
        let is_error = matches!(declared.shape, Shape::Record { is_error: true, .. });
        members.add(
            "type",
            if is_error && !self.is_outline() {
                "error"
            } else {
                declared.keyword()
            },
        );
        let mut inner = space;
        if let Some(name) = &declared.name {
            if std::mem::replace(&mut self.defined[id], true) {
                return Doc::Text(self.name_within(&name.full, space));
            }
            self.heading(name, space, &mut members);
            inner = split_name(&name.full).0;
        }
        match &declared.shape {
            Shape::Primitive(_) if declared.properties.is_empty() => {
                return declared.keyword().into();
            }
            Shape::Primitive(_) => {}
            Shape::Union(branches) => {
                return Doc::List(
                    branches
                        .iter()
                        .map(|&branch| self.doc(branch, space))
                        .collect(),
                );
            }
            Shape::Array(items) => members.add("items", self.doc(*items, space)),
            Shape::Map(values) => members.add("values", self.doc(*values, space)),
            Shape::Record { fields, .. } => {
                let fields = fields.iter().map(|field| self.field(field, inner));
                members.add("fields", Doc::List(fields.collect()));
            }
            Shape::Enum { symbols, default } => {
                members.add(
                    "symbols",
                    Doc::List(symbols.iter().map(|symbol| self.word(symbol)).collect()),
                );
                members.add_some("default", default.as_ref().map(|symbol| self.word(symbol)));
            }
            Shape::Fixed(size) => members.add("size", Doc::Number(size.to_string())),
        }
        self.properties(&declared.properties, &mut members);
        let aliases = declared.name.iter().flat_map(|name| &name.aliases);
        let relative = |alias: &String| match split_name(alias) {
            (own, short) if own == inner => short.to_owned(),
            (own, short) => format!("{own}.{short}"),
        };
        self.aliases(aliases.map(relative).collect(), &mut members);
        members.into_doc()
    }

    fn is_outline(&self) -> bool {
        self.style == Style::Outline
    }

    /// A field's name, or a symbol.
    fn word(&self, name: &str) -> Doc {
        Doc::Text(if self.is_outline() {
            plain_name(name)
        } else {
            name.to_owned()
        })
    }

    fn name_within(&self, full: &str, space: &str) -> String {
        match split_name(full) {
            (own, short) if self.is_outline() => {
                format!("{}.{}", plain_namespace(own), plain_name(short))
            }
            (own, short) if own == space => short.to_owned(),
            ("", short) if self.shadows(space, short) => format!(".{short}"),
            _ => full.to_owned(),
        }
    }

    /// Whether a bare name would mean another type than the one that has no namespace.
    fn shadows(&self, space: &str, short: &str) -> bool {
        self.names.contains(format!("{space}.{short}").as_str())
    }

    fn heading(&self, name: &Name, space: &str, members: &mut Members) {
        let (own, short) = split_name(&name.full);
        if self.is_outline() {
            return members.add("name", Doc::Text(self.name_within(&name.full, space)));
        }
        members.add("name", short);
        members.add_some("namespace", (own != space).then_some(own));
        members.add_some("doc", name.doc.as_deref());
    }

    fn field(&mut self, field: &Field, space: &str) -> Doc {
        let mut members = Members::default();
        members.add("name", self.word(&field.name));
        members.add("type", self.doc(field.type_id, space));
        if !self.is_outline() {
            members.add_some("doc", field.doc.as_deref());
            members.add_some(
                "default",
                field.default.as_ref().map(|value| self.value(value)),
            );
            members.add_some("order", field.order.as_deref());
        }
        self.aliases(field.aliases.clone(), &mut members);
        self.properties(&field.properties, &mut members);
        members.into_doc()
    }

    fn value(&self, value: &Doc) -> Doc {
        if self.style == Style::Normalized {
            value.sorted()
        } else {
            value.clone()
        }
    }

    fn properties(&self, properties: &Properties, members: &mut Members) {
        let mut properties: Vec<_> = properties.iter().collect();
        match self.style {
            Style::Outline => return,
            Style::Normalized => properties.sort_by_key(|(name, _)| name),
            Style::Canonical => {}
        }
        for (name, value) in properties {
            members.add(name, self.value(value));
        }
    }

    fn aliases(&self, mut aliases: Vec<String>, members: &mut Members) {
        if self.style == Style::Normalized {
            aliases.sort();
        }
        if !aliases.is_empty() && !self.is_outline() {
            members.add(
                "aliases",
                Doc::List(aliases.into_iter().map(Doc::Text).collect()),
            );
        }
    }
}
