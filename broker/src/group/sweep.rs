//! The walk over a coordinator's groups that writes tombstones for what nobody needs.
//!
//! Every pass drops the offsets of deleted topics, and one starts when a topic goes. The pass that
//! comes each `offsets.retention.check.interval.ms` also drops expired offsets, and then the empty
//! groups that have none. It judges by times that are in the log, so any coordinator agrees.
//!
//! A pass goes in small steps, and each waits until all earlier writes have committed. A key with a
//! write in flight is left alone: that write is newer than what the step can see.

use std::cell::LazyCell;

use millrace_proto::{Instant, Timestamp};

use super::coordinator::Coordinator;
use super::kind::Group;
use super::limits::{SWEEP_PAUSE, SWEEP_STEP};
use super::messages::{Now, Text, Topics};
use super::outbox::Then;
use super::record::{OffsetKey, OffsetValue, Record};

/// Reading this much of a group's subscriptions counts as looking at one offset.
const SUBSCRIPTION_BYTES_PER_LOOK: usize = 256;

#[derive(Debug)]
pub struct Sweep {
    /// When a pass that expires is next due.
    check_at: Instant,
    /// A topic has gone since the last pass began.
    is_owed: bool,
    pass: Option<Pass>,
}

#[derive(Debug)]
struct Pass {
    expires: bool,
    /// Where the next step starts. The key need not exist.
    next: OffsetKey,
    /// `None` while it waits for the log.
    step_at: Option<Instant>,
}

/// What a step has done so far.
#[derive(Default)]
struct Progress {
    looks: usize,
    tombstones: Vec<Record>,
}

impl Sweep {
    pub fn new(check_at: Instant) -> Self {
        Self {
            check_at,
            is_owed: false,
            pass: None,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.pass.as_ref()).map_or(Some(self.check_at), |pass| pass.step_at)
    }

    /// The writes that it waited for have committed.
    pub fn resume(&mut self, now: Instant) {
        let pass = self.pass.as_mut().expect("a pass waits");
        pass.step_at = Some(now + SWEEP_PAUSE);
    }
}

impl Coordinator {
    /// Topics may have been deleted. Their offsets are hidden already, and get tombstones soon.
    pub fn handle_deleted_topics(&mut self, now: Now) {
        self.sweep.is_owed = true;
        if self.sweep.pass.is_none() {
            self.start_pass(now);
        }
    }

    /// The sweep's deadline has come.
    pub(super) fn sweep(&mut self, now: Now, topics: &impl Topics) {
        let Some(Pass { expires, next, .. }) = self.sweep.pass.take() else {
            return self.start_pass(now);
        };
        let mut progress = Progress::default();
        let next = self.step(now, topics, expires, next, &mut progress);
        self.outbox.write_tombstones(progress.tombstones);
        match next {
            Some(next) => self.plan_step(now, expires, next),
            None if self.sweep.is_owed => self.start_pass(now),
            None => {}
        }
    }

    fn start_pass(&mut self, now: Now) {
        let expires = self.sweep.check_at <= now.instant;
        if expires {
            self.sweep.check_at = now.instant + self.settings.retention_check_interval;
        }
        self.sweep.is_owed = false;
        let first = self.groups_from("").next().map(first_key);
        if let Some(first) = first {
            self.plan_step(now, expires, first);
        }
    }

    fn plan_step(&mut self, now: Now, expires: bool, next: OffsetKey) {
        let waits = self.outbox.after_writes(Then::Sweep);
        self.sweep.pass = Some(Pass {
            expires,
            next,
            step_at: (!waits).then(|| now.instant + SWEEP_PAUSE),
        });
    }

    /// Returns where the next step starts, unless the pass is over.
    fn step(
        &mut self,
        now: Now,
        topics: &impl Topics,
        expires: bool,
        mut next: OffsetKey,
        progress: &mut Progress,
    ) -> Option<OffsetKey> {
        while progress.looks < SWEEP_STEP {
            let group = self.groups_from(&next.group).next()?;
            if *group.id() != next.group {
                next = first_key(group);
            }
            let before = progress.tombstones.len();
            let expiry_time = expires.then_some(now.wall);
            if let Some(rest) = self.sweep_offsets(topics, group, expiry_time, &next, progress) {
                return Some(rest);
            }
            let (id, dropped) = (&next.group, progress.tombstones.len() - before);
            let is_unused = expires
                && group.is_idle()
                && self.stored.offsets_of(id).nth(dropped).is_none()
                && self.stored.staged().keys_of(id).next().is_none()
                && self.outbox.uncommitted(id).next().is_none();
            let following = self.groups_from(id).nth(1).map(first_key);
            if is_unused {
                tracing::info!(group = ?id, "dropping a group with no members and no offsets");
                progress.tombstones.extend(self.forget(id));
            }
            progress.looks += 1;
            next = following?;
        }
        Some(next)
    }

    /// Returns the first of the group's keys that the step has no room for.
    fn sweep_offsets(
        &self,
        topics: &impl Topics,
        group: &Group,
        expiry_time: Option<Timestamp>,
        from: &OffsetKey,
        progress: &mut Progress,
    ) -> Option<OffsetKey> {
        let id = group.id();
        let unsettled = LazyCell::new(|| self.unsettled_offsets(id));
        let subscribed = LazyCell::new(|| group.subscribed());
        let mut offsets = self.stored.offsets_from(id, (&from.topic, from.partition));
        for (topic, partition, value) in offsets.by_ref().take(SWEEP_STEP - progress.looks) {
            progress.looks += 1;
            let is_dead = topics
                .find(topic)
                .is_none_or(|(id, _)| id != value.topic_id)
                || (expiry_time.is_some_and(|now| self.is_overdue(now, group, value))
                    && subscribed.as_ref().is_some_and(|topics| !topics.has(topic)));
            if is_dead {
                let key = OffsetKey::new(id, topic, partition);
                if !unsettled.contains(&key) {
                    progress.tombstones.push(Record::Offset(key, None));
                }
            }
        }
        let has_read = LazyCell::get(&subscribed).is_some() && matches!(group, Group::Classic(_));
        if has_read && !group.is_empty() {
            progress.looks += group.bytes() / SUBSCRIPTION_BYTES_PER_LOOK;
        }
        let (topic, partition, _) = offsets.next()?;
        Some(OffsetKey::new(id, topic, partition))
    }

    /// Whether the offset's time is up, if its group no longer reads its topic.
    fn is_overdue(&self, now: Timestamp, group: &Group, value: &OffsetValue) -> bool {
        let Some(since) = group.retained_since(value.committed_at) else {
            return false;
        };
        let retention_ms = self.settings.offsets_retention.as_millis() as i64;
        let by_default = Timestamp(since.0.saturating_add(retention_ms));
        value.expires_at.unwrap_or(by_default) <= now
    }
}

fn first_key(group: &Group) -> OffsetKey {
    OffsetKey::new(group.id(), &Text::default(), 0)
}
