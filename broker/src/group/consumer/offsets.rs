//! Who may commit a consumer group's offsets, and which of them the group still needs.

use kafka_protocol::ResponseError;
use millrace_proto::PartitionId;

use super::Group;
use super::record::Profile;
use crate::group::messages::Commit;

impl Group {
    /// Outsiders may commit only to an empty group, but a producer need not say whom it works for.
    ///
    /// A member's epoch may rise while its commit is on the way. So an older epoch will do for the
    /// partitions that the member has held ever since (KIP-1251).
    pub fn allow_commit(
        &self,
        commit: &Commit,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        let (who, epoch, is_staged) =
            (&commit.who, commit.generation, commit.transaction.is_some());
        let is_anonymous = who.member_id.is_empty() && who.instance_id.is_none();
        if epoch < 0 && (self.is_empty() || (is_staged && is_anonymous)) {
            return Ok(());
        }
        let member = self.members.get(&who.member_id);
        let member = member.ok_or(ResponseError::UnknownMemberId)?;
        let (holding, is_classic) = (&member.holding, member.profile.classic.is_some());
        if !is_staged && !is_classic && !commit.knows_member_epochs() {
            return Err(ResponseError::UnsupportedVersion);
        }
        let has_held = |partition| {
            let since = holding.assigned.get(&partition);
            (since.or(holding.revoking.get(&partition))).is_some_and(|since| *since <= epoch)
        };
        if epoch == holding.epoch || (epoch < holding.epoch && partitions.all(has_held)) {
            return Ok(());
        }
        Err(match is_staged {
            // Producers know no other word for it.
            true => ResponseError::IllegalGeneration,
            false => wrong_epoch(&member.profile),
        })
    }

    /// An expression that has not been matched yet may stand for any topic.
    pub fn is_subscribed_to(&self, topic: &str) -> bool {
        let may_match = |pattern: &_| self.matches(pattern).is_none_or(|all| all.contains(topic));
        self.members.named.of(topic) > 0 || self.members.patterns.keys().any(|p| may_match(p))
    }
}

pub(super) fn wrong_epoch(profile: &Profile) -> ResponseError {
    match profile.classic {
        Some(_) => ResponseError::IllegalGeneration,
        None => ResponseError::StaleMemberEpoch,
    }
}
