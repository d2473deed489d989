//! A group's members, found by member id or by instance id.
//!
//! A static member has an instance id, which outlives its process. The member id says which
//! process holds it now.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use millrace_proto::Instant;

use crate::group::messages::{Identity, Join, MemberView, Protocol, Text, Ticket};
use crate::group::outbox::Outbox;
use crate::group::record::FIXED_BYTES;

#[derive(Debug)]
pub struct Member {
    pub id: Text,
    pub instance_id: Option<Text>,
    client_id: Text,
    client_host: Text,
    session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    /// Its join or sync that has no answer yet. The group's state says which of the two it is.
    pub waiting: Option<Ticket>,
    /// It has not asked for this generation's assignment.
    pub owes_sync: bool,
    heard_at: Instant,
}

impl Member {
    pub fn new(id: Text, join: Join, now: Instant) -> Self {
        Self {
            id,
            instance_id: join.who.instance_id,
            client_id: join.client_id,
            client_host: join.client_host,
            session_timeout: join.session_timeout,
            rebalance_timeout: join.rebalance_timeout,
            protocols: join.protocols,
            assignment: Bytes::new(),
            waiting: None,
            owes_sync: false,
            heard_at: now,
        }
    }

    /// The log keeps only the protocol that was chosen.
    pub fn restore(view: &MemberView, protocol: Text, now: Instant) -> Self {
        let view = view.clone();
        Self {
            id: view.id,
            instance_id: view.instance_id,
            client_id: view.client_id,
            client_host: view.client_host,
            session_timeout: view.session_timeout,
            rebalance_timeout: view.rebalance_timeout,
            protocols: vec![Protocol {
                name: protocol,
                metadata: view.subscription,
            }],
            assignment: view.assignment,
            waiting: None,
            owes_sync: false,
            heard_at: now,
        }
    }

    pub fn view(&self, protocol: &str) -> MemberView {
        MemberView {
            id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout: self.rebalance_timeout,
            session_timeout: self.session_timeout,
            subscription: self.metadata(protocol).cloned().unwrap_or_default(),
            assignment: self.assignment.clone(),
        }
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        let offered = self.protocols.iter().find(|p| *p.name == *protocol);
        offered.map(|p| &p.metadata)
    }

    pub fn bytes(&self) -> usize {
        let instance_id = self.instance_id.as_deref().unwrap_or_default();
        let names = [&*self.id, instance_id, &self.client_id, &self.client_host];
        let names: usize = names.map(str::len).iter().sum();
        FIXED_BYTES + names + protocols_bytes(&self.protocols) + self.assignment.len()
    }

    pub fn hear(&mut self, now: Instant) {
        self.heard_at = now;
    }

    /// `None` while it waits for an answer, as it cannot send heartbeats then.
    pub fn session_ends(&self) -> Option<Instant> {
        let ends = self.heard_at + self.session_timeout;
        self.waiting.is_none().then_some(ends)
    }

    /// Ends its wait, if it has one, and starts its session afresh.
    pub fn release(&mut self, now: Instant) -> Option<Ticket> {
        let ticket = self.waiting.take()?;
        self.hear(now);
        Some(ticket)
    }

    pub fn refuse(&mut self, outbox: &mut Outbox, now: Instant, error: ResponseError) {
        if let Some(ticket) = self.release(now) {
            outbox.reply(ticket, Err(error));
        }
    }
}

pub fn protocols_bytes(protocols: &[Protocol]) -> usize {
    let sizes = protocols.iter().map(|p| p.name.len() + p.metadata.len());
    sizes.sum()
}

/// `holders` has exactly the instance ids of the members.
#[derive(Debug, Default)]
pub struct Members {
    by_id: BTreeMap<Text, Member>,
    holders: BTreeMap<Text, Text>,
}

impl Members {
    pub fn insert(&mut self, member: Member) {
        if let Some(instance_id) = &member.instance_id {
            let earlier = self.holders.insert(instance_id.clone(), member.id.clone());
            assert!(earlier.is_none(), "an instance id has one holder");
        }
        let earlier = self.by_id.insert(member.id.clone(), member);
        assert!(earlier.is_none(), "member ids are unique");
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance_id) = &member.instance_id {
            self.holders.remove(instance_id);
        }
        Some(member)
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    /// The member id that holds the instance id of `who`.
    pub fn holder(&self, who: &Identity) -> Option<&Text> {
        self.holders.get(who.instance_id.as_ref()?)
    }

    pub fn identify(&mut self, who: &Identity) -> Result<&mut Member, ResponseError> {
        if who.instance_id.is_some() {
            let holder = self.holder(who).ok_or(ResponseError::UnknownMemberId)?;
            if *holder != who.member_id {
                return Err(ResponseError::FencedInstanceId);
            }
        }
        let member = self.by_id.get_mut(&who.member_id);
        member.ok_or(ResponseError::UnknownMemberId)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.by_id.values_mut()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn all_offer(&self, protocol: &str) -> bool {
        self.iter().all(|m| m.metadata(protocol).is_some())
    }

    /// Each member votes for the first of its protocols that all offer. Of those with the most
    /// votes, the first by name wins.
    pub fn vote(&self) -> Option<Text> {
        let offered = self.iter().next()?.protocols.iter().map(|p| &p.name);
        let common = offered.filter(|name| self.all_offer(name));
        let mut votes: BTreeMap<&Text, usize> = common.map(|name| (name, 0)).collect();
        for member in self.iter() {
            let mut names = member.protocols.iter().map(|p| &p.name);
            let choice = names.find(|name| votes.contains_key(name));
            let choice = choice.expect("a member joins only with a protocol that all offer");
            *votes.entry(choice).or_default() += 1;
        }
        let winner = votes.into_iter().rev().max_by_key(|(_, count)| *count);
        winner.map(|(name, _)| name.clone())
    }

    /// The longest that any member may need to rejoin.
    pub fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.iter().map(|member| member.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }
}
