//! What the committed records say of a consumer group. Operators and OffsetFetch read this.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::members::Tally;
use super::messages::{Description, MemberView};
use super::record::{Epoch, Holding, Matches, Part, Partitions, Profile, TargetEpoch};
use super::{offsets, state, target};
use crate::group::limits::Settings;
use crate::group::messages::Text;

/// Any part may be missing while a compacted log loads. The values are shared with the live group.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Group {
    epoch: Option<Epoch>,
    target: Option<TargetEpoch>,
    pub(super) members: BTreeMap<Text, Member>,
    pub(super) matches: BTreeMap<Text, Arc<Matches>>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Member {
    profile: Option<Arc<Profile>>,
    target: Option<Arc<Partitions>>,
    holding: Option<Arc<Holding>>,
}

impl Group {
    pub fn replay(&mut self, part: Part) {
        match part {
            Part::Epoch(epoch) => self.epoch = epoch,
            Part::TargetEpoch(epoch) => self.target = epoch,
            Part::Profile(id, profile) => self.change(id, |member| member.profile = profile),
            Part::Target(id, target) => self.change(id, |member| member.target = target),
            Part::Holding(id, holding) => self.change(id, |member| member.holding = holding),
            Part::Matches(pattern, Some(matches)) => drop(self.matches.insert(pattern, matches)),
            Part::Matches(pattern, None) => drop(self.matches.remove(&pattern)),
        }
    }

    fn change(&mut self, id: Text, change: impl FnOnce(&mut Member)) {
        let member = self.members.entry(id.clone()).or_default();
        change(member);
        if *member == Member::default() {
            self.members.remove(&id);
        }
    }

    /// Every one of its keys is deleted.
    pub fn is_gone(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn epochs(&self) -> (Epoch, TargetEpoch) {
        (
            self.epoch.unwrap_or_default(),
            self.target.unwrap_or_default(),
        )
    }

    pub fn describe(&self, settings: &Settings) -> Description {
        let members = self.members.iter().map(|(id, member)| MemberView {
            id: id.clone(),
            profile: member.profile(),
            target: member.target(),
            holding: member.holding(),
        });
        let members = Vec::from_iter(members);
        let mut votes = Tally::default();
        for name in members.iter().filter_map(|m| m.profile.assignor.as_ref()) {
            votes.count(name, true);
        }
        let (epoch, target) = self.epochs();
        Description {
            state: state(epoch, target, members.iter().map(|m| &*m.holding)),
            epoch: epoch.number,
            assignment_epoch: target.number,
            assignor: target::elect(&votes, settings).name(),
            members,
        }
    }

    /// A member that says who it is must be at its present epoch.
    pub fn allow_fetch(&self, member_id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(member_id);
        let member = member.ok_or(ResponseError::UnknownMemberId)?;
        match epoch == member.holding().epoch {
            true => Ok(()),
            false => Err(offsets::wrong_epoch(&member.profile())),
        }
    }
}

impl Member {
    pub fn profile(&self) -> Arc<Profile> {
        self.profile.clone().unwrap_or_default()
    }

    pub fn target(&self) -> Arc<Partitions> {
        self.target.clone().unwrap_or_default()
    }

    pub fn holding(&self) -> Arc<Holding> {
        self.holding.clone().unwrap_or_default()
    }
}
