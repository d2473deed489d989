//! Subscriptions by regular expression, which must match a topic's whole name.
//!
//! A scan matches one expression against every topic, in steps of bounded work. A heartbeat starts
//! it and takes the first step, which is the only one unless there are hundreds of topics. As in
//! Kafka, it finds only topics that the member whose heartbeat came last may describe.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use millrace_proto::Instant;
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ast::{self, Ast, Flag};

use super::members::names_bytes;
use super::messages::Refusal;
use super::record::{Matches, Part, Subscription};
use super::{Context, Group};
use crate::group::limits::{
    MAX_COMPILED_PATTERN_BYTES, MAX_PATTERN_BYTES, MAX_PATTERNS, RESCAN_PAUSE, SCAN_PAUSE,
};
use crate::group::messages::{Text, Viewer};

/// The work of a step is at worst the compiled size times the bytes of the names. These are the
/// sizes that are tried, each with the bytes that a step then reads.
const STEPS: [(usize, usize); 2] = [(16 << 10, 4096), (MAX_COMPILED_PATTERN_BYTES, 128)];

#[derive(Debug)]
pub struct Pattern {
    pub matches: Arc<Matches>,
    /// What the matches count for.
    pub bytes: usize,
    /// The version of the topics when its last scan started, and the time when that ended.
    scanned: Option<(u64, Instant)>,
    /// What the topics that it had no room for would count for.
    lacks_bytes: Option<usize>,
}

#[derive(Debug)]
pub struct Scan {
    pattern: Text,
    /// `None` if the expression came from the log, and this release cannot compile it.
    matcher: Option<Matcher>,
    viewer: Viewer,
    topics_version: u64,
    /// Where the next step starts. The topic need not exist.
    next: Text,
    found: BTreeSet<Text>,
    pub step_at: Instant,
}

#[derive(Debug)]
struct Matcher {
    regex: Regex,
    step_bytes: usize,
}

impl Pattern {
    pub fn restore(matches: Arc<Matches>) -> Self {
        Self {
            bytes: names_bytes(&matches.topics),
            matches,
            scanned: None,
            lacks_bytes: None,
        }
    }
}

impl Group {
    pub(super) fn matches(&self, pattern: &str) -> Option<&BTreeSet<Text>> {
        Some(&self.patterns.get(pattern)?.matches.topics)
    }

    /// Whether a member may go from the `old` subscription to the `new`.
    pub(super) fn check_pattern(
        &self,
        old: Option<&Subscription>,
        new: &Subscription,
    ) -> Result<(), Refusal> {
        let patterned = &self.members.patterned;
        if new.pattern.is_empty() || patterned.of(new) > 0 {
            return Ok(());
        }
        if self.members.patterns.of(&new.pattern) == 0 {
            Matcher::new(&new.pattern).map_err(|fault| {
                let message = format!("The regular expression cannot be used: {fault}.");
                Refusal::new(ResponseError::InvalidRegularExpression, message)
            })?;
        }
        let frees_one = old.is_some_and(|old| patterned.of(old) == 1);
        if patterned.keys().len() - usize::from(frees_one) >= MAX_PATTERNS {
            let message = format!(
                "A group has at most {MAX_PATTERNS} different subscriptions with a regular expression."
            );
            return Err(Refusal::new(ResponseError::GroupMaxSizeReached, message));
        }
        Ok(())
    }

    pub(super) fn drop_unused_patterns(&mut self) {
        let is_unused = |pattern: &Text| self.members.patterns.of(pattern) == 0;
        self.scan.take_if(|scan| is_unused(&scan.pattern));
        self.viewers.retain(|pattern, _| !is_unused(pattern));
        let unused = self.patterns.extract_if(.., |text, _| is_unused(text));
        for (pattern, _) in Vec::from_iter(unused) {
            self.write(Part::Matches(pattern, None));
        }
    }

    /// Takes a step of a scan, if one is due. Returns whether an expression's topics have changed.
    pub(super) fn match_patterns(&mut self, cx: &Context<'_>) -> bool {
        if self.scan.is_none() {
            self.scan = self.next_scan(cx);
        }
        let Some(mut scan) = self.scan.take_if(|scan| scan.step_at <= cx.now.instant) else {
            return false;
        };
        if scan.step(cx) {
            return self.finish_scan(cx, scan);
        }
        self.scan = Some(scan);
        false
    }

    /// For the expression that has waited longest.
    fn next_scan(&self, cx: &Context<'_>) -> Option<Scan> {
        let heard = self.members.patterns.keys();
        let heard = heard.filter(|pattern| self.viewers.contains_key(*pattern));
        let due = heard.filter_map(|pattern| {
            let known = self.patterns.get(pattern);
            let lacking = known.and_then(|known| known.lacks_bytes);
            let has_gained_room = lacking.is_some_and(|bytes| self.has_room(cx, bytes));
            match known.and_then(|known| known.scanned) {
                None => Some((None, pattern)),
                Some((version, _)) if version == cx.topics_version && !has_gained_room => None,
                Some((_, at)) => {
                    (at + RESCAN_PAUSE <= cx.now.instant).then_some((Some(at), pattern))
                }
            }
        });
        let (_, pattern) = due.min()?;
        Some(Scan {
            pattern: pattern.clone(),
            matcher: Matcher::new(pattern).ok(),
            viewer: self.viewers[pattern].clone(),
            topics_version: cx.topics_version,
            next: Text::default(),
            found: BTreeSet::new(),
            step_at: cx.now.instant,
        })
    }

