//! A shard's logs, from its checkpoint and what is left of its journal.
//!
//! Up to the first break this is recovery. A later record may build on a lost one, so from there on
//! the logs stand still, and records only add to what is known of how each went on.

use std::collections::BTreeMap;
use std::mem;

use bytes::{Buf, Bytes};
use millrace_proto::batch::Batch;
use millrace_proto::stored::storage::{self as pb, JournalPosition, change::Kind};
use millrace_proto::{LogIndex, Offset, PartitionId, ReplicaId, ShardId, Term};

use super::pieces::{Spare, Spares};
use super::{Directory, Fault, Journal, Place, Source, whole_frames};
use crate::disk::Disk;
use crate::error::{Doing, Result};
use crate::frame::{self, Stored};
use crate::journal::Record;
use crate::journal::survey::{Break, Remains, Step, survey};
use crate::log::{Applied, Log, TermStart};
use crate::recovery::{self, Logs};
use crate::{Layout, checkpoint};

/// Mending numbers its segments from this far past a log's next, which no node gets to between two
/// checkpoints. So what an interrupted mending leaves is never taken for the node's own.
pub(super) const MENDED_FROM: u64 = 1_000_000;
/// No log gets this far, and most damaged headers claim more.
const MAX_INDEX: LogIndex = LogIndex(1 << 48);

pub struct Shard {
    pub id: ShardId,
    /// None after a clean stop.
    pub replay_from: Option<JournalPosition>,
    pub journal: Journal,
    /// Where records are missing. With any, the node does not start.
    pub breaks: Vec<Fault>,
    pub drafts: BTreeMap<PartitionId, Draft>,
}

/// A log as far as recovery gets, and what else is known of it.
pub struct Draft {
    /// Its replica is zero, and it has no state, if the record that made it is lost.
    pub log: Log,
    /// Whether entries that nothing tells of may have come after the last that is known.
    pub is_open_ended: bool,
    /// It went at least this far.
    pub(super) reach: Place,
    pub(super) spares: Spares,
}

/// What the journal says of one log, apart from what has been applied to it.
#[derive(Default)]
struct Evidence {
    is_open_ended: bool,
    reach: Place,
    spares: Spares,
    trim: Option<pb::Trim>,
}

#[derive(Default)]
struct Replay {
    logs: Logs,
    evidence: BTreeMap<PartitionId, Evidence>,
    state_parts: Vec<u8>,
    /// Whether the next state may have lost its leading parts.
    may_lack_parts: bool,
    /// Whether a break has left no sign of whose records it held.
    is_blind: bool,
    breaks: Vec<Fault>,
}

impl<D: Disk> Directory<D> {
    /// Fails with damage if the checkpoint has any, as nothing else says what the logs are.
    pub async fn shard(&self, id: ShardId) -> Result<Shard> {
        let dir = self.layout.shard_dir(id);
        let (replay_from, logs) = checkpoint::read(&self.disk, &dir).await?;
        let mut replay = Replay {
            logs: logs.into_iter().map(|kept| (kept.1.id, kept)).collect(),
            ..Replay::default()
        };
        for (id, (_, log)) in &replay.logs {
            let spares = &mut replay.evidence.entry(*id).or_default().spares;
            (log.tail.iter()).for_each(|stored| spares.trust(stored.clone(), Source::Checkpoint));
        }
        let journal = survey(&self.disk, &dir, replay_from, |step| replay.take(step)).await?;
        let is_broken = !replay.breaks.is_empty();
        if is_broken {
            let parent = self.layout.partitions_dir();
            let names = self.disk.list(&parent).await.doing("list", &parent)?;
            let ids = names.iter().filter_map(|n| Layout::partition_of_dir(n));
            let ids = ids.chain([PartitionId::METADATA]);
            let own = ids.filter(|found| found.shard(self.layout.shard_count()) == id);
            own.for_each(|found| replay.expect(found));
        } else if replay_from.is_some() {
            // The last word is that of the code which the node runs.
            self.layout.recover(&self.disk, id).await?;
        }

        let mut drafts = BTreeMap::new();
        for (id, (_, log)) in replay.logs {
            let evidence = replay.evidence.remove(&id).unwrap_or_default();
            let mut draft = Draft {
                is_open_ended: evidence.is_open_ended,
                reach: evidence.reach.max(end_of(&log)),
                spares: evidence.spares,
                log,
            };
            if is_broken {
                self.gather_files(&mut draft).await?;
                evidence.trim.into_iter().for_each(|trim| draft.trim(trim));
            }
            drafts.insert(id, draft);
        }
        Ok(Shard {
            id,
            replay_from,
            journal,
            breaks: replay.breaks,
            drafts,
        })
    }

