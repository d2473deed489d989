//! ConsumerGroupHeartbeat: who may join, stay and leave, and what each is told.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::members::{self, Member, names_bytes, profile_bytes};
use super::messages::{AWAY, Beat, Heard, JOINING, LEAVING, Refusal};
use super::record::{Holding, Partitions, Profile, Subscription};
use super::{Context, Group};
use crate::group::limits::{
    MAX_MEMBER_METADATA_BYTES, MAX_MEMBERS, MAX_STRING_BYTES, MAX_WRITE_BYTES,
};
use crate::group::messages::{Text, Viewer};

/// A member that has passed the checks of who it is, and what it now says of itself.
pub(super) struct Arrival<'a> {
    pub id: &'a Text,
    /// The member whose place it has: itself, or the last holder of its instance id.
    pub place: Option<Text>,
    pub profile: Profile,
    pub owned: Option<&'a Partitions>,
    /// `None` for a classic member, which has no regular expression.
    pub viewer: Option<Viewer>,
}

impl Group {
    /// The beat has passed [`Beat::check`].
    pub fn heartbeat(&mut self, cx: &Context<'_>, mut beat: Beat) -> Result<Heard, Refusal> {
        if beat.epoch < JOINING {
            return self.say_goodbye(cx, beat);
        }
        if let Some(nonce) = beat.nonce.filter(|_| beat.who.member_id.is_empty()) {
            beat.who.member_id = nonce.to_string().into();
        }
        let (id, is_full) = (beat.who.member_id.clone(), beat.is_full());
        let holder = self.members.holder(&beat.who);
        self.check_size(cx, holder.unwrap_or(&id))?;
        let (place, profile, before) = match beat.epoch {
            JOINING => (self.place_for(&beat)?, Profile::default(), None),
            _ => {
                let member = self.members.identify(&beat.who)?;
                check_epoch(&member.holding, &beat)?;
                let profile = Profile::clone(&member.profile);
                (Some(id.clone()), profile, Some(member.holding.clone()))
            }
        };
        let owned = beat.owned.take();
        let arrival = Arrival {
            id: &id,
            place,
            viewer: Some(std::mem::take(&mut beat.viewer)),
            profile: beat.update(profile),
            owned: owned.as_ref(),
        };
        let after = self.admit(cx, arrival)?.holding;
        let is_known = before.is_some_and(|before| {
            Arc::ptr_eq(&before, &after) || before.assigned.keys().eq(after.assigned.keys())
        });
        Ok(Heard {
            member_id: id,
            epoch: after.epoch,
            assignment: (is_full || !is_known).then(|| after.assigned.keys().copied().collect()),
        })
    }

    /// Whoever has the place of a present member always fits.
    pub(super) fn check_size(&self, cx: &Context<'_>, place: &str) -> Result<(), Refusal> {
        let limit = cx.settings.consumer.max_members.min(MAX_MEMBERS);
        if self.members.len() < limit || self.members.get(place).is_some() {
            return Ok(());
        }
        let message = format!("The group is full: it may have {limit} members.");
        Err(Refusal::new(ResponseError::GroupMaxSizeReached, message))
    }

    /// An instance id passes on once its holder has left. A classic holder never says so.
    fn place_for(&self, beat: &Beat) -> Result<Option<Text>, Refusal> {
        let id = &beat.who.member_id;
        let place = self.members.holder(&beat.who).unwrap_or(id);
        let Some(member) = self.members.get(place) else {
            return Ok(None);
        };
        if place != id && member.holding.epoch != AWAY && member.profile.classic.is_none() {
            return Err(Refusal::new(
                ResponseError::UnreleasedInstanceId,
                "Another member has this instance id until it leaves or its session ends.",
            ));
        }
        Ok(Some(place.clone()))
    }

    /// Takes the member in, brings the group up to date, and moves the member towards its target.
    pub(super) fn admit(
        &mut self,
        cx: &Context<'_>,
        arrival: Arrival<'_>,
    ) -> Result<Member, Refusal> {
        let Arrival {
            id, place, profile, ..
        } = arrival;
        let old = place.as_ref().and_then(|place| self.members.get(place));
        let old = old.map(|member| member.profile.clone());
        let replaces = place.as_ref().filter(|place| *place != id);
        let profile = match &old {
            Some(old) if replaces.is_none() && **old == profile => old.clone(),
            _ => {
                self.check_profile(cx, id, place.as_deref().zip(old.as_deref()), &profile)?;
                Arc::new(profile)
            }
        };
        let pattern = &profile.subscription.pattern;
        if let Some(viewer) = arrival.viewer.filter(|_| !pattern.is_empty()) {
            self.viewers.insert(pattern.clone(), viewer);
        }
        let resubscribes = profile.subscription != old.unwrap_or_default().subscription;
        let assignor = self.assignor(cx.settings);
        // The id may be in use by a member that had no instance id, or another one.
        let displaces = replaces.is_some() && self.remove(id).is_some();
        let member = match replaces {
            Some(place) => self.remove(place).map(starting_over),
            None => self.members.get(id).cloned(),
        };
        let now = cx.now.instant;
        let mut member = member.unwrap_or_else(|| {
            tracing::info!(group = ?self.id, member = ?id, "a member joined");
            Member::new(profile.clone(), now, cx.settings)
        });
        member.profile = profile;
        member.hear(now, cx.settings);
        self.put(id, member);
        let is_stale = resubscribes || displaces || assignor != self.assignor(cx.settings);
        self.refresh(cx, is_stale);
        self.assign_if_due(cx);
        Ok(self.reconcile(cx, id, resubscribes, arrival.owned))
    }

