//! Reads a schema's JSON into the table of types, and has `apache-avro` judge the result.
//!
//! That crate sees only the bare structure. It drops properties that a registry must keep, copies a
//! type for each alias, and follows a default into a recursive record without end.

use std::collections::{BTreeMap, BTreeSet};

use super::decode::Logical;
use super::java::as_java_writes;
use super::print::{Printer, Style};
use super::{Avro, Field, Id, Name, PRIMITIVES, Properties, Shape, Type, split_name};
use crate::document::{Doc, without_comments};
use crate::limits::{Parts, check_name};
use crate::report::brief;
use crate::{Error, Reference};

/// Members that Java never keeps as a type's properties, even where they mean nothing.
const OF_TYPES: [&str; 9] = [
    "aliases",
    "doc",
    "fields",
    "items",
    "name",
    "namespace",
    "size",
    "symbols",
    "values",
];

impl Avro {
    pub fn parse(text: &str, references: &[Reference]) -> Result<Self, Error> {
        let mut table = Table::default();
        let mut roots = Vec::new();
        let mut seen = BTreeSet::new();
        for Reference { name, text } in references {
            if seen.insert(text) {
                let root = table.document(text);
                roots.push(root.map_err(|error| error.within(format_args!("reference {name}")))?);
            }
        }
        let imported = table.types.len();
        let root = table.document(text)?;
        roots.push(root);
        let types = table.types;
        let outline = Printer::new(&types, Style::Outline, 0).record_of(&roots);
        apache_avro::Schema::parse_str(&outline.to_string()).map_err(Error::invalid)?;
        let print = |style| {
            Printer::new(&types, style, imported)
                .doc(root, "")
                .to_string()
        };
        let (canonical, normalized) = (print(Style::Canonical), print(Style::Normalized));
        Ok(Avro {
            canonical,
            normalized,
            types,
            root,
        })
    }
}

#[derive(Default)]
struct Table {
    types: Vec<Type>,
    names: BTreeMap<String, Id>,
    parts: Parts,
}

impl Table {
    fn document(&mut self, text: &str) -> Result<Id, Error> {
        // Java's parser takes comments, so schema files have them.
        self.read(&Doc::parse(&without_comments(text))?, "")
    }

    fn add(&mut self, shape: Shape, name: Option<Name>, properties: Properties) -> Id {
        let logical = Logical::of(&shape, &properties);
        self.types.push(Type {
            shape,
            name,
            properties,
            logical,
        });
        self.types.len() - 1
    }

    fn read(&mut self, doc: &Doc, space: &str) -> Result<Id, Error> {
        self.parts.add(1)?;
        let keyword = match doc {
            Doc::Text(name) => return self.use_of(name, space, Vec::new()),
            Doc::List(branches) => {
                let branches = branches.iter().map(|branch| self.read(branch, space));
                let shape = Shape::Union(branches.collect::<Result<_, _>>()?);
                return Ok(self.add(shape, None, Vec::new()));
            }
            Doc::Object(_) => required_text(doc, "type")?,
            _ => {
                return Err(Error::invalid(format_args!(
                    "{doc} is no type: give a name, a list or an object"
                )));
            }
        };
        let shape = match keyword {
            "record" | "error" | "enum" | "fixed" => return self.definition(doc, keyword, space),
            "array" => Shape::Array(self.read(required(doc, "items")?, space)?),
            "map" => Shape::Map(self.read(required(doc, "values")?, space)?),
            name => return self.use_of(name, space, properties(doc, &OF_TYPES)),
        };
        Ok(self.add(shape, None, properties(doc, &OF_TYPES)))
    }

    /// A primitive, or a type that is defined already.
    fn use_of(&mut self, name: &str, space: &str, properties: Properties) -> Result<Id, Error> {
        if let Some(&(_, primitive)) = PRIMITIVES.iter().find(|(word, _)| *word == name) {
            return Ok(self.add(Shape::Primitive(primitive), None, properties));
        }
        let full = full_name(name, space)?;
        self.names.get(&full).or(self.names.get(name)).copied().ok_or_else(|| {
            Error::invalid(format_args!(
                "the type {full:?} is not defined: define it before its use, or add a reference to it"
            ))
        })
    }

    fn definition(&mut self, doc: &Doc, keyword: &str, space: &str) -> Result<Id, Error> {
        let space = doc.get("namespace").and_then(Doc::text).unwrap_or(space);
        let full = full_name(required_text(doc, "name")?, space)?;
        let (space, short) = split_name(&full);
        if self.names.contains_key(&full) || PRIMITIVES.iter().any(|(word, _)| *word == short) {
            return Err(Error::invalid(format_args!(
                "the type {full:?} is defined twice"
            )));
        }
        let aliases = self
            .aliases(doc)?
            .into_iter()
            .map(|alias| full_name(&alias, space));
        let aliases = distinct(aliases.collect::<Result<_, _>>()?);
        let alias_set = aliases.iter().cloned().collect();
        let name = Name {
            full: full.clone(),
            doc: text_of(doc, "doc"),
            aliases,
            alias_set,
        };
        // Its fields may use its name, so it is in the table before it has its shape.
        let id = self.add(Shape::Fixed(0), Some(name), Vec::new());
        self.names.insert(full.clone(), id);
        let shape = match keyword {
            "enum" => self.enumeration(doc).map_err(|e| e.within(short))?,
            "fixed" => fixed(doc).map_err(|e| e.within(short))?,
            _ => self.record(doc, &full, keyword == "error")?,
        };
        let mut properties = properties(doc, &OF_TYPES);
        properties.retain(|(name, _)| keyword != "enum" || name != "default");
        let defined = &mut self.types[id];
        defined.logical = Logical::of(&shape, &properties);
        (defined.shape, defined.properties) = (shape, properties);
        Ok(id)
    }

