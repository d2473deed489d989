//! Finds what a `$ref` means among a schema and its references. Nothing is ever fetched.

use std::collections::BTreeMap;

use jsonschema::{Draft, uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::drafts::draft_named;
use crate::Error;
use crate::document::Doc;
use crate::limits::{Parts, check_name};

/// The address of a schema that gives itself none.
const NOWHERE: &str = "json-schema:///";

/// What people put in a file's name, and an address may not have.
const UNSAFE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}')
    .add(b'[')
    .add(b']');

/// Keywords whose members are schemas under names of the user's choice.
const NAMED_SCHEMAS: [&str; 6] = [
    "properties",
    "patternProperties",
    "definitions",
    "$defs",
    "dependencies",
    "dependentSchemas",
];
/// Keywords that hold instances, in which `$id` means nothing.
const INSTANCES: [&str; 4] = ["enum", "const", "default", "examples"];

/// A schema within a document.
#[derive(Clone)]
pub(super) struct Place<'d> {
    pub doc: &'d Doc,
    pub draft: Draft,
    /// What its relative addresses start from.
    base: std::rc::Rc<str>,
    /// The schema whose address that is. Another document may claim the same one.
    resource: &'d Doc,
    /// Which of the roots it is under.
    document: usize,
}

impl<'d> Place<'d> {
    /// The place of a schema that this one holds.
    pub fn enter(&self, doc: &'d Doc) -> Place<'d> {
        let mut inner = Place {
            doc,
            ..self.clone()
        };
        let own = inner
            .id()
            .map(|id| split_fragment(id).0)
            .filter(|address| !address.is_empty());
        if let Some(address) = own.and_then(|address| join(&self.base, address)) {
            (inner.base, inner.resource) = (address.into(), doc);
        }
        inner
    }

    fn id(&self) -> Option<&'d str> {
        self.doc
            .get(if self.draft == Draft::Draft4 {
                "id"
            } else {
                "$id"
            })?
            .text()
    }
}

#[derive(Default)]
pub(super) struct Links<'d> {
    /// By address.
    places: BTreeMap<String, Place<'d>>,
    /// By resource and name.
    anchors: BTreeMap<(*const Doc, String), Place<'d>>,
    /// References, by their names as given.
    named: BTreeMap<&'d str, Place<'d>>,
    /// Of the schema, and then of each reference.
    roots: Vec<Place<'d>>,
    parts: Parts,
}

impl<'d> Links<'d> {
    /// Adds the schema, which has the empty name and comes first, or one of its references.
    pub fn add(&mut self, name: &'d str, doc: &'d Doc, draft: Draft) -> Result<Place<'d>, Error> {
        let start = self.roots.first().map_or(NOWHERE, |root| &root.base);
        let address = join(start, split_fragment(name).0).unwrap_or_else(|| NOWHERE.to_owned());
        let place = Place {
            doc,
            draft,
            base: address.as_str().into(),
            resource: doc,
            document: self.roots.len(),
        }
        .enter(doc);
        self.places.entry(address).or_insert_with(|| place.clone());
        self.named.insert(split_fragment(name).0, place.clone());
        self.roots.push(place.clone());
        self.index(&place)?;
        Ok(place)
    }

    fn index(&mut self, place: &Place<'d>) -> Result<(), Error> {
        let anchor = |keyword| place.doc.get(keyword).and_then(Doc::text);
        let in_id = place.id().map(|id| split_fragment(id).1);
        for name in [in_id, anchor("$anchor"), anchor("$dynamicAnchor")]
            .into_iter()
            .flatten()
        {
            self.parts.add(1)?;
            if name.is_empty() {
                let address = place.base.to_string();
                self.places.entry(address).or_insert_with(|| place.clone());
            } else {
                let key = (std::ptr::from_ref(place.resource), name.to_owned());
                self.anchors.entry(key).or_insert_with(|| place.clone());
            }
        }
        for (keyword, value) in place
            .doc
            .members()
            .filter(|(name, _)| !INSTANCES.contains(name))
        {
            let inner: Vec<&Doc> = match value {
                Doc::List(items) => items.iter().collect(),
                _ if NAMED_SCHEMAS.contains(&keyword) => {
                    value.members().map(|(_, doc)| doc).collect()
                }
                _ => vec![value],
            };
            for doc in inner
                .into_iter()
                .filter(|doc| matches!(doc, Doc::Object(_)))
            {
                self.index(&place.enter(doc))?;
            }
        }
        Ok(())
    }

    /// What `link` means at `from`, or `None` for one of the drafts' own meta-schemas.
    pub fn follow(&self, from: &Place<'d>, link: &str) -> Result<Option<Place<'d>>, Error> {
        check_name(link)?;
        let (address, fragment) = split_fragment(link);
        let by_address = || self.places.get(&join(&from.base, address)?);
        let own = address.is_empty().then(|| Place {
            doc: from.resource,
            ..from.clone()
        });
        let by_name = || self.named.get(address);
        let Some(start) = own.as_ref().or_else(by_address).or_else(by_name) else {
            if draft_named(address).is_some() {
                return Ok(None);
            }
            return Err(Error::invalid(format_args!(
                "the $ref {link:?} is to another schema: register that, and add a reference named {address:?}"
            )));
        };
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let found = match fragment.strip_prefix('/') {
            // Generators give subschemas an `$id`, and still point from the document's root.
            Some(pointer) => point(start, pointer)
                .or_else(|| point(&self.roots[own.as_ref()?.document], pointer)),
            None if fragment.is_empty() => Some(start.clone()),
            None => self
                .anchors
                .get(&(std::ptr::from_ref(start.resource), fragment.into_owned()))
                .cloned(),
        };
        let found = found.filter(|place| matches!(place.doc, Doc::Object(_) | Doc::Bool(_)));
        found
            .map(Some)
            .ok_or_else(|| Error::invalid(format_args!("the $ref {link:?} points at no schema")))
    }
}

fn point<'d>(start: &Place<'d>, pointer: &str) -> Option<Place<'d>> {
    pointer.split('/').try_fold(start.clone(), |place, step| {
        let next = match place.doc {
            Doc::List(items) => items.get(step.parse::<usize>().ok()?),
            other => other.get(&step.replace("~1", "/").replace("~0", "~")),
        };
        Some(place.enter(next?))
    })
}

fn split_fragment(link: &str) -> (&str, &str) {
    link.split_once('#').unwrap_or((link, ""))
}

fn join(base: &str, address: &str) -> Option<String> {
    if address.is_empty() {
        return Some(base.to_owned());
    }
    check_name(address).ok()?;
    let address = utf8_percent_encode(address, UNSAFE).to_string();
    let joined = uri::resolve_against(&uri::from_str(base).ok()?.borrow(), &address).ok()?;
    check_name(joined.as_str())
        .ok()
        .map(|()| joined.as_str().to_owned())
}
