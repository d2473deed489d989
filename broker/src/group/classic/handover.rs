//! What a classic group gives to the consumer group that takes its place.

use kafka_protocol::ResponseError;

use super::{Group, State, Step};
use crate::group::messages::{MemberView, Protocol, Text};

pub struct Roster {
    pub generation: i32,
    pub is_stable: bool,
    pub protocol_type: Text,
    pub protocol: Text,
    /// Each with all the protocols that it offers.
    pub members: Vec<(MemberView, Vec<Protocol>)>,
}

impl Group {
    pub fn roster(&self) -> Roster {
        let protocols = self.members.iter().map(|member| member.protocols.clone());
        Roster {
            generation: self.generation,
            is_stable: self.state == State::Stable,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol(),
            members: self.views().into_iter().zip(protocols).collect(),
        }
    }

    /// Tells the members that wait to join again.
    pub fn dismiss(&mut self, step: &mut Step<'_>) {
        step.outbox.cancel_stabilising(&self.id);
        for member in self.members.iter_mut() {
            let error = ResponseError::RebalanceInProgress;
            member.refuse(step.outbox, step.now.instant, error);
        }
        if !self.members.is_empty() {
            tracing::info!(group = ?self.id, "the group is now a consumer group");
        }
    }
}
