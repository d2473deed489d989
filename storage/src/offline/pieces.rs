//! A log's entries in order, each from wherever it is whole, and the holes between them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use millrace_proto::stored::storage as pb;
use millrace_proto::{Entry, Gap, LogIndex, Payload, Term};

use super::scan::Scan;
use super::{Directory, Draft, Fault, Hole, Piece, Place, Source};
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::frame::{FrameError, Stored};
use crate::index;
use crate::segment::{self, Segment};

/// A run of a log's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// By its place among the log's segments.
    Segment(usize),
    /// All that follows them.
    Tail,
}

/// A frame that is not in one of the log's segments, or not only there.
pub(super) struct Spare {
    from: Place,
    to: Place,
    term: Term,
    source: Source,
    /// None if it is to be read again.
    stored: Option<Stored>,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It may be another log's, and counts only between two entries of this one.
    Suspect,
    /// It counts where it fits.
    Filed,
    Trusted,
}

/// By their last indexes. None is older than what compaction has made of it: that would bring back
/// records whose tombstones or abort markers are gone.
#[derive(Default)]
pub(super) struct Spares(BTreeMap<LogIndex, Spare>);

impl Spare {
    fn new(stored: Stored, source: Source, standing: Standing) -> Self {
        Self {
            from: Place::of(&stored),
            to: Place::after(&stored),
            term: stored.entry.term,
            source,
            stored: Some(stored).filter(|_| standing != Standing::Filed),
            standing,
        }
    }

    pub fn suspect(stored: Stored) -> Self {
        Self::new(stored, Source::Journal, Standing::Suspect)
    }

    /// A gap is small, and is kept at hand.
    pub fn filed(stored: Stored, number: u64, byte: u64) -> Self {
        let gap = Some(stored.clone()).filter(|stored| stored.entry.is_gap());
        Self {
            stored: gap,
            ..Self::new(stored, Source::Segment { number, byte }, Standing::Filed)
        }
    }
}

impl Spares {
    pub fn trust(&mut self, stored: Stored, source: Source) {
        let index = stored.entry.index;
        (self.0).insert(index, Spare::new(stored, source, Standing::Trusted));
    }

    /// Files must come last, and in the order in which they were made.
    pub fn offer(&mut self, spare: Spare) {
        let last = spare.to.index - 1;
        let is_better = |old: &Spare| spare.standing == Standing::Filed && old.term <= spare.term;
        if (self.0.get(&last)).is_none_or(|old| old.standing == Standing::Suspect || is_better(old))
        {
            self.forget(spare.from.index..=last);
            self.0.insert(last, spare);
        }
    }

    pub fn forget(&mut self, indexes: RangeInclusive<LogIndex>) {
        if !indexes.is_empty() {
            self.0.extract_if(indexes, |_, _| true).for_each(drop);
        }
    }
}

impl Draft {
    pub fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        ((0..self.log.segments.len()).map(Part::Segment)).chain([Part::Tail])
    }

    pub fn segment(&self, part: Part) -> Option<pb::Segment> {
        self.segment_of(part).map(Into::into)
    }

    pub(super) fn segment_of(&self, part: Part) -> Option<&Segment> {
        match part {
            Part::Segment(place) => self.log.segments.get(place),
            Part::Tail => None,
        }
    }

    pub(super) fn start_of(&self, part: Part) -> Place {
        let log = &self.log;
        let (index, offset) = match (self.segment_of(part), log.segments.last()) {
            (Some(segment), _) => (segment.first_index, segment.base_offset),
            (None, Some(newest)) => (newest.last_index + 1, newest.next_offset),
            (None, None) => (log.first_index, log.start_offset),
        };
        Place { index, offset }
    }

    /// Whether an entry can be of this term, after one of the term `before`.
    fn admits(&self, index: LogIndex, term: Term, before: Term) -> bool {
        (self.log.term_at(index)).map_or(term >= before, |known| term == known)
    }
}

