//! The group's epoch, and the target assignment that follows it.
//!
//! An assignor looks at the whole group, so it runs once in `group.consumer.assignment.interval.ms`
//! at most, however many members come and go. Nothing else here costs more in a larger group.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_proto::TopicId;

use super::assignor::{self, Problem, Seat, Topic};
use super::members::{ASSIGNED_BYTES, Tally};
use super::record::{Part, Subscription, TargetEpoch};
use super::{Context, Group};
use crate::config::Assignor;
use crate::group::limits::{MAX_GROUP_PARTITIONS, Settings};
use crate::group::messages::Text;

/// The subscribed topics that exist, each with its id and its number of partitions.
type Found<'a> = BTreeMap<&'a str, (TopicId, usize)>;

/// The assignor that most members ask for. Of equals, the one that the setting has first wins.
pub(super) fn elect(votes: &Tally<Text>, settings: &Settings) -> Assignor {
    let offered = settings.consumer.assignors.iter().rev();
    let winner = offered.max_by_key(|assignor| votes.of(assignor.name()));
    *winner.expect("a broker has an assignor")
}

impl Group {
    pub(super) fn assignor(&self, settings: &Settings) -> Assignor {
        elect(&self.members.votes, settings)
    }

    /// Starts a new epoch if the caller knows the target to be stale, or the topics show it to be.
    pub(super) fn refresh(&mut self, cx: &Context<'_>, is_stale: bool) {
        if is_stale {
            self.drop_unused_patterns();
        }
        let has_gained_room =
            (self.lacks_bytes.take_if(|bytes| *bytes <= cx.spare_bytes)).is_some();
        if self.match_patterns(cx) || is_stale || has_gained_room || self.topics_have_changed(cx) {
            self.next_epoch();
        }
    }

    pub(super) fn next_epoch(&mut self) {
        self.epoch.number = self.epoch.number.saturating_add(1);
        self.write(Part::Epoch(Some(self.epoch)));
    }

    /// While an assignment is owed it does not matter, as that will see the topics as they are.
    fn topics_have_changed(&mut self, cx: &Context<'_>) -> bool {
        self.epoch.number == self.target.number
            && self.topics_version.replace(cx.topics_version) != Some(cx.topics_version)
            && hash(&self.find_topics(cx)) != self.epoch.topics_hash
    }

