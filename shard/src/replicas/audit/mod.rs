//! What a stopped replica's holes mean for its transactions, and the entries that fill them.
//!
//! A hole may have held a marker. Without it, a transaction would stay open for ever, or share the
//! fate of its producer's next. Up to the applied index the stored state knows each outcome, and the
//! marker is put back. After that, a transaction whose marker may be lost is aborted, so that no
//! record passes for committed unless it was. The stored state itself stays true, and is kept.

mod fill;
mod rescue;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use millrace_consensus::Members;
use millrace_proto::batch::{Batch, Marker};
use millrace_proto::stored::replica::{self as pb};
use millrace_proto::{LogIndex, Offset, Payload, ProducerId, ReplicaId, Term, Timestamp};
use millrace_storage::offline::{Hole, Piece, Place};
use millrace_storage::{Applied, Stored};
use prost::Message;

use self::fill::Fill;
pub use self::rescue::Rescue;
use super::state::State;

/// What becomes of a transaction whose marker is, or may be, lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It had committed, and gets a marker that says so.
    Committed,
    /// It had aborted, and gets its marker back.
    Aborted,
    /// How it ended is lost, and so it is aborted.
    Unknown,
    /// The hole has no room for a marker, and so its producer's next decides it.
    Undecided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    pub producer: ProducerId,
    /// Of its first record that is known.
    pub first: Offset,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub struct Findings {
    pub members: Vec<ReplicaId>,
    pub log_start: Offset,
    /// After the last entry that the log had, and that entry's term.
    pub end: Place,
    pub term: Term,
    /// Whether any entry is lost, even one that had no record.
    pub has_holes: bool,
    /// In order. Offsets that had been deleted, or left the disk for the remote store, are left out.
    pub lost: Vec<Range<Offset>>,
    /// If some of those had been uploaded.
    pub rescue: Option<Rescue>,
    pub endings: Vec<Ending>,
    /// What stands in the holes and after the end, by first index.
    pub entries: BTreeMap<LogIndex, Stored>,
    /// The state of a log that begins at `end`.
    pub fresh_state: Applied,
}

/// A transaction that is open, as far as the entries show.
#[derive(Clone, Copy)]
struct Open {
    first: Offset,
    last: Offset,
    epoch: i16,
    next_sequence: i64,
    /// How many holes came before its last batch.
    holes_before: usize,
}

/// The producer's first batch after some holes.
#[derive(Clone, Copy)]
enum Next {
    Nothing,
    Marker,
    /// With how many of its records lie between.
    Records(i64),
    /// The transaction has ended.
    NewEpoch,
}

struct Doubt {
    producer: ProducerId,
    open: Open,
    holes: Range<usize>,
    next: Next,
}

/// Takes a log's pieces in order.
pub struct Audit {
    /// As stored, but for its members, log start and tier.
    state: State,
    is_past_applied: bool,
    open: BTreeMap<ProducerId, Open>,
    fills: Vec<Fill>,
    doubts: Vec<Doubt>,
    end: Place,
    term: Term,
    /// Of the last batch.
    time: Timestamp,
}

/// The state of a new log with these members.
pub fn founding_state(founders: Vec<ReplicaId>) -> Applied {
    State::new(Members::founding(founders)).store()
}

impl Audit {
    /// For a log that begins at `start`, after an entry of `term`.
    pub fn new(applied: &Applied, start: Place, term: Term) -> Self {
        Self {
            state: State::load(applied),
            is_past_applied: false,
            open: BTreeMap::new(),
            fills: Vec::new(),
            doubts: Vec::new(),
            end: start,
            term,
            time: Timestamp::NONE,
        }
    }

    pub fn take(&mut self, piece: &Piece) {
        if self.end.index > self.state.applied {
            self.pass_applied();
        }
        (self.end, self.term) = match piece {
            Piece::Whole(stored, _) => {
                self.take_entry(stored);
                (Place::after(stored), stored.entry.term)
            }
            Piece::Lost(hole) => {
                self.take_hole(*hole);
                (hole.to, hole.term)
            }
        };
    }

