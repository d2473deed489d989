//! Avro. A schema and its references become one table of types, in which a name is an index.

mod compare;
mod decode;
mod java;
mod parse;
mod print;

use std::collections::{BTreeMap, BTreeSet};

use crate::document::Doc;

#[derive(Debug)]
pub(crate) struct Avro {
    pub canonical: String,
    pub normalized: String,
    types: Vec<Type>,
    root: Id,
}

/// A place in the table of types.
type Id = usize;

/// Members that Avro gives no meaning to, in the order written.
type Properties = Vec<(String, Doc)>;

#[derive(Debug)]
struct Type {
    shape: Shape,
    /// Only records, enums and fixeds have one.
    name: Option<Name>,
    properties: Properties,
    logical: Option<decode::Logical>,
}

#[derive(Debug)]
enum Shape {
    Primitive(Primitive),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record {
        fields: Vec<Field>,
        by_name: BTreeMap<String, usize>,
        is_error: bool,
    },
    Enum {
        symbols: Vec<String>,
        default: Option<String>,
    },
    Fixed(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Primitive {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

const PRIMITIVES: [(&str, Primitive); 8] = [
    ("null", Primitive::Null),
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("bytes", Primitive::Bytes),
    ("string", Primitive::String),
];

#[derive(Debug)]
struct Name {
    full: String,
    doc: Option<String>,
    /// Full names, in the order written.
    aliases: Vec<String>,
    alias_set: BTreeSet<String>,
}

#[derive(Debug)]
struct Field {
    name: String,
    type_id: Id,
    doc: Option<String>,
    default: Option<Doc>,
    /// Unless it is ascending.
    order: Option<String>,
    aliases: Vec<String>,
    properties: Properties,
}

impl Type {
    /// The word that declares it.
    fn keyword(&self) -> &'static str {
        match &self.shape {
            Shape::Primitive(primitive) => PRIMITIVES[*primitive as usize].0,
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            Shape::Union(_) => "union",
            Shape::Record { .. } => "record",
            Shape::Enum { .. } => "enum",
            Shape::Fixed(_) => "fixed",
        }
    }
}

/// The namespace, which may be empty, and the rest.
fn split_name(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}
