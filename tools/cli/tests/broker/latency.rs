//! `millrace cluster latency`, and the stage histograms under it.

use serde_json::Value;

use crate::harness::records::{Topic, batch};
use crate::harness::{Broker, Outcome, millrace};

const STAGES: [&str; 5] = ["queue", "hop", "disk", "replication", "reply"];

fn run(broker: &Broker, flags: &str) -> Outcome {
    let line = format!("cluster latency --admin {}{flags}", broker.http);
    Outcome::run(millrace(&line), b"")
}

#[test]
fn every_stored_request_is_counted_and_its_stages_add_up() {
    let broker = Broker::start();
    let quiet = run(&broker, "").text();
    assert!(quiet.contains("0 produce requests"), "{quiet}");

    let topic = broker.topic("timed", 4, &[]);
    for index in 0..12 {
        let appended = topic.append(&mut broker.connect(), index % 4, &batch("a"));
        assert_eq!(appended, Ok(i64::from(index / 4)));
    }
    let refused = Topic::missing().append(&mut broker.connect(), 0, &batch("a"));
    assert!(refused.is_err());

    let figures = &run(&broker, " --format json").json()["since_start"];
    assert_eq!(figures["requests"], 12);
    let list = |name: &str| figures[name].as_array().unwrap();
    let names = Vec::from_iter(list("stages").iter().map(|s| s["stage"].as_str().unwrap()));
    assert_eq!(names, [&STAGES[..], &["total"]].concat());
    let us = |request: &Value, stage: &str| request[format!("{stage}_us")].as_u64().unwrap();
    assert_eq!(list("slowest").len(), 5);
    for request in list("slowest") {
        assert_eq!(request["topic"], "timed");
        assert!(us(request, "disk") > 0, "{request}");
        let sum: u64 = STAGES.iter().map(|stage| us(request, stage)).sum();
        assert_eq!(sum, us(request, "total"), "{request}");
    }

    let text = run(&broker, " --since-start").text();
    for words in [
        "12 produce requests since it started",
        "replication",
        "timed/",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_request_that_gets_no_reply_is_counted_too() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("quiet", 1, &[]), &mut broker.connect());
    let request = topic.produce(&[(0, &batch("a"))]).with_acks(0);
    connection.send(9, &request).unwrap();
    assert_eq!(topic.append(connection, 0, &batch("b")), Ok(1));
    assert_eq!(
        run(&broker, " --format json").json()["recent"]["requests"],
        2
    );
}