    /// Finds the frames of the segment writes that were made after the log stood still.
    async fn gather_files(&self, draft: &mut Draft) -> Result<()> {
        let (log, dir) = (&draft.log, self.layout.partition_dir(draft.log.id));
        let names = match self.disk.list(&dir).await.doing("list", &dir) {
            Err(error) if error.is_not_found() => Vec::new(),
            names => names?,
        };
        let segments = names.iter().filter(|name| name.ends_with(".segment"));
        let numbers = segments.filter_map(|name| Layout::segment_of_file(name));
        for number in numbers.filter(|number| *number < log.next_segment + MENDED_FROM) {
            let owned = log.segments.iter().find(|s| s.number == number);
            if owned.is_some_and(|segment| segment.sealed) {
                continue;
            }
            let mut scan = self.scan(log.id, number).await?;
            let mut next = LogIndex(1);
            if let Some(segment) = owned {
                (scan.byte, next) = (segment.durable_bytes, segment.last_index + 1);
            }
            while let Some((byte, stored)) = scan.next(next..=MAX_INDEX, |_| true).await? {
                next = stored.entry.index + 1;
                // An earlier run's last write may never have been journalled, and so not count.
                if stored.entry.index <= log.last_index || stored.entry.term >= log.vote.term {
                    draft.spares.offer(Spare::filed(stored, number, byte));
                }
            }
        }
        Ok(())
    }
}

fn end_of(log: &Log) -> Place {
    Place {
        index: log.last_index + 1,
        offset: log.next_offset,
    }
}

pub(super) fn fault_of(found: &Break) -> Fault {
    let (path, byte) = found.site.clone();
    // No write starts at byte 0.
    let (byte, cause) = match byte {
        0 => (
            None,
            "the journal file that its checkpoint leads to is missing",
        ),
        _ => (Some(byte), "a write is damaged or missing"),
    };
    let detail = match found.missing {
        Some(1) => format!("{cause}, with 1 journal record"),
        Some(count) => format!("{cause}, with {count} journal records"),
        None => format!("{cause}, with an unknown number of journal records"),
    };
    Fault { path, byte, detail }
}

impl Draft {
    /// Whether the record that made the log is lost.
    pub fn is_nameless(&self) -> bool {
        self.log.replica == ReplicaId(0)
    }

    /// Takes a trim that came after a break. The segments below it may be gone.
    fn trim(&mut self, trim: pb::Trim) {
        let (log, index) = (&mut self.log, LogIndex(trim.index));
        let applied = Applied {
            index: LogIndex(trim.applied_index),
            state: trim.applied_state,
        };
        let is_edge = index > log.flushed() || log.segments.iter().any(|s| s.first_index == index);
        if !is_edge || applied.index < log.applied.index || applied.index >= self.reach.index {
            return;
        }
        log.segments.retain(|segment| segment.first_index >= index);
        (log.first_index, log.start_offset, log.applied) = (index, Offset(trim.offset), applied);
        let begun = log.terms.partition_point(|start| start.index < index);
        log.terms.drain(..begun.saturating_sub(1));
        if begun == 0 && index > LogIndex(1) {
            log.terms = vec![TermStart {
                term: Term(1),
                index: index - 1,
                offset: log.start_offset,
            }];
        }
    }
}

impl Replay {
    fn take(&mut self, step: Step<'_>) {
        let (site, sequence, id, record) = match step {
            Step::Record(site, sequence, id, record) => (site, sequence, id, record),
            Step::Break(found) => return self.take_break(found),
        };
        let Some(record) = recovery::join_state(&mut self.state_parts, record) else {
            return;
        };
        let has_whole_state = !mem::take(&mut self.may_lack_parts);
        if (self.logs.get(&id)).is_some_and(|(included, _)| sequence <= *included) {
            return;
        }
        self.note(id, &record, has_whole_state);
        let stands_alone = matches!(
            record,
            Record::Change(Kind::Create(_) | Kind::Remove(_) | Kind::Vote(_))
        );
        if (self.breaks.is_empty() || stands_alone)
            && let Err(why) = recovery::apply(&mut self.logs, sequence, id, record)
        {
            self.breaks.push(Fault {
                path: site.0.clone(),
                byte: Some(site.1),
                detail: why.to_string(),
            });
            self.evidence.entry(id).or_default().is_open_ended = true;
        }
    }

    /// Makes a log for a partition that had one, by the signs.
    fn expect(&mut self, id: PartitionId) {
        self.logs.entry(id).or_insert_with(|| {
            self.evidence.entry(id).or_default().is_open_ended = self.is_blind;
            (0, Log::new(id, ReplicaId(0), Bytes::new()))
        });
    }

    fn note(&mut self, id: PartitionId, record: &Record, has_whole_state: bool) {
        let is_broken = !self.breaks.is_empty();
        if is_broken {
            self.expect(id);
        }
        let evidence = self.evidence.entry(id).or_default();
        match record {
            Record::Entries { frames, .. } => {
                for stored in whole_frames(frames.clone()) {
                    (evidence.reach, evidence.is_open_ended) = (Place::after(&stored), false);
                    evidence.spares.trust(stored, Source::Journal);
                }
            }
            Record::Change(Kind::Create(_) | Kind::Remove(_)) => *evidence = Evidence::default(),
            Record::Change(Kind::Truncate(cut)) => {
                (evidence.spares).forget(LogIndex(cut.index)..=MAX_INDEX);
                evidence.reach = Place::default();
            }
            Record::Change(Kind::Extent(extent)) => {
                evidence.reach_to(extent);
                // A flush may stop short of the log's end. A write of new entries does not.
                let last = extent.segment.as_ref().map_or(0, |s| s.last_index);
                evidence.is_open_ended &= last <= extent.commit;
            }
            Record::Change(Kind::Swap(new)) => {
                (evidence.spares).forget(LogIndex(new.first_index)..=LogIndex(new.last_index));
            }
            Record::Change(Kind::Trim(trim)) if is_broken && has_whole_state => {
                evidence.trim = Some(trim.clone());
            }
            Record::Change(_) => {}
        }
    }