    fn finish_scan(&mut self, cx: &Context<'_>, scan: Scan) -> bool {
        let (text, mut topics) = (scan.pattern, scan.found);
        let old = self.patterns.get(&text);
        let old_bytes = old.map_or(0, |old| old.bytes);
        let old = old.map(|old| old.matches.clone());
        let growth = names_bytes(&topics).saturating_sub(old_bytes);
        let lacks_bytes = (!self.has_room(cx, growth)).then_some(growth);
        if lacks_bytes.is_some() {
            tracing::warn!(
                group = ?self.id,
                pattern = ?text,
                topics = topics.len(),
                "a regular expression gets no more topics: the group's subscriptions are too large"
            );
            topics.retain(|topic| old.as_ref().is_some_and(|old| old.topics.contains(topic)));
        }
        let has_changed = (old.as_ref()).map_or(!topics.is_empty(), |old| old.topics != topics);
        let matches = old.filter(|_| !has_changed).unwrap_or_else(|| {
            let found_at = cx.now.wall;
            let matches = Arc::new(Matches { topics, found_at });
            self.write(Part::Matches(text.clone(), Some(matches.clone())));
            matches
        });
        let pattern = Pattern {
            scanned: Some((scan.topics_version, cx.now.instant)),
            lacks_bytes,
            ..Pattern::restore(matches)
        };
        self.patterns.insert(text, pattern);
        has_changed
    }
}

impl Scan {
    /// Returns whether it has seen every topic.
    fn step(&mut self, cx: &Context<'_>) -> bool {
        let Some(matcher) = &self.matcher else {
            return true;
        };
        let (first, mut bytes) = (self.next.clone(), 0);
        for name in cx.topics.names_from(&first) {
            if bytes >= matcher.step_bytes {
                (self.next, self.step_at) = (name.into(), cx.now.instant + SCAN_PAUSE);
                return false;
            }
            bytes += name.len();
            if matcher.regex.is_match(name.as_bytes()) && cx.topics.is_seen_by(&self.viewer, name) {
                self.found.insert(name.into());
            }
        }
        true
    }
}

impl Matcher {
    fn new(pattern: &str) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        let pattern = unquote(pattern);
        // Names are ASCII, where a class such as `\w` is far smaller.
        let is_unicode = !pattern.is_ascii() || pattern.contains(r"\p") || pattern.contains(r"\P");
        // Folding the case of a Unicode class walks its code points, before any size limit applies.
        if turns_on(&pattern, Flag::CaseInsensitive)
            && (is_unicode || turns_on(&pattern, Flag::Unicode))
        {
            return Err("it ignores case and also has Unicode characters or classes".to_owned());
        }
        let build = |pattern: &str, size_limit| {
            let mut builder = RegexBuilder::new(pattern);
            builder.unicode(is_unicode).size_limit(size_limit).build()
        };
        // Alone too, or `a)(b` would pass between the brackets.
        let whole = format!("^(?:{pattern})$");
        for (size_limit, step_bytes) in STEPS {
            match build(&pattern, size_limit).and_then(|_| build(&whole, size_limit)) {
                Ok(regex) => return Ok(Self { regex, step_bytes }),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    // The lines before the last repeat the expression.
                    let text = error.to_string();
                    let cause = text.lines().last().unwrap_or_default();
                    return Err(cause.trim_start_matches("error: ").to_owned());
                }
            }
        }
        Err(format!(
            "it compiles to more than {MAX_COMPILED_PATTERN_BYTES} bytes"
        ))
    }
}

/// Whether any part of the expression does. One that does not parse does not.
fn turns_on(pattern: &str, flag: Flag) -> bool {
    struct Search(Flag);

    impl ast::Visitor for Search {
        type Output = ();
        /// It is found.
        type Err = ();

        fn visit_pre(&mut self, ast: &Ast) -> Result<(), ()> {
            let flags = match ast {
                Ast::Flags(set) => Some(&set.flags),
                Ast::Group(group) => group.flags(),
                _ => None,
            };
            match flags.and_then(|flags| flags.flag_state(self.0)) {
                Some(true) => Err(()),
                _ => Ok(()),
            }
        }

        fn finish(self) -> Result<(), ()> {
            Ok(())
        }
    }

    let parsed = ast::parse::Parser::new().parse(pattern);
    parsed.is_ok_and(|ast| ast::visit(&ast, Search(flag)).is_err())
}

/// Spells out `\Q...\E`, which RE2 has and Java's `Pattern.quote` writes.
fn unquote(mut pattern: &str) -> String {
    let mut out = String::new();
    while let Some((before, escaped)) = pattern.split_once('\\') {
        out.push_str(before);
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out.push_str(&regex::escape(literal));
            pattern = rest;
        } else {
            let (one, rest) = escaped.split_at(escaped.ceil_char_boundary(1));
            out.extend(["\\", one]);
            pattern = rest;
        }
    }
    out + pattern
}
