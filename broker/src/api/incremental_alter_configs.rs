//! IncrementalAlterConfigs, v0-1. It sets, deletes, appends to or subtracts from the settings that it
//! names. The reply waits until every shard of this node has applied the change.

use std::rc::Rc;

use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use millrace_shard::env::Env;

use super::Call;
use super::config_resources::{self, Asked, Manner};
use crate::Broker;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let resources = Vec::from_iter(request.resources.into_iter().map(|resource| {
        let configs = resource.configs.into_iter();
        Asked {
            kind: resource.resource_type,
            name: resource.resource_name,
            operations: configs
                .map(|c| (c.name, c.config_operation, c.value))
                .collect(),
        }
    }));
    let manner = Manner {
        replaces_all: false,
        validate_only: request.validate_only,
    };
    let outcomes = config_resources::alter(&broker, &call.access, &resources, manner).await;
    let responses = resources.into_iter().zip(outcomes).map(|(asked, outcome)| {
        let refusal = outcome.err();
        AlterConfigsResourceResponse::default()
            .with_resource_type(asked.kind)
            .with_resource_name(asked.name)
            .with_error_code(refusal.as_ref().map_or(0, |refusal| refusal.error.code()))
            .with_error_message(refusal.map(|refusal| refusal.message.into()))
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}
