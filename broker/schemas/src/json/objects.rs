//! Objects. One is *open* if it takes any property that it does not list, *closed* if it takes none,
//! and *partly open* if `additionalProperties` or `patternProperties` has a schema for them.

use super::compare::Inclusion;
use super::unevaluated::{Key, Listing};
use super::{ANY, Id, Json, Node, Object};
use crate::walk::Comparison;

impl<'a> Inclusion<'a> {
    pub fn objects(&mut self, reader: &'a Object, writer: &'a Object) {
        self.required(reader, writer);
        let others = self.unevaluated(Listing::Object(reader), Listing::Object(writer));
        for (name, &written) in &writer.properties {
            self.at("/properties/", name, |this| {
                match reader.properties.get(name) {
                    Some(&read) => this.compare(read, written),
                    None => this.removed(name, reader, written),
                }
            });
        }
        for (name, &read) in &reader.properties {
            if !writer.properties.contains_key(name) {
                let rest = others.schema_for(Key::Name(name));
                self.at("/properties/", name, |this| {
                    this.added(name, read, writer, rest)
                });
            }
        }
        self.compare_patterns(reader, writer);
        self.at("/additionalProperties", "", |this| {
            let kinds = [
                "ADDITIONAL_PROPERTIES_REMOVED",
                "ADDITIONAL_PROPERTIES_NARROWED",
            ];
            this.rest(reader.additional, writer.additional, kinds, "properties");
        });
        self.dependencies(reader, writer);
        self.compare_at("propertyNames", reader.names, writer.names);
        self.bounds(&reader.bounds, &writer.bounds);
    }

    fn required(&mut self, reader: &Object, writer: &Object) {
        for name in reader.required.difference(&writer.required) {
            if !reader.with_default.contains(name) {
                let is_new = !writer.properties.contains_key(name) && !is_open(self.writer, writer);
                let kind = if is_new {
                    "REQUIRED_PROPERTY_ADDED_TO_UNOPEN_CONTENT_MODEL"
                } else {
                    "REQUIRED_ATTRIBUTE_ADDED"
                };
                let message = format_args!(
                    "the reader requires '{name}' and has no default for it, and the writer may leave it out"
                );
                self.at("/required/", name, |this| this.fault(kind, message));
            }
        }
    }

    fn removed(&mut self, name: &str, reader: &'a Object, written: Id) {
        for read in self.unlisted(reader, name, reader.additional) {
            if self.takes(read, written) {
                continue;
            } else if matches!(self.reader.node(read), Node::Never) {
                return self.fault(
                    "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL",
                    format_args!(
                        "the writer has '{name}', and the reader takes no property that it \
                        does not list"
                    ),
                );
            }
            self.fault(
                "PROPERTY_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
                format_args!(
                    "the writer's '{name}' does not fit the reader's schema for other properties"
                ),
            );
            return self.compare(read, written);
        }
    }

    fn added(&mut self, name: &str, read: Id, writer: &'a Object, rest: Id) {
        for written in self.unlisted(writer, name, rest) {
            if self.takes(read, written) {
                continue;
            } else if matches!(self.writer.node(written), Node::Any) {
                return self.fault(
                    "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL",
                    format_args!(
                        "the writer does not list '{name}' and so may give it any value: only \
                        a schema with \"additionalProperties\": false can gain properties"
                    ),
                );
            }
            self.fault(
                "PROPERTY_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
                format_args!(
                    "the reader's '{name}' does not take what the writer allows in other properties"
                ),
            );
            return self.compare(read, written);
        }
    }

    /// The schemas that may hold for a property which `object` does not list. Without a pattern, it is `rest`.
    fn unlisted(&mut self, object: &'a Object, name: &str, rest: Id) -> Vec<Id> {
        let (mut schemas, mut is_matched) = (Vec::new(), false);
        for (pattern, &id) in &object.patterns {
            if !self.spend(1 + pattern.len() / 64) {
                break;
            }
            let matches = self.matches(pattern, name);
            is_matched |= matches == Some(true);
            schemas.extend((matches != Some(false)).then_some(id));
        }
        schemas.extend((!is_matched).then_some(rest));
        schemas
    }

    /// Compares the schemas for the properties or items that neither side lists.
    pub fn rest(
        &mut self,
        read: Id,
        written: Id,
        [closed, narrowed]: [&'static str; 2],
        what: &str,
    ) {
        match (self.reader.node(read), self.writer.node(written)) {
            (Node::Any, _) | (_, Node::Never) => {}
            (Node::Never, _) => self.fault(
                closed,
                format_args!("the writer allows other {what}, and the reader does not"),
            ),
            (_, Node::Any) => self.fault(
                narrowed,
                format_args!("the writer allows any other {what}, and the reader only some"),
            ),
            _ => self.compare(read, written),
        }
    }

    fn dependencies(&mut self, reader: &Object, writer: &Object) {
        for (name, needed) in &reader.dependent_required {
            let kind = match writer.dependent_required.get(name) {
                Some(given) if needed.is_subset(given) => continue,
                Some(given) if given.is_subset(needed) => "DEPENDENCY_ARRAY_EXTENDED",
                Some(_) => "DEPENDENCY_ARRAY_CHANGED",
                None => "DEPENDENCY_ARRAY_ADDED",
            };
            let message = format_args!("with '{name}', only the reader requires all of {needed:?}");
            self.at("/dependencies/", name, |this| this.fault(kind, message));
        }
        for (name, &read) in &reader.dependent_schemas {
            self.at("/dependencies/", name, |this| {
                match writer.dependent_schemas.get(name) {
                    Some(&written) => this.compare(read, written),
                    None if this.takes(read, ANY) => {}
                    None => this.fault(
                        "DEPENDENCY_SCHEMA_ADDED",
                        format_args!("with '{name}', only the reader demands more"),
                    ),
                }
            });
        }
    }
}

fn is_open(schema: &Json, object: &Object) -> bool {
    object.patterns.is_empty() && matches!(schema.node(object.additional), Node::Any)
}
