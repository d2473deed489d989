//! Avro's rules of schema resolution, with the names that its Java library gives to their breaches.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Avro, Field, Id, Primitive, Shape, Type, split_name};
use crate::Incompatibility;
use crate::document::Doc;
use crate::walk::{Comparison, Walk};

impl Avro {
    pub fn can_read(&self, writer: &Avro) -> Vec<Incompatibility> {
        let mut resolution = Resolution {
            reader: &self.types,
            writer: &writer.types,
            walk: Walk::default(),
        };
        let root = &self.types[self.root];
        let name = root
            .name
            .as_ref()
            .map_or(root.keyword(), |name| split_name(&name.full).1);
        resolution.at("", name, |this| this.compare(self.root, writer.root));
        resolution.walk.finish()
    }
}

struct Resolution<'a> {
    reader: &'a [Type],
    writer: &'a [Type],
    walk: Walk<(Id, Id)>,
}

impl Comparison for Resolution<'_> {
    type Pair = (Id, Id);

    fn walk(&mut self) -> &mut Walk<(Id, Id)> {
        &mut self.walk
    }
}

impl Resolution<'_> {
    fn compare(&mut self, reader: Id, writer: Id) {
        self.once((reader, writer), |this| this.shapes(reader, writer));
    }

    fn shapes(&mut self, reader_id: Id, writer_id: Id) {
        let (reader, writer) = (&self.reader[reader_id], &self.writer[writer_id]);
        if reader.keyword() == writer.keyword() && !answers_to(reader, writer) {
            let message = format_args!(
                "the reader has {reader}, and the writer {writer}: keep the name, or give the writer's as an alias"
            );
            self.fault("NAME_MISMATCH", message);
        }
        match (&reader.shape, &writer.shape) {
            (_, Shape::Union(branches)) => {
                branches
                    .iter()
                    .for_each(|&branch| self.compare(reader_id, branch));
            }
            (Shape::Union(branches), _) => self.some_branch(branches, writer_id),
            (Shape::Primitive(to), Shape::Primitive(from)) if promotes(*from, *to) => {}
            (Shape::Array(to), Shape::Array(from)) => {
                self.at("[]", "", |this| this.compare(*to, *from))
            }
            (Shape::Map(to), Shape::Map(from)) => {
                self.at("{}", "", |this| this.compare(*to, *from))
            }
            (Shape::Fixed(to), Shape::Fixed(from)) if to == from => {}
            (Shape::Fixed(to), Shape::Fixed(from)) => {
                self.fault(
                    "FIXED_SIZE_MISMATCH",
                    format_args!("the reader takes {to} bytes, and the writer gives {from}"),
                );
            }
            (
                Shape::Enum {
                    default: Some(_), ..
                },
                Shape::Enum { .. },
            ) => {}
            (Shape::Enum { symbols: known, .. }, Shape::Enum { symbols, .. }) => {
                self.symbols(known, symbols)
            }
            (
                Shape::Record { fields, .. },
                Shape::Record {
                    fields: written,
                    by_name,
                    ..
                },
            ) => {
                for field in fields {
                    self.at(".", &field.name, |this| this.field(field, written, by_name));
                }
            }
            _ => self.fault(
                "TYPE_MISMATCH",
                format_args!("the reader's {reader} cannot take the writer's {writer}"),
            ),
        }
    }

    fn some_branch(&mut self, branches: &[Id], writer_id: Id) {
        let (types, writer) = (self.reader, &self.writer[writer_id]);
        if !self.spend(branches.len() / 4) {
            return;
        }
        let fits = |reader: &Type| match (&reader.shape, &writer.shape) {
            (Shape::Primitive(to), Shape::Primitive(from)) => promotes(*from, *to),
            _ => reader.keyword() == writer.keyword() && answers_to(reader, writer),
        };
        let fitting: Vec<Id> = branches
            .iter()
            .copied()
            .filter(|&id| fits(&types[id]))
            .collect();
        if fitting
            .iter()
            .any(|&id| self.passes(|this| this.compare(id, writer_id)))
        {
            return;
        }
        self.fault(
            "MISSING_UNION_BRANCH",
            format_args!("no branch of the reader's union takes the writer's {writer}"),
        );
        // The branch that was meant to says which of its fields is at fault.
        if let Some(&meant) = fitting.first() {
            self.compare(meant, writer_id);
        }
    }

    fn symbols(&mut self, known: &[String], written: &[String]) {
        if !self.spend(known.len() + written.len()) {
            return;
        }
        let known: BTreeSet<_> = known.iter().collect();
        let missing: Vec<_> = written
            .iter()
            .filter(|symbol| !known.contains(symbol))
            .collect();
        if !missing.is_empty() {
            self.fault(
                "MISSING_ENUM_SYMBOLS",
                format_args!(
                    "the reader's enum has no default, and lacks the writer's {missing:?}"
                ),
            );
        }
    }

    fn field(&mut self, field: &Field, written: &[Field], by_name: &BTreeMap<String, usize>) {
        if !self.spend(1 + field.aliases.len()) {
            return;
        }
        let mut names = std::iter::once(&field.name).chain(&field.aliases);
        if let Some(&at) = names.find_map(|name| by_name.get(name)) {
            return self.compare(field.type_id, written[at].type_id);
        }
        let (name, declared) = (&field.name, &self.reader[field.type_id]);
        let kind = "READER_FIELD_MISSING_DEFAULT_VALUE";
        match &field.default {
            None => self.fault(
                kind,
                format_args!("the reader's field '{name}' has no default, and the writer lacks it"),
            ),
            Some(default) if self.is_value_of(field.type_id, default) => {}
            Some(default) => self.fault(
                kind,
                format_args!(
                    "the writer lacks the field '{name}', and the reader's default is no \
                        {declared}: {default}"
                ),
            ),
        }
    }

    /// Confluent stores a default of the wrong type, but no reader can use one.
    fn is_value_of(&mut self, id: Id, value: &Doc) -> bool {
        use Primitive::*;
        let shape = &self.reader[id].shape;
        let breadth = match shape {
            Shape::Record { fields, .. } => fields.len(),
            Shape::Enum { symbols, .. } => symbols.len() / 16,
            _ => 0,
        };
        self.spend(1 + breadth)
            && match (shape, value) {
                (Shape::Union(branches), _) => {
                    branches.iter().any(|&id| self.is_value_of(id, value))
                }
                (Shape::Primitive(Int), _) => value.number::<i32>().is_some(),
                (Shape::Primitive(Long), _) => value.number::<i64>().is_some(),
                // Java reads these from text too, as in "NaN".
                (Shape::Primitive(Float | Double), Doc::Number(_) | Doc::Text(_))
                | (Shape::Primitive(Bytes | String) | Shape::Fixed(_), Doc::Text(_))
                | (Shape::Primitive(Boolean), Doc::Bool(_))
                | (Shape::Primitive(Null), Doc::Null) => true,
                (Shape::Enum { symbols, .. }, Doc::Text(symbol)) => symbols.contains(symbol),
                (Shape::Array(id), Doc::List(items)) => {
                    items.iter().all(|item| self.is_value_of(*id, item))
                }
                (Shape::Map(id), Doc::Object(map)) => {
                    map.iter().all(|(_, value)| self.is_value_of(*id, value))
                }
                (Shape::Record { fields, .. }, Doc::Object(record)) => {
                    fields.iter().all(|field| match record.get(&field.name) {
                        Some(value) => self.is_value_of(field.type_id, value),
                        None => field.default.is_some(),
                    })
                }
                _ => false,
            }
    }
}

fn promotes(from: Primitive, to: Primitive) -> bool {
    use Primitive::*;
    from == to
        || matches!(
            (from, to),
            (Int, Long | Float | Double)
                | (Long, Float | Double)
                | (Float, Double)
                | (String, Bytes)
                | (Bytes, String)
        )
}

/// Names match without their namespaces, and aliases with them.
fn answers_to(reader: &Type, writer: &Type) -> bool {
    reader
        .name
        .as_ref()
        .zip(writer.name.as_ref())
        .is_none_or(|(reader, writer)| {
            split_name(&reader.full).1 == split_name(&writer.full).1
                || reader.alias_set.contains(&writer.full)
        })
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.keyword())?;
        self.name
            .iter()
            .try_for_each(|name| write!(f, " {}", name.full))
    }
}