    fn find_topics(&self, cx: &Context<'_>) -> Found<'_> {
        let matched = self.patterns.values().flat_map(|p| &p.matches.topics);
        let names = self.members.named.keys().chain(matched);
        let found = names.filter_map(|name| Some((&**name, cx.topics.find(name)?)));
        found.collect()
    }

    pub(super) fn is_assignment_due(&self, cx: &Context<'_>) -> bool {
        let interval_ms = cx.settings.assignment_interval.as_millis() as i64;
        // A clock that has been set back does not put it off.
        let is_recent = |at: i64| (at..at.saturating_add(interval_ms)).contains(&cx.now.wall.0);
        self.epoch.number > self.target.number
            && !self.target.assigned_at.is_some_and(|at| is_recent(at.0))
    }

    pub(super) fn assign_if_due(&mut self, cx: &Context<'_>) {
        if !self.is_assignment_due(cx) {
            return;
        }
        let mut found = self.find_topics(cx);
        let (mut topics_hash, assignor) = (hash(&found), self.assignor(cx.settings));
        self.limit_partitions(&mut found);
        let lacks_bytes = self.fit_coordinator(cx, &mut found);
        if lacks_bytes.is_some() {
            // So the next coordinator sees that something is left to assign.
            topics_hash = hash(&found);
        }
        let (ids, problem) = self.problem(found);
        let targets = assignor::run(assignor, &problem);
        self.lacks_bytes = lacks_bytes;
        for (id, target) in ids.iter().zip(targets) {
            let mut member = self.members.get(id).expect("it was listed").clone();
            if *member.target != target {
                member.target = Arc::new(target);
                self.put(id, member);
            }
        }
        self.topics_version = Some(cx.topics_version);
        self.note_topics(topics_hash);
        self.target = TargetEpoch {
            number: self.epoch.number,
            assigned_at: Some(cx.now.wall),
        };
        self.write(Part::TargetEpoch(Some(self.target)));
        tracing::info!(
            group = ?self.id,
            epoch = self.epoch.number,
            members = ids.len(),
            assignor = assignor.name(),
            "new target assignment"
        );
    }

    /// An empty group needs no assignor, so its next member waits for no interval.
    pub(super) fn assign_nothing(&mut self) {
        self.target = TargetEpoch {
            number: self.epoch.number,
            assigned_at: None,
        };
        self.write(Part::TargetEpoch(Some(self.target)));
        self.note_topics(0);
    }

    /// Lets a target that came from a classic group stand, if its `count` of partitions is all.
    pub(super) fn inherit_target(&mut self, cx: &Context<'_>, count: usize) {
        let found = self.find_topics(cx);
        if found.values().map(|(_, all)| all).sum::<usize>() == count {
            self.note_topics(hash(&found));
        }
    }

    fn note_topics(&mut self, topics_hash: i64) {
        if std::mem::replace(&mut self.epoch.topics_hash, topics_hash) != topics_hash {
            self.write(Part::Epoch(Some(self.epoch)));
        }
    }

    /// Gives the member ids too, in the order of the seats. That is by instance id where there is
    /// one, so that a static member keeps its place under a new member id.
    fn problem(&self, found: Found<'_>) -> (Vec<Text>, Problem<'_>) {
        let mut members = Vec::from_iter(self.members.iter());
        members.sort_by_key(|(_, member)| {
            let instance_id = member.profile.instance_id.as_ref();
            (instance_id.is_none(), instance_id)
        });
        let mut classes = BTreeMap::<&Subscription, usize>::new();
        let seats = members.iter().map(|(_, member)| {
            let next = classes.len();
            Seat {
                class: *classes.entry(&member.profile.subscription).or_insert(next),
                previous: &member.target,
            }
        });
        let seats = Vec::from_iter(seats);
        let mut topics = BTreeMap::from_iter(found.into_iter().map(|(name, (id, partitions))| {
            let readers = Vec::new();
            let topic = Topic {
                id,
                partitions,
                readers,
            };
            (name, topic)
        }));
        for (subscription, &class) in &classes {
            let matched = self.matches(&subscription.pattern).into_iter().flatten();
            for name in subscription.topics.iter().chain(matched) {
                if let Some(topic) = topics.get_mut(&**name) {
                    topic.readers.push(class);
                }
            }
        }
        for topic in topics.values_mut() {
            topic.readers.sort_unstable();
            topic.readers.dedup();
        }
        let topics = topics.into_values().filter(|t| !t.readers.is_empty());
        let problem = Problem {
            topics: topics.collect(),
            seats,
            class_count: classes.len(),
        };
        (
            members.iter().map(|(id, _)| (*id).clone()).collect(),
            problem,
        )
    }

    fn limit_partitions(&self, found: &mut Found<'_>) {
        let (mut room, count) = (MAX_GROUP_PARTITIONS, found.len());
        found.retain(|_, (_, partitions)| {
            let fits = *partitions <= room;
            room -= if fits { *partitions } else { 0 };
            fits
        });
        if found.len() < count {
            tracing::warn!(
                group = ?self.id,
                topics = count - found.len(),
                limit = MAX_GROUP_PARTITIONS,
                "some topics are assigned to nobody: the group reads too many partitions"
            );
        }
    }

    /// Cuts the topics down to what the coordinator can hold, and returns what all would take more.
    fn fit_coordinator(&self, cx: &Context<'_>, found: &mut Found<'_>) -> Option<usize> {
        let wanted = found.values().map(|(_, count)| count).sum::<usize>();
        let allowed = self.members.target_count() + cx.spare_bytes / ASSIGNED_BYTES;
        if wanted <= allowed {
            return None;
        }
        let mut room = allowed;
        found.retain(|_, (_, partitions)| {
            *partitions = room.min(*partitions);
            room -= *partitions;
            *partitions > 0
        });
        tracing::warn!(
            group = ?self.id,
            partitions = wanted - allowed,
            "some partitions are assigned to nobody: the group's coordinator is full"
        );
        Some((wanted - allowed) * ASSIGNED_BYTES)
    }
}

/// It is stored, so it must not change between releases. Without topics it is 0, as in Kafka.
fn hash(found: &Found<'_>) -> i64 {
    // A topic's id is random, and stands for its name too.
    let words = found.values().flat_map(|(id, partitions)| {
        let (high, low) = id.0.as_u64_pair();
        [high, low, *partitions as u64]
    });
    let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x100_0000_01b3);
    words.fold(0, mix) as i64
}
