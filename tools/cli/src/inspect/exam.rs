//! Reading one log from end to end, and what comes of that.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use millrace_proto::{Offset, Term};
use millrace_shard::replicas::audit::{Audit, Findings};
use millrace_storage::offline::{Draft, Fault, Part, Piece, Place};
use serde::Serialize;

use super::node::Node;
use crate::progress::Progress;

pub struct Exam {
    pub findings: Findings,
    pub faults: Vec<Fault>,
    pub bad_indexes: Vec<Fault>,
    pub damaged_parts: BTreeSet<Part>,
    /// The whole ones that are stored, without markers.
    pub records: u64,
    pub bytes: u64,
    /// The other nodes that have a replica, or are getting one.
    pub peers: BTreeSet<i32>,
}

impl Exam {
    pub async fn of(node: &Node, draft: &Draft) -> Result<Self> {
        let log = &draft.log;
        let start = Place {
            index: log.first_index,
            offset: log.start_offset,
        };
        let term = log.terms.first().map_or(Term(1), |first| first.term);
        let mut audit = Audit::new(&log.applied, start, term);
        let (mut faults, mut bad_indexes, mut damaged_parts) =
            (Vec::new(), Vec::new(), BTreeSet::new());
        let (mut records, mut bytes) = (0, 0);
        let mut progress = Progress::new();
        for part in draft.parts() {
            let segment = draft.segment(part);
            if let Some(segment) = &segment {
                let name = node.topic_name(log.id);
                progress.show(&format!(
                    "reading {name}-{} from offset {}",
                    log.id.index, segment.base_offset
                ));
            }
            let mut pieces = node.directory.pieces(draft, part).await?;
            while let Some(piece) = pieces.next().await? {
                audit.take(&piece);
                if let Piece::Whole(stored, _) = &piece
                    && let Some(placed) = stored.placed()
                {
                    bytes += placed.batch.size() as u64;
                    records +=
                        u64::from(!placed.batch.is_control()) * placed.batch.record_count() as u64;
                }
            }
            match pieces.faults.is_empty() {
                true => bad_indexes.extend(node.directory.check_index(draft, part).await?),
                false => _ = damaged_parts.insert(part),
            }
            faults.append(&mut pieces.faults);
        }
        let findings = audit.finish(draft.is_open_ended);
        let placed = node.placement(log.id).into_iter().flat_map(|p| p.hosted());
        let nodes = placed
            .chain(findings.members.iter().copied())
            .map(|replica| replica.node().0);
        Ok(Self {
            peers: nodes.filter(|id| *id != node.id().0).collect(),
            findings,
            faults,
            bad_indexes,
            damaged_parts,
            records,
            bytes,
        })
    }

    pub fn is_whole(&self) -> bool {
        self.faults.is_empty() && !self.findings.has_holes
    }

    pub fn lost(&self) -> Vec<Offsets> {
        self.findings.lost.iter().map(Offsets::from).collect()
    }
}

/// From `first` to `last`, and both of those.
#[derive(Clone, Copy, Serialize)]
pub struct Offsets {
    pub first: i64,
    pub last: i64,
}

impl From<&Range<Offset>> for Offsets {
    fn from(range: &Range<Offset>) -> Self {
        Self {
            first: range.start.0,
            last: range.end.0 - 1,
        }
    }
}

/// "offset 4", "offsets 4, 7 to 9".
pub fn describe(lost: &[Offsets]) -> String {
    let each = lost
        .iter()
        .map(|&Offsets { first, last }| match first == last {
            true => first.to_string(),
            false => format!("{first} to {last}"),
        });
    let is_one = matches!(lost, [only] if only.first == only.last);
    let noun = if is_one { "offset" } else { "offsets" };
    format!("{noun} {}", Vec::from_iter(each).join(", "))
}

/// A fault, with its file as seen from the data directory.
#[derive(Serialize)]
pub struct Problem {
    pub file: String,
    pub byte: Option<u64>,
    pub detail: String,
}

impl Problem {
    pub fn new(root: &Path, fault: &Fault) -> Self {
        Self {
            file: relative(root, &fault.path),
            byte: fault.byte,
            detail: fault.detail.clone(),
        }
    }

    pub fn all(root: &Path, faults: &[Fault]) -> Vec<Self> {
        faults.iter().map(|fault| Self::new(root, fault)).collect()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.byte.map(|byte| format!(", byte {byte}"));
        write!(
            f,
            "{}{}: {}",
            self.file,
            place.unwrap_or_default(),
            self.detail
        )
    }
}

pub fn relative(root: &Path, path: &Path) -> String {
    path.strip_prefix(root)
        .unwrap_or(path)
        .display()
        .to_string()
}