    fn take_break(&mut self, found: Break) {
        self.breaks.push(fault_of(&found));
        (self.state_parts, self.may_lack_parts) = (Vec::new(), true);
        let count: usize = found.remains.iter().map(|write| write.records.len()).sum();
        let mut is_accounted = found.missing == Some(count as u64);
        for write in found.remains {
            is_accounted &= self.glean(write);
        }
        if !is_accounted {
            self.is_blind = true;
            let behind = (self.logs.iter()).filter(|(_, (included, _))| included + 1 < found.until);
            for (id, _) in behind {
                self.evidence.entry(*id).or_default().is_open_ended = true;
            }
        }
    }

    /// Takes what it can from a damaged write, and returns whether it is clear whose entries it held.
    ///
    /// No checksum of a frame covers the partition that its record names. That name is trusted
    /// if the damage is seen to lie elsewhere, or if the frame fits between two whole ones.
    fn glean(&mut self, write: Remains) -> bool {
        let has_damage = |record: &Option<(PartitionId, Record)>| match record {
            Some((_, Record::Entries { frames, .. })) => {
                let whole = whole_frames(frames.clone()).map(|stored| stored.frame_bytes());
                whole.sum::<usize>() < frames.len()
            }
            other => other.is_none(),
        };
        let is_explained = write.has_bad_header || write.records.iter().any(has_damage);
        let mut is_clear = true;
        for (id, record) in write.records.into_iter().flatten() {
            if matches!(&record, Record::Change(Kind::Create(log)) if log.id == Some(id.store())) {
                self.expect(id);
            }
            let Some((_, log)) = self.logs.get(&id) else {
                is_clear &= !matches!(record, Record::Entries { .. });
                continue;
            };
            let evidence = self.evidence.entry(id).or_default();
            evidence.reach = evidence.reach.max(end_of(log));
            match record {
                Record::Entries { frames, .. } => {
                    is_clear &= evidence.glean(frames, is_explained) && is_explained;
                }
                Record::Change(Kind::Extent(extent)) if is_explained => evidence.reach_to(&extent),
                Record::Change(_) => {}
            }
        }
        is_clear
    }
}

impl Evidence {
    fn reach_to(&mut self, extent: &pb::Extent) {
        let end = extent.segment.as_ref().map(|segment| Place {
            index: LogIndex(segment.last_index.saturating_add(1)),
            offset: Offset(segment.next_offset),
        });
        self.reach = self.reach.max(end.unwrap_or_default());
    }

    /// Returns whether it could tell how many offsets each frame had.
    fn glean(&mut self, mut frames: Bytes, is_trusted: bool) -> bool {
        while !frames.is_empty() {
            if let Ok(stored) = Stored::decode(&mut frames.clone()) {
                frames.advance(stored.frame_bytes());
                self.reach = self.reach.max(Place::after(&stored));
                match is_trusted {
                    true => self.spares.trust(stored, Source::Journal),
                    false => self.spares.offer(Spare::suspect(stored)),
                }
                continue;
            }
            let is_frame = |at: &usize| Stored::decode(&mut frames.slice(*at..)).is_ok();
            let looks_like_one = |at: &usize| {
                frame::claims(&frames[*at..]).is_some_and(|(_, index, _)| index <= MAX_INDEX)
            };
            let claimed = frame::claims(&frames).map(|(size, ..)| size);
            let claimed = claimed
                .filter(|size| *size == frames.len() || (*size < frames.len() && is_frame(size)));
            let size = claimed.or_else(|| (1..frames.len()).filter(looks_like_one).find(is_frame));
            let damaged = frames.split_to(size.unwrap_or(frames.len()));
            // What is no batch may be the header of the next record, if this one's length is wrong.
            if !self.reach_past(&damaged) {
                return false;
            }
        }
        true
    }

    /// A batch says twice where it starts and how long it is, so damage to one figure shows.
    fn reach_past(&mut self, damaged: &Bytes) -> bool {
        let body = damaged.slice(frame::HEADER_BYTES.min(damaged.len())..);
        let Some(batch) = Batch::new(body) else {
            return false;
        };
        let claims = frame::claims(damaged).filter(|(.., offset)| *offset == batch.base_offset());
        let start = claims.map_or(self.reach.offset, |(.., offset)| offset);
        let count = batch.offset_count().max(batch.record_count().into());
        self.reach = self.reach.max(Place {
            index: self.reach.index + 1,
            offset: Offset(start.0.saturating_add(count)),
        });
        true
    }
}