/// Reads one part of a log.
pub struct Pieces<'a, D: Disk> {
    directory: &'a Directory<D>,
    draft: &'a Draft,
    at: Place,
    /// Of the entry before `at`.
    term: Term,
    /// None for the tail, which goes as far as there is anything.
    end: Option<Place>,
    scan: Option<(u64, Scan<D::File>)>,
    /// The part's own next frame. Spares fill what lies before it.
    ahead: Option<(Stored, Source)>,
    is_drained: bool,
    spare_file: Option<(u64, Scan<D::File>)>,
    /// What has been found wrong with the segment's file so far.
    pub faults: Vec<Fault>,
}

impl<D: Disk> Directory<D> {
    pub async fn pieces<'a>(&'a self, draft: &'a Draft, part: Part) -> Result<Pieces<'a, D>> {
        let (at, segment) = (draft.start_of(part), draft.segment_of(part));
        let before = draft.log.terms.iter().rfind(|start| start.index < at.index);
        let mut pieces = Pieces {
            directory: self,
            draft,
            at,
            term: before.map_or(Term(1), |start| start.term),
            end: segment.map(|segment| Place {
                index: segment.last_index + 1,
                offset: segment.next_offset,
            }),
            scan: None,
            ahead: None,
            is_drained: false,
            spare_file: None,
            faults: Vec::new(),
        };
        let (id, Some(segment)) = (draft.log.id, segment) else {
            return Ok(pieces);
        };
        match self.scan(id, segment.number).await {
            Ok(mut scan) => {
                scan.end_byte = scan.end_byte.min(segment.durable_bytes);
                let header = scan.read(0, segment::HEADER_BYTES).await?;
                if segment::check_header(&header, id, segment.number, &scan.path).is_err() {
                    pieces.faults.push(Fault {
                        path: scan.path.clone(),
                        byte: Some(0),
                        detail: "its header is wrong".into(),
                    });
                }
                pieces.scan = Some((segment.number, scan));
            }
            Err(error) => {
                pieces.faults.push(Fault::of(error)?);
                pieces.is_drained = true;
            }
        }
        Ok(pieces)
    }

    /// What is wrong with the part's index file, if it needs one. A node makes that again.
    pub async fn check_index(&self, draft: &Draft, part: Part) -> Result<Option<Fault>> {
        let Some(segment) = draft.segment_of(part).filter(|s| s.points.is_empty()) else {
            return Ok(None);
        };
        match index::read(&self.disk, &self.layout, draft.log.id, segment).await {
            Ok(_) => Ok(None),
            Err(StorageError::Version { path, .. }) => {
                Fault::of(StorageError::damaged(&path, "its version is wrong")).map(Some)
            }
            Err(error) => Fault::of(error).map(Some),
        }
    }
}

/// Whether entries from `from` to `to` can lie between `at` and `bound`.
fn lies_between((from, to): (Place, Place), at: Place, bound: Option<Place>) -> bool {
    let precedes = |a: Place, b: Place| a == b || (a.index < b.index && a.offset <= b.offset);
    precedes(at, from) && bound.is_none_or(|bound| precedes(to, bound))
}

impl<'a, D: Disk> Pieces<'a, D> {
    pub async fn next(&mut self) -> Result<Option<Piece>> {
        if self.end == Some(self.at) {
            return Ok(None);
        }
        if self.ahead.is_none() && !self.is_drained {
            self.ahead = self.find_own().await?;
            self.is_drained = self.ahead.is_none();
        }
        let bound = self.ahead.as_ref().map(|(s, _)| Place::of(s)).or(self.end);
        let piece = if bound == Some(self.at) {
            (self.ahead.take()).map(|(stored, source)| Piece::Whole(stored, source))
        } else {
            match self.find_spare(bound) {
                Some((spare, (from, to))) if from == self.at => {
                    Some(Piece::Whole(self.load(spare, to).await?, spare.source))
                }
                Some((_, (from, _))) => Some(self.hole(from)),
                None => bound.or_else(|| self.past_reach()).map(|to| self.hole(to)),
            }
        };
        (self.at, self.term) = match &piece {
            Some(Piece::Whole(stored, _)) => (Place::after(stored), stored.entry.term),
            Some(Piece::Lost(hole)) => (hole.to, hole.term),
            None => return Ok(None),
        };
        Ok(piece)
    }

    fn indexes(&self) -> RangeInclusive<LogIndex> {
        self.at.index..=self.end.map_or(LogIndex(u64::MAX), |end| end.index - 1)
    }

