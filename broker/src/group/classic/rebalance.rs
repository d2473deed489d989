//! The join phase of a rebalance: how it starts, how long it waits, and how it ends.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::member::Member;
use super::{Group, InitialDelay, State, Step};
use crate::group::messages::{Answer, Text};

/// Keeps a group of absent static members from spinning on a rebalance timeout of zero.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);

impl Group {
    /// Starts a rebalance unless one is under way, and ends its join phase if nobody is missing.
    pub(super) fn rebalance(&mut self, step: &mut Step<'_>, reason: &'static str) {
        self.refuse_syncs(step, ResponseError::RebalanceInProgress);
        self.prepare(step, reason);
        self.finish_join_if_ready(step);
    }

    /// No member may be waiting in a sync.
    pub(super) fn prepare(&mut self, step: &mut Step<'_>, reason: &'static str) {
        if matches!(self.state, State::Completing { .. }) {
            for member in self.members.iter_mut() {
                member.assignment = Bytes::new();
            }
        }
        let limit = step.now.instant + self.members.rebalance_timeout();
        match self.state {
            State::Preparing(_) => return,
            State::Empty => {
                let extend = false;
                self.state = State::Preparing(Some(InitialDelay { extend, limit }));
                self.state_ends = step.now.instant + step.settings.initial_rebalance_delay;
            }
            State::Completing { .. } | State::Stable => {
                self.state = State::Preparing(None);
                self.state_ends = limit;
            }
        }
        tracing::info!(group = ?self.id, generation = self.generation, reason, "rebalancing");
    }

    /// For a group that has just been restored. One that was a consumer group may have no leader
    /// yet, and any may have been stored under a higher limit.
    pub fn resume(&mut self, step: &mut Step<'_>) {
        if self.leader.is_none() && !self.members.is_empty() {
            self.leader = self.members.iter().next().map(|first| first.id.clone());
            self.rebalance(step, "the last member of the consumer protocol has gone");
        }
        if self.members.len() > step.max_members() {
            self.rebalance(step, "the group is larger than group.max.size");
        }
    }

    /// A client that was handed an id is about to join, so it counts as missing.
    pub(super) fn finish_join_if_ready(&mut self, step: &mut Step<'_>) {
        if self.state == State::Preparing(None)
            && self.pending_ids.is_empty()
            && self.members.iter().all(|member| member.waiting.is_some())
        {
            self.finish_join(step);
        }
    }

    pub(super) fn join_time_is_up(&mut self, step: &mut Step<'_>) {
        let now = step.now.instant;
        match &mut self.state {
            State::Preparing(Some(delay)) if delay.extend && now < delay.limit => {
                delay.extend = false;
                self.state_ends = delay.limit.min(now + step.settings.initial_rebalance_delay);
            }
            _ => self.finish_join(step),
        }
    }

    fn finish_join(&mut self, step: &mut Step<'_>) {
        let now = step.now.instant;
        // A static member keeps its place until its session ends.
        let late = |member: &Member| member.waiting.is_none() && member.instance_id.is_none();
        self.expel(step, late, "it did not rejoin in time");
        if self.members.is_empty() {
            return self.become_empty(step);
        }
        self.state_ends = now + self.members.rebalance_timeout();
        let Some(leader) = self.joined_leader() else {
            self.state = State::Preparing(None);
            self.state_ends = self.state_ends.max(now + MIN_RETRY_DELAY);
            return;
        };
        self.leader = Some(leader);
        self.protocol = self.members.vote();
        self.next_generation(State::Completing { assigned: false });
        let mut waiting = Vec::new();
        for member in self.members.iter_mut() {
            member.hear(now);
            member.owes_sync = true;
            waiting.extend(member.release(now).map(|t| (t, member.id.clone())));
        }
        for (ticket, id) in waiting {
            let joined = self.joined(&id);
            step.outbox.reply(ticket, Ok(Answer::Joined(joined)));
        }
    }

    /// The present leader if it has rejoined, or else any member that has.
    fn joined_leader(&self) -> Option<Text> {
        let present = self.leader.as_ref().and_then(|id| self.members.get(id));
        let mut candidates = present.into_iter().chain(self.members.iter());
        let leader = candidates.find(|member| member.waiting.is_some())?;
        Some(leader.id.clone())
    }

    fn become_empty(&mut self, step: &mut Step<'_>) {
        self.protocol = None;
        self.emptied_at = Some(step.now.wall);
        self.next_generation(State::Empty);
        self.store(step, None);
    }

    fn next_generation(&mut self, state: State) {
        // A negative generation would mean "not a member".
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.state = state;
        tracing::info!(
            group = ?self.id,
            generation = self.generation,
            members = self.members.len(),
            "new generation"
        );
    }
}
