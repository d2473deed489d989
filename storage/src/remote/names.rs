//! The names of a store's objects.
//!
//! A topic's name has no character that a path or a URL would take for its own.

use millrace_proto::stored::remote::Segment;
use millrace_proto::{ClusterId, LogIndex, Term, TopicId};

/// The object by which a cluster knows its store.
pub fn mark_name(cluster: ClusterId) -> String {
    format!("=clusters/{}", cluster.0.simple())
}

/// A cluster that has described a topic. Only the greatest changes the topic's objects. It is all
/// in a folder's name, which no damage to an object can make uncertain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// Counts the restores.
    pub generation: u32,
    pub cluster: ClusterId,
}

impl Owner {
    pub fn parse(name: &str) -> Option<Self> {
        let (generation, cluster) = name.split_once('-')?;
        let owner = Self {
            generation: generation.parse().ok().filter(|&count| count < u32::MAX)?,
            cluster: ClusterId(cluster.parse().ok()?),
        };
        (owner.name() == name).then_some(owner)
    }

    fn name(self) -> String {
        format!("{}-{}", self.generation, self.cluster.0.simple())
    }
}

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

    pub fn owners(&self) -> String {
        format!("{}/owners", self.0)
    }

    pub fn owner(&self, owner: Owner) -> String {
        format!("{}/{}", self.owners(), owner.name())
    }

    pub fn description(&self, owner: Owner) -> String {
        format!("{}/description", self.owner(owner))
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
    Segment {
        base: i64,
        term: Term,
        nonce: u64,
    },
    Manifest {
        term: Term,
        applied: LogIndex,
        nonce: u64,
    },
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
            ["manifest", term, applied, nonce] => Self::Manifest {
                term: Term(term.parse().ok()?),
                applied: LogIndex(applied.parse().ok()?),
                nonce: u64::from_str_radix(nonce, 16).ok()?,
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
            Self::Manifest {
                term,
                applied,
                nonce,
            } => format!("manifest-{term}-{applied}-{nonce:016x}"),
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
        for entry in [
            segment,
            Entry::Manifest {
                term,
                applied,
                nonce,
            },
        ] {
            assert_eq!(Entry::parse(&entry.name()), Some(entry));
        }
        for foreign in [
            "",
            "notes",
            "17-3-ab",
            "manifest-03-9-00000000000000ab",
            "manifest-3-9-copy",
        ] {
            assert_eq!(Entry::parse(foreign), None);
        }
    }
}
