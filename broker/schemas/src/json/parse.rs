//! Fills the table of nodes from a schema and its references.

use std::collections::{BTreeMap, BTreeSet};

use jsonschema::Draft;

use super::compare::BOUNDS;
use super::drafts::document;
use super::links::{Links, Place};
use super::{ANY, Array, Bounds, Combinator, Id, Json, Leftovers, NEVER, Node, Number, Object};
use crate::document::Doc;
use crate::limits::Parts;
use crate::{Error, Reference};

/// The keywords from which a type is inferred where none is given.
const IMPLIED: [(&str, &[&str]); 4] = [
    (
        "object",
        &[
            "properties",
            "required",
            "additionalProperties",
            "patternProperties",
            "propertyNames",
            "dependencies",
            "dependentRequired",
            "dependentSchemas",
            "unevaluatedProperties",
            "minProperties",
            "maxProperties",
        ],
    ),
    (
        "array",
        &[
            "items",
            "prefixItems",
            "additionalItems",
            "contains",
            "uniqueItems",
            "unevaluatedItems",
            "minItems",
            "maxItems",
        ],
    ),
    (
        "number",
        &[
            "minimum",
            "maximum",
            "exclusiveMinimum",
            "exclusiveMaximum",
            "multipleOf",
        ],
    ),
    ("string", &["minLength", "maxLength", "pattern"]),
];

/// Keywords by which other schemas may evaluate a value's properties or items.
const IN_PLACE: [&str; 9] = [
    "contains",
    "$recursiveRef",
    "$ref",
    "$dynamicRef",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "dependentSchemas",
];

impl Json {
    pub fn parse(text: &str, references: &[Reference]) -> Result<Self, Error> {
        let (doc, draft) = document(text, Draft::Draft7)?;
        let referenced = references.iter().map(|Reference { name, text }| {
            document(text, draft).map_err(|error| error.within(format_args!("reference {name}")))
        });
        let referenced = referenced.collect::<Result<Vec<_>, _>>()?;
        let mut links = Links::default();
        let place = links.add("", &doc, draft)?;
        for (reference, (doc, draft)) in references.iter().zip(&referenced) {
            links.add(&reference.name, doc, *draft)?;
        }
        let nodes = vec![Node::Any, Node::Never];
        let mut table = Table {
            links,
            nodes,
            ids: BTreeMap::new(),
            unread: Vec::new(),
            parts: Parts::default(),
        };
        let root = table.id_of(place);
        while let Some((id, place)) = table.unread.pop() {
            table.nodes[id] = table.node(&place)?;
        }
        let mut nodes = table.nodes;
        shorten_links(&mut nodes)?;
        let weights = nodes.iter().map(Node::weight).collect();
        Ok(Json {
            canonical: doc.to_string(),
            normalized: doc.sorted().to_string(),
            nodes,
            weights,
            root,
        })
    }
}

/// Makes every link point at a node that is none.
fn shorten_links(nodes: &mut [Node]) -> Result<(), Error> {
    for start in 0..nodes.len() {
        let (mut end, mut passed) = (start, Vec::new());
        while let Node::Link(next) = nodes[end] {
            if passed.len() > nodes.len() {
                return Err(Error::invalid("a $ref leads only back to itself"));
            }
            passed.push(std::mem::replace(&mut end, next));
        }
        passed
            .into_iter()
            .for_each(|id| nodes[id] = Node::Link(end));
    }
    Ok(())
}

/// A node gets its place when it is first met, and is read later, so nothing here recurses.
struct Table<'d> {
    links: Links<'d>,
    nodes: Vec<Node>,
    ids: BTreeMap<*const Doc, Id>,
    unread: Vec<(Id, Place<'d>)>,
    parts: Parts,
}

impl<'d> Table<'d> {
    fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn id_of(&mut self, place: Place<'d>) -> Id {
        match place.doc {
            Doc::Bool(false) => NEVER,
            Doc::Object(_) => *self.ids.entry(place.doc).or_insert_with(|| {
                self.unread.push((self.nodes.len(), place));
                self.nodes.push(Node::Any);
                self.nodes.len() - 1
            }),
            _ => ANY,
        }
    }

