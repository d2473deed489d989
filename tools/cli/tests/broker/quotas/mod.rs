//! Quotas: the APIs that set and show them, and the throttling that follows.

mod admin;
mod throttling;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use crate::harness::records::checked;
use crate::harness::{Broker, text};

pub const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";

/// `entity` is like `user=a,client-id`, where a type with no name is its default.
fn entry(entity: &str, rates: &[(&str, Option<f64>)]) -> EntryData {
    let parts = entity.split_terminator(',').map(|part| {
        let (kind, name) = part.split_once('=').unzip();
        (EntityData::default().with_entity_type(text(kind.unwrap_or(part))))
            .with_entity_name(name.map(text))
    });
    let ops = rates.iter().map(|&(key, rate)| {
        (OpData::default().with_key(text(key)))
            .with_value(rate.unwrap_or_default())
            .with_remove(rate.is_none())
    });
    (EntryData::default().with_entity(parts.collect())).with_ops(ops.collect())
}

fn alter(broker: &Broker, entries: Vec<EntryData>) -> Vec<Result<(), ResponseError>> {
    let request = AlterClientQuotasRequest::default().with_entries(entries);
    let entries = broker.call(1, &request).entries.into_iter();
    entries.map(|entry| checked(entry.error_code, ())).collect()
}

pub fn set(broker: &Broker, entity: &str, key: &str, rate: Option<f64>) {
    assert_eq!(alter(broker, vec![entry(entity, &[(key, rate)])]), [Ok(())]);
}

/// Each matching entity, written as for `entry`, and then its rates.
pub fn describe(
    broker: &Broker,
    request: &DescribeClientQuotasRequest,
) -> Result<Vec<String>, ResponseError> {
    let reply = broker.call(1, request);
    let lines = reply.entries.into_iter().flatten().map(|entry| {
        let parts = entry.entity.iter().map(|part| match &part.entity_name {
            Some(name) => format!("{}={name}", part.entity_type),
            None => part.entity_type.to_string(),
        });
        let rates = (entry.values.iter()).map(|rate| format!(" {}:{}", &rate.key[..1], rate.value));
        Vec::from_iter(parts).join(",") + &String::from_iter(rates)
    });
    checked(reply.error_code, lines.collect())
}
