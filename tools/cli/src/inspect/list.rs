//! The commands that print a line for each thing: `TYPE KEY=VALUE ...`, or a JSON object.
//!
//! Each returns whether all that it read is whole.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use millrace_proto::batch::Marker;
use millrace_proto::stored::storage::{self as pb, change::Kind};
use millrace_proto::{PartitionId, Payload, ShardId};
use millrace_storage::Stored;
use millrace_storage::offline::{Fault, Piece, Said, Shard, Source};
use serde_json::{Value, json};

use super::Out;
use super::exam::relative;
use super::node::Node;
use crate::remote::{Format, cell};

/// In the order in which they are printed.
type Fields = Vec<(&'static str, Value)>;

macro_rules! fields {
    ($($key:ident: $value:expr),* $(,)?) => { vec![$((stringify!($key), json!($value))),*] };
}

struct Lines<'a> {
    node: &'a Node,
    format: Format,
    out: BufWriter<StdoutLock<'static>>,
    is_whole: bool,
}

impl<'a> Lines<'a> {
    fn new(node: &'a Node, Out(format): Out) -> Self {
        Self {
            node,
            format,
            out: BufWriter::new(io::stdout().lock()),
            is_whole: true,
        }
    }

    fn print(&mut self, kind: &str, id: Option<PartitionId>, rest: Fields) -> Result<()> {
        let names = id.map(|id| fields!(topic: self.node.topic_name(id), partition: id.index));
        let all = names.into_iter().flatten().chain(rest);
        let pair = |(key, value): (&str, Value)| match (self.format, value) {
            (Format::Json, value) => format!(",\"{key}\":{value}"),
            (Format::Text, Value::Null) => String::new(),
            (Format::Text, Value::String(text)) => format!(" {key}={}", cell(&text)),
            (Format::Text, value) => format!(" {key}={value}"),
        };
        let pairs = String::from_iter(all.map(pair));
        match self.format {
            Format::Text => writeln!(self.out, "{kind}{pairs}")?,
            Format::Json => writeln!(self.out, "{{\"type\":\"{kind}\"{pairs}}}")?,
        }
        Ok(())
    }

    fn damage(&mut self, id: Option<PartitionId>, fault: &Fault) -> Result<()> {
        self.is_whole = false;
        let file = relative(&self.node.root, &fault.path);
        self.print(
            "damage",
            id,
            fields!(file: file, byte: fault.byte, detail: fault.detail),
        )
    }

    /// None if it is too damaged to read.
    async fn shard(&mut self, id: ShardId) -> Result<Option<Shard>> {
        let shard = self.node.shard(id).await?;
        let faults = shard
            .as_ref()
            .map_or_else(std::slice::from_ref, |shard| &shard.breaks[..]);
        faults
            .iter()
            .try_for_each(|fault| self.damage(None, fault))?;
        Ok(shard.ok())
    }

    fn finish(mut self) -> Result<bool> {
        self.out.flush()?;
        Ok(self.is_whole)
    }
}

pub async fn checkpoints(node: &Node, out: Out) -> Result<bool> {
    let mut lines = Lines::new(node, out);
    for shard in node.shard_ids() {
        let (start, logs) = match node.directory.checkpoint(shard).await {
            Ok(read) => read,
            Err(error) => {
                lines.damage(None, &Fault::of(error)?)?;
                continue;
            }
        };
        let head = fields!(
            shard: shard.0,
            file: relative(&node.root, &node.directory.checkpoint_path(shard)),
            sealed: start.is_none(),
            replay_generation: start.map(|start| start.generation),
            replay_byte: start.map(|start| start.byte),
            replay_sequence: start.map(|start| start.sequence),
        );
        lines.print("checkpoint", None, head)?;
        for log in logs {
            let id = log.id.as_ref().and_then(PartitionId::load);
            if id.is_some_and(|id| node.is_selected(id)) {
                lines.print("log", id, of_log(&log))?;
            }
        }
    }
    lines.finish()
}

