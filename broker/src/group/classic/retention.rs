//! Which of its offsets a group still needs, by Kafka's rules (KIP-211 and KIP-496).

use std::collections::BTreeSet;

use bytes::Buf;
use millrace_proto::Timestamp;

use super::{Group, State};

/// The one protocol type whose subscriptions a broker can read.
const CONSUMER: &str = "consumer";

/// The topics that a group's members read.
pub enum Subscribed<'a> {
    Topics(BTreeSet<&'a [u8]>),
    /// No protocol is chosen yet, or a subscription cannot be read. It may be any topic.
    Unknown,
}

impl Subscribed<'_> {
    pub fn has(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic.as_bytes()),
            Self::Unknown => true,
        }
    }
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    /// It is empty, and nobody is about to join.
    pub fn is_idle(&self) -> bool {
        self.is_empty() && self.pending_ids.is_empty()
    }

    /// `None` if it has members that are not consumers.
    pub fn subscribed(&self) -> Option<Subscribed<'_>> {
        if self.is_empty() {
            return Some(Subscribed::Topics(BTreeSet::new()));
        }
        let is_of_consumers = *self.protocol_type == *CONSUMER;
        is_of_consumers.then(|| {
            self.topics()
                .map_or(Subscribed::Unknown, Subscribed::Topics)
        })
    }

    fn topics(&self) -> Option<BTreeSet<&[u8]>> {
        let mut topics = BTreeSet::new();
        let protocol = self.protocol.as_ref()?;
        for member in self.members.iter() {
            read_subscription(member.metadata(protocol)?, &mut topics)?;
        }
        Some(topics)
    }

    /// From when an offset's retention counts: the time that the last member went, or else that of
    /// its commit. Nothing expires during a rebalance.
    pub fn retained_since(&self, committed_at: Timestamp) -> Option<Timestamp> {
        match self.state {
            State::Empty => Some(self.emptied_at.unwrap_or(committed_at)),
            State::Stable => Some(committed_at),
            State::Preparing(_) | State::Completing { .. } => None,
        }
    }
}

/// Every version of a subscription starts with its version, its topics and the assignor's data.
fn read_subscription<'a>(mut bytes: &'a [u8], topics: &mut BTreeSet<&'a [u8]>) -> Option<()> {
    bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_u32().ok()? {
        let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
        topics.insert(bytes.split_off(..length)?);
    }
    let data_bytes = usize::try_from(bytes.try_get_i32().ok()?).unwrap_or(0);
    (data_bytes <= bytes.len()).then_some(())
}
