//! The byte rates of users and client ids. Kafka's other quotas are left alone.

use std::fmt;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use crate::{Client, Error, Result};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Producer,
    Consumer,
}

impl Rate {
    pub fn key(self) -> &'static str {
        match self {
            Self::Producer => "producer_byte_rate",
            Self::Consumer => "consumer_byte_rate",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    /// Each that has no quota of its own.
    Default,
    Named(String),
}

/// What a quota is for. It has one part at least.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity {
    pub user: Option<Who>,
    pub client_id: Option<Who>,
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("user", &self.user), ("client id", &self.client_id)];
        let parts = parts.into_iter().filter_map(|(kind, who)| {
            Some(match who.as_ref()? {
                Who::Default => format!("the default {kind}"),
                Who::Named(name) => format!("{kind} {name:?}"),
            })
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

/// In bytes a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub entity: Entity,
    pub producer: Option<u64>,
    pub consumer: Option<u64>,
}

impl Client {
    /// Every entity that has a byte rate, in order.
    pub fn quotas(&mut self) -> Result<Vec<Quota>> {
        let entries = self.retry(|client| {
            let reply = client.call_any(i16::MAX, &DescribeClientQuotasRequest::default())?;
            let message = reply.error_message.as_deref();
            Error::check(reply.error_code, message, || "the quotas".to_owned())?;
            Ok(reply.entries.unwrap_or_default())
        })?;
        let quotas = entries.iter().map(|entry| {
            let who = |kind: &str| {
                let part = entry.entity.iter().find(|p| &*p.entity_type == kind)?;
                let name = part.entity_name.as_ref();
                Some(name.map_or(Who::Default, |name| Who::Named(name.to_string())))
            };
            let rate = |rate: Rate| {
                let found = entry.values.iter().find(|each| &*each.key == rate.key())?;
                Some(found.value as u64)
            };
            Quota {
                entity: Entity {
                    user: who(USER),
                    client_id: who(CLIENT_ID),
                },
                producer: rate(Rate::Producer),
                consumer: rate(Rate::Consumer),
            }
        });
        let mut quotas = Vec::from_iter(quotas.filter(|q| q.producer.or(q.consumer).is_some()));
        quotas.sort_by(|a, b| a.entity.cmp(&b.entity));
        Ok(quotas)
    }

    /// Sets each of these rates, or removes it if it is `None`.
    pub fn alter_quota(&mut self, entity: &Entity, rates: &[(Rate, Option<u64>)]) -> Result<()> {
        let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)];
        let parts = parts.into_iter().filter_map(|(kind, who)| {
            let name = match who.as_ref()? {
                Who::Default => None,
                Who::Named(name) => Some(name.clone().into()),
            };
            Some((EntityData::default().with_entity_type(kind.into())).with_entity_name(name))
        });
        let changes = rates.iter().map(|&(rate, value)| {
            OpData::default()
                .with_key(rate.key().into())
                .with_value(value.unwrap_or(0) as f64)
                .with_remove(value.is_none())
        });
        let entry = (EntryData::default().with_entity(parts.collect())).with_ops(changes.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let subject = || format!("the quota of {entity}");
        self.retry(|client| {
            let result = client.call_any(i16::MAX, &request)?.entries.pop();
            let result = result.ok_or_else(|| Error::Unanswered(subject()))?;
            Error::check(result.error_code, result.error_message.as_deref(), subject)
        })
    }
}
