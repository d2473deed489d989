use kafka_protocol::ResponseError::{MismatchedEndpointType, UnsupportedEndpointType};
use kafka_protocol::messages::DescribeClusterRequest;

use super::asking_for;
use crate::harness::{Broker, Launch};

#[test]
fn every_version_describes_the_node_as_it_is_advertised() {
    let broker = Launch::new()
        .flag("node-id", "7")
        .flag("advertise", "kafka.test:19092")
        .start();
    let cluster_id = broker.call(12, &asking_for(&[])).cluster_id.unwrap();
    assert_eq!(broker.versions::<DescribeClusterRequest>(), 0..=2);
    for version in 0..=2 {
        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let reply = broker.call(version, &request);
        assert_eq!(
            (reply.error_code, &reply.cluster_id, reply.controller_id.0),
            (0, &cluster_id, 7)
        );
        assert_eq!(reply.cluster_authorized_operations, 8096);
        let nodes: Vec<_> = reply
            .brokers
            .iter()
            .map(|node| (node.broker_id.0, &*node.host, node.port))
            .collect();
        assert_eq!(nodes, [(7, "kafka.test", 19092)]);
    }
}

#[test]
fn only_broker_endpoints_are_described() {
    let broker = Broker::start();
    let error = |kind| {
        broker
            .call(
                1,
                &DescribeClusterRequest::default().with_endpoint_type(kind),
            )
            .error_code
    };
    assert_eq!(error(2), MismatchedEndpointType.code());
    assert_eq!(error(9), UnsupportedEndpointType.code());
}
