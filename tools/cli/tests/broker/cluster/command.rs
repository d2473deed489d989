//! `millrace cluster`, and the HTTP API under it.

use serde_json::{Value, json};

use super::nodes::column;
use super::{Cluster, Load, free_address};
use crate::harness::{Broker, Outcome, assert_refuses, millrace};

const JSON: &str = "Content-Type: application/json\r\n";

fn run_at(admin: &str, line: &str) -> Outcome {
    Outcome::run(millrace(&format!("cluster {line} --admin {admin}")), b"")
}

pub fn run(node: &Broker, line: &str) -> Outcome {
    run_at(&node.http, line)
}

fn until_members_are(cluster: &Cluster, ids: &Value) {
    cluster.until_status("the node to be removed", |s| column(s, "id") == *ids);
    cluster.settle();
}

#[test]
fn status_shows_the_nodes_and_what_a_dead_one_leaves() {
    let mut cluster = Cluster::start();
    cluster.topic("t", 3);
    cluster.topic_on("lone", &[&[3]], &[]);
    cluster.until_balanced("t");
    let status = run(&cluster[2], "status --format json").json();
    let (host, port) = cluster[3].address.split_once(':').unwrap();
    let third = json!({
        "id": 3, "host": host, "port": port.parse::<u16>().unwrap(), "peer": cluster.seeds[2],
        "rack": null, "live": true, "state": "active", "maintenance": false,
        "replicas": 4, "leaders": 2,
    });
    assert_eq!(status["nodes"][2], third);
    assert_eq!(status["answered_by"], 2);

    cluster.kill(3);
    cluster.until_status("node 3 to be missed", |status| {
        status["under_replicated"] == 3 && status["leaderless"] == 1
    });
    let text = run(&cluster[1], "status").text();
    assert!(text.contains(status["cluster_id"].as_str().unwrap()));
    let counts = "Partitions: 4 (leaderless: 1, under-replicated: 3, moving: 0)";
    assert!(text.contains(counts), "{text}");
    let row = Vec::from_iter(text.lines().last().unwrap().split_whitespace());
    let address = &cluster[3].address;
    assert_eq!(row, ["3", address, "-", "down", "active", "4", "0"]);

    run_at(&free_address(), "status").assert_fails(&["cannot ask", "--admin"]);
    run_at(&cluster[1].address, "status").assert_fails(&["--admin"]);
}

#[test]
fn nodes_are_decommissioned_under_load_and_cannot_come_back_with_their_data() {
    let mut cluster = Cluster::start();
    cluster.add(4);
    cluster.add(5);
    let load = Load::start(&cluster, &cluster.topic("t", 5));

    let leader = cluster.status()["metadata_leader"].as_i64().unwrap() as i32;
    let asked = leader % 5 + 1;
    let outcome = run(&cluster[asked], &format!("decommission {leader} --yes"));
    let progress = format!("Node {leader}: 0 of 3 replicas moved");
    assert!(outcome.stderr.starts_with(&progress), "{}", outcome.stderr);
    assert_eq!(outcome.text(), format!("Decommissioned node {leader}\n"));
    cluster.until_gone(leader);
    assert_refuses(cluster[leader].command(), &["decommissioned", "--data-dir"]);
    load.advance();

    // The node that is asked goes away before it can say that it has.
    let outcome = run(
        &cluster[asked],
        &format!("decommission {asked} --yes --format json"),
    );
    assert_eq!(outcome.json(), json!({ "node": asked, "removed": true }));
    cluster.until_gone(asked);
    let left = (1..=5).filter(|&id| cluster.is_running(id));
    until_members_are(&cluster, &left.collect());
    assert_eq!(column(&cluster.status(), "replicas"), json!([5, 5, 5]));

    cluster.wipe(leader);
    cluster.restart(&[leader]);
    cluster.settle();
    load.finish(&cluster);
}

#[test]
fn a_dead_node_is_replaced_by_a_new_one() {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster, &cluster.topic("t", 3));
    cluster.kill(3);
    run(&cluster[1], "decommission 3 --yes")
        .assert_fails(&["topic t has 3 replicas", "add a node"]);
    cluster.add(4);
    let begun = run(&cluster[2], "decommission 3 --yes --no-wait --format json");
    assert_eq!(begun.json(), json!({ "node": 3, "removed": false }));
    until_members_are(&cluster, &json!([1, 2, 4]));
    assert_refuses(cluster[3].command(), &["decommissioned", "--data-dir"]);
    cluster.kill(1);
    load.finish(&cluster);
    cluster.topic("after", 1);
}

#[test]
fn a_decommission_that_is_refused_changes_nothing() {
    let lone = Broker::start();
    run(&lone, "decommission 1 --yes").assert_fails(&["it is the last"]);
    run(&lone, "decommission 9").assert_fails(&["there is no node 9"]);
    assert_eq!(run(&lone, "decommission one").code, Some(2));

    let cluster = Cluster::start();
    let from_a_page = format!("{JSON}Origin: http://localhost\r\n");
    let form = "Content-Type: application/x-www-form-urlencoded\r\n";
    for (request, headers, wanted) in [
        ("POST /v1/nodes/3/decommission", "", 403),
        ("POST /v1/nodes/3/decommission", form, 403),
        ("POST /v1/nodes/3/decommission", &from_a_page, 403),
        ("GET /v1/nodes/3/decommission", JSON, 405),
        ("POST /v1/cluster", JSON, 405),
        ("POST /v1/nodes/9/decommission", JSON, 404),
        ("POST /v1/nodes/-1/decommission", JSON, 404),
        ("POST /v1/nodes/three/decommission", JSON, 404),
        ("POST /v1/nodes/4294967299/decommission", JSON, 404),
        ("POST /v1/nodes/3", JSON, 404),
    ] {
        let (status, body) = cluster[1].http_call(request, headers);
        assert_eq!(status, wanted, "{request} {headers}: {body}");
    }
    run(&cluster[1], "decommission 3").assert_fails(&[&cluster[3].address, "--yes"]);
    cluster.topic("t", 1);
    let (status, body) = cluster[1].http_call("POST /v1/nodes/3/decommission", JSON);
    let error = &serde_json::from_str::<Value>(&body).unwrap()["error"];
    assert_eq!((status, error.is_string()), (409, true));
    let states = column(&cluster.status(), "state");
    assert_eq!(states, json!(["active", "active", "active"]));
}
