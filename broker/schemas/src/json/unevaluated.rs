//! `unevaluatedProperties` and `unevaluatedItems`, where they stand beside an `allOf`, a `$ref` or the
//! like. They then hold for whatever neither the schema nor any such part of it lists.

use std::collections::{BTreeMap, BTreeSet};

use super::compare::Inclusion;
use super::{ANY, Array, Combinator, Id, Json, Leftovers, Node, Object};
use crate::walk::Comparison;

#[derive(Clone, Copy)]
pub(super) enum Listing<'a> {
    Object(&'a Object),
    Array(&'a Array),
}

/// What a schema has a say on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key<'a> {
    Name(&'a str),
    Item(usize),
    Pattern(&'a str),
    Contained,
    Rest,
}

/// The alternatives that lead to a part, each by its place. One that always applies has none.
type Branch = Vec<usize>;

type Listed<'a> = BTreeMap<(Branch, Key<'a>), Id>;

/// The writer's schema for what it does not list itself.
pub(super) struct Others<'a> {
    schema: Id,
    /// What its parts list, which that schema does not hold for.
    exempt: BTreeSet<Key<'a>>,
}

impl Others<'_> {
    pub fn schema_for(&self, key: Key) -> Id {
        if self.exempt.contains(&key) {
            ANY
        } else {
            self.schema
        }
    }
}

impl<'a> Listing<'a> {
    fn leftovers(self) -> &'a Leftovers {
        match self {
            Listing::Object(object) => &object.leftovers,
            Listing::Array(array) => &array.leftovers,
        }
    }

    fn rest(self) -> Id {
        match self {
            Listing::Object(object) => object.additional,
            Listing::Array(array) => array.rest,
        }
    }

    fn keys(self) -> Vec<(Key<'a>, Id)> {
        match self {
            Listing::Object(Object {
                properties,
                patterns,
                ..
            }) => {
                let names = properties.iter().map(|(name, &id)| (Key::Name(name), id));
                let patterns = patterns.iter().map(|(text, &id)| (Key::Pattern(text), id));
                names.chain(patterns).collect()
            }
            Listing::Array(Array {
                prefix, contains, ..
            }) => {
                let items = (0..).map(Key::Item).zip(prefix.iter().copied());
                items
                    .chain(contains.map(|id| (Key::Contained, id)))
                    .collect()
            }
        }
    }

    fn own(self) -> impl Iterator<Item = ((Branch, Key<'a>), Id)> {
        let keys = self.keys().into_iter();
        keys.map(|(key, id)| ((Branch::new(), key), id))
    }
}

impl<'a> Inclusion<'a> {
    /// Whatever only the writer lists must fit the reader's schema for what is unevaluated.
    pub fn unevaluated(&mut self, reader: Listing<'a>, writer: Listing<'a>) -> Others<'a> {
        let keyword = match reader {
            Listing::Object(_) => "unevaluatedProperties",
            Listing::Array(_) => "unevaluatedItems",
        };
        let [read, written] = [reader, writer].map(|side| side.leftovers().unevaluated);
        self.compare_at(keyword, read, written);
        if written == ANY {
            return Others {
                schema: writer.rest(),
                exempt: BTreeSet::new(),
            };
        }
        let old = self.listed_by_parts(self.writer, writer);
        let exempt = BTreeSet::from_iter(old.keys().map(|(_, key)| *key));
        if read != ANY {
            let mut new = self.listed_by_parts(self.reader, reader);
            new.extend(reader.own());
            for ((branch, key), id) in old.into_iter().chain(writer.own()) {
                let is_kept = [Branch::new(), branch].into_iter().any(|branch| {
                    new.contains_key(&(branch.clone(), key))
                        || new.contains_key(&(branch, Key::Rest))
                });
                if !is_kept && !self.takes(read, id) {
                    self.no_longer_listed(keyword, key);
                }
            }
        }
        let has_all = exempt
            .iter()
            .all(|key| matches!(key, Key::Name(_) | Key::Item(_)));
        let is_known = has_all
            && !matches!(
                writer,
                Listing::Array(Array {
                    contains: Some(_),
                    ..
                })
            );
        Others {
            schema: if is_known { written } else { ANY },
            exempt,
        }
    }

    fn no_longer_listed(&mut self, keyword: &str, key: Key) {
        let kind = match keyword {
            "unevaluatedItems" => "ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL",
            _ => "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL",
        };
        let what = match key {
            Key::Name(name) | Key::Pattern(name) => format!("'{}'", crate::report::brief(name)),
            Key::Item(at) => format!("item {at}"),
            Key::Contained | Key::Rest => "others".to_owned(),
        };
        let message =
            format_args!("the writer allows {what}, which the reader leaves to {keyword}");
        self.fault_at(keyword, kind, message);
    }

    /// What is listed by the other schemas that apply to the same value as `own`.
    fn listed_by_parts(&mut self, schema: &'a Json, own: Listing<'a>) -> Listed<'a> {
        let (mut listed, mut seen) = (Listed::new(), BTreeSet::new());
        let mut waiting = vec![(own.leftovers().owner, Branch::new())];
        while let Some((id, branch)) = waiting.pop() {
            let id = schema.follow(id);
            if !self.spend((1 + schema.weights[id]) * (1 + branch.len())) {
                break;
            } else if !seen.insert((id, branch.clone())) {
                continue;
            }
            let (part, alternatives) = match (schema.node(id), own) {
                (Node::Combined(Combinator::All, parts), _) => {
                    waiting.extend(parts.iter().map(|&part| (part, branch.clone())));
                    continue;
                }
                (Node::Combined(_, parts), _) => (None, parts.clone()),
                (
                    &Node::Conditional {
                        test,
                        then,
                        otherwise,
                    },
                    _,
                ) => (None, vec![test, then, otherwise]),
                (Node::Object(object), Listing::Object(_)) => (
                    Some(Listing::Object(object)),
                    object.dependent_schemas.values().copied().collect(),
                ),
                (Node::Array(array), Listing::Array(_)) => {
                    (Some(Listing::Array(array)), Vec::new())
                }
                _ => continue,
            };
            let further = |(at, id)| (id, [&branch[..], &[at]].concat());
            waiting.extend(alternatives.into_iter().enumerate().map(further));
            if let Some(part) = part.filter(|part| !std::ptr::eq(part.leftovers(), own.leftovers()))
            {
                let rest = part.leftovers().is_stated.then(|| (Key::Rest, part.rest()));
                let keys = part.keys().into_iter().chain(rest);
                listed.extend(keys.map(|(key, id)| ((branch.clone(), key), id)));
            }
        }
        listed
    }
}
