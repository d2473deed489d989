//! What the APIs for settings share: the kinds of resource, and the changing of one's settings.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, PolicyViolation};
use kafka_protocol::protocol::StrBytes;
use millrace_proto::NodeId;
use millrace_shard::env::Env;

use super::admin;
use crate::Broker;
use crate::config::{Edit, Edits, MAX_SUGGESTIONS};
use crate::controller::{Alter, Refusal, Resource, check_topic_name};
use crate::security::acl::{Access, Denied, Operation, ResourceType};

pub(crate) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const LOGGER: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;
pub(super) const KINDS: [i8; 5] = [TOPIC, BROKER, LOGGER, CLIENT_METRICS, GROUP];

/// The one logger, which stands for `--log-level`.
pub(super) const ROOT_LOGGER: &str = "root";

// The operations of IncrementalAlterConfigs.
pub(crate) const SET: i8 = 0;
pub(crate) const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// The controller decides a request without a pause, so this bounds how long.
const MAX_RESOURCES_PER_REQUEST: usize = 10_000;

/// What a request wants of one resource.
pub(super) struct Asked {
    pub kind: i8,
    pub name: StrBytes,
    /// Each setting's name, operation and value.
    pub operations: Vec<(StrBytes, i8, Option<StrBytes>)>,
}

#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// Whether the settings that are not named are deleted.
    pub replaces_all: bool,
    pub validate_only: bool,
}

/// Each resource's outcome, in order. One's failure leaves the others to take effect.
pub(super) async fn alter<E: Env>(
    broker: &Broker<E>,
    access: &Access,
    resources: &[Asked],
    manner: Manner,
) -> Vec<Result<(), Refusal>> {
    if resources.len() > MAX_RESOURCES_PER_REQUEST {
        let message = format!("A request may alter {MAX_RESOURCES_PER_REQUEST} resources at most.");
        return vec![Err(Refusal::new(PolicyViolation, message)); resources.len()];
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for asked in resources {
        *counts.entry((asked.kind, &asked.name)).or_default() += 1;
    }
    let (mut outcomes, mut places, mut commands) = (Vec::new(), Vec::new(), Vec::new());
    for (place, asked) in resources.iter().enumerate() {
        let command = match counts[&(asked.kind, &asked.name)] {
            1 => match check(access, Operation::AlterConfigs, asked.kind, &asked.name) {
                Ok(()) => asked.command(broker.config.node_id, manner, place < MAX_SUGGESTIONS),
                Err(denied) => Err(denied.into()),
            },
            _ => Err(invalid("Each resource must appear at most once.")),
        };
        outcomes.push(command.map(|command| {
            places.extend(command.is_some().then_some(place));
            commands.extend(command);
        }));
        broker.env.yield_if_needed().await;
    }
    let decided = admin::submit(broker, commands, admin::deadline(broker, 0)).await;
    for (place, outcome) in places.into_iter().zip(decided) {
        outcomes[place] = outcome;
    }
    outcomes
}

impl Asked {
    /// `None` for a resource that has no settings, and is not given any.
    fn command(
        &self,
        own: NodeId,
        manner: Manner,
        suggest: bool,
    ) -> Result<Option<Alter>, Refusal> {
        let (name, by_name) = (self.name.as_str(), self.edits()?);
        let mut set = by_name.iter().filter(|(_, e)| !matches!(e, Edit::Delete));
        let mut refuse_any = |error, message: fn(&str) -> String| match set.next() {
            Some((setting, _)) => Err(Refusal::new(error, message(setting))),
            None => Ok(None),
        };
        let resource = match (self.kind, name) {
            (TOPIC, "") => return Err(invalid("Default topic resources are not allowed.")),
            (TOPIC, _) => check_topic_name(name).map(|()| Resource::Topic(self.name.clone()))?,
            (BROKER, "") => Resource::Broker(None),
            (BROKER, _) => Resource::Broker(Some(this_node(name, own)?)),
            (LOGGER, _) if !manner.replaces_all => {
                this_node(name, own)?;
                return by_name.first().map_or(Ok(None), |(logger, _)| {
                    let message = match logger.as_str() {
                        ROOT_LOGGER => {
                            "Set the level by --log-level or PUT /v1/log-level.".to_owned()
                        }
                        other => format!("Logger {other:.249} does not exist!"),
                    };
                    Err(Refusal::new(InvalidConfig, message))
                });
            }
            (CLIENT_METRICS, "") => return Err(invalid("Subscription name can't be empty")),
            (CLIENT_METRICS, _) => {
                return refuse_any(InvalidRequest, |setting| {
                    format!(
                        "Unknown client metrics configuration: {setting:.249}. Client metrics are not built."
                    )
                });
            }
            (GROUP, "") => return Err(invalid("Default group resources are not allowed.")),
            (GROUP, _) => {
                return refuse_any(InvalidConfig, |setting| {
                    format!(
                        "Unknown group config name: {setting:.249}. Groups of the classic protocol have no settings."
                    )
                });
            }
            (other, _) => return Err(invalid(format!("Unknown resource type {other}"))),
        };
        Ok(Some(Alter {
            resource,
            edits: Edits {
                by_name,
                replaces_all: manner.replaces_all,
                suggest,
            },
            validate_only: manner.validate_only,
        }))
    }

    fn edits(&self) -> Result<Vec<(StrBytes, Edit)>, Refusal> {
        let mut seen = BTreeSet::new();
        if !self.operations.iter().all(|(name, ..)| seen.insert(name)) {
            return Err(invalid("Error due to duplicate config keys"));
        }
        let edit = |(name, operation, value): &(StrBytes, i8, Option<StrBytes>)| {
            let shown = name.as_str();
            let edit = match (*operation, value.clone()) {
                (DELETE, _) => Edit::Delete,
                (_, None) => {
                    return Err(invalid(format!(
                        "Null value not supported for : {shown:.249}"
                    )));
                }
                (SET, Some(value)) => Edit::Set(value),
                (APPEND, Some(items)) => Edit::Append(items),
                (SUBTRACT, Some(items)) => Edit::Subtract(items),
                (other, _) => {
                    return Err(invalid(format!(
                        "Unknown operation {other} for {shown:.249}"
                    )));
                }
            };
            Ok((name.clone(), edit))
        };
        self.operations.iter().map(edit).collect()
    }
}

/// The settings of all but topics and groups are the cluster's.
pub(super) fn check(
    access: &Access,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Result<(), Denied> {
    match kind {
        TOPIC => access.check(operation, ResourceType::Topic, name),
        GROUP => access.check(operation, ResourceType::Group, name),
        _ => access.check_cluster(operation),
    }
}

/// As in Kafka, a node's own settings are asked of that node.
pub(super) fn this_node(name: &str, own: NodeId) -> Result<NodeId, Refusal> {
    match name.parse().map(NodeId) {
        Ok(id) if id == own => Ok(id),
        Ok(id) => Err(invalid(format!(
            "Unexpected broker id, expected {own}, but received {id}"
        ))),
        Err(_) => Err(invalid(format!(
            "Node id must be an integer, but it is: {name:.249}"
        ))),
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(InvalidRequest, message)
}
