//! JSON Schema, drafts 4 to 2020-12. A schema and what it refers to become one table of nodes.
//!
//! As in Confluent's registry, a node constrains one kind of value. A schema that says several things,
//! such as a type and an `enum`, is an `allOf` of them, and a list of types is an `anyOf`.

mod arrays;
mod combined;
mod compare;
mod drafts;
mod links;
mod objects;
mod parse;
mod patterns;
mod unevaluated;

use std::collections::{BTreeMap, BTreeSet};

use crate::Error;
use crate::document::tokens;
use crate::output::{Output, utf8};

#[derive(Debug)]
pub(crate) struct Json {
    pub canonical: String,
    pub normalized: String,
    nodes: Vec<Node>,
    /// For each node, the steps that a comparison spends on its own contents.
    weights: Vec<usize>,
    root: Id,
}

/// A place in the table of nodes.
type Id = usize;

/// Every table starts with `true` and `false`.
const ANY: Id = 0;
const NEVER: Id = 1;

#[derive(Debug)]
enum Node {
    Any,
    Never,
    Null,
    Boolean,
    String {
        pattern: Option<String>,
        bounds: Bounds,
    },
    Number {
        is_integer: bool,
        multiple_of: Option<Number>,
        bounds: Bounds,
    },
    /// The values, each as normalized JSON.
    Enum(BTreeSet<String>),
    Object(Box<Object>),
    Array(Array),
    Not(Id),
    Combined(Combinator, Vec<Id>),
    Conditional {
        test: Id,
        then: Id,
        otherwise: Id,
    },
    /// The same as another node. In a finished table, that one is no link.
    Link(Id),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Combinator {
    All,
    Any,
    One,
}

impl Combinator {
    fn keyword(self) -> &'static str {
        ["allOf", "anyOf", "oneOf"][self as usize]
    }
}

#[derive(Debug)]
struct Object {
    properties: BTreeMap<String, Id>,
    with_default: BTreeSet<String>,
    required: BTreeSet<String>,
    patterns: BTreeMap<String, Id>,
    additional: Id,
    names: Id,
    leftovers: Leftovers,
    dependent_required: BTreeMap<String, BTreeSet<String>>,
    dependent_schemas: BTreeMap<String, Id>,
    bounds: Bounds,
}

#[derive(Debug)]
struct Array {
    /// The schemas of a tuple's first items.
    prefix: Vec<Id>,
    rest: Id,
    contains: Option<Id>,
    leftovers: Leftovers,
    is_unique: bool,
    bounds: Bounds,
}

/// What an object or an array says of the properties or items that it does not list.
#[derive(Debug)]
struct Leftovers {
    /// Whether it has a keyword for them, even one that takes anything.
    is_stated: bool,
    /// The schema for those that no other part of `owner` lists either.
    unevaluated: Id,
    /// The whole schema, of which the object or array is a part.
    owner: Id,
}

/// Limits such as `maxLength`, by their keywords.
type Bounds = BTreeMap<&'static str, Number>;

/// A number, with all its digits if it is whole: limits near 2^63 are common.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
struct Number {
    near: f64,
    whole: i128,
}

impl Number {
    fn of(doc: &crate::document::Doc) -> Option<Number> {
        let near: f64 = doc.number()?;
        Some(Number {
            near,
            whole: doc.number().unwrap_or(near as i128),
        })
    }

    fn is_whole(self) -> bool {
        self.whole as f64 == self.near
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_whole() {
            write!(f, "{}", self.whole)
        } else {
            write!(f, "{:?}", self.near)
        }
    }
}

impl Node {
    /// What it is, for a message.
    fn kind(&self) -> &'static str {
        match self {
            Node::Any => "schema for any value",
            Node::Never => "schema for no value",
            Node::Null => "null",
            Node::Boolean => "boolean",
            Node::String { .. } => "string",
            Node::Number { .. } => "number",
            Node::Enum(_) => "enum",
            Node::Object(_) => "object",
            Node::Array(_) => "array",
            Node::Not(_) => "not",
            Node::Combined(combinator, _) => combinator.keyword(),
            Node::Conditional { .. } => "if",
            Node::Link(_) => "$ref",
        }
    }

    fn weight(&self) -> usize {
        fn of<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
            texts.into_iter().map(|text| 1 + text.len() / 64).sum()
        }
        match self {
            Node::String { pattern, .. } => of(pattern),
            Node::Enum(values) => of(values),
            Node::Object(object) => {
                let named = [
                    &object.properties,
                    &object.patterns,
                    &object.dependent_schemas,
                ];
                of(named.into_iter().flat_map(BTreeMap::keys))
                    + of(&object.required)
                    + of(object.dependent_required.keys())
                    + of(object.dependent_required.values().flatten())
            }
            Node::Array(array) => array.prefix.len(),
            Node::Combined(_, parts) => parts.len(),
            _ => 0,
        }
    }
}

/// The payload is JSON already. It is put on one line, and is not checked against the schema.
pub(crate) fn decode(payload: &[u8], output: &mut Output) -> Result<(), Error> {
    let text = utf8(payload)?;
    serde_json::from_str::<serde::de::IgnoredAny>(text)
        .map_err(|error| Error::payload(format_args!("it is not JSON: {error}")))?;
    tokens(text).try_for_each(|token| match token {
        "[" => output.open('['),
        "{" => output.open('{'),
        "]" => output.close(']'),
        "}" => output.close('}'),
        other => output.raw(other),
    })
}
