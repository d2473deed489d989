//! Whether a reader's schema takes every value that a writer's does, by Confluent's rules and with
//! its names for their breaches. In those names the writer's is the old schema, and the reader's the new.

use std::collections::BTreeMap;

use super::patterns::Pattern;
use super::{Bounds, Id, Json, Node, Number};
use crate::Incompatibility;
use crate::walk::{Comparison, Walk};

pub(super) struct Bound {
    pub of_type: &'static str,
    pub keyword: &'static str,
    is_upper: bool,
    added: &'static str,
    tightened: &'static str,
}

macro_rules! bounds {
    ($($of_type:literal: $upper:literal $max:literal, $lower:literal $min:literal;)*) => {
        &[$(
            Bound { of_type: $of_type, keyword: $upper, is_upper: true, added: concat!($max, "_ADDED"), tightened: concat!($max, "_DECREASED") },
            Bound { of_type: $of_type, keyword: $lower, is_upper: false, added: concat!($min, "_ADDED"), tightened: concat!($min, "_INCREASED") },
        )*]
    };
}

pub(super) const BOUNDS: &[Bound] = bounds! {
    "string": "maxLength" "MAX_LENGTH", "minLength" "MIN_LENGTH";
    "number": "maximum" "MAXIMUM", "minimum" "MINIMUM";
    "number": "exclusiveMaximum" "EXCLUSIVE_MAXIMUM", "exclusiveMinimum" "EXCLUSIVE_MINIMUM";
    "array": "maxItems" "MAX_ITEMS", "minItems" "MIN_ITEMS";
    "array": "maxContains" "MAX_CONTAINS", "minContains" "MIN_CONTAINS";
    "object": "maxProperties" "MAX_PROPERTIES", "minProperties" "MIN_PROPERTIES";
};

impl Json {
    pub fn can_read(&self, writer: &Json) -> Vec<Incompatibility> {
        let mut inclusion = Inclusion {
            reader: self,
            writer,
            is_swapped: false,
            patterns: BTreeMap::new(),
            walk: Walk::default(),
        };
        inclusion.at("#", "", |this| this.compare(self.root, writer.root));
        inclusion.walk.finish()
    }

    /// The node that `id` stands for.
    pub(super) fn follow(&self, id: Id) -> Id {
        if let Node::Link(target) = self.nodes[id] {
            target
        } else {
            id
        }
    }

    pub(super) fn node(&self, id: Id) -> &Node {
        &self.nodes[self.follow(id)]
    }
}

pub(super) struct Inclusion<'a> {
    pub reader: &'a Json,
    pub writer: &'a Json,
    /// Inside `not`, the two change places.
    is_swapped: bool,
    /// Those of `patternProperties` that were needed, if they compile.
    pub patterns: BTreeMap<&'a str, Option<Pattern>>,
    walk: Walk<(Id, Id, bool)>,
}

impl Comparison for Inclusion<'_> {
    type Pair = (Id, Id, bool);

    fn walk(&mut self) -> &mut Walk<Self::Pair> {
        &mut self.walk
    }
}

