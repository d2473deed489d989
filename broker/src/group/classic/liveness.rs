//! How members stay in a group and how they go: heartbeats, commits, leaving and expiry.

use std::time::Duration;

use kafka_protocol::ResponseError;
use millrace_proto::Instant;

use super::member::Member;
use super::{Group, State, Step};
use crate::group::messages::{Identity, Text};

/// How often a group that waits only for its log is looked at. It has nothing to do then.
const SLOW_LOG_PAUSE: Duration = Duration::from_secs(600);

impl Group {
    pub fn heartbeat(
        &mut self,
        now: Instant,
        who: &Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.current(who, generation)?.hear(now);
        match self.state {
            State::Preparing(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Members may commit until the next generation starts, so that they can hand over their
    /// partitions. Outsiders may commit only to an empty group. A commit is also a heartbeat.
    pub fn allow_commit(
        &mut self,
        now: Instant,
        who: &Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let state = self.state;
        if generation < 0 && state == State::Empty {
            return Ok(());
        }
        let member = self.current(who, generation)?;
        if matches!(state, State::Completing { .. }) {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.hear(now);
        Ok(())
    }

    /// A producer need not say which member it works for. If it does, that must be a current one.
    pub fn allow_staging(&mut self, who: &Identity, generation: i32) -> Result<(), ResponseError> {
        let is_anonymous = who.member_id.is_empty() && who.instance_id.is_none();
        if generation < 0 && (is_anonymous || self.state == State::Empty) {
            return Ok(());
        }
        self.current(who, generation).map(drop)
    }

    pub fn leave(
        &mut self,
        step: &mut Step<'_>,
        leavers: &[Identity],
    ) -> Vec<Result<(), ResponseError>> {
        let count = self.members.len();
        let results = leavers.iter().map(|who| self.let_go(step, who)).collect();
        match self.members.len() < count {
            true => self.rebalance(step, "a member left"),
            false => self.finish_join_if_ready(step),
        }
        results
    }

    fn let_go(&mut self, step: &mut Step<'_>, who: &Identity) -> Result<(), ResponseError> {
        if self.pending_ids.remove(&who.member_id).is_some() {
            return Ok(());
        }
        let id = match self.members.holder(who) {
            // An operator removes a static member by its instance id alone.
            Some(holder) if who.member_id.is_empty() => holder.clone(),
            _ => self.members.identify(who)?.id.clone(),
        };
        self.remove(step, &id);
        Ok(())
    }

    /// When `expire` next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let timed = match self.state {
            State::Empty => false,
            State::Preparing(_) | State::Completing { .. } => true,
            State::Stable => self.members.iter().any(|m| m.owes_sync),
        };
        let sessions = self.members.iter().filter_map(Member::session_ends);
        sessions
            .chain(self.pending_ids.values().copied())
            .chain(timed.then_some(self.state_ends))
            .min()
    }

    /// Acts on every deadline that has come.
    pub fn expire(&mut self, step: &mut Step<'_>) {
        let now = step.now.instant;
        self.pending_ids.retain(|_, expires| *expires > now);
        let silent = |member: &Member| member.session_ends().is_some_and(|ends| ends <= now);
        match self.expel(step, silent, "its session timed out") {
            true => self.rebalance(step, "a session timed out"),
            false => self.finish_join_if_ready(step),
        }
        if self.state_ends > now {
            return;
        }
        match self.state {
            State::Empty => {}
            State::Preparing(_) => self.join_time_is_up(step),
            State::Completing { .. } | State::Stable => {
                if self.expel(step, |member| member.owes_sync, "it did not sync in time") {
                    self.rebalance(step, "a member did not sync");
                } else {
                    // Everybody has synced, and it is the log that is slow.
                    self.state_ends = now + SLOW_LOG_PAUSE;
                }
            }
        }
    }

    /// Returns whether anybody had to go.
    pub(super) fn expel(
        &mut self,
        step: &mut Step<'_>,
        must_go: impl Fn(&Member) -> bool,
        reason: &'static str,
    ) -> bool {
        let going = self.members.iter().filter(|member| must_go(member));
        let ids: Vec<Text> = going.map(|member| member.id.clone()).collect();
        for id in &ids {
            tracing::info!(group = ?self.id, member = ?id, reason, "removed a member");
            self.remove(step, id);
        }
        !ids.is_empty()
    }

    /// Returns whether it was a member.
    pub(super) fn remove(&mut self, step: &mut Step<'_>, id: &Text) -> bool {
        let Some(mut member) = self.members.remove(id) else {
            return false;
        };
        member.refuse(
            step.outbox,
            step.now.instant,
            ResponseError::UnknownMemberId,
        );
        if self.leads(id) {
            self.leader = self.members.iter().next().map(|next| next.id.clone());
        }
        true
    }
}