    fn record(&mut self, doc: &Doc, full: &str, is_error: bool) -> Result<Shape, Error> {
        let (space, short) = split_name(full);
        let Some(Doc::List(declared)) = doc.get("fields") else {
            return Err(Error::invalid("a record needs a list of \"fields\"").within(short));
        };
        let (mut fields, mut by_name) = (Vec::new(), BTreeMap::new());
        for field in declared {
            let name = required_text(field, "name")
                .map_err(|e| e.within(format_args!("a field of {short}")))?;
            let field = self.field(field, name, space);
            by_name.insert(name.to_owned(), fields.len());
            fields.push(field.map_err(|error| error.within(format_args!("{short}.{name}")))?);
        }
        Ok(Shape::Record {
            fields,
            by_name,
            is_error,
        })
    }

    fn field(&mut self, doc: &Doc, name: &str, space: &str) -> Result<Field, Error> {
        check_name(name)?;
        let order = text_of(doc, "order").map(|order| order.to_lowercase());
        let order = order.filter(|order| order != "ascending");
        if order
            .as_ref()
            .is_some_and(|order| order != "descending" && order != "ignore")
        {
            return Err(Error::invalid(
                "\"order\" must be ascending, descending or ignore",
            ));
        }
        Ok(Field {
            name: name.to_owned(),
            type_id: self.read(required(doc, "type")?, space)?,
            doc: text_of(doc, "doc"),
            default: doc.get("default").map(as_java_writes),
            order,
            aliases: distinct(self.aliases(doc)?),
            properties: properties(doc, &["name", "doc", "default", "order", "aliases"]),
        })
    }

    fn enumeration(&mut self, doc: &Doc) -> Result<Shape, Error> {
        let symbols = self.names_in(required(doc, "symbols")?, "symbols")?;
        match text_of(doc, "default") {
            Some(default) if !symbols.contains(&default) => Err(Error::invalid(format_args!(
                "the default {default:?} is not one of the symbols"
            ))),
            default => Ok(Shape::Enum { symbols, default }),
        }
    }

    fn aliases(&mut self, doc: &Doc) -> Result<Vec<String>, Error> {
        doc.get("aliases")
            .map_or(Ok(Vec::new()), |list| self.names_in(list, "aliases"))
    }

    fn names_in(&mut self, list: &Doc, member: &str) -> Result<Vec<String>, Error> {
        let wrong = || Error::invalid(format_args!("{member:?} must be a list of strings"));
        let Doc::List(items) = list else {
            return Err(wrong());
        };
        self.parts.add(items.len())?;
        let name = |item: &Doc| {
            let name = item.text().ok_or_else(wrong)?;
            check_name(name).map(|()| name.to_owned())
        };
        items.iter().map(name).collect()
    }
}

fn fixed(doc: &Doc) -> Result<Shape, Error> {
    let size = required(doc, "size")?.number::<u32>();
    let size = size.ok_or_else(|| Error::invalid("\"size\" must be a number of bytes"))?;
    Ok(Shape::Fixed(size as usize))
}

fn full_name(name: &str, space: &str) -> Result<String, Error> {
    let full = match name.strip_prefix('.') {
        Some(bare) if !bare.contains('.') => bare.to_owned(),
        _ if name.contains('.') || space.is_empty() => name.to_owned(),
        _ => format!("{space}.{name}"),
    };
    check_name(&full).map(|()| full)
}

fn distinct(mut names: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

fn properties(doc: &Doc, reserved: &[&str]) -> Properties {
    let others = doc
        .members()
        .filter(|(name, _)| *name != "type" && !reserved.contains(name));
    others
        .map(|(name, value)| (name.to_owned(), as_java_writes(value)))
        .collect()
}

fn text_of(doc: &Doc, member: &str) -> Option<String> {
    doc.get(member)?.text().map(str::to_owned)
}

fn required<'d>(doc: &'d Doc, member: &str) -> Result<&'d Doc, Error> {
    let missing = || {
        Error::invalid(format_args!(
            "{member:?} is missing in {}",
            brief(&doc.to_string())
        ))
    };
    doc.get(member).ok_or_else(missing)
}

fn required_text<'d>(doc: &'d Doc, member: &str) -> Result<&'d str, Error> {
    let value = required(doc, member)?;
    value
        .text()
        .ok_or_else(|| Error::invalid(format_args!("{member:?} must be a string, not {value}")))
}
