//! How a text names things: types as briefly as their scope allows, and what `protoc` derives from a field.

use std::collections::BTreeSet;

use prost_reflect::DescriptorPool;

use super::{join, outwards};

/// Words that would be taken for something else at the start of a field or in a method's brackets.
const KEYWORDS: &str = "bool bytes double enum extend extensions fixed32 fixed64 float group int32 \
    int64 map message oneof option optional repeated required reserved sfixed32 sfixed64 sint32 \
    sint64 stream string uint32 uint64";

/// The full names of all packages, types and services: whatever can hide an outer type of its name.
pub(super) struct Names(BTreeSet<String>);

impl Names {
    pub fn of(pool: &DescriptorPool) -> Self {
        let mut names = BTreeSet::new();
        names.extend(
            pool.all_messages()
                .map(|message| message.full_name().to_owned()),
        );
        names.extend(pool.all_enums().map(|values| values.full_name().to_owned()));
        names.extend(
            pool.services()
                .map(|service| service.full_name().to_owned()),
        );
        for file in pool.files() {
            names.extend(outwards(file.package_name()).map(str::to_owned));
        }
        Names(names)
    }

    /// The name for `dotted` in `scope` that a person would write. Other packages are named in full.
    pub fn brief<'n>(&self, dotted: &'n str, scope: &str, package: &str) -> &'n str {
        let full = dotted.trim_start_matches('.');
        let is_shared = |outer: &&str| {
            outer.is_empty()
                || (outer.len() >= package.len()
                    && full
                        .strip_prefix(outer)
                        .is_some_and(|rest| rest.starts_with('.')))
        };
        let relative = |outer: &str| {
            let name = full[outer.len()..].trim_start_matches('.');
            let first = name.split('.').next()?;
            let found_in = outwards(scope).find(|scope| self.0.contains(&join(scope, first)))?;
            (found_in == outer && KEYWORDS.split(' ').all(|keyword| keyword != first))
                .then_some(name)
        };
        // Each try walks the scopes, so only the likely ones are made.
        outwards(scope)
            .filter(is_shared)
            .take(3)
            .find_map(relative)
            .unwrap_or(dotted)
    }
}

/// `line_items` is `lineItems`.
pub(super) fn json_name(field: &str) -> String {
    let mut words = field.split('_');
    words.next().unwrap_or("").to_owned() + &words.map(capitalized).collect::<String>()
}

/// The map `line_items` has entries of the type `LineItemsEntry`.
pub(super) fn entry_name(field: &str) -> String {
    capitalized(&json_name(field)) + "Entry"
}

fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    letters
        .next()
        .map(|first| first.to_ascii_uppercase())
        .into_iter()
        .chain(letters)
        .collect()
}
