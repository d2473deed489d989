//! AlterClientQuotas, v0-1: sets and removes the byte rates of users and client ids.
//!
//! Each entity is changed whole or not at all. Kafka's other quotas are refused.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_client_quotas_response as reply;
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};
use millrace_shard::env::Env;

use super::{Call, admin};
use crate::Broker;
use crate::controller::Refusal;
use crate::quota::{AlterQuota, Entity, Flow};

const MAX_NAME_BYTES: usize = 512;
const MAX_ENTRIES: usize = 10_000;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    if request.entries.len() > MAX_ENTRIES {
        let message = format!("A request may have at most {MAX_ENTRIES} entries.");
        return refuse_all(
            request,
            &Refusal::new(ResponseError::PolicyViolation, message),
        );
    }
    let key = |entry: &EntryData| {
        let parts = entry.entity.iter();
        BTreeSet::from_iter(parts.map(|part| (part.entity_type.clone(), part.entity_name.clone())))
    };
    let (entries, repeated) = admin::split_duplicates(request.entries, key);
    let mut answers = Vec::from_iter(repeated.into_iter().map(|parts| {
        let parts = parts.into_iter().map(|(kind, name)| {
            (EntityData::default().with_entity_type(kind)).with_entity_name(name)
        });
        let entry = EntryData::default().with_entity(parts.collect());
        answer(entry, Err(invalid("The request names this entity twice.")))
    }));
    let (mut commands, mut submitted) = (Vec::new(), Vec::new());
    for entry in entries {
        match command(&entry, request.validate_only) {
            Ok(command) => {
                commands.push(command);
                submitted.push(entry);
            }
            Err(refusal) => answers.push(answer(entry, Err(refusal))),
        }
    }
    let outcomes = admin::submit(&broker, commands, admin::deadline(&broker, 0)).await;
    let outcomes = submitted.into_iter().zip(outcomes);
    answers.extend(outcomes.map(|(entry, outcome)| answer(entry, outcome)));
    AlterClientQuotasResponse::default().with_entries(answers)
}

pub(super) fn refuse_all(
    request: AlterClientQuotasRequest,
    refusal: &Refusal,
) -> AlterClientQuotasResponse {
    let entries = request.entries.into_iter();
    let entries = entries.map(|entry| answer(entry, Err(refusal.clone())));
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn command(entry: &EntryData, validate_only: bool) -> Result<AlterQuota, Refusal> {
    let mut command = AlterQuota {
        entity: entity(&entry.entity)?,
        rates: Vec::new(),
        validate_only,
    };
    for op in &entry.ops {
        let (flow, rate) = rate(op)?;
        if command.rates.iter().any(|&(other, _)| other == flow) {
            return Err(invalid(format!("The entry has {} twice.", flow.key())));
        }
        command.rates.push((flow, rate));
    }
    Ok(command)
}

fn entity(parts: &[EntityData]) -> Result<Entity, Refusal> {
    let mut entity = Entity::default();
    for part in parts {
        let slot = match part.entity_type.as_str() {
            "user" => &mut entity.user,
            "client-id" => &mut entity.client_id,
            _ => {
                return Err(invalid(
                    "Millrace has quotas for the entity types user and client-id only.",
                ));
            }
        };
        let name = part.entity_name.as_ref();
        if name.is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
            return Err(invalid(format!(
                "An entity's name must be 1 to {MAX_NAME_BYTES} bytes long, or null for the default."
            )));
        }
        if slot.replace(name.cloned()).is_some() {
            return Err(invalid("The entity has a type twice."));
        }
    }
    match parts {
        [] => Err(invalid("The entity must have a user, a client-id or both.")),
        _ => Ok(entity),
    }
}

fn rate(op: &OpData) -> Result<(Flow, Option<u64>), Refusal> {
    let flow = Flow::ALL.into_iter().find(|flow| flow.key() == &*op.key);
    let flow = flow.ok_or_else(|| {
        invalid("Millrace has the quotas producer_byte_rate and consumer_byte_rate only.")
    })?;
    if op.remove {
        return Ok((flow, None));
    }
    if !(1.0..=i64::MAX as f64).contains(&op.value) || op.value.fract() != 0.0 {
        return Err(invalid(format!(
            "{} must be a 64-bit whole number from 1.",
            flow.key()
        )));
    }
    Ok((flow, Some(op.value as u64)))
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

fn answer(entry: EntryData, outcome: Result<(), Refusal>) -> reply::EntryData {
    let parts = entry.entity.into_iter().map(|part| {
        reply::EntityData::default()
            .with_entity_type(part.entity_type)
            .with_entity_name(part.entity_name)
    });
    let refusal = outcome.err();
    reply::EntryData::default()
        .with_entity(parts.collect())
        .with_error_code(refusal.as_ref().map_or(0, |refusal| refusal.error.code()))
        .with_error_message(refusal.map(|refusal| refusal.message.into()))
}
