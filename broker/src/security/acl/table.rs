//! Every ACL of the cluster, kept so that a check is a few searches and allocates nothing.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Bound;
use std::sync::Arc;

use millrace_proto::stored::metadata::{self as stored, record::Change};

use super::binding::{
    Acl, Entry, Operation, Pattern, PatternType, Permission, ResourceType, WILDCARD,
};
use super::filter::Filter;

const USER: &str = "User:";

/// Each name's entries are sorted, and there is at least one. Images share those that stay.
type Names = BTreeMap<Arc<str>, Arc<Vec<Entry>>>;

/// It is part of the image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    /// By resource type, and then by pattern type.
    names: [[Names; PatternType::EACH.len()]; ResourceType::EACH.len()],
    pub(super) count: usize,
    pub(super) text_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub user: &'a str,
    pub address: IpAddr,
    pub operation: Operation,
    pub kind: ResourceType,
}

/// Of two, the later counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    /// The resource has no ACL, for anyone.
    NoAcl,
    NotAllowed,
    Allowed,
    Denied,
}

impl Acls {
    pub(crate) fn add(&mut self, record: &stored::Acl) {
        let acl = Acl::read(record).expect("the controller checked it");
        self.count += 1;
        self.text_bytes += acl.text_bytes();
        let names = self.names_mut(&acl.pattern);
        let entries = Arc::make_mut(names.entry(acl.pattern.name).or_default());
        let place = entries
            .binary_search(&acl.entry)
            .expect_err("an ACL is new");
        entries.reserve_exact(usize::from(entries.is_empty()));
        entries.insert(place, acl.entry);
    }

    pub(crate) fn remove(&mut self, record: &stored::Acl) {
        let acl = Acl::read(record).expect("the controller checked it");
        self.count -= 1;
        self.text_bytes -= acl.text_bytes();
        let names = self.names_mut(&acl.pattern);
        let entries = Arc::make_mut(names.get_mut(&acl.pattern.name).expect("the ACL exists"));
        let place = entries.binary_search(&acl.entry).expect("the ACL exists");
        entries.remove(place);
        if entries.is_empty() {
            names.remove(&acl.pattern.name);
        }
    }

    /// The records that state them all.
    pub(crate) fn records(&self) -> impl Iterator<Item = Change> {
        (self.matching(Filter::ANY)).map(|acl| Change::Acl(acl.record()))
    }

    pub(super) fn contains(&self, Acl { pattern, entry }: &Acl) -> bool {
        let entries = self.names(pattern.kind, pattern.form).get(&pattern.name);
        entries.is_some_and(|entries| entries.binary_search(entry).is_ok())
    }

    /// In order, so those of one pattern come together.
    pub(crate) fn matching<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = Acl> {
        let patterns = filter.types().flat_map(move |(kind, form)| {
            let names = self.names(kind, form).range::<str, _>(filter.name_range());
            let names = names.filter(move |(name, _)| filter.has_name(form, name));
            names.map(move |(name, entries)| (kind, form, name, entries))
        });
        patterns.flat_map(move |(kind, form, name, entries)| {
            let entries = entries.iter().filter(move |entry| filter.has_entry(entry));
            entries.map(move |entry| Acl {
                pattern: Pattern {
                    kind,
                    form,
                    name: name.clone(),
                },
                entry: entry.clone(),
            })
        })
    }

    pub(super) fn find(&self, question: Question<'_>, name: &str) -> Finding {
        let own = self.names(question.kind, PatternType::Literal).get(name);
        let own = own.map_or(Finding::NoAcl, |entries| question.ask(entries));
        own.max(self.find_for_all_from(question, name))
    }

    /// Whether there is some name for which the answer would be yes.
    pub(super) fn allows_some(&self, question: Question<'_>) -> bool {
        PatternType::EACH.iter().any(|&form| {
            self.names(question.kind, form)
                .iter()
                .any(|(name, entries)| {
                    question.ask(entries) == Finding::Allowed
                        && self.find_for_all_from(question, name) != Finding::Denied
                })
        })
    }

    /// What holds for every name that starts with `start`: the wildcard, and its prefixes.
    fn find_for_all_from(&self, question: Question<'_>, mut start: &str) -> Finding {
        let wildcard = self
            .names(question.kind, PatternType::Literal)
            .get(WILDCARD);
        let mut finding = wildcard.map_or(Finding::NoAcl, |entries| question.ask(entries));
        let prefixes = self.names(question.kind, PatternType::Prefixed);
        // No prefix of `start` lies between it and the nearest name below, so each step shortens it.
        while !start.is_empty() {
            let mut below = prefixes.range::<str, _>((Bound::Unbounded, Bound::Included(start)));
            let Some((nearest, entries)) = below.next_back() else {
                break;
            };
            let pairs = nearest.bytes().zip(start.bytes());
            let mut shared = pairs.take_while(|(a, b)| a == b).count();
            if shared == nearest.len() {
                finding = finding.max(question.ask(entries));
                shared -= 1;
            }
            start = &start[..start.floor_char_boundary(shared)];
        }
        finding
    }

    fn names(&self, kind: ResourceType, form: PatternType) -> &Names {
        let (row, column) = place(kind, form);
        &self.names[row][column]
    }

    fn names_mut(&mut self, pattern: &Pattern) -> &mut Names {
        let (row, column) = place(pattern.kind, pattern.form);
        &mut self.names[row][column]
    }
}

fn place(kind: ResourceType, form: PatternType) -> (usize, usize) {
    (
        kind as usize - ResourceType::EACH[0] as usize,
        form as usize - PatternType::EACH[0] as usize,
    )
}

impl Question<'_> {
    fn ask(self, entries: &[Entry]) -> Finding {
        let own = of_user(entries, self.user).chain(of_user(entries, WILDCARD));
        let fitting = own.filter(|e| e.covers(self.operation) && e.host.has(self.address));
        let findings = fitting.map(|entry| match entry.permission {
            Permission::Allow => Finding::Allowed,
            Permission::Deny => Finding::Denied,
        });
        findings.max().unwrap_or(Finding::NotAllowed)
    }
}

fn of_user<'a>(entries: &'a [Entry], user: &'a str) -> impl Iterator<Item = &'a Entry> {
    let order = move |entry: &Entry| match entry.principal.strip_prefix(USER) {
        Some(name) => name.cmp(user),
        None => (*entry.principal).cmp(USER),
    };
    let first = entries.partition_point(|entry| order(entry) == Ordering::Less);
    (entries[first..].iter()).take_while(move |entry| order(entry) == Ordering::Equal)
}
