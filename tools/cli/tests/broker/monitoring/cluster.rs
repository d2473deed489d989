//! Lag and health on three nodes.

use kafka_protocol::messages::FindCoordinatorRequest;

use super::*;
use crate::cluster::Cluster;
use crate::cluster::requests::numbered;
use crate::harness::{eventually, text};

const LAG: &str = "millrace_group_lag_records";

#[test]
fn the_coordinator_reports_the_lag_of_partitions_on_other_nodes_and_their_loss() {
    let mut cluster = Cluster::with(&[("min.insync.replicas", "1")]);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    cluster.any().call(3, &find);
    cluster.until_balanced("__consumer_offsets");
    let home = eventually("a coordinator", || {
        let found = cluster.any().call(3, &find);
        (found.error_code == 0).then_some(found.node_id.0)
    });
    let (next, last) = (home % 3 + 1, (home + 1) % 3 + 1);
    let far = cluster.topic_on("far", &[&[next], &[last]], &[]);
    let strict = [("min.insync.replicas", "3")];
    let followed = cluster.topic_on("followed", &[&[next, last, home]], &strict);
    cluster.write(&far, 0, &numbered(5, 10));
    cluster.write(&far, 1, &numbered(30, 10));
    cluster.write(&followed, 0, &numbered(7, 10));
    let member = Member::stable(&cluster[home], "g", None);
    let offsets = [("far", 0, 2), ("far", 1, 10), ("followed", 0, 1)];
    store(&cluster[home], &member, &offsets);

    let is_whole = |page: &Page| page.by(LAG, "topic") == [("far", 23.0), ("followed", 6.0)];
    let page = Page::until(&cluster[home], "the lag", is_whole);
    assert_eq!(page.by("millrace_group_members", "group"), [("g", 1.0)]);
    assert_eq!(page.get("millrace_lag_unknown_partitions"), 0.0);
    for other in [next, last] {
        assert_eq!(Page::of(&cluster[other]).find(LAG, &[]), None);
    }
    let produced = |node| Page::of(node).get("millrace_produced_records_total");
    assert_eq!(cluster.running().map(produced).sum::<f64>(), 42.0);

    let health = |page: &Page| {
        [
            "nodes_down",
            "leaderless_partitions",
            "under_replicated_partitions",
            "under_min_isr_partitions",
        ]
        .map(|name| page.get(&format!("millrace_cluster_{name}")))
    };
    Page::until(&cluster[home], "health", |page| health(page) == [0.0; 4]);
    let elections = |cluster: &Cluster| {
        let won = |id| Page::of(&cluster[id]).get("millrace_elections_total");
        won(home) + won(last)
    };
    let before = elections(&cluster);
    cluster.kill(next);
    // The three partitions of the offsets are under-replicated too.
    let page = Page::until(&cluster[home], "the loss", |page| {
        health(page) == [1.0, 1.0, 4.0, 1.0]
            && page.get("millrace_cluster_has_metadata_leader") == 1.0
            && page.by(LAG, "topic") == [("far", 20.0), ("followed", 6.0)]
    });
    assert_eq!(page.get("millrace_lag_unknown_partitions"), 1.0);
    assert!(elections(&cluster) >= before + 2.0);
    eventually("/v1/health to agree", || {
        let health = json(&cluster[home], "GET /v1/health");
        let last = health["problems"].as_array()?.last()?;
        let is_one = last["message"].as_str()?.starts_with("1 partition has");
        (last["kind"] == "under_min_isr" && is_one).then_some(())
    });
}
