//! ListConfigResources, v0-1: the topics and the live nodes, which are what has settings.
//!
//! Version 0 lists only client metrics subscriptions, and there are none. From version 1 a request
//! names the kinds that it wants, or none for all.

use std::rc::Rc;

use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use millrace_shard::env::Env;

use super::Call;
use super::config_resources::{BROKER, KINDS, LOGGER, TOPIC};
use crate::Broker;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (kinds, response) = (
        request.resource_types,
        ListConfigResourcesResponse::default(),
    );
    if !kinds.iter().all(|kind| KINDS.contains(kind)) {
        return response.with_error_code(UnsupportedVersion.code());
    }
    let is_wanted = |kind: &i8| call.version > 0 && (kinds.is_empty() || kinds.contains(kind));
    let resource = |kind, name| {
        ConfigResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
    };
    let image = broker.image();
    let mut resources = Vec::new();
    for kind in [LOGGER, BROKER].into_iter().filter(is_wanted) {
        let nodes = broker.metadata.listed_nodes(&image).into_iter();
        resources.extend(nodes.map(|node| resource(kind, node.id.to_string().into())));
    }
    if is_wanted(&TOPIC) {
        resources.extend(image.topics().map(|t| resource(TOPIC, t.name.0.clone())));
    }
    response.with_config_resources(resources)
}