pub async fn journals(node: &Node, with_frames: bool, out: Out) -> Result<bool> {
    let mut lines = Lines::new(node, out);
    for shard in node.shard_ids() {
        let mut printed = Ok(());
        let journal = node.directory.journal(shard, |step| {
            if printed.is_ok() {
                printed = match step {
                    Ok((_, _, id, _)) if !node.is_selected(id) => Ok(()),
                    Ok(((path, byte), sequence, id, said)) => {
                        let file = relative(&node.root, path);
                        let place = fields!(file: file, byte: byte, sequence: sequence);
                        print_record(&mut lines, (id, place), said, with_frames)
                    }
                    Err(fault) => lines.damage(None, &fault),
                };
            }
        });
        let journal = journal.await;
        printed?;
        let journal = match journal {
            Ok(journal) => journal,
            Err(error) => {
                lines.damage(None, &Fault::of(error)?)?;
                continue;
            }
        };
        if let Some((path, byte)) = &journal.torn {
            lines.print(
                "torn",
                None,
                fields!(file: relative(&node.root, path), byte: byte),
            )?;
        }
        for file in journal.files {
            let fields = fields!(
                shard: shard.0,
                file: relative(&node.root, &file.path),
                bytes: file.bytes,
                generation: file.generation,
                writes_to_replay: file.writes,
            );
            lines.print("journal", None, fields)?;
        }
    }
    lines.finish()
}

fn print_record(
    lines: &mut Lines,
    (id, place): (PartitionId, Fields),
    said: Said,
    with_frames: bool,
) -> Result<()> {
    let ((kind, rest), frames) = match said {
        Said::Entries { commit, frames } => {
            let fields = fields!(
                frames: frames.len(),
                first_offset: frames.first().map(|first| first.offset.0),
                end_offset: frames.last().map(|last| last.next_offset().0),
                commit_index: commit.0,
            );
            (("entries", fields), frames)
        }
        Said::Change(change) => (of_change(change), Vec::new()),
    };
    lines.print(kind, Some(id), [place, rest].concat())?;
    let mut frames = frames.iter().filter(|_| with_frames);
    frames.try_for_each(|stored| lines.print("frame", Some(id), of_frame(stored)))
}

pub async fn segments(node: &Node, out: Out) -> Result<bool> {
    let mut lines = Lines::new(node, out);
    for shard in node.shard_ids() {
        let shard = lines.shard(shard).await?;
        for draft in shard.iter().flat_map(|shard| node.selected(shard)) {
            let id = draft.log.id;
            for (part, segment) in draft.parts().filter_map(|p| Some((p, draft.segment(p)?))) {
                let mut pieces = node.directory.pieces(draft, part).await?;
                while pieces.next().await?.is_some() {}
                let file = relative(&node.root, &node.directory.segment_path(id, segment.number));
                let found = fields!(file: file, whole: pieces.faults.is_empty());
                lines.print("segment", Some(id), [of_segment(&segment), found].concat())?;
                (pieces.faults.iter()).try_for_each(|fault| lines.damage(Some(id), fault))?;
            }
        }
    }
    lines.finish()
}

pub async fn frames(node: &Node, from: u64, out: Out) -> Result<bool> {
    let (mut lines, from) = (Lines::new(node, out), from.min(i64::MAX as u64) as i64);
    for shard in node.shard_ids() {
        let shard = lines.shard(shard).await?;
        for draft in shard.iter().flat_map(|shard| node.selected(shard)) {
            let id = draft.log.id;
            let is_wanted = |part: &_| draft.segment(*part).is_none_or(|s| s.next_offset >= from);
            for part in draft.parts().filter(is_wanted) {
                let mut pieces = node.directory.pieces(draft, part).await?;
                loop {
                    let piece = pieces.next().await?;
                    (pieces.faults.drain(..))
                        .try_for_each(|fault| lines.damage(Some(id), &fault))?;
                    let Some(piece) = piece else { break };
                    print_piece(&mut lines, id, &piece, from)?;
                }
            }
        }
    }
    lines.finish()
}

