//! Members of a consumer group that speak the classic protocol.
//!
//! Their generation is their member epoch. A join says what the member owns, and so does the work
//! of a heartbeat of the new protocol. A sync hands out the result, and a classic heartbeat asks
//! for another join whenever the member could move on. Nobody leads, and nobody waits for others.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::embedded::{self, Assignment, PROTOCOL_TYPE};
use super::heartbeat::Arrival;
use super::members::{Duty, Member};
use super::record::{Classic, Profile, Progress, Subscription};
use super::{Context, Group};
use crate::config::Migration;
use crate::group::messages::{
    Answer, Identity, Join, Joined, Outcome, Protocol, SyncGroup, Synced, Text,
};

impl Group {
    pub fn join(&mut self, cx: &Context<'_>, join: Join) -> Outcome {
        let is_new = join.who.member_id.is_empty();
        let id = match is_new {
            true => join.new_member_id(),
            false => join.who.member_id.clone(),
        };
        let place = self.members.holder(&join.who).unwrap_or(&id);
        self.check_size(cx, place)?;
        let old = self.members.get(place).map(|member| member.profile.clone());
        let place = old.is_some().then(|| place.clone());
        self.check_protocols(cx, &join, old.as_deref())?;
        match join.who.instance_id {
            // Nothing is kept of the id, as any will do when the client comes back.
            None if is_new && join.can_rejoin_with_id => return Ok(Answer::MemberIdRequired(id)),
            Some(_) if !is_new => drop(self.members.identify(&join.who)?),
            _ => {}
        }
        let mut protocol = join.protocols[0].name.clone();
        let said = embedded::Subscription::read(&join.protocols[0].metadata, cx.topics)
            .map_err(|_| ResponseError::InconsistentGroupProtocol)?;
        let classic = Classic {
            session_timeout: join.session_timeout,
            protocols: join.protocols,
        };
        let profile = Profile {
            instance_id: join.who.instance_id,
            rack_id: said.rack_id,
            client_id: join.client_id,
            client_host: join.client_host,
            subscription: Arc::new(Subscription {
                pattern: Text::default(),
                topics: said.topics,
            }),
            rebalance_timeout: join.rebalance_timeout,
            assignor: None,
            classic: Some(classic),
        };
        let arrival = Arrival {
            id: &id,
            place,
            profile,
            owned: Some(&said.owned),
            viewer: None,
        };
        let mut member = self.admit(cx, arrival)?;
        let generation = member.holding.epoch;
        member.charge(Duty::Sync, cx.now.instant);
        self.put(&id, member);
        let was_modern = old.is_some_and(|old| old.classic.is_none());
        if was_modern && self.downgrade(cx) {
            let chosen = self.successor.as_ref().and_then(|g| g.protocol.clone());
            protocol = chosen.unwrap_or(protocol);
        }
        Ok(Answer::Joined(Joined {
            generation,
            protocol_type: PROTOCOL_TYPE.into(),
            protocol,
            leader: Text::default(),
            member_id: id,
            skip_assignment: false,
            members: Vec::new(),
        }))
    }

    /// The classic members must be able to form a classic group, should the others leave.
    fn check_protocols(
        &self,
        cx: &Context<'_>,
        join: &Join,
        old: Option<&Profile>,
    ) -> Result<(), ResponseError> {
        let is_welcome = cx.settings.consumer.migration != Migration::Disabled
            || old.is_some_and(|old| old.classic.is_some());
        let is_shared = |protocol: &Protocol| self.members.all_classic_offer(&protocol.name);
        match is_welcome
            && *join.protocol_type == *PROTOCOL_TYPE
            && join.protocols.iter().any(is_shared)
        {
            true => Ok(()),
            false => Err(ResponseError::InconsistentGroupProtocol),
        }
    }

    pub fn sync(&mut self, cx: &Context<'_>, sync: SyncGroup) -> Outcome {
        let (mut member, protocol) = self.classic_member(&sync.who, sync.generation)?;
        if sync.protocol_type.is_some_and(|t| *t != *PROTOCOL_TYPE)
            || sync.protocol.is_some_and(|name| name != protocol.name)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let holding = member.holding.clone();
        // One that must give partitions up learns here which they are.
        if holding.epoch < self.target.number && holding.progress != Progress::Revoking {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.hear(cx.now.instant, cx.settings);
        member.duty.take_if(|(duty, _)| *duty == Duty::Sync);
        self.put(&sync.who.member_id, member);
        Ok(Answer::Synced(Synced {
            protocol_type: PROTOCOL_TYPE.into(),
            assignment: Assignment::write(&protocol.metadata, holding.assigned.keys(), cx.topics),
            protocol: protocol.name,
        }))
    }

    pub fn classic_heartbeat(
        &mut self,
        cx: &Context<'_>,
        who: &Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let (mut member, _) = self.classic_member(who, generation)?;
        // There is no leader to watch the topics.
        self.refresh(cx, false);
        let must_rejoin = member.holding.epoch < self.target.number
            || self.is_assignment_due(cx)
            || member.holding.progress == Progress::Revoking
            || self.is_done_waiting(&member);
        member.hear(cx.now.instant, cx.settings);
        if must_rejoin && member.duty.is_none() {
            member.charge(Duty::Rejoin, cx.now.instant);
        }
        self.put(&who.member_id, member);
        match must_rejoin {
            true => Err(ResponseError::RebalanceInProgress),
            false => Ok(()),
        }
    }

    /// Operators remove members of either protocol this way.
    pub fn leave(
        &mut self,
        cx: &Context<'_>,
        leavers: &[Identity],
    ) -> Vec<Result<(), ResponseError>> {
        let mut going = Vec::new();
        let results = leavers.iter().map(|who| {
            let id = match self.members.holder(who) {
                Some(holder) if who.member_id.is_empty() => holder,
                _ => self.members.identify(who).map(|_| &who.member_id)?,
            };
            going.push((id.clone(), "it left"));
            Ok(())
        });
        let results = results.collect();
        going.sort_unstable();
        going.dedup();
        self.expel(cx, &going);
        results
    }

    /// The member that `who` is, if it is classic and in this generation, with its protocol.
    fn classic_member(
        &self,
        who: &Identity,
        generation: i32,
    ) -> Result<(Member, Protocol), ResponseError> {
        let member = self.members.identify(who)?;
        let classic = member.profile.classic.as_ref();
        let classic = classic.ok_or(ResponseError::UnknownMemberId)?;
        if generation != member.holding.epoch {
            return Err(ResponseError::IllegalGeneration);
        }
        Ok((member.clone(), classic.protocols[0].clone()))
    }
}
