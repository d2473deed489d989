//! The requests of a group's members: finds the group, or makes it for one that joins.

use kafka_protocol::ResponseError;

use super::consumer::messages::{Beat, Heard, JOINING, Refusal};
use super::coordinator::Coordinator;
use super::kind::Group;
use super::messages::{Answer, Identity, Join, Now, SyncGroup, Text, Ticket, Topics};

impl Coordinator {
    pub(super) fn join(
        &mut self,
        now: Now,
        topics: &impl Topics,
        ticket: Ticket,
        id: &Text,
        join: Join,
    ) -> Result<(), ResponseError> {
        join.check(&self.settings)?;
        if join.who.member_id.is_empty() {
            self.ensure_group(now, id)?;
        }
        self.change(now, id, |group, step| {
            group.join(step, topics, ticket, join)
        })
        .unwrap_or(Err(ResponseError::UnknownMemberId))
    }

    pub(super) fn sync(
        &mut self,
        now: Now,
        topics: &impl Topics,
        ticket: Ticket,
        id: &str,
        sync: SyncGroup,
    ) -> Result<(), ResponseError> {
        self.change(now, id, |group, step| {
            group.sync(step, topics, ticket, sync)
        })
        .unwrap_or(Err(ResponseError::UnknownMemberId))
    }

    pub(super) fn leave(
        &mut self,
        now: Now,
        topics: &impl Topics,
        ticket: Ticket,
        id: &str,
        members: &[Identity],
    ) {
        let unknown = || Answer::Each(vec![Err(ResponseError::UnknownMemberId); members.len()]);
        let answer = self.change(now, id, |group, step| group.leave(step, topics, members));
        (self.outbox).reply_when_durable(ticket, Ok(answer.unwrap_or_else(unknown)));
    }

    /// A heartbeat of the classic protocol. Its answer says only whether to join again.
    pub fn handle_heartbeat(
        &mut self,
        now: Now,
        topics: &impl Topics,
        id: &str,
        who: &Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        // Without `change`, which would count the size of a classic group again.
        if let Some(Group::Classic(group)) = self.group_mut(id) {
            return group.heartbeat(now.instant, who, generation);
        }
        let heartbeat = self.change(now, id, |group, step| {
            group.heartbeat(step, topics, who, generation)
        });
        heartbeat.unwrap_or(Err(ResponseError::UnknownMemberId))
    }

    /// A heartbeat of the consumer protocol.
    pub(super) fn beat(
        &mut self,
        now: Now,
        topics: &impl Topics,
        ticket: Ticket,
        id: &Text,
        beat: Beat,
    ) {
        let is_new = self.group(id).is_none();
        let heard = self.hear(now, topics, id, beat);
        if is_new && heard.is_err() {
            self.untrack(id);
        }
        let answer = heard.map_or_else(Answer::Refused, Answer::Heard);
        self.outbox.reply_when_settled(id, ticket, Ok(answer));
    }

    fn hear(
        &mut self,
        now: Now,
        topics: &impl Topics,
        id: &Text,
        beat: Beat,
    ) -> Result<Heard, Refusal> {
        beat.check(id, &self.settings)?;
        if beat.epoch == JOINING {
            let full = |error| Refusal::new(error, "The coordinator has no room for this group.");
            self.ensure_group(now, id).map_err(full)?;
        }
        let unknown = || Refusal::new(ResponseError::GroupIdNotFound, "The group does not exist.");
        let heard = self.change(now, id, |group, step| group.beat(step, topics, beat));
        heard.unwrap_or_else(|| Err(unknown()))
    }
}
