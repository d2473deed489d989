//! CreatePartitions, v0-3. Each topic succeeds or fails alone, and the reply waits until the new
//! partitions serve.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse, TopicName};
use millrace_shard::env::Env;

use super::guard::sift;
use super::{Call, admin};
use crate::Broker;
use crate::controller::{GrowTopic, Refusal};
use crate::metadata::Image;
use crate::security::acl::Operation::Alter;
use crate::security::acl::ResourceType;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let (mut topics, repeated) =
        admin::split_duplicates(request.topics, |topic| topic.name.clone());
    let refused = sift(&mut topics, |t| {
        call.access.check(Alter, ResourceType::Topic, &t.name)
    });
    let commands = topics.iter().map(|topic| GrowTopic {
        name: topic.name.0.clone(),
        partitions: topic.count,
        assignments: topic.assignments.as_ref().map(|given| {
            given
                .iter()
                .map(|one| admin::node_ids(&one.broker_ids))
                .collect()
        }),
        validate_only: request.validate_only,
    });
    let deadline = admin::deadline(&broker, request.timeout_ms);
    let size = check_size(&broker.image(), &topics);
    let outcomes = match size {
        Ok(()) => admin::submit(&broker, commands.collect(), deadline).await,
        Err(refusal) => vec![Err(refusal); topics.len()],
    };
    admin::until_serving(
        &broker,
        outcomes.iter().flatten().copied().collect(),
        deadline,
    )
    .await;

    let duplicate = Refusal::new(ResponseError::InvalidRequest, "Duplicate topic name.");
    let duplicates = repeated
        .into_iter()
        .map(|name| result(name, Some(duplicate.clone())));
    let others = topics
        .into_iter()
        .zip(outcomes)
        .map(|(topic, outcome)| result(topic.name, outcome.err()));
    let refused = refused
        .into_iter()
        .map(|(topic, denied)| result(topic.name, Some(denied.into())));
    let results = duplicates.chain(refused).chain(others);
    CreatePartitionsResponse::default().with_results(results.collect())
}

/// The controller may know a topic that this image lacks, so all its partitions count as new.
fn check_size(image: &Image, topics: &[CreatePartitionsTopic]) -> Result<(), Refusal> {
    admin::check_new_partitions(topics.iter().map(|topic| {
        let held = image.topic(&topic.name).map_or(0, |t| t.partitions.len());
        i64::from(topic.count) - held as i64
    }))
}

fn result(name: TopicName, refusal: Option<Refusal>) -> CreatePartitionsTopicResult {
    CreatePartitionsTopicResult::default()
        .with_name(name)
        .with_error_code(refusal.as_ref().map_or(0, |refusal| refusal.error.code()))
        .with_error_message(refusal.map(|refusal| refusal.message.into()))
}