    fn child(&mut self, place: &Place<'d>, keyword: &str) -> Option<Id> {
        place
            .doc
            .get(keyword)
            .map(|doc| self.id_of(place.enter(doc)))
    }

    fn listed(&mut self, place: &Place<'d>, list: &'d Doc) -> Vec<Id> {
        list.items()
            .iter()
            .map(|doc| self.id_of(place.enter(doc)))
            .collect()
    }

    fn named(&mut self, place: &Place<'d>, keywords: &[&str]) -> BTreeMap<String, Id> {
        let schemas = members(place.doc, keywords).filter(|(_, doc)| !matches!(doc, Doc::List(_)));
        schemas
            .map(|(name, doc)| (name.to_owned(), self.id_of(place.enter(doc))))
            .collect()
    }

    fn combine(&mut self, combinator: Combinator, mut parts: Vec<Node>) -> Node {
        match parts.len() {
            0 | 1 => parts.pop().unwrap_or(Node::Any),
            _ => Node::Combined(
                combinator,
                parts.into_iter().map(|part| self.add(part)).collect(),
            ),
        }
    }

    fn node(&mut self, place: &Place<'d>) -> Result<Node, Error> {
        self.parts.add(1)?;
        let doc = place.doc;
        let mut parts = Vec::new();
        for link in ["$ref", "$dynamicRef", "$recursiveRef"]
            .iter()
            .filter_map(|k| doc.get(k)?.text())
        {
            let target = self.links.follow(place, link)?;
            let link = Node::Link(target.map_or(ANY, |target| self.id_of(target)));
            // The older drafts ignore whatever stands beside a `$ref`.
            if !matches!(place.draft, Draft::Draft201909 | Draft::Draft202012) {
                return Ok(link);
            }
            parts.push(link);
        }
        parts.extend(doc.get("enum").map(|values| enumeration(values.items())));
        parts.extend(
            doc.get("const")
                .map(|value| enumeration(std::slice::from_ref(value))),
        );
        for combinator in [Combinator::All, Combinator::Any, Combinator::One] {
            if let Some(list) = doc.get(combinator.keyword()) {
                let ids = self.listed(place, list);
                parts.push(if let [only] = ids[..] {
                    Node::Link(only)
                } else {
                    Node::Combined(combinator, ids)
                });
            }
        }
        parts.extend(self.child(place, "not").map(Node::Not));
        if let Some(test) = self.child(place, "if") {
            let [then, otherwise] = ["then", "else"].map(|k| self.child(place, k).unwrap_or(ANY));
            parts.push(Node::Conditional {
                test,
                then,
                otherwise,
            });
        }
        if let Some(types) = doc.get("type") {
            let names: BTreeSet<_> = types
                .items()
                .iter()
                .chain([types])
                .filter_map(Doc::text)
                .collect();
            let typed = names
                .into_iter()
                .map(|name| self.typed(place, name))
                .collect::<Result<_, _>>()?;
            parts.push(self.combine(Combinator::Any, typed));
        } else {
            for (name, _) in IMPLIED
                .iter()
                .filter(|(_, keywords)| has_any(doc, keywords))
            {
                parts.push(self.typed(place, name)?);
            }
        }
        Ok(self.combine(Combinator::All, parts))
    }

    fn typed(&mut self, place: &Place<'d>, name: &str) -> Result<Node, Error> {
        let doc = place.doc;
        Ok(match name {
            "null" => Node::Null,
            "boolean" => Node::Boolean,
            "string" => Node::String {
                pattern: doc.get("pattern").and_then(Doc::text).map(str::to_owned),
                bounds: bounds(doc, name),
            },
            "integer" | "number" => Node::Number {
                is_integer: name == "integer",
                multiple_of: doc.get("multipleOf").and_then(Number::of),
                bounds: bounds(doc, "number"),
            },
            "object" => Node::Object(Box::new(self.object(place))),
            "array" => Node::Array(self.array(place)),
            _ => {
                return Err(Error::invalid(format_args!(
                    "{name:?} is no type of JSON Schema"
                )));
            }
        })
    }

