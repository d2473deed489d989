//! JoinGroup: who may join, under which id, and whether that starts a rebalance.
//!
//! A join that is refused changes nothing, unless the group has no place for a present member.

use kafka_protocol::ResponseError;

use super::member::{Member, protocols_bytes};
use super::{Group, State, Step};
use crate::group::limits::{
    MAX_MEMBER_ID_PREFIX_BYTES, MAX_MEMBER_METADATA_BYTES, MAX_PENDING_IDS, MAX_PROTOCOLS,
    MAX_SHORT_NAME_BYTES, MAX_STRING_BYTES, Settings,
};
use crate::group::messages::{Answer, Join, Joined, Text, Ticket};
use crate::group::record::FIXED_BYTES;

impl Join {
    /// The checks that need no group.
    pub fn check(&self, settings: &Settings) -> Result<(), ResponseError> {
        let allowed = settings.min_session_timeout..=settings.max_session_timeout;
        if !allowed.contains(&self.session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let names = self.protocols.iter().map(|protocol| &protocol.name);
        let mut names = names.chain([&self.client_id]).chain(&self.who.instance_id);
        if self.protocols.len() > MAX_PROTOCOLS
            || self.protocol_type.len() > MAX_SHORT_NAME_BYTES
            || names.any(|n| n.len() > MAX_STRING_BYTES)
        {
            return Err(ResponseError::InvalidRequest);
        }
        if protocols_bytes(&self.protocols) > MAX_MEMBER_METADATA_BYTES {
            return Err(ResponseError::MessageTooLarge);
        }
        Ok(())
    }

    /// Assignors sort by member id, and clients tell a static member by its prefix.
    pub fn new_member_id(&self) -> Text {
        let name = self.who.instance_id.as_ref().unwrap_or(&self.client_id);
        let prefix = &name[..name.floor_char_boundary(MAX_MEMBER_ID_PREFIX_BYTES)];
        format!("{prefix}-{}", self.nonce).into()
    }
}

impl Group {
    pub fn join(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        join: Join,
    ) -> Result<(), ResponseError> {
        let id = join.who.member_id.clone();
        let holder = self.members.holder(&join.who).cloned();
        let place = holder.as_ref().filter(|_| id.is_empty()).unwrap_or(&id);
        self.check_place(step, place)?;
        self.check_protocols(&join)?;
        if !id.is_empty() {
            // An id is handed out only to a member with no instance id.
            return match self.pending_ids.contains_key(&id) && join.who.instance_id.is_none() {
                true => self.add(step, ticket, id, join),
                false => self.rejoin(step, ticket, join),
            };
        }
        let id = join.new_member_id();
        match holder {
            Some(holder) => self.take_over(step, ticket, &holder, id, join),
            None if join.who.instance_id.is_none() && join.can_rejoin_with_id => {
                self.hand_out(step, ticket, id, &join)
            }
            None => self.add(step, ticket, id, join),
        }
    }

    /// During a rebalance the places go to those who come first.
    fn check_place(&mut self, step: &mut Step<'_>, id: &Text) -> Result<(), ResponseError> {
        let preparing = matches!(self.state, State::Preparing(_));
        let has_place = |member: &Member| !preparing || member.waiting.is_some();
        if self.members.get(id).is_some_and(has_place)
            || self.members.iter().filter(|m| has_place(m)).count() < step.max_members()
        {
            return Ok(());
        }
        let was_pending = self.pending_ids.remove(id).is_some();
        if self.remove(step, id) || was_pending {
            self.finish_join_if_ready(step);
        }
        Err(ResponseError::GroupMaxSizeReached)
    }

    fn check_protocols(&self, join: &Join) -> Result<(), ResponseError> {
        let type_fits = match self.state {
            State::Empty => !join.protocol_type.is_empty(),
            _ => join.protocol_type == self.protocol_type,
        };
        let mut offered = join.protocols.iter();
        match type_fits && offered.any(|p| self.members.all_offer(&p.name)) {
            true => Ok(()),
            false => Err(ResponseError::InconsistentGroupProtocol),
        }
    }