    fn check_profile(
        &self,
        cx: &Context<'_>,
        id: &str,
        old: Option<(&str, &Profile)>,
        new: &Profile,
    ) -> Result<(), Refusal> {
        if id.len() > MAX_STRING_BYTES {
            let message = format!("A member id has at most {MAX_STRING_BYTES} bytes.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        if names_bytes(&new.subscription.topics) > MAX_MEMBER_METADATA_BYTES {
            let message =
                format!("A member's topics take at most {MAX_MEMBER_METADATA_BYTES} bytes.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        self.check_pattern(old.map(|(_, old)| &*old.subscription), &new.subscription)?;
        let keys = members::RECORDS * self.key_bytes("");
        let old_bytes = old.map_or(0, |(id, old)| keys + profile_bytes(id, old));
        let growth = (keys + profile_bytes(id, new)).saturating_sub(old_bytes);
        if self.has_room(cx, growth) {
            return Ok(());
        }
        let message = match growth > cx.spare_bytes {
            true => "The group's coordinator has no memory for more members.".to_owned(),
            false => {
                format!("A group's ids and subscriptions take at most {MAX_WRITE_BYTES} bytes.")
            }
        };
        tracing::warn!(group = ?self.id, reason = message, "refused a member");
        Err(Refusal::new(ResponseError::GroupMaxSizeReached, message))
    }

    fn say_goodbye(&mut self, cx: &Context<'_>, beat: Beat) -> Result<Heard, Refusal> {
        let mut member = self.members.identify(&beat.who)?.clone();
        let id = beat.who.member_id;
        if beat.epoch == LEAVING {
            self.expel(cx, &[(id.clone(), "it left")]);
        } else {
            // It has stopped reading, and whoever comes next counts epochs from the start.
            let assigned = member.holding.assigned.keys();
            member.holding = Arc::new(Holding {
                epoch: AWAY,
                previous_epoch: member.holding.previous_epoch,
                progress: member.holding.progress,
                assigned: assigned.map(|partition| (*partition, JOINING)).collect(),
                revoking: Default::default(),
            });
            member.duty = None;
            self.put(&id, member);
        }
        Ok(Heard {
            member_id: id,
            epoch: beat.epoch,
            assignment: None,
        })
    }
}

/// The member as the next holder of its instance id finds it.
fn starting_over(mut member: Member) -> Member {
    let holding = Arc::make_mut(&mut member.holding);
    (holding.epoch, holding.previous_epoch) = (JOINING, JOINING);
    member.duty = None;
    member
}

/// The answer that raised a member's epoch may have been lost. It is given again, unless the
/// member owns what it should not.
fn check_epoch(holding: &Holding, beat: &Beat) -> Result<(), Refusal> {
    let is_within = |owned: &Partitions| owned.iter().all(|p| holding.assigned.contains_key(p));
    let is_behind = beat.epoch < holding.epoch && beat.epoch == holding.previous_epoch;
    if beat.epoch == holding.epoch || (is_behind && beat.owned.as_ref().is_some_and(is_within)) {
        return Ok(());
    }
    let message = format!(
        "The member is at epoch {}, and not {}. It must give up its partitions and join again.",
        holding.epoch, beat.epoch
    );
    Err(Refusal::new(ResponseError::FencedMemberEpoch, message))
}

impl Beat {
    fn update(self, old: Profile) -> Profile {
        let mut subscription = old.subscription;
        if self.topics.is_some() || self.pattern.is_some() {
            subscription = Arc::new(Subscription {
                pattern: (self.pattern).unwrap_or_else(|| subscription.pattern.clone()),
                topics: (self.topics).unwrap_or_else(|| subscription.topics.clone()),
            });
        }
        Profile {
            instance_id: self.who.instance_id.or(old.instance_id),
            rack_id: self.rack_id.or(old.rack_id),
            client_id: self.client_id,
            client_host: self.client_host,
            subscription,
            rebalance_timeout: self.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            assignor: self.assignor.or(old.assignor),
            classic: None,
        }
    }
}