    fn take_entry(&mut self, stored: &Stored) {
        match &stored.entry.payload {
            Payload::Data(batch) => self.take_batch(batch, stored.offset),
            Payload::Membership(members) => _ = self.state.members.update(members),
            Payload::Command(command) => {
                let kind = pb::Command::decode(&command[..]).ok().and_then(|c| c.kind);
                if let Some(kind) = kind {
                    self.state.obey(kind, stored.offset);
                }
            }
            Payload::Noop | Payload::Gap(_) => {}
        }
    }

    fn take_batch(&mut self, batch: &Batch, offset: Offset) {
        self.time = batch.max_timestamp();
        let Some(producer) = batch.producer_id().filter(|_| batch.is_transactional()) else {
            return;
        };
        let (epoch, sequence) = (batch.producer_epoch(), i64::from(batch.base_sequence()));
        let before = self.open.remove(&producer);
        if let Some(open) = before {
            let next = match Marker::of(batch) {
                Some(_) => Next::Marker,
                None if epoch != open.epoch => Next::NewEpoch,
                // Staged offsets have no sequence.
                None if sequence < 0 => Next::Records(0),
                None => Next::Records((sequence - open.next_sequence).max(0)),
            };
            self.doubt(producer, open, next);
        }
        if !batch.is_control() {
            let open = Open {
                first: before.map_or(offset, |open| open.first),
                last: offset,
                epoch,
                next_sequence: sequence + batch.offset_count(),
                holes_before: self.fills.len(),
            };
            self.open.insert(producer, open);
        }
    }

    fn doubt(&mut self, producer: ProducerId, open: Open, next: Next) {
        let holes = open.holes_before..self.fills.len();
        if !holes.is_empty() {
            self.doubts.push(Doubt {
                producer,
                open,
                holes,
                next,
            });
        }
    }

    /// No entry may lie across the applied index, as recovery starts there.
    fn take_hole(&mut self, mut hole: Hole) {
        let applied = Place {
            index: self.state.applied + 1,
            offset: self.state.high_watermark,
        };
        if hole.from.index < applied.index && applied.index < hole.to.index {
            let before = Hole {
                to: applied,
                ..hole
            };
            self.fills.push(Fill::new(before, self.time));
            self.pass_applied();
            hole.from = applied;
        }
        self.fills.push(Fill::new(hole, self.time));
    }

    fn doubt_all(&mut self) -> BTreeMap<ProducerId, Open> {
        let all = std::mem::take(&mut self.open);
        (all.iter()).for_each(|(producer, open)| self.doubt(*producer, *open, Next::Nothing));
        all
    }

    /// From here on, what is open is first of all what the state says.
    fn pass_applied(&mut self) {
        if std::mem::replace(&mut self.is_past_applied, true) {
            return;
        }
        self.doubt_all();
        for producer in self.state.producers.active(&self.state.transactions) {
            let open = producer.open_since.map(|first| Open {
                first,
                last: first,
                epoch: producer.epoch,
                next_sequence: i64::from(producer.last_sequence) + 1,
                holes_before: self.fills.len(),
            });
            self.open.extend(open.map(|open| (producer.id, open)));
        }
    }

    /// With `is_open_ended`, more entries may have followed the last.
    pub fn finish(mut self, is_open_ended: bool) -> Findings {
        self.pass_applied();
        let mut still_open = self.doubt_all();
        let mut endings = self.restore_aborts();
        // Those that have certainly ended come first, in case there is no room for all.
        let mut doubts = std::mem::take(&mut self.doubts);
        doubts.sort_by_key(|doubt| !matches!(doubt.next, Next::NewEpoch));
        let mut appended = Vec::new();
        for doubt in doubts {
            let (producer, first) = (doubt.producer, doubt.open.first);
            let Some(mut outcome) = self.outcome(&doubt) else {
                continue;
            };
            let marker = marker(producer, doubt.open.epoch, outcome == Outcome::Committed);
            let is_last = outcome == Outcome::Unknown && matches!(doubt.next, Next::Nothing);
            if is_last {
                still_open.remove(&producer);
            }
            if !self.fills[doubt.holes]
                .iter_mut()
                .any(|fill| fill.add(marker))
            {
                match is_last {
                    true => appended.push(marker),
                    false => outcome = Outcome::Undecided,
                }
            }
            endings.push(Ending {
                producer,
                first,
                outcome,
            });
        }
        for (producer, open) in still_open.into_iter().filter(|_| is_open_ended) {
            appended.push(marker(producer, open.epoch, false));
            endings.push(Ending {
                producer,
                first: open.first,
                outcome: Outcome::Unknown,
            });
        }
        endings.sort_by_key(|ending| ending.first);
        self.conclude(endings, &appended)
    }