    async fn find_own(&mut self) -> Result<Option<(Stored, Source)>> {
        let (draft, at, end, term, indexes) =
            (self.draft, self.at, self.end, self.term, self.indexes());
        let fits = |stored: &Stored| {
            lies_between((Place::of(stored), Place::after(stored)), at, end)
                && draft.admits(stored.entry.index, stored.entry.term, term)
        };
        let Some((number, scan)) = &mut self.scan else {
            let spares = draft.spares.0.range(indexes).map(|(_, spare)| spare);
            let mut trusted = spares.filter(|spare| spare.standing == Standing::Trusted);
            return Ok(
                trusted.find_map(|spare| Some((spare.stored.clone().filter(fits)?, spare.source)))
            );
        };
        let (from, found) = (scan.byte, scan.next(indexes, fits).await?);
        let skipped = scan.skipped.take();
        if skipped.is_some()
            || found
                .as_ref()
                .is_none_or(|(_, stored)| Place::of(stored) != at)
        {
            let (byte, why) = skipped.unwrap_or((from, FrameError::Sequence));
            self.faults.push(Fault {
                path: scan.path.clone(),
                byte: Some(byte),
                detail: why.to_string(),
            });
        }
        let number = *number;
        Ok(found.map(|(byte, stored)| (stored, Source::Segment { number, byte })))
    }

    /// The first spare that fits before `bound`, and the entries that it is wanted for.
    fn find_spare(&self, bound: Option<Place>) -> Option<(&'a Spare, (Place, Place))> {
        let (draft, at) = (self.draft, self.at);
        let later = draft.spares.0.range(at.index..).map(|(_, spare)| spare);
        let near = later.take_while(|s| bound.is_none_or(|bound| s.from.index < bound.index));
        // Only a gap has several entries, and so can reach over either end.
        let mut runs = near.map(|spare| {
            let from = Some(at).filter(|at| spare.from.index < at.index);
            let to = bound.filter(|bound| bound.index < spare.to.index);
            (spare, (from.unwrap_or(spare.from), to.unwrap_or(spare.to)))
        });
        runs.find(|(spare, run)| {
            lies_between(*run, at, bound)
                && draft.admits(run.0.index, spare.term, self.term)
                && (bound.is_some() || spare.standing > Standing::Suspect)
        })
    }

    async fn load(&mut self, spare: &Spare, to: Place) -> Result<Stored> {
        let (number, byte) = match (&spare.stored, spare.source) {
            (Some(stored), _) if !stored.entry.is_gap() => return Ok(stored.clone()),
            (None, Source::Segment { number, byte }) => (number, byte),
            _ => return Ok(gap(self.at, to, spare.term)),
        };
        let open = self.spare_file.take().filter(|(open, _)| *open == number);
        let mut scan = match open {
            Some((_, scan)) => scan,
            None => self.directory.scan(self.draft.log.id, number).await?,
        };
        let read = scan.frame_at(byte).await?;
        let stored =
            read.map_err(|_| StorageError::damaged(&scan.path, "it reads differently each time"))?;
        self.spare_file = Some((number, scan));
        Ok(stored)
    }

    /// The end of what the log is known to have had after `at`.
    fn past_reach(&self) -> Option<Place> {
        let reach = self.draft.reach.max(self.at);
        let index = reach.index.max(self.at.index + 1);
        (reach != self.at).then_some(Place { index, ..reach })
    }

    /// Up to `to`, or to where the next term starts.
    fn hole(&self, to: Place) -> Piece {
        let (log, from) = (&self.draft.log, self.at);
        let next = log.terms.iter().find(|start| start.index > from.index);
        let next = next.filter(|start| start.index < to.index);
        Piece::Lost(Hole {
            from,
            to: next.map_or(to, |start| Place {
                index: start.index,
                offset: start.offset,
            }),
            term: log.term_at(from.index).unwrap_or(self.term),
        })
    }
}

/// The entry that stands for those from `from` to `to`.
pub fn gap(from: Place, to: Place, term: Term) -> Stored {
    let payload = Payload::Gap(Gap {
        entries: to.index.0 - from.index.0,
        end: to.offset,
    });
    Stored {
        offset: from.offset,
        entry: Entry {
            index: to.index - 1,
            term,
            payload,
        },
    }
}
