//! DescribeCluster, v0-2: the cluster's id and its nodes.
//!
//! From v1 a client may ask for controller endpoints, which only Kafka's controller port serves.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};
use millrace_shard::env::Env;

use super::Call;
use crate::Broker;
use crate::security::acl::{CLUSTER_NAME, ResourceType};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    match request.endpoint_type {
        BROKER_ENDPOINTS => {}
        CONTROLLER_ENDPOINTS => {
            let message = "The request was sent to an endpoint of type BROKER, but we wanted an endpoint of type CONTROLLER";
            return refuse(ResponseError::MismatchedEndpointType, message.to_owned());
        }
        other => {
            return refuse(
                ResponseError::UnsupportedEndpointType,
                format!("Unsupported endpoint type {other}"),
            );
        }
    }
    let image = broker.image();
    let nodes = broker.metadata.listed_nodes(&image).into_iter();
    let nodes = nodes.filter_map(|node| {
        let (host, port) = node.address_on(&call.listener)?;
        let node = DescribeClusterBroker::default()
            .with_broker_id(BrokerId(node.id.0))
            .with_host(host)
            .with_port(port.into())
            .with_rack(node.rack.clone());
        Some(node)
    });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(image.cluster_id.to_string().into())
        .with_controller_id(BrokerId(broker.config.node_id.0))
        .with_brokers(nodes.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations =
            call.access.operations(ResourceType::Cluster, CLUSTER_NAME);
    }
    response
}

fn refuse(error: ResponseError, message: String) -> DescribeClusterResponse {
    DescribeClusterResponse::default()
        .with_error_code(error.code())
        .with_error_message(Some(message.into()))
}