impl Inclusion<'_> {
    pub fn compare(&mut self, reader: Id, writer: Id) {
        let (reader, writer) = (self.reader.follow(reader), self.writer.follow(writer));
        self.once((reader, writer, self.is_swapped), |this| {
            this.nodes(reader, writer)
        });
    }

    pub fn compare_at(&mut self, keyword: &str, reader: Id, writer: Id) {
        self.at("/", keyword, |this| this.compare(reader, writer));
    }

    pub fn takes(&mut self, reader: Id, writer: Id) -> bool {
        self.passes(|this| this.compare(reader, writer))
    }

    /// Whether the writer's node takes all that the reader's does.
    pub fn is_taken(&mut self, reader: Id, writer: Id) -> bool {
        let swap = |this: &mut Self| {
            std::mem::swap(&mut this.reader, &mut this.writer);
            this.is_swapped ^= true;
        };
        swap(self);
        let taken = self.takes(writer, reader);
        swap(self);
        taken
    }

    pub fn fault_at(&mut self, keyword: &str, kind: &'static str, message: std::fmt::Arguments) {
        self.at("/", keyword, |this| this.fault(kind, message));
    }

    fn nodes(&mut self, reader_id: Id, writer_id: Id) {
        let (reader, writer) = (self.reader.node(reader_id), self.writer.node(writer_id));
        let weight = self.reader.weights[reader_id] + self.writer.weights[writer_id];
        if reader.kind() == writer.kind() && !self.spend(weight) {
            return;
        }
        match (reader, writer) {
            (Node::Any, _)
            | (_, Node::Never)
            | (Node::Null, Node::Null)
            | (Node::Boolean, Node::Boolean) => {}
            (Node::Combined(..), _) | (_, Node::Combined(..)) => {
                self.combined(reader_id, writer_id)
            }
            (Node::Object(reader), Node::Object(writer)) => self.objects(reader, writer),
            (Node::Array(reader), Node::Array(writer)) => self.arrays(reader, writer),
            (
                Node::String { pattern, bounds },
                Node::String {
                    pattern: old,
                    bounds: written,
                },
            ) => {
                self.bounds(bounds, written);
                if let Some(new) = pattern.as_ref().filter(|_| pattern != old) {
                    let kind = if old.is_some() {
                        "PATTERN_CHANGED"
                    } else {
                        "PATTERN_ADDED"
                    };
                    self.fault_at(
                        "pattern",
                        kind,
                        format_args!("only the reader demands the pattern {new:?}"),
                    );
                }
            }
            (
                Node::Number {
                    is_integer,
                    multiple_of,
                    bounds,
                },
                Node::Number {
                    is_integer: was_integer,
                    multiple_of: old,
                    bounds: written,
                },
            ) => {
                if is_integer > was_integer {
                    self.fault(
                        "TYPE_NARROWED",
                        format_args!(
                            "the reader takes only integers, and the writer gives any number"
                        ),
                    );
                }
                self.bounds(bounds, written);
                self.multiples(*multiple_of, *old);
            }
            (Node::Enum(known), Node::Enum(written)) => {
                if let Some(value) = written.difference(known).next() {
                    let kind = if known.is_subset(written) {
                        "ENUM_ARRAY_NARROWED"
                    } else {
                        "ENUM_ARRAY_CHANGED"
                    };
                    self.fault_at(
                        "enum",
                        kind,
                        format_args!("the reader lacks the writer's value {value}"),
                    );
                }
            }
            (Node::Not(reader), Node::Not(writer)) => {
                if !self.is_taken(*reader, *writer) {
                    self.fault_at(
                        "not",
                        "NOT_TYPE_EXTENDED",
                        format_args!("the reader rules out more than the writer"),
                    );
                }
            }
            (
                &Node::Conditional {
                    test,
                    then,
                    otherwise,
                },
                &Node::Conditional {
                    test: old,
                    then: old_then,
                    otherwise: old_otherwise,
                },
            ) => {
                if !(self.takes(test, old) && self.is_taken(test, old)) {
                    self.fault_at(
                        "if",
                        "CONDITION_CHANGED",
                        format_args!("the reader's condition is not the writer's"),
                    );
                }
                self.compare_at("then", then, old_then);
                self.compare_at("else", otherwise, old_otherwise);
            }
            _ => self.type_changed(reader, writer),
        }
    }

    pub fn type_changed(&mut self, reader: &Node, writer: &Node) {
        let (reader, writer) = (reader.kind(), writer.kind());
        self.fault(
            "TYPE_CHANGED",
            format_args!("the reader's {reader} cannot take the writer's {writer}"),
        );
    }

    pub fn bounds(&mut self, reader: &Bounds, writer: &Bounds) {
        for Bound {
            keyword,
            is_upper,
            added,
            tightened,
            ..
        } in BOUNDS
        {
            match (reader.get(keyword), writer.get(keyword)) {
                (Some(new), None) => self.fault_at(
                    keyword,
                    added,
                    format_args!("the reader's is {new}, and the writer has none"),
                ),
                (Some(new), Some(old)) if new != old && (new < old) == *is_upper => {
                    self.fault_at(
                        keyword,
                        tightened,
                        format_args!("the reader's is {new}, and the writer's {old}"),
                    );
                }
                _ => {}
            }
        }
    }

    fn multiples(&mut self, reader: Option<Number>, writer: Option<Number>) {
        let Some(new) = reader else { return };
        let kind = match writer {
            None => "MULTIPLE_OF_ADDED",
            Some(old) if divides(new, old) => return,
            Some(old) if divides(old, new) => "MULTIPLE_OF_EXPANDED",
            Some(_) => "MULTIPLE_OF_CHANGED",
        };
        self.fault_at(
            "multipleOf",
            kind,
            format_args!("the reader takes only multiples of {new}, and the writer gives others"),
        );
    }
}

fn divides(divisor: Number, value: Number) -> bool {
    if divisor.is_whole() && value.is_whole() {
        return divisor == value || value.whole.checked_rem(divisor.whole) == Some(0);
    }
    // 0.3 is three times 0.1, though not in binary.
    let times = value.near / divisor.near;
    (times - times.round()).abs() <= times.abs() * 4.0 * f64::EPSILON
}
