//! `millrace cluster health`, `config`, `move` and `log-level`.

use std::process::Stdio;

use serde_json::json;

use super::command::run;
use super::requests::numbered;
use super::{Cluster, Load};
use crate::harness::{Broker, Outcome, eventually, millrace};

#[test]
fn health_is_the_exit_status_and_can_be_waited_for() {
    let mut cluster = Cluster::start();
    cluster.topic("t", 3);
    assert_eq!(
        run(&cluster[1], "health --wait 1m").text(),
        "Healthy, as node 1 sees it\n"
    );
    cluster.kill(3);
    cluster.until_status("node 3 to be missed", |s| s["nodes"][2]["live"] == false);
    run(&cluster[1], "health").assert_fails(&["not healthy"]);
    let waited = run(&cluster[1], "health --wait 200ms");
    assert_eq!(waited.code, Some(1));
    assert!(waited.stderr.contains("after 200ms"), "{}", waited.stderr);
    let health = |node: &Broker, flags: &str| {
        millrace(&format!("cluster health {flags} --admin {}", node.http))
    };
    let printed = health(&cluster[1], "--format json")
        .stdout(Stdio::piped())
        .output()
        .unwrap();
    let printed: serde_json::Value = serde_json::from_slice(&printed.stdout).unwrap();
    assert!(
        printed["problems"]
            .as_array()
            .unwrap()
            .iter()
            .any(|p| p["kind"] == "node_down")
    );
    let unread = health(&cluster[1], "--format text")
        .stdout(std::io::pipe().unwrap().1)
        .output();
    assert_eq!(unread.unwrap().status.code(), Some(1));

    let mut waiting = health(&cluster[3], "--wait 1m --format json");
    let waiting = waiting
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    cluster.respawn(3);
    assert_eq!(Outcome::of(waiting).json()["healthy"], true);
}

#[test]
fn settings_are_changed_for_the_cluster_and_for_one_node() {
    let cluster = Cluster::start();
    let config = |line: &str| run(&cluster[1], &format!("config {line}"));
    let until_shown = |wanted: &[&str]| {
        eventually("the setting to spread", || {
            let text = config("show message.max.bytes").text();
            let row = |row: &str| Vec::from_iter(row.split_whitespace().skip(1)).join(" ");
            text.lines()
                .skip(1)
                .map(row)
                .eq(wanted.iter().copied())
                .then_some(())
        })
    };
    config("set message.max.bytes=2000 --node 2").text();
    let set = config("set message.max.bytes=1000");
    assert!(
        set.stderr.contains("node 2 keeps its own"),
        "{}",
        set.stderr
    );
    until_shown(&["cluster 1,3 live 1000", "node 2 live 2000"]);
    let unset = cluster[3].run(
        "cluster config unset message.max.bytes --node 2 --format json",
        b"",
    );
    assert_eq!(unset.json(), json!({ "unset": ["message.max.bytes"] }));
    until_shown(&["cluster 1,2,3 live 1000"]);
    cluster.topic("t", 1);
    (cluster[1].run("topic produce t", &[b'x'; 1500])).assert_fails(&["too large"]);
    config("unset message.max.bytes").text();
    until_shown(&["default 1,2,3 live 1048588"]);

    config("set mesage.max.bytes=1").assert_fails(&["did you mean \"message.max.bytes\""]);
    config("set offsets.topic.num.partitions=1").assert_fails(&["restart"]);
    config("show --node 9").assert_fails(&["node 9", "1,2,3"]);
}

#[test]
fn a_partition_is_moved_under_load_and_a_slow_move_is_cancelled() {
    let cluster = Cluster::start();
    let moves = |line: &str| run(&cluster[1], &format!("move {line}"));
    let load = Load::start(&cluster, &cluster.topic_on("t", &[&[1], &[1]], &[]));
    moves("start t --to 2").assert_fails(&["2 partitions", "--partition"]);
    moves("start t -p 1 --to 9").assert_fails(&["broker 9", "cluster status"]);
    assert_eq!(
        moves("start t -p 1 --to 3,1,2").text(),
        "Partition 1 of topic \"t\" is on 3,1,2\n"
    );
    moves("start t -p 1 --to 2").assert_fails(&["1 replica in place of 3", "--yes"]);
    assert_eq!(
        moves("start t -p 1 --to 2 --yes --format json").json()["done"],
        true
    );
    assert_eq!(cluster.placement("t")[1].replicas, [2]);
    load.finish(&cluster);

    let big = cluster.topic_on("big", &[&[1]], &[]);
    cluster.write(&big, 0, &numbered(8, 500_000));
    run(
        &cluster[1],
        "config set leader.replication.throttled.rate=1000",
    )
    .text();
    moves("start big --to 3 --no-wait").text();
    let listed = &moves("list --format json").json()[0];
    assert_eq!(
        (&listed["adding"], &listed["removing"]),
        (&json!([3]), &json!([1]))
    );
    let (copied, total) = (
        listed["copied_bytes"].as_u64(),
        listed["total_bytes"].as_u64(),
    );
    assert!(copied < total && total >= Some(4_000_000), "{listed}");
    assert_eq!(
        moves("cancel big").text(),
        "Partition 0 of topic \"big\" is on 1\n"
    );
    moves("cancel big").assert_fails(&["is not moving"]);
}

#[test]
fn a_nodes_log_level_is_shown_and_changed() {
    let node = Broker::start();
    assert_eq!(
        run(&node, "log-level --format json").json()["level"],
        "info"
    );
    run(&node, "log-level DEBUG").text();
    assert!(
        run(&node, "log-level")
            .text()
            .ends_with("logs at level debug\n")
    );
    assert_eq!(run(&node, "log-level loud").code, Some(2));
}
