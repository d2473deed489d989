//! The load generator over TLS and SASL.

use millrace_client::Edge;

use super::Secured;
use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD};
use crate::harness::{Broker, Launch, Process, eventually};

const BRIEF: &str = "--warm-up 0s --format json";

#[test]
fn every_kind_of_connection_carries_its_records() {
    let site = Secured::from(Launch::new().set("group.initial.rebalance.delay.ms", "0"));
    for (line, records) in [
        ("steady --duration 100ms --groups 1 --consumers 2", 500),
        ("bulk --bytes 8MiB", 512),
        ("transactions --duration 100ms", 45),
    ] {
        let report = site.run(&format!("bench {line} {BRIEF}"), "").json();
        assert_eq!(report["turns"][0]["records"], records, "{line}");
    }
    site.broker.add_user("ann");
    (site.run_as("ann", "bench ping", "")).assert_fails(&["millrace acl create"]);
}

/// The broker closes a connection that does not log in again, and that ends such a run.
#[test]
fn a_run_outlasts_its_sessions() {
    let site = Secured::from(Launch::new().set("connections.max.reauth.ms", "3000"));
    let line = format!("bench light --rate 50 --duration 4s --partitions 1 {BRIEF}");
    assert_eq!(site.run(&line, "").json()["turns"][0]["records"], 200);
}

#[test]
fn a_run_that_follows_leaders_logs_in_on_its_new_connections() {
    let mut site = Secured::start();
    let flags = site.flags(SUPERUSER, SUPERUSER_PASSWORD);
    let line = format!("bench light --follow --duration 1h --partitions 1 {BRIEF} {flags}");
    let _bench = Process::spawn(site.broker.tool(&line));
    let end = |broker: &Broker| {
        let mut client = broker.client();
        let topic = client.topics().unwrap().pop()?.name;
        Some(client.offsets(&topic, Edge::End).unwrap()[&0].0)
    };
    eventually("the first record", || {
        end(&site.broker).filter(|&end| end > 0)
    });
    site.broker.kill();
    site.broker.restart();
    let goal = end(&site.broker).unwrap() + 100;
    eventually("more records", || {
        end(&site.broker).filter(|&end| end > goal)
    });
}
