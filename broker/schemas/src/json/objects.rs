//! Objects. One is *open* if it takes any property that it does not list, *closed* if it takes none,
//! and *partly open* if `additionalProperties` or `patternProperties` has a schema for them.

use regex::RegexBuilder;

use super::compare::Inclusion;
use super::{ANY, Id, Json, Node, Object};
use crate::limits::MAX_NAME_BYTES;
use crate::walk::Comparison;

/// What a compiled pattern may take, and the steps that compiling it counts as.
const PATTERN_BYTES: usize = 256 << 10;
const PATTERN_STEPS: usize = 10_000;

impl<'a> Inclusion<'a> {
    pub fn objects(&mut self, reader: &'a Object, writer: &'a Object) {
        self.required(reader, writer);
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
                self.at("/properties/", name, |this| this.added(name, read, writer));
            }
        }
        self.patterns(reader, writer);
        self.at("/additionalProperties", "", |this| {
            let kinds = [
                "ADDITIONAL_PROPERTIES_REMOVED",
                "ADDITIONAL_PROPERTIES_NARROWED",
            ];
            this.rest(reader.additional, writer.additional, kinds, "properties");
        });
        self.dependencies(reader, writer);
        self.compare_at("propertyNames", reader.names, writer.names);
        self.compare_at(
            "unevaluatedProperties",
            reader.unevaluated,
            writer.unevaluated,
        );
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
        for read in self.unlisted(reader, name) {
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

    fn added(&mut self, name: &str, read: Id, writer: &'a Object) {
        for written in self.unlisted(writer, name) {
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

    /// The schemas that may hold for a property which `object` does not list.
    fn unlisted(&mut self, object: &'a Object, name: &str) -> Vec<Id> {
        let (mut schemas, mut is_matched) = (Vec::new(), false);
        for (pattern, &id) in &object.patterns {
            if !self.spend(1 + name.len() + pattern.len() / 64) {
                break;
            }
            let matches = self.matches(pattern, name);
            is_matched |= matches == Some(true);
            schemas.extend((matches != Some(false)).then_some(id));
        }
        schemas.extend((!is_matched).then_some(object.additional));
        schemas
    }

    /// It is unknown for a pattern that needs backtracking, whose time has no bound.
    fn matches(&mut self, pattern: &'a str, name: &str) -> Option<bool> {
        if pattern.len().max(name.len()) > MAX_NAME_BYTES {
            return None;
        }
        if !self.patterns.contains_key(pattern) && self.spend(PATTERN_STEPS) {
            let compiled = RegexBuilder::new(pattern)
                .size_limit(PATTERN_BYTES)
                .dfa_size_limit(PATTERN_BYTES)
                .build();
            self.patterns.insert(pattern, compiled.ok());
        }
        Some(self.patterns.get(pattern)?.as_ref()?.is_match(name))
    }

    fn patterns(&mut self, reader: &Object, writer: &Object) {
        for (pattern, &read) in &reader.patterns {
            let written = writer
                .patterns
                .get(pattern)
                .copied()
                .unwrap_or(writer.additional);
            self.at("/patternProperties/", pattern, |this| {
                this.compare(read, written)
            });
        }
        for (pattern, &written) in &writer.patterns {
            if !reader.patterns.contains_key(pattern) {
                self.at("/patternProperties/", pattern, |this| {
                    this.compare(reader.additional, written)
                });
            }
        }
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
