//! A group of either protocol: takes each input to the one that it is, and changes which it is.

use kafka_protocol::ResponseError;
use millrace_proto::{Instant, PartitionId, Timestamp};

use super::classic::{self, Step};
use super::consumer::messages::{Beat, Heard, JOINING, Refusal};
use super::consumer::{self, Context};
use super::messages::{Answer, Commit, Identity, Join, Summary, SyncGroup, Text, Ticket, Topics};
use super::record::Record;

#[derive(Debug)]
pub enum Group {
    Classic(classic::Group),
    Consumer(Box<consumer::Group>),
}

/// The topics that a group's members read.
pub enum Subscribed<'a> {
    Classic(classic::Subscribed<'a>),
    Consumer(&'a consumer::Group),
}

impl Subscribed<'_> {
    pub fn has(&self, topic: &str) -> bool {
        match self {
            Self::Classic(topics) => topics.has(topic),
            Self::Consumer(group) => group.is_subscribed_to(topic),
        }
    }
}

fn context<'a>(step: &Step<'a>, topics: &'a dyn Topics) -> Context<'a> {
    Context {
        now: step.now,
        settings: step.settings,
        topics,
        topics_version: step.topics_version,
        spare_bytes: step.spare_bytes,
    }
}

impl Group {
    pub fn id(&self) -> &Text {
        match self {
            Self::Classic(group) => group.id(),
            Self::Consumer(group) => group.id(),
        }
    }

    pub fn summary(&self) -> Summary {
        match self {
            Self::Classic(group) => group.summary(),
            Self::Consumer(group) => group.summary(),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Classic(group) => group.bytes(),
            Self::Consumer(group) => group.bytes(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(group) => group.deadline(),
            Self::Consumer(group) => group.deadline(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    pub fn member_count(&self) -> usize {
        match self {
            Self::Classic(group) => group.member_count(),
            Self::Consumer(group) => group.member_count(),
        }
    }

    /// It is empty, and nobody is about to join.
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_idle(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// `None` if it has members that are not consumers.
    pub fn subscribed(&self) -> Option<Subscribed<'_>> {
        match self {
            Self::Classic(group) => group.subscribed().map(Subscribed::Classic),
            Self::Consumer(group) => Some(Subscribed::Consumer(group)),
        }
    }

    /// From when an offset's retention counts. A consumer group does not record when it emptied.
    pub fn retained_since(&self, committed_at: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Classic(group) => group.retained_since(committed_at),
            Self::Consumer(_) => Some(committed_at),
        }
    }

    /// The tombstones of a consumer group's records.
    pub fn dissolve(self) -> Vec<Record> {
        let Self::Consumer(mut group) = self else {
            return Vec::new();
        };
        group.dissolve();
        group.take_changes()
    }

    pub fn allow_commit(
        &mut self,
        now: Instant,
        commit: &Commit,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        let (who, generation) = (&commit.who, commit.generation);
        match self {
            Self::Classic(group) if commit.transaction.is_some() => {
                group.allow_staging(who, generation)
            }
            Self::Classic(group) => group.allow_commit(now, who, generation),
            Self::Consumer(group) => group.allow_commit(commit, partitions),
        }
    }

    /// A member that joins a classic group makes it a consumer group, unless it is refused.
    pub fn beat(
        &mut self,
        step: &mut Step<'_>,
        topics: &dyn Topics,
        beat: Beat,
    ) -> Result<Heard, Refusal> {
        let cx = context(step, topics);
        let heard = match self {
            Self::Consumer(group) => group.heartbeat(&cx, beat)?,
            Self::Classic(old) if beat.epoch == JOINING => {
                let mut group = consumer::Group::upgrade(&cx, old)?;
                let heard = group.heartbeat(&cx, beat)?;
                old.dismiss(step);
                *self = Self::Consumer(Box::new(group));
                heard
            }
            Self::Classic(_) => {
                let message = "The group is not a consumer group.";
                return Err(Refusal::new(ResponseError::GroupIdNotFound, message));
            }
        };
        self.settle(step);
        Ok(heard)
    }

    /// A member that joins an empty consumer group makes it classic, unless it is refused.
    pub fn join(
        &mut self,
        step: &mut Step<'_>,
        topics: &dyn Topics,
        ticket: Ticket,
        join: Join,
    ) -> Result<(), ResponseError> {
        match self {
            Self::Classic(group) => return group.join(step, ticket, join),
            Self::Consumer(old) if old.is_empty() => {
                let mut group = classic::Group::new(old.id().clone(), step.now.instant);
                group.join(step, ticket, join)?;
                let old = std::mem::replace(self, Self::Classic(group));
                step.outbox.write(old.dissolve(), None);
            }
            Self::Consumer(group) => {
                let outcome = group.join(&context(step, topics), join);
                self.settle(step);
                step.outbox.reply_when_settled(self.id(), ticket, outcome);
            }
        }
        Ok(())
    }

    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        topics: &dyn Topics,
        ticket: Ticket,
        sync: SyncGroup,
    ) -> Result<(), ResponseError> {
        match self {
            Self::Classic(group) => group.sync(step, ticket, sync),
            Self::Consumer(group) => {
                let outcome = group.sync(&context(step, topics), sync);
                step.outbox.reply_when_settled(group.id(), ticket, outcome);
                Ok(())
            }
        }
    }

    pub fn leave(&mut self, step: &mut Step<'_>, topics: &dyn Topics, who: &[Identity]) -> Answer {
        let results = match self {
            Self::Classic(group) => group.leave(step, who),
            Self::Consumer(group) => group.leave(&context(step, topics), who),
        };
        self.settle(step);
        Answer::Each(results)
    }

    pub fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        topics: &dyn Topics,
        who: &Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let result = match self {
            Self::Classic(group) => group.heartbeat(step.now.instant, who, generation),
            Self::Consumer(group) => {
                group.classic_heartbeat(&context(step, topics), who, generation)
            }
        };
        self.settle(step);
        result
    }

    pub fn expire(&mut self, step: &mut Step<'_>, topics: &dyn Topics) {
        match self {
            Self::Classic(group) => group.expire(step),
            Self::Consumer(group) => group.expire(&context(step, topics)),
        }
        self.settle(step);
    }

    /// Writes what an input has changed in a consumer group, which may have made it classic.
    fn settle(&mut self, step: &mut Step<'_>) {
        let Self::Consumer(group) = self else {
            return;
        };
        let records = group.take_changes();
        if !records.is_empty() {
            step.outbox.write(records, None);
        }
        if let Some(value) = group.take_successor() {
            let mut group = classic::Group::restore(group.id().clone(), &value, step.now.instant);
            group.resume(step);
            *self = Self::Classic(group);
        }
    }
}