    /// A reader passes over an aborted producer's batches until it meets the marker.
    fn restore_aborts(&mut self) -> Vec<Ending> {
        let mut endings = Vec::new();
        for fill in &mut self.fills {
            for aborted in self.state.transactions.aborted_in(fill.offsets()) {
                let (producer, first) = (aborted.producer, aborted.first);
                let epoch = (self.doubts.iter())
                    .find(|doubt| doubt.producer == producer && doubt.open.last >= first)
                    .map_or(0, |doubt| doubt.open.epoch);
                if fill.add_at(aborted.marker, marker(producer, epoch, false)) {
                    let outcome = Outcome::Aborted;
                    endings.push(Ending {
                        producer,
                        first,
                        outcome,
                    });
                }
            }
        }
        endings
    }

    /// None if the transaction needs no marker in the holes.
    fn outcome(&self, doubt: &Doubt) -> Option<Outcome> {
        let fills = &self.fills[doubt.holes.clone()];
        let entries: u64 = fills.iter().map(Fill::entry_count).sum();
        let offsets: i64 = fills
            .iter()
            .map(|f| f.offsets().end.0 - f.offsets().start.0)
            .sum();
        // A marker is one entry with one offset.
        let has_room = offsets == 1 || (offsets > 1 && entries > 1);
        let may_have_ended = match doubt.next {
            Next::NewEpoch => true,
            Next::Nothing => has_room,
            Next::Records(between) => has_room && offsets > between,
            // Then the marker that is there would be that of a later transaction, which is lost whole.
            Next::Marker => entries > 1 && offsets > 1,
        };
        if fills[0].hole.from.index > self.state.applied {
            return may_have_ended.then_some(Outcome::Unknown);
        }
        let (transactions, last) = (&self.state.transactions, doubt.open.last);
        let aborted = transactions.aborted_in(last..last + 1);
        let is_committed = aborted.iter().all(|abort| abort.producer != doubt.producer)
            && (transactions.first_offset(doubt.producer)).is_none_or(|first| first > last);
        (may_have_ended && is_committed).then_some(Outcome::Committed)
    }

    fn conclude(self, endings: Vec<Ending>, appended: &[Marker]) -> Findings {
        let mut lost: Vec<Range<Offset>> = Vec::new();
        for offsets in self.fills.iter().map(Fill::offsets) {
            let start = offsets.start.max(self.state.local_start());
            match lost.last_mut() {
                Some(last) if last.end == start => last.end = offsets.end,
                _ => lost.extend(Some(start..offsets.end).filter(|range| !range.is_empty())),
            }
        }
        let count = appended.len();
        let to = Place {
            index: self.end.index + count as u64,
            offset: self.end.offset + count as i64,
        };
        let (from, term) = (self.end, self.term);
        let mut after = Fill::new(Hole { from, to, term }, self.time);
        appended.iter().for_each(|marker| _ = after.add(*marker));
        let entries = self.fills.iter().chain([&after]).flat_map(Fill::entries);
        let fresh = State {
            applied: self.end.index - 1,
            log_start: self.end.offset,
            high_watermark: self.end.offset,
            ..State::new(self.state.members.clone())
        };
        Findings {
            members: self.state.members.all().collect(),
            log_start: self.state.log_start,
            end: self.end,
            term,
            has_holes: !self.fills.is_empty(),
            rescue: Rescue::plan(&self.state, &lost, (to, term)),
            lost,
            endings,
            entries: entries
                .map(|stored| (stored.entry.first_index(), stored))
                .collect(),
            fresh_state: fresh.store(),
        }
    }
}

/// No coordinator has a lower epoch, so it fences none.
fn marker(producer: ProducerId, epoch: i16, commits: bool) -> Marker {
    Marker {
        producer,
        epoch,
        commits,
        coordinator_epoch: 0,
    }
}