    /// A client that gives up on its first join and tries again would otherwise leave a member
    /// behind each time.
    fn hand_out(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        id: Text,
        join: &Join,
    ) -> Result<(), ResponseError> {
        if self.pending_ids.len() >= MAX_PENDING_IDS
            || !self.has_room(step, 0, FIXED_BYTES + id.len())
        {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let expires = step.now.instant + join.session_timeout;
        self.pending_ids.insert(id.clone(), expires);
        step.outbox.reply(ticket, Ok(Answer::MemberIdRequired(id)));
        Ok(())
    }

    fn add(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        id: Text,
        join: Join,
    ) -> Result<(), ResponseError> {
        let protocol_type = join.protocol_type.clone();
        let mut member = Member::new(id, join, step.now.instant);
        if !self.has_room(step, 0, member.bytes() + protocol_type.len()) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        member.waiting = Some(ticket);
        self.protocol_type = protocol_type;
        self.pending_ids.remove(&member.id);
        self.leader.get_or_insert_with(|| member.id.clone());
        if let State::Preparing(Some(delay)) = &mut self.state {
            delay.extend = true;
        }
        self.rebalance_with(step, member, "a member joined");
        Ok(())
    }

    fn rejoin(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        join: Join,
    ) -> Result<(), ResponseError> {
        let id = join.who.member_id.clone();
        let leads = self.leads(&id);
        let member = self.members.identify(&join.who)?;
        let unchanged = member.protocols == join.protocols;
        let lost_its_answer = match self.state {
            State::Completing { .. } => unchanged,
            // The leader asks for a rebalance this way, such as when a topic has grown.
            State::Stable => unchanged && !leads,
            State::Empty | State::Preparing(_) => false,
        };
        if lost_its_answer {
            member.hear(step.now.instant);
            let joined = self.joined(&id);
            step.outbox.reply(ticket, Ok(Answer::Joined(joined)));
            return Ok(());
        }
        let new = Member::new(id.clone(), join, step.now.instant);
        let mut member = self.succeed(step, &id, new, ResponseError::RebalanceInProgress)?;
        member.waiting = Some(ticket);
        self.rebalance_with(step, member, "a member rejoined");
        Ok(())
    }

    /// A new process claims an instance id. In a stable group it inherits the assignment, and
    /// nobody else notices.
    fn take_over(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        holder: &Text,
        id: Text,
        join: Join,
    ) -> Result<(), ResponseError> {
        let can_skip_assignment = join.can_skip_assignment;
        let new = Member::new(id.clone(), join, step.now.instant);
        let member = self.succeed(step, holder, new, ResponseError::FencedInstanceId)?;
        let leads = self.leads(holder);
        if leads {
            self.leader = Some(id.clone());
        }
        self.members.insert(member);
        // While it is completing, the leader may be assigning partitions to the old id.
        if self.state != State::Stable || self.members.vote() != self.protocol {
            let mut member = self.members.remove(&id).expect("it was just added");
            member.waiting = Some(ticket);
            self.rebalance_with(step, member, "a static member came back");
            return Ok(());
        }
        let mut joined = self.joined(&id);
        joined.skip_assignment = leads && can_skip_assignment;
        if leads && !can_skip_assignment {
            // It must not think that it leads: its assignment would reach nobody.
            joined.leader = holder.clone();
            joined.members.clear();
        }
        self.store(step, None);
        step.outbox
            .reply_when_durable(ticket, Ok(Answer::Joined(joined)));
        Ok(())
    }

    /// Takes a member out, ends its wait with `error`, and returns `new` with what it inherits.
    fn succeed(
        &mut self,
        step: &mut Step<'_>,
        old_id: &str,
        mut new: Member,
        error: ResponseError,
    ) -> Result<Member, ResponseError> {
        let old = self.members.get(old_id).expect("the caller found it");
        new.instance_id = old.instance_id.clone();
        new.assignment = old.assignment.clone();
        new.owes_sync = old.owes_sync;
        if !self.has_room(step, old.bytes(), new.bytes()) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let mut old = self.members.remove(old_id).expect("the caller found it");
        old.refuse(step.outbox, step.now.instant, error);
        Ok(new)
    }

    /// Puts in a member that waits for the next generation.
    fn rebalance_with(&mut self, step: &mut Step<'_>, member: Member, reason: &'static str) {
        // First, or its join would be taken for a sync.
        self.refuse_syncs(step, ResponseError::RebalanceInProgress);
        self.members.insert(member);
        self.prepare(step, reason);
        self.finish_join_if_ready(step);
    }

    pub(super) fn joined(&self, member_id: &Text) -> Joined {
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol(),
            leader: self.leader.clone().expect("members have a leader"),
            member_id: member_id.clone(),
            skip_assignment: false,
            members: match self.leads(member_id) {
                true => self.views(),
                false => Vec::new(),
            },
        }
    }
}
