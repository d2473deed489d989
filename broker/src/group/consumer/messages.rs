//! What a consumer group is asked in its own protocol, and what it answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::record::{Holding, Partitions, Profile};
use crate::group::limits::{MAX_OWNED_PARTITIONS, Settings};
use crate::group::messages::{Identity, Text, Viewer};

/// The member epoch of a client that joins.
pub const JOINING: i32 = 0;
pub const LEAVING: i32 = -1;
/// A static member leaves, and its partitions wait for it.
pub const AWAY: i32 = -2;

/// A ConsumerGroupHeartbeat. What is `None` has not changed since the member's last one.
#[derive(Clone, Debug, Default)]
pub struct Beat {
    pub who: Identity,
    pub epoch: i32,
    pub client_id: Text,
    pub client_host: Text,
    pub rack_id: Option<Text>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<Text>>,
    pub pattern: Option<Text>,
    pub assignor: Option<Text>,
    pub owned: Option<Partitions>,
    /// Who sent it.
    pub viewer: Viewer,
    /// Random, and only from a client that may leave the choice of its id to the coordinator.
    pub nonce: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heard {
    pub member_id: Text,
    pub epoch: i32,
    /// `None` if the member knows it already.
    pub assignment: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: &'static str,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: &'static str,
    pub members: Vec<MemberView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    pub id: Text,
    pub profile: Arc<Profile>,
    pub target: Arc<Partitions>,
    pub holding: Arc<Holding>,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { error, message }
    }
}

impl From<Refusal> for ResponseError {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

impl Beat {
    /// The checks that need no group.
    pub fn check(&self, group: &str, settings: &Settings) -> Result<(), Refusal> {
        if let Some(fault) = self.fault(group) {
            return Err(Refusal::new(ResponseError::InvalidRequest, fault));
        }
        let owned = self.owned.as_ref().map_or(0, Partitions::len);
        if owned > MAX_OWNED_PARTITIONS {
            let message = format!("A member owns at most {MAX_OWNED_PARTITIONS} partitions.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        let offered = settings.consumer.assignors.iter().map(|a| a.name());
        match &self.assignor {
            Some(name) if !offered.clone().any(|offered| *offered == **name) => {
                let offered = Vec::from_iter(offered).join(", ");
                let message =
                    format!("The assignor is not in group.consumer.assignors: {offered}.");
                Err(Refusal::new(ResponseError::UnsupportedAssignor, message))
            }
            _ => Ok(()),
        }
    }

    fn fault(&self, group: &str) -> Option<&'static str> {
        let is_blank = |text: &str| text.trim().is_empty();
        let joins = self.epoch == JOINING;
        Some(
            if is_blank(&self.who.member_id) && !(joins && self.nonce.is_some()) {
                "The member id is empty."
            } else if is_blank(group) {
                "The group id is empty."
            } else if self.who.instance_id.as_deref().is_some_and(is_blank) {
                "The instance id is empty. A member without one gives null."
            } else if self.rack_id.as_deref().is_some_and(is_blank) {
                "The rack is empty. A member without one gives null."
            } else if joins && self.rebalance_timeout.is_none() {
                "A member that joins must give its rebalance timeout."
            } else if joins && self.owned.as_ref().is_none_or(|owned| !owned.is_empty()) {
                "A member that joins must give an empty list of the partitions that it owns."
            } else if joins && self.topics.is_none() && self.pattern.is_none() {
                "A member that joins must give its topics or a regular expression."
            } else if self.epoch == AWAY && self.who.instance_id.is_none() {
                "Only a member with an instance id may leave with epoch -2."
            } else if self.epoch < AWAY {
                "The member epoch is below -2."
            } else {
                return None;
            },
        )
    }

    /// It says everything, as a client does that may have missed an answer.
    pub(super) fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some()
            && (self.topics.is_some() || self.pattern.is_some())
            && self.owned.is_some()
    }
}
