//! `patternProperties`: which names a pattern is for, and how two objects' patterns compare.

use regex::{Regex, RegexBuilder};

use super::compare::Inclusion;
use super::{Id, Object};
use crate::limits::MAX_NAME_BYTES;
use crate::walk::Comparison;

/// The rooms in which a pattern is compiled, until one is enough. A match may visit all of its room
/// for each byte of a name, and is charged a step for each KiB of that.
const ROOMS_KIB: [usize; 3] = [4, 32, 256];
/// The steps that compiling a pattern counts as.
const COMPILE_STEPS: usize = 10_000;

pub(super) struct Pattern {
    regex: Regex,
    steps_per_byte: usize,
}

impl Pattern {
    fn compile(text: &str) -> Option<Pattern> {
        let mut builder = RegexBuilder::new(&with_ascii_classes(text));
        ROOMS_KIB.into_iter().find_map(|kib| {
            let regex = builder
                .size_limit(kib << 10)
                .dfa_size_limit(kib << 10)
                .build();
            Some(Pattern {
                regex: regex.ok()?,
                steps_per_byte: kib,
            })
        })
    }
}

impl<'a> Inclusion<'a> {
    /// It is unknown for a pattern that is too large, or needs backtracking, whose time has no bound.
    pub fn matches(&mut self, pattern: &'a str, name: &str) -> Option<bool> {
        if !self.spend(1) || pattern.len().max(name.len()) > MAX_NAME_BYTES {
            return None;
        }
        if !self.patterns.contains_key(pattern) && self.spend(COMPILE_STEPS) {
            self.patterns.insert(pattern, Pattern::compile(pattern));
        }
        let steps = self.patterns.get(pattern)?.as_ref()?.steps_per_byte * (1 + name.len());
        let is_allowed = self.spend(steps);
        let compiled = self.patterns[pattern].as_ref().filter(|_| is_allowed)?;
        Some(compiled.regex.is_match(name))
    }

    pub fn compare_patterns(&mut self, reader: &'a Object, writer: &'a Object) {
        for (pattern, &read) in &reader.patterns {
            self.at("/patternProperties/", pattern, |this| {
                match writer.patterns.get(pattern) {
                    Some(&written) => this.compare(read, written),
                    None => this.pattern_added(pattern, read, reader, writer),
                }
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

    /// A pattern also holds for the names that are listed, or that other patterns match.
    fn pattern_added(&mut self, pattern: &'a str, read: Id, reader: &Object, writer: &Object) {
        self.compare(read, writer.additional);
        for (name, &written) in &writer.properties {
            if !self.spend(1 + name.len() / 64) {
                return;
            }
            // One that the reader does not list is checked as removed.
            if reader.properties.contains_key(name) && self.matches(pattern, name) != Some(false) {
                self.compare(read, written);
            }
        }
        for (other, &written) in &writer.patterns {
            if !self.spend(1 + (pattern.len() + other.len()) / 64) {
                return;
            }
            let (one, other) = (fixed_start(pattern), fixed_start(other));
            if one.starts_with(other) || other.starts_with(one) {
                self.compare(read, written);
            }
        }
    }
}

/// What every name that `pattern` matches starts with, as far as that is plain to see.
fn fixed_start(pattern: &str) -> &str {
    let Some(rest) = pattern.strip_prefix('^').filter(|rest| !rest.contains('|')) else {
        return "";
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-:/@".contains(c);
    let end = rest.find(|c| !is_plain(c)).unwrap_or(rest.len());
    let is_last_optional = rest[end..].starts_with(['?', '*', '{']);
    &rest[..end.saturating_sub(is_last_optional.into())]
}

/// In JSON Schema's patterns, words and digits are ASCII. In the crate's they are Unicode.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(next) = chars.next() {
        match (next == '\\').then(|| chars.next()).flatten() {
            Some('w') => out.push_str("[[:word:]]"),
            Some('W') => out.push_str("[[:^word:]]"),
            Some('d') => out.push_str("[0-9]"),
            Some('D') => out.push_str("[^0-9]"),
            Some('b') => out.push_str(r"(?-u:\b)"),
            Some('B') => out.push_str(r"(?-u:\B)"),
            escaped => out.extend([next].into_iter().chain(escaped)),
        }
    }
    out
}
