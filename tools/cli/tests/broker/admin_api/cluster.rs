//! Three nodes, any of which answers for the others.

use std::io::{self, Write};

use rustix::process::Signal;

use super::access::allow;
use super::groups::commit_for;
use super::*;
use crate::cluster::Cluster;
use crate::harness::eventually;
use crate::transactions::producer::find;

const GROUPS: [&str; 3] = ["a", "b", "c"];

fn until_problems(node: &Broker, kinds: Value) {
    eventually(&format!("the problems {kinds}"), || {
        let health = api(node).get("/v1/health");
        assert_eq!(health["healthy"], health["problems"] == json!([]));
        (column(&health["problems"], "kind") == kinds).then_some(())
    });
}

#[test]
fn every_node_answers_for_all_and_health_follows_the_nodes() {
    let mut cluster = Cluster::plan(&[]);
    cluster.spawn(1, cluster.launch(1));
    eventually("the port", || {
        std::net::TcpStream::connect(&cluster[1].http).ok()
    });
    until_problems(&cluster[1], json!(["not_ready"]));
    (2..=3).for_each(|id| cluster.spawn(id, cluster.launch(id)));
    cluster.until_ready();
    // With one replica each, its partitions are on three nodes and stay there.
    let new = json!({ "name": "t", "partitions": 3, "replication_factor": 1 });
    api(&cluster[2]).send("POST /v1/topics", new);
    for group in GROUPS {
        commit_for(
            &cluster[find(&cluster[1], 0, group)],
            group,
            &[("t", 0, 1), ("t", 1, 1), ("t", 2, 1)],
        );
    }
    cluster.settle();
    for (node, index) in cluster
        .running()
        .flat_map(|node| [0, 1, 2].map(|index| (node, index)))
    {
        api(node).send(
            "POST /v1/topics/t/records",
            json!({ "partition": index, "value": "v" }),
        );
    }
    for node in cluster.running() {
        let api = api(node);
        let partitions = &api.get("/v1/topics/t")["partitions"];
        assert_eq!(column(partitions, "end_offset"), json!([3, 3, 3]));
        assert_eq!(
            column(&api.read("last=1")["records"], "offset"),
            json!([2, 2, 2])
        );
        assert_eq!(
            column(&api.get("/v1/groups")["groups"], "name"),
            json!(GROUPS)
        );
        for group in GROUPS {
            assert_eq!(api.get(&format!("/v1/groups/{group}"))["lag"], 6);
        }
        until_problems(node, json!([]));
    }

    cluster.kill(3);
    until_problems(
        &cluster[1],
        json!(["node_down", "leaderless", "under_replicated"]),
    );
    let api = api(&cluster[1]);
    let partitions = &api.get("/v1/topics/t")["partitions"];
    let lost = (0..3)
        .find(|&at| partitions[at]["replicas"] == json!([3]))
        .unwrap();
    assert_eq!(partitions[lost]["end_offset"], Value::Null);
    let page = api.read("cursor=0:2,1:2,2:2");
    assert_eq!(column(&page["records"], "offset"), json!([2, 2]));
    assert_eq!(page["partitions"][lost]["next_offset"], 2);
    assert!(page["partitions"][lost]["error"].is_string());
    api.refuses(
        &format!("GET /v1/topics/t/records?cursor={lost}:0"),
        "",
        (503, "no leader"),
    );
    let group = eventually("a coordinator", || {
        let (status, group) = api.call("GET /v1/groups/a", "");
        (status == 200).then_some(group)
    });
    assert_eq!(group["lag"], Value::Null);

    cluster.kill(2);
    until_problems(
        &cluster[1],
        json!(["no_metadata_leader", "node_down", "node_down", "leaderless"]),
    );
    assert_eq!(super::api(&cluster[1]).get("/v1/groups")["complete"], false);
}

#[test]
fn a_read_that_waits_starts_in_a_partition_once_that_has_a_leader() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1], &[3]], &[]);
    cluster.write(&topic, 1, &["late".into()]);
    cluster.freeze(&[3]);
    eventually("the leader to be missed", || {
        (api(&cluster[1]).get("/v1/cluster")["leaderless"] == 1).then_some(())
    });
    let mut waiting = std::net::TcpStream::connect(&cluster[1].http).unwrap();
    let request = b"GET /v1/topics/t/records?wait_ms=10000 HTTP/1.1\r\n\r\n";
    waiting.write_all(request).unwrap();
    let page = api(&cluster[1]).read("");
    assert_eq!(column(&page["partitions"], "next_offset"), json!([0, null]));
    cluster[3].process.signal(Signal::CONT);
    let reply = io::read_to_string(waiting).unwrap();
    let page: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(column(&page["records"], "value"), json!(["late"]));
    assert_eq!(page["cursor"], "0:0,1:1");
}

#[test]
fn the_leader_holds_a_caller_of_another_node_to_its_own_acls() {
    let mut cluster = Cluster::plan(&[]);
    (1..=3).for_each(|id| cluster.spawn(id, cluster.launch(id).sasl()));
    (1..=3).for_each(|id| _ = cluster[id].process.wait_until_ready());
    let (admin, ann) = (
        api(&cluster[1]).login("admin"),
        api(&cluster[1]).login("ann"),
    );
    admin.send("POST /v1/topics", json!({ "name": "t" }));
    cluster[1].add_user("ann");
    allow(&cluster[1], &["Describe Group b"]);
    for group in GROUPS {
        commit_for(&cluster[find(&cluster[1], 0, group)], group, &[("t", 0, 1)]);
    }
    for (id, (caller, names)) in
        (1..=3).flat_map(|id| [(id, ("admin", json!(GROUPS))), (id, ("ann", json!(["b"])))])
    {
        eventually("the node to list them", || {
            let (status, page) = api(&cluster[id]).login(caller).call("GET /v1/groups", "");
            (status == 200 && page["complete"] == true && column(&page["groups"], "name") == names)
                .then_some(())
        });
    }
    assert_eq!(ann.get("/v1/groups/b")["offsets"], json!([]));
}
