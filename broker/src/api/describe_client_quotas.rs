//! DescribeClientQuotas, v0-1: the quotas of the entities that match a filter.
//!
//! A filter by address is valid and matches nothing, as tools ask for each of Kafka's types.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError::{InvalidRequest, UnsupportedVersion};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;
use crate::controller::Refusal;
use crate::quota::{Entity, Name};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// By entity type: the name that it must have, or `None` for any.
type Filter<'a> = BTreeMap<&'a str, Option<Name>>;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let filter = match filter(&request.components) {
        Ok(filter) => filter,
        Err(refusal) => {
            return DescribeClientQuotasResponse::default()
                .with_error_code(refusal.error.code())
                .with_error_message(Some(refusal.message.into()))
                .with_entries(None);
        }
    };
    let image = broker.image();
    let matching = image.quotas.iter().filter(|(entity, _)| {
        let fits = |(kind, name): &(&str, &Name)| {
            (filter.get(kind)).is_some_and(|wanted| wanted.as_ref().is_none_or(|w| w == *name))
        };
        let count = parts(entity).filter(fits).count();
        count == filter.len() && (!request.strict || count == parts(entity).count())
    });
    let entries = matching.map(|(entity, rates)| {
        let parts = parts(entity).map(|(kind, name)| {
            (EntityData::default().with_entity_type(kind.into())).with_entity_name(name.clone())
        });
        let values = rates.map(|(flow, rate)| {
            (ValueData::default().with_key(flow.key().into())).with_value(rate as f64)
        });
        (EntryData::default().with_entity(parts.collect())).with_values(values.collect())
    });
    DescribeClientQuotasResponse::default().with_entries(Some(entries.collect()))
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, &Name)> {
    let parts = [("user", &entity.user), ("client-id", &entity.client_id)];
    (parts.into_iter()).filter_map(|(kind, part)| Some((kind, part.as_ref()?)))
}

fn filter(components: &[ComponentData]) -> Result<Filter<'_>, Refusal> {
    let invalid = |message| Err(Refusal::new(InvalidRequest, message));
    let mut filter = Filter::new();
    for component in components {
        let kind = match component.entity_type.as_str() {
            "" => return invalid("An entity type must not be empty."),
            kind @ ("user" | "client-id" | "ip") => kind,
            _ => {
                let message = "The entity types are user, client-id and ip.";
                return Err(Refusal::new(UnsupportedVersion, message));
            }
        };
        let wanted = match (component.match_type, &component._match) {
            (EXACT, name @ Some(_)) | (DEFAULT, name @ None) => Some(name.clone()),
            (ANY, None) => None,
            _ => return invalid("The match types are 0, with a name, and 1 and 2, with none."),
        };
        if filter.insert(kind, wanted).is_some() {
            return invalid("The filter has an entity type twice.");
        }
    }
    if filter.contains_key("ip") && filter.len() > 1 {
        return invalid("A filter cannot have ip together with user or client-id.");
    }
    Ok(filter)
}