    /// The schema for what is left over, and the `unevaluated` one unless it amounts to that.
    fn leftovers(&mut self, place: &Place<'d>, rest: Option<Id>, keyword: &str) -> (Id, Leftovers) {
        let unevaluated = self.child(place, keyword);
        let is_stated = rest.or(unevaluated).is_some();
        let (rest, unevaluated) = match (rest, unevaluated.unwrap_or(ANY)) {
            (Some(rest), _) => (rest, ANY),
            (None, unevaluated) if has_any(place.doc, &IN_PLACE) => (ANY, unevaluated),
            (None, unevaluated) => (unevaluated, ANY),
        };
        let owner = self.id_of(place.clone());
        (
            rest,
            Leftovers {
                is_stated,
                unevaluated,
                owner,
            },
        )
    }

    fn object(&mut self, place: &Place<'d>) -> Object {
        let doc = place.doc;
        let additional = self.child(place, "additionalProperties");
        let (additional, leftovers) = self.leftovers(place, additional, "unevaluatedProperties");
        let with_default =
            members(doc, &["properties"]).filter(|(_, doc)| doc.get("default").is_some());
        let lists = members(doc, &["dependencies", "dependentRequired"])
            .filter(|(_, doc)| matches!(doc, Doc::List(_)));
        Object {
            properties: self.named(place, &["properties"]),
            with_default: with_default.map(|(name, _)| name.to_owned()).collect(),
            required: doc.get("required").map(texts).unwrap_or_default(),
            patterns: self.named(place, &["patternProperties"]),
            additional,
            names: self.child(place, "propertyNames").unwrap_or(ANY),
            leftovers,
            dependent_required: lists
                .map(|(name, list)| (name.to_owned(), texts(list)))
                .collect(),
            dependent_schemas: self.named(place, &["dependencies", "dependentSchemas"]),
            bounds: bounds(doc, "object"),
        }
    }

    fn array(&mut self, place: &Place<'d>) -> Array {
        let doc = place.doc;
        let (prefix, rest) = match doc.get("items") {
            Some(tuple @ Doc::List(_)) => (Some(tuple), "additionalItems"),
            _ => (
                doc.get("prefixItems")
                    .filter(|_| place.draft == Draft::Draft202012),
                "items",
            ),
        };
        let rest = self.child(place, rest);
        let (rest, leftovers) = self.leftovers(place, rest, "unevaluatedItems");
        Array {
            prefix: prefix
                .map(|list| self.listed(place, list))
                .unwrap_or_default(),
            rest,
            contains: self.child(place, "contains"),
            leftovers,
            is_unique: matches!(doc.get("uniqueItems"), Some(Doc::Bool(true))),
            bounds: bounds(doc, "array"),
        }
    }
}

fn members<'d>(doc: &'d Doc, keywords: &[&str]) -> impl Iterator<Item = (&'d str, &'d Doc)> {
    keywords
        .iter()
        .filter_map(|keyword| doc.get(keyword))
        .flat_map(Doc::members)
}

fn has_any(doc: &Doc, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| doc.get(keyword).is_some())
}

fn texts(list: &Doc) -> BTreeSet<String> {
    list.items()
        .iter()
        .filter_map(Doc::text)
        .map(str::to_owned)
        .collect()
}

fn enumeration(values: &[Doc]) -> Node {
    let spell =
        |value| Number::of(value).map_or_else(|| value.sorted().to_string(), |n| n.to_string());
    Node::Enum(values.iter().map(spell).collect())
}

fn bounds(doc: &Doc, of_type: &str) -> Bounds {
    let value = |keyword| match (keyword, doc.get(keyword)?) {
        // Draft 4's way to say it.
        ("exclusiveMaximum", Doc::Bool(true)) => Number::of(doc.get("maximum")?),
        ("exclusiveMinimum", Doc::Bool(true)) => Number::of(doc.get("minimum")?),
        (_, value) => Number::of(value),
    };
    let own = BOUNDS.iter().filter(|bound| bound.of_type == of_type);
    own.filter_map(|bound| Some((bound.keyword, value(bound.keyword)?)))
        .collect()
}
