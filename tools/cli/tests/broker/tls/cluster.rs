//! Three nodes with mutual TLS between them, and with listeners that differ.

use std::io::{Read, Write};

use kafka_protocol::ResponseError::{LeaderNotAvailable, ListenerNotFound};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeTopicPartitionsRequest, MetadataRequest,
};
use millrace_client::{Security, Stream, broker_address};
use millrace_pki::Authority;

use super::listeners::open;
use super::{logged, showing, trusting, until_logged};
use crate::cluster::Cluster;
use crate::cluster::requests::{ids, numbered, sorted};
use crate::harness::{Launch, PATIENCE, eventually};

/// Node `id`, whose certificate is for the host that the seeds share, and names it `node`.
fn secured(cluster: &Cluster, id: i32, authority: &Authority) -> Launch {
    let host = cluster.seeds[0].split_once(':').unwrap().0;
    let (launch, own) = (
        cluster.launch(id).tls(authority),
        authority.server(&["node", host]),
    );
    launch.file("server.pem", own.cert_pem);
    launch.file("server.key", own.key_pem);
    launch.flag("tls-ca", "ca.pem").switch("peer-tls")
}

#[test]
fn a_cluster_replicates_over_mutual_tls_and_keeps_strangers_out() {
    let authority = Authority::new("root");
    let mut cluster = Cluster::plan(&[("ssl.peer.principals", "User:CN=node")]);
    for id in 1..=3 {
        cluster.spawn(id, secured(&cluster, id, &authority));
    }
    cluster.until_ready();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &[]);
    let values = [numbered(3, 100), numbered(4, 900_000), numbered(3, 20_000)].concat();
    cluster.write(&topic, 0, &values[..3]);
    cluster.kill(1);
    cluster.write(&topic, 0, &values[3..]);
    cluster.restart(&[1]);
    cluster.until_held((&topic, 0), 0, &values);

    // No reason hides another in the log.
    let strangers = [
        (trusting(&authority), "showed no certificate"),
        (
            showing(&authority, &authority.client("ann")),
            "not in ssl.peer.principals",
        ),
        (Security::default(), "plain text"),
    ];
    for (security, words) in strangers {
        let mut stream = Stream::open(&cluster.seeds[2], PATIENCE, &security).unwrap();
        _ = stream.write_all(&[0; 12]);
        _ = stream.read_to_end(&mut Vec::new());
        until_logged(&cluster[3], &["refused a peer", words]);
    }
    assert_eq!(logged(&cluster[3], "refused"), 3);
}

#[test]
fn nodes_that_differ_on_tls_both_say_so() {
    let (authority, mut cluster) = (Authority::new("root"), Cluster::plan(&[]));
    cluster.spawn(1, secured(&cluster, 1, &authority));
    cluster.spawn(3, cluster.launch(3));
    until_logged(&cluster[1], &["refused a peer", "this port takes only TLS"]);
    until_logged(&cluster[3], &["refused a peer", "it speaks TLS"]);
}

#[test]
fn a_node_that_lacks_a_listener_is_hidden_from_its_clients_until_it_has_one() {
    let mut cluster = Cluster::plan(&[("listener.security.protocol.map", "EXTRA:PLAINTEXT")]);
    let both = "PLAINTEXT://127.0.0.1:0,EXTRA://127.0.0.1:0";
    for (id, listeners) in [(1, both), (2, both), (3, "PLAINTEXT://127.0.0.1:0")] {
        cluster.spawn(id, cluster.launch(id).listeners(listeners));
    }
    for id in 1..=3 {
        cluster[id].address = cluster[id].process.wait_until_ready().0;
    }
    cluster.until_ready();
    cluster.topic_on("t", &[&[1, 2, 3], &[3, 1, 2]], &[]);

    let mut extra = open(&cluster[2], "EXTRA", &Security::default()).unwrap();
    let all = MetadataRequest::default().with_topics(None);
    for (version, error) in [(5, LeaderNotAvailable), (6, ListenerNotFound)] {
        let reply = extra.call_at(version, &all).unwrap();
        let wanted = sorted([1, 2].map(|id| cluster[id].listener("EXTRA")));
        assert_eq!(sorted(reply.brokers.iter().map(broker_address)), wanted);
        let partitions = reply.topics[0].partitions.iter();
        let found = partitions.map(|p| (p.error_code, p.leader_id.0, ids(&p.offline_replicas)));
        assert_eq!(
            Vec::from_iter(found),
            [(0, 1, vec![3]), (error.code(), -1, vec![3])]
        );
    }
    let described = extra
        .call(&DescribeTopicPartitionsRequest::default())
        .unwrap();
    assert_eq!(described.topics[0].partitions[1].leader_id.0, -1);
    assert_eq!(
        extra
            .call(&DescribeClusterRequest::default())
            .unwrap()
            .brokers
            .len(),
        2
    );

    cluster[3].kill();
    cluster[3].restart_with(&["--set", &format!("listeners={both}")]);
    let added = cluster[3].listener("EXTRA");
    eventually("the new listener to be known", || {
        let brokers = extra.call(&all).unwrap().brokers;
        brokers
            .iter()
            .map(broker_address)
            .find(|address| *address == added)
    });
}