fn print_piece(lines: &mut Lines, id: PartitionId, piece: &Piece, from: i64) -> Result<()> {
    match piece {
        Piece::Whole(stored, source)
            if stored.offset.0 >= from || stored.next_offset().0 > from =>
        {
            let place = match *source {
                Source::Checkpoint => fields!(source: "checkpoint"),
                Source::Journal => fields!(source: "journal"),
                Source::Segment { number, byte } => {
                    let path = lines.node.directory.segment_path(id, number);
                    fields!(source: "segment", file: relative(&lines.node.root, &path), byte: byte)
                }
            };
            lines.print("frame", Some(id), [of_frame(stored), place].concat())
        }
        Piece::Lost(hole) if hole.from.offset.0 >= from || hole.to.offset.0 > from => {
            let fields = fields!(
                index: hole.from.index.0,
                entries: hole.to.index.0 - hole.from.index.0,
                offset: hole.from.offset.0,
                end_offset: hole.to.offset.0,
            );
            lines.print("lost", Some(id), fields)
        }
        Piece::Whole(..) | Piece::Lost(_) => Ok(()),
    }
}

fn of_frame(stored: &Stored) -> Fields {
    let (kind, rest) = match &stored.entry.payload {
        Payload::Data(batch) => {
            let (producer, marker) = (batch.producer_id(), Marker::of(batch));
            let fields = fields!(
                records: batch.record_count(),
                bytes: batch.size(),
                codec: batch.codec().ok().map(|codec| format!("{codec:?}").to_lowercase()),
                max_timestamp: batch.max_timestamp().0,
                producer: producer.map(|producer| producer.0),
                epoch: producer.map(|_| batch.producer_epoch()),
                sequence: producer.map(|_| batch.base_sequence()),
                transactional: producer.map(|_| batch.is_transactional()),
                marker: marker.map(|marker| if marker.commits { "commit" } else { "abort" }),
            );
            ("data", fields)
        }
        Payload::Noop => ("empty", Vec::new()),
        Payload::Membership(_) => ("membership", Vec::new()),
        Payload::Command(_) => ("command", Vec::new()),
        Payload::Gap(gap) => ("gap", fields!(entries: gap.entries)),
    };
    let head = fields!(
        kind: kind,
        index: stored.entry.index.0,
        term: stored.entry.term.0,
        offset: stored.offset.0,
        end_offset: stored.next_offset().0,
    );
    [head, rest].concat()
}

fn of_segment(segment: &pb::Segment) -> Fields {
    fields!(
        segment: segment.number,
        first_offset: segment.base_offset,
        end_offset: segment.next_offset,
        first_index: segment.first_index,
        last_index: segment.last_index,
        bytes: segment.durable_bytes,
        max_timestamp: segment.max_timestamp,
        sealed: segment.sealed,
    )
}

fn of_log(log: &pb::Log) -> Fields {
    fields!(
        replica: format!("{:#x}", log.replica),
        term: log.vote.map(|vote| vote.term),
        first_index: log.first_index,
        first_offset: log.start_offset,
        commit_index: log.commit,
        applied_index: log.applied_index,
        segments: log.segments.len(),
        tail_bytes: log.tail.len(),
        state_bytes: log.applied_state.len(),
    )
}

fn of_change(change: Kind) -> (&'static str, Fields) {
    match change {
        Kind::Create(log) => ("create", of_log(&log)),
        Kind::Remove(_) => ("remove", Vec::new()),
        Kind::Vote(vote) => (
            "vote",
            fields!(term: vote.term, replica: format!("{:#x}", vote.replica)),
        ),
        Kind::Truncate(cut) => ("truncate", fields!(index: cut.index, offset: cut.offset)),
        Kind::Extent(extent) => ("extent", of_segment(&extent.segment.unwrap_or_default())),
        Kind::Trim(trim) => ("trim", fields!(index: trim.index, offset: trim.offset)),
        Kind::StatePart(part) => ("state_part", fields!(bytes: part.len())),
        Kind::Swap(segment) => ("swap", of_segment(&segment)),
        Kind::Passes(all) => (
            "passes",
            fields!(compacted_to: all.passes.last().map(|p| p.offset)),
        ),
    }
}
