//! `millrace cluster maintenance`.

use serde_json::{Value, json};

use super::command::run;
use super::nodes::column;
use super::{Cluster, Load};
use crate::harness::Broker;

fn leaders(status: &Value, node: i32) -> &Value {
    &status["nodes"][node as usize - 1]["leaders"]
}

#[test]
fn a_node_in_maintenance_leads_nothing_and_keeps_up_until_that_is_ended() {
    let mut cluster = Cluster::with(&[("metadata.log.max.record.bytes.between.snapshots", "1")]);
    let load = Load::start(&cluster, &cluster.topic("t", 6));
    let node = cluster.status()["metadata_leader"].as_i64().unwrap() as i32;
    let other = node % 3 + 1;
    let enabled = run(&cluster[node], &format!("maintenance enable {node}"));
    assert!(!enabled.stderr.contains("warning"), "{}", enabled.stderr);
    assert_eq!(
        enabled.text(),
        format!("Node {node} is in maintenance, and leads nothing\n")
    );
    let status = run(&cluster[node], "status --format json").json();
    assert_eq!(leaders(&status, node), 0);
    assert_ne!(status["metadata_leader"], node);
    load.advance();
    let advice = format!("maintenance disable {node}");
    run(&cluster[other], &format!("maintenance enable {other}")).assert_fails(&[&advice]);

    cluster.stop(node);
    load.advance();
    cluster.stop(other);
    cluster.restart(&[node, other]);
    cluster.topic("new", 3);
    assert!(
        cluster
            .placement("new")
            .iter()
            .all(|p| p.replicas[2] == node)
    );
    // By the time that one node has its partitions back, so would the other.
    cluster.until_each("t", "only the others to lead", |p| {
        p.in_sync.len() == 3 && p.leader != node && [node, p.leader].contains(&p.replicas[0])
    });
    load.advance();
    let marks = Value::from_iter((1..=3).map(|id| id == node));
    cluster.until_status("it to stay in maintenance", |status| {
        column(status, "maintenance") == marks
            && leaders(status, node) == 0
            && status["metadata_leader"] != node
    });
    assert!(
        run(&cluster[other], "status")
            .text()
            .contains("maintenance")
    );

    run(&cluster[other], &advice).text();
    cluster.until_balanced("t");
    load.finish(&cluster);
}

#[test]
fn what_cannot_be_spared_is_refused_or_explained() {
    let lone = Broker::start();
    run(&lone, "maintenance enable 1").assert_fails(&["no other node"]);
    run(&lone, "maintenance enable 9").assert_fails(&["there is no node 9"]);

    let mut cluster = Cluster::start();
    cluster.topic_on("one", &[&[1]], &[]);
    cluster.topic_on("two", &[&[1, 2]], &[]);
    cluster.topic_on("three", &[&[1, 2, 3]], &[]);
    let enabled = run(&cluster[2], "maintenance enable 1 --format json");
    assert!(
        enabled.stderr.contains("would stop 2 partitions"),
        "{}",
        enabled.stderr
    );
    let report = json!({
        "node": 1, "maintenance": true, "to_hand_over": 0, "metadata_handed_over": true,
        "sole_replicas": 1, "needed_for_majority": 2, "needed_by_topics": ["one", "two"],
        "catching_up": 0,
    });
    assert_eq!(enabled.json(), report);
    cluster[3].run("topic produce one", b"v").text();
    let gauge_is = |count: u32| {
        let (_, page) = cluster[2].http_call("GET /metrics", "");
        page.contains(&format!(
            "\nmillrace_cluster_nodes_in_maintenance {count}\n"
        ))
    };
    assert!(gauge_is(1));
    run(&cluster[2], "maintenance disable 1").text();
    assert!(gauge_is(0));

    cluster.kill(3);
    cluster.until_status("node 3 to be missed", |s| s["nodes"][2]["live"] == false);
    run(&cluster[2], "maintenance enable 1").assert_fails(&["node 3 is down", "no majority"]);
    let status = run(&cluster[1], "maintenance status 1").text();
    assert_eq!(status, "Node 1 is not in maintenance\n");
}
