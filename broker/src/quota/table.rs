//! The quotas that are set, and which of them a client falls under.

use std::collections::BTreeMap;

use kafka_protocol::protocol::StrBytes;
use millrace_proto::stored::metadata::{self as stored, record::Change};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Produce,
    Fetch,
}

impl Flow {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    /// Kafka's name for its quota.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// A user's name or a client id, which is not empty. `None` is the default for any.
pub(crate) type Name = Option<StrBytes>;

/// Whom a quota is for. It goes by one part at least.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entity {
    pub user: Option<Name>,
    pub client_id: Option<Name>,
}

/// In bytes a second, by flow.
pub(super) type Rates = [Option<u64>; 2];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Quotas(pub(super) BTreeMap<Entity, Rates>);

impl Quotas {
    /// The first that is set, in Kafka's order: by the user, and then by the client id.
    pub fn find(&self, user: &StrBytes, client_id: &StrBytes, flow: Flow) -> Option<(Entity, u64)> {
        if self.0.is_empty() {
            return None;
        }
        let parts = |name: &StrBytes| [Some(Some(name.clone())), Some(None), None];
        let mut entities = parts(user).into_iter().flat_map(|user| {
            parts(client_id).map(|client_id| Entity {
                user: user.clone(),
                client_id,
            })
        });
        entities.find_map(|entity| {
            let rate = self.0.get(&entity)?[flow as usize]?;
            Some((entity, rate))
        })
    }

    /// Each entity, with its rates.
    pub fn iter(&self) -> impl Iterator<Item = (&Entity, impl Iterator<Item = (Flow, u64)>)> {
        self.0.iter().map(|(entity, rates)| {
            let flows = Flow::ALL.into_iter();
            (
                entity,
                flows.filter_map(|flow| Some((flow, rates[flow as usize]?))),
            )
        })
    }

    pub fn replay(&mut self, record: &stored::Quota) {
        let name = |text: &String| (!text.is_empty()).then(|| text.clone().into());
        let entity = Entity {
            user: record.user.as_ref().map(name),
            client_id: record.client_id.as_ref().map(name),
        };
        match [record.produce, record.fetch] {
            [None, None] => self.0.remove(&entity),
            rates => self.0.insert(entity, rates),
        };
    }

    /// The records that state them all.
    pub fn records(&self) -> impl Iterator<Item = Change> {
        self.0.iter().map(|(entity, rates)| record(entity, *rates))
    }
}

pub(super) fn record(entity: &Entity, [produce, fetch]: Rates) -> Change {
    let text = |name: &Name| name.as_deref().unwrap_or_default().to_owned();
    Change::Quota(stored::Quota {
        user: entity.user.as_ref().map(text),
        client_id: entity.client_id.as_ref().map(text),
        produce,
        fetch,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_quota_counts() {
        let (user, client_id, default) = (Some("u"), Some("c"), Some(""));
        let order = [
            (user, client_id),
            (user, default),
            (user, None),
            (default, client_id),
            (default, default),
            (default, None),
            (None, client_id),
            (None, default),
        ];
        let mut quotas = Quotas::default();
        for (place, (user, client_id)) in order.into_iter().enumerate().rev() {
            quotas.replay(&stored::Quota {
                user: user.map(Into::into),
                client_id: client_id.map(Into::into),
                produce: Some(place as u64),
                fetch: None,
            });
            let find = |flow| {
                quotas
                    .find(&"u".into(), &"c".into(), flow)
                    .map(|found| found.1)
            };
            assert_eq!(Flow::ALL.map(find), [Some(place as u64), None]);
        }
        let others = quotas.find(&"v".into(), &"d".into(), Flow::Produce);
        assert_eq!(others.unwrap().1, 4);
    }
}
