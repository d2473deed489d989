//! SyncGroup: the leader's assignment goes to the log, and from there to the members.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{Group, State, Step};
use crate::group::messages::{Answer, SyncGroup, Synced, Text, Ticket};
use crate::group::outbox::Then;

impl Group {
    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        sync: SyncGroup,
    ) -> Result<(), ResponseError> {
        let (now, state) = (step.now.instant, self.state);
        let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol());
        let member = self.current(&sync.who, sync.generation)?;
        if sync.protocol_type.is_some_and(|t| t != protocol_type)
            || sync.protocol.is_some_and(|name| name != protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match state {
            State::Empty | State::Preparing(_) => return Err(ResponseError::RebalanceInProgress),
            State::Completing { assigned } => {
                member.owes_sync = false;
                // The client has given up on any earlier sync.
                member.refuse(step.outbox, now, ResponseError::RebalanceInProgress);
                member.waiting = Some(ticket);
                if !assigned && self.leads(&sync.who.member_id) {
                    self.assign(step, &sync.assignments);
                }
            }
            State::Stable => {
                member.owes_sync = false;
                member.hear(now);
                let synced = Synced {
                    protocol_type,
                    protocol,
                    assignment: member.assignment.clone(),
                };
                step.outbox.reply(ticket, Ok(Answer::Synced(synced)));
            }
        }
        Ok(())
    }

    /// A member that the leader left out gets an empty assignment.
    fn assign(&mut self, step: &mut Step<'_>, assignments: &BTreeMap<Text, Bytes>) {
        let of = |id: &Text| assignments.get(id).cloned().unwrap_or_default();
        let old_bytes = self.members.iter().map(|m| m.assignment.len()).sum();
        let new_bytes = self.members.iter().map(|m| of(&m.id).len()).sum();
        if !self.has_room(step, old_bytes, new_bytes) {
            // Kafka's answer when the record is too large for the log.
            self.refuse_syncs(step, ResponseError::UnknownServerError);
            return self.rebalance(step, "the assignment is too large");
        }
        for member in self.members.iter_mut() {
            member.assignment = of(&member.id);
        }
        self.state = State::Completing { assigned: true };
        let then = Then::Stabilise {
            group: self.id.clone(),
            generation: self.generation,
        };
        self.store(step, Some(then));
    }

    /// The assignment of `generation` has committed. The group may have moved on meanwhile.
    pub fn stabilise(&mut self, step: &mut Step<'_>, generation: i32) {
        if self.generation != generation || self.state != (State::Completing { assigned: true }) {
            return;
        }
        self.state = State::Stable;
        let protocol = self.protocol();
        for member in self.members.iter_mut() {
            if let Some(ticket) = member.release(step.now.instant) {
                let synced = Synced {
                    protocol_type: self.protocol_type.clone(),
                    protocol: protocol.clone(),
                    assignment: member.assignment.clone(),
                };
                step.outbox.reply(ticket, Ok(Answer::Synced(synced)));
            }
        }
    }

    pub(super) fn refuse_syncs(&mut self, step: &mut Step<'_>, error: ResponseError) {
        if matches!(self.state, State::Completing { .. }) {
            for member in self.members.iter_mut() {
                member.refuse(step.outbox, step.now.instant, error);
            }
        }
    }
}
