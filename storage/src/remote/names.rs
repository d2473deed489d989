//! The names of a store's objects.
//!
//! A topic's name has no character that a path or a URL would take for its own.

use millrace_proto::stored::remote::Segment;
use millrace_proto::{LogIndex, Term, TopicId};

/// `NAME/ID`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicFolder(String);

impl TopicFolder {
    pub fn new(name: &str, id: TopicId) -> Self {
        Self(format!("{name}/{}", id.0.simple()))
    }

    /// The topic that a folder under a name belongs to.
    pub fn id_in(folder: &str) -> Option<TopicId> {
        let id = folder.parse().map(TopicId).ok();
        id.filter(|id| id.0.simple().to_string() == folder)
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn description_folder(&self) -> String {
        format!("{}/topic", self.0)
    }

    pub fn description(&self) -> String {
        format!("{}/topic/description", self.0)
    }

    pub fn partition(&self, index: i32) -> PartitionFolder {
        PartitionFolder(format!("{}/{index}", self.0))
    }
}

/// It holds nothing but folders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionFolder(String);

/// A folder in a partition's. Of two manifests, the greater is newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    Segment { base: i64, term: Term, nonce: u64 },
    Manifest { term: Term, applied: LogIndex },
}

impl Entry {
    pub fn of(segment: &Segment) -> Self {
        Self::Segment {
            base: segment.base_offset,
            term: Term(segment.term),
            nonce: segment.nonce,
        }
    }

    /// None for a name that no leader has made.
    pub fn parse(name: &str) -> Option<Self> {
        let entry = match Vec::from_iter(name.split('-'))[..] {
            ["manifest", term, applied] => Self::Manifest {
                term: Term(term.parse().ok()?),
                applied: LogIndex(applied.parse().ok()?),
            },
            [base, term, nonce] => Self::Segment {
                base: base.parse().ok()?,
                term: Term(term.parse().ok()?),
                nonce: u64::from_str_radix(nonce, 16).ok()?,
            },
            _ => return None,
        };
        (entry.name() == name && entry.term().0 <= Term::MAX.0 / 2).then_some(entry)
    }

    fn name(self) -> String {
        match self {
            Self::Segment { base, term, nonce } => format!("{base:020}-{term}-{nonce:016x}"),
            Self::Manifest { term, applied } => format!("manifest-{term}-{applied}"),
        }
    }

    /// That of the leader that wrote it.
    pub fn term(self) -> Term {
        let (Self::Segment { term, .. } | Self::Manifest { term, .. }) = self;
        term
    }
}

impl PartitionFolder {
    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn folder(&self, entry: Entry) -> String {
        format!("{}/{}", self.0, entry.name())
    }

    /// A segment's index, or a manifest itself.
    pub fn record(&self, entry: Entry) -> String {
        match entry {
            Entry::Segment { .. } => format!("{}/index", self.folder(entry)),
            Entry::Manifest { .. } => format!("{}/manifest", self.folder(entry)),
        }
    }

    pub fn part(&self, segment: Entry, number: u32) -> String {
        format!("{}/{number:06}.log", self.folder(segment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_back_only_as_they_are_written() {
        let topic = TopicFolder::new("a.b", TopicId(uuid::Uuid::from_u128(255)));
        let (base, term, nonce) = (17, Term(3), 0xab);
        let segment = Entry::Segment { base, term, nonce };
        assert_eq!(
            topic.partition(2).part(segment, 1),
            "a.b/000000000000000000000000000000ff/2/00000000000000000017-3-00000000000000ab/000001.log"
        );
        let applied = LogIndex(9);
        for entry in [segment, Entry::Manifest { term, applied }] {
            assert_eq!(Entry::parse(&entry.name()), Some(entry));
        }
        for foreign in ["", "notes", "17-3-ab", "manifest-03-9", "manifest-3-9-copy"] {
            assert_eq!(Entry::parse(foreign), None);
        }
    }
}
