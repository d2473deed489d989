//! When a tombstone may go.
//!
//! While any replica has the value that it deletes, a consumer or a new replica may read that value
//! there and go on elsewhere. So it stays until every member has compacted past it, and for
//! `delete.retention.ms` after that. A replica that has tombstones waiting asks the others, outside
//! Raft, so no group wakes for it.
//!
//! A report counts only among replicas that know the same members. Otherwise its sender may have
//! given the value to a new replica that the receiver has not heard of.

use millrace_proto::peer::{self, RaftKind, message::Kind};
use millrace_proto::{Offset, PartitionId, ReplicaId};
use millrace_storage::Need;

use super::{Replicas, Slot};
use crate::env::{Env, PlantedBug};

#[derive(Default)]
pub(super) struct Reports {
    /// Each sender's last, with the generation of the members.
    heard: Vec<(ReplicaId, u64, Offset)>,
    /// The furthest that another replica waits for this one to compact.
    awaited: Offset,
}

impl<E: Env> Replicas<E> {
    /// What is asked of the log, if it is compacted. It asks the replicas that hold its tombstones back.
    pub(super) fn need(&self, id: PartitionId, slot: &Slot) -> Option<Need> {
        let (rules, group) = (slot.cleanup.compaction?, &slot.replica.group);
        let (own, has_tombstones) = self.store.compacted_before(id, rules.tombstone_ms)?;
        let members = group.members();
        // One that is no member yet, or is one no longer, cannot tell who is.
        let is_member = members.all().any(|member| member == group.replica());
        let mut horizon = if is_member { own } else { Offset(0) };
        for other in members.all().filter(|&member| member != group.replica()) {
            let mut heard = slot.reports.heard.iter();
            let report = heard.find(|report| (report.0, report.1) == (other, members.generation));
            let theirs = report.map_or(Offset(0), |report| report.2);
            if has_tombstones && theirs < own {
                self.report(id, slot, other, own, true);
            }
            if !self.env.has_bug(PlantedBug::DropTombstonesAlone) {
                horizon = horizon.min(theirs);
            }
        }
        Some(Need {
            rules,
            horizon,
            settled: slot.replica.state.settled_end(),
            // One that is still catching up would otherwise make a pass for each message.
            awaited: Some(slot.reports.awaited)
                .filter(|&awaited| awaited <= slot.replica.state.high_watermark)
                .unwrap_or(Offset(0)),
        })
    }

    pub(super) fn hear_report(&self, id: PartitionId, message: &peer::Raft) {
        let mut table = self.table.borrow_mut();
        let (Ok(slot), Some(report)) = (table.slot(id), message.compacted) else {
            return;
        };
        let (from, offset) = (ReplicaId(message.from), Offset(report.offset));
        let (group, reports) = (&slot.replica.group, &mut slot.reports);
        let members = group.members();
        if message.to != group.replica().0 || members.all().all(|member| member != from) {
            return;
        }
        reports
            .heard
            .retain(|old| old.0 != from && old.1 >= members.generation);
        reports.heard.push((from, report.generation, offset));
        if let Some(rules) = slot.cleanup.compaction.filter(|_| report.asks) {
            reports.awaited = reports.awaited.max(offset);
            if let Some((own, _)) = self.store.compacted_before(id, rules.tombstone_ms) {
                self.report(id, slot, from, own, false);
            }
        }
    }

    /// If it is lost, it is asked for again.
    fn report(&self, id: PartitionId, slot: &Slot, to: ReplicaId, offset: Offset, asks: bool) {
        let group = &slot.replica.group;
        let message = peer::Raft {
            partition: Some(id.store()),
            kind: RaftKind::Compacted.into(),
            from: group.replica().0,
            to: to.0,
            compacted: Some(peer::Compacted {
                offset: offset.0,
                generation: group.members().generation,
                asks,
            }),
            ..Default::default()
        };
        self.shared.links.send(to.node(), Kind::Raft(message));
    }
}
