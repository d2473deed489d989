//! How members go: they leave, fall silent, or take too long over a rebalance.

use millrace_proto::Instant;

use super::members::Duty;
use super::{Context, Group};
use crate::group::limits::EXPIRY_STEP;
use crate::group::messages::Text;

impl Group {
    /// When `expire` next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let member = self.members.deadlines().next().map(|(at, _)| *at);
        let scan = self.scan.as_ref().map(|scan| scan.step_at);
        member.into_iter().chain(scan).min()
    }

    /// Acts on deadlines that have come. Any that it has no time for remain due.
    pub fn expire(&mut self, cx: &Context<'_>) {
        let now = cx.now.instant;
        let overdue = self.members.deadlines().take_while(|(at, _)| *at <= now);
        let going = overdue.take(EXPIRY_STEP).map(|(_, id)| {
            let duty = self.members.get(id).and_then(|member| member.duty);
            let reason = match duty.filter(|(_, due)| *due <= now) {
                Some((Duty::Revoke, _)) => "it did not give up its partitions in time",
                Some((Duty::Rejoin, _)) => "it did not rejoin in time",
                Some((Duty::Sync, _)) => "it did not sync in time",
                None => "its session timed out",
            };
            (id.clone(), reason)
        });
        self.expel(cx, &Vec::from_iter(going));
        if self.scan.is_some() && self.match_patterns(cx) {
            self.next_epoch();
        }
    }

    /// Removes members, each for its reason. Their partitions are free at once.
    pub(super) fn expel(&mut self, cx: &Context<'_>, going: &[(Text, &'static str)]) {
        if going.is_empty() {
            return;
        }
        for (id, reason) in going {
            tracing::info!(group = ?self.id, member = ?id, reason, "removed a member");
            self.remove(id);
        }
        self.drop_unused_patterns();
        if self.downgrade(cx) {
            return;
        }
        self.next_epoch();
        if self.is_empty() {
            self.assign_nothing();
        }
    }
}
