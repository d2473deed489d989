//! `millrace bench`, with loads that are small enough for a debug build. Nothing here is timed.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ListGroupsRequest;
use millrace_client::Edge;
use millrace_proto::batch::{BatchBuilder, Codec, split};
use millrace_proto::{Offset, Timestamp};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Broker, Outcome, Process, eventually};

/// Starts a run that lasts until it is stopped or finds a fault, and gives its topic once that
/// holds a record.
fn start_long_run(broker: &Broker, line: &str) -> (Process, String) {
    let bench = Process::spawn(broker.tool(&format!("bench {line} --partitions 1")));
    (bench, first_topic(broker))
}

/// Starts a run of 3 s with no warm-up, and returns while it has begun and has 2 s or more to go.
fn start_for_json(broker: &Broker, line: &str) -> Child {
    let line = format!("bench {line} --duration 3s --partitions 1 --warm-up 0s --format json");
    eventually("a run that is seen early enough", || {
        let (mut command, spawned) = (broker.tool(&line), Instant::now());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let bench = command.spawn().unwrap();
        first_topic(broker);
        if spawned.elapsed() < Duration::from_secs(1) {
            return Some(bench);
        }
        Outcome::of(bench).json();
        None
    })
}

fn first_topic(broker: &Broker) -> String {
    let mut client = broker.client();
    eventually("the first record", || {
        let topic = client.topics().unwrap().pop()?.name;
        (client.offsets(&topic, Edge::End).unwrap()[&0] > Offset(0)).then_some(topic)
    })
}

#[test]
fn every_workload_delivers_all_its_records_and_removes_its_topic() {
    let broker = Broker::start();
    let runs = [
        ("ping --bytes 20KiB", 20, false),
        ("light --duration 100ms --spread sticky", 50, true),
        ("steady --duration 100ms --consumers 3", 500, true),
        (
            "scatter --rate 2000 --duration 100ms --partitions 100",
            200,
            true,
        ),
        ("bulk --bytes 24MiB", 1_536, false),
        ("flood --bytes 2000000 --consume live", 20_000, true),
    ];
    for (line, records, live) in runs {
        let report = broker
            .run(&format!("bench {line} --warm-up 0s --format json"), b"")
            .json();
        let turn = &report["turns"][0];
        let (sent, unsent) = (
            turn["records"].as_u64().unwrap(),
            turn["unsent"].as_u64().unwrap(),
        );
        assert!(sent > 0 && sent + unsent == records, "{line}: {turn}");
        assert_eq!(
            turn["faults"],
            json!({ "lost": 0, "repeated": 0, "corrupt": 0, "aborted": 0 }),
            "{line}"
        );
        assert!(turn["ack"]["p50_us"].as_u64() > Some(0), "{line}");
        assert_eq!(
            turn["end_to_end"]["p50_us"].as_u64() > Some(0),
            live,
            "{line}"
        );
    }
    assert!(broker.client().topics().unwrap().is_empty());
}

#[test]
fn a_rate_that_cannot_be_held_ends_and_shows_in_the_latency() {
    let broker = Broker::start();
    let line = "bench steady --rate 20000000 --duration 500ms --warm-up 0s --format json";
    let turn = &broker.run(line, b"").json()["turns"][0];
    let (sent, unsent) = (
        turn["records"].as_u64().unwrap(),
        turn["unsent"].as_u64().unwrap(),
    );
    assert_eq!(sent + unsent, 10_000_000);
    assert!(
        unsent > 0 && turn["end_to_end"]["p99_us"].as_u64() >= Some(1_000_000),
        "{turn}"
    );
}

#[test]
fn a_repeated_or_foreign_record_fails_the_run() {
    let broker = Broker::start();
    // The sweep takes turn after turn, so the run is still going when the records arrive.
    let (mut bench, topic) = start_long_run(&broker, "scatter --producers 1 --duration 2s");
    let mut client = broker.client();
    let fetched = client
        .fetch(&topic, &BTreeMap::from([(0, Offset(0))]), Duration::ZERO)
        .unwrap();
    let first_batch = split(fetched[0].record_set.clone())
        .next()
        .unwrap()
        .unwrap();
    let first = first_batch.records().unwrap().next().unwrap().unwrap();
    let mut batch = BatchBuilder::new(Codec::None);
    batch.push(
        Timestamp(0),
        first.key.as_deref(),
        first.value.as_deref(),
        &[],
    );
    batch.push(Timestamp(0), None, Some(b"foreign"), &[]);
    client
        .produce(&topic, BTreeMap::from([(0, batch.finish())]))
        .unwrap();

    assert_eq!(bench.wait().code(), Some(1));
    assert!(
        bench
            .log()
            .contains("record check failed: 0 lost, 1 repeated, 1 corrupt")
    );
    assert!(client.topics().unwrap().is_empty());
}

#[test]
fn an_interrupt_in_any_phase_removes_the_topics_and_groups() {
    let broker = Broker::start();
    let mut client = broker.client();
    // Each run is interrupted once the topic with this in its name holds so many records.
    let phases = [
        ("light --groups 2 --consumers 3 --warm-up 1h", "light", 0),
        ("light --groups 1 --warm-up 1h", "light", 1),
        ("light --warm-up 0s --duration 1h", "light", 1),
        (
            "bulk --warm-up 0s --acks 0 --record-size 16 --batch-size 16",
            "bulk",
            1,
        ),
        ("ageing --warm-up 0s", "old", 1),
        ("backlog --warm-up 0s", "backlog-side", 1),
        (
            "backlog --warm-up 0s --backlog-size 1MiB --duration 1h --rate 100",
            "backlog",
            1,
        ),
        (
            "trickle --warm-up 0s --trickle-partitions 5 --duration 1h --rate 100",
            "trickle",
            1,
        ),
    ];
    for (line, name, records) in phases {
        let mut bench = Process::spawn(broker.tool(&format!("bench {line} --quiet")));
        eventually(line, || {
            let topics = client.topics().unwrap().into_iter().map(|topic| topic.name);
            let mut topics = topics.filter(|topic| {
                topic
                    .rsplit_once('-')
                    .is_some_and(|(stem, _)| stem.ends_with(name))
            });
            let ends = client.offsets(&topics.next()?, Edge::End).unwrap();
            (ends.values().max() >= Some(&Offset(records))).then_some(())
        });
        bench.signal(Signal::INT);
        assert_eq!(bench.wait().code(), Some(1), "{line}");
        assert_eq!(bench.log(), "error: interrupted\n", "{line}");
        assert!(
            client.topics().unwrap().iter().all(|topic| topic.internal),
            "{line}"
        );
        assert_eq!(
            broker.call(4, &ListGroupsRequest::default()).groups,
            [],
            "{line}"
        );
    }
}

/// A generator that waited for the broker would have a few slow records, and fast percentiles.
#[test]
fn a_broker_frozen_for_a_second_shows_in_the_percentiles() {
    let mut broker = Broker::start();
    let bench = start_for_json(&broker, "light");
    broker.process.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(1));
    broker.process.signal(Signal::CONT);
    let turn = &Outcome::of(bench).json()["turns"][0];
    // A third of the records came due in that second, and waited for what was left of it.
    for latency in ["ack", "end_to_end"] {
        for (figure, least_us) in [
            ("p90_us", 500_000),
            ("p99_us", 850_000),
            ("max_us", 900_000),
        ] {
            assert!(
                turn[latency][figure].as_u64() >= Some(least_us),
                "{latency} {figure}: {}",
                turn[latency]
            );
        }
    }
}

#[test]
fn a_run_that_follows_leaders_counts_the_connections_that_it_lost() {
    let mut broker = Broker::start();
    let bench = start_for_json(&broker, "light --follow");
    broker.kill();
    broker.restart_with(&["--listen", &broker.address.clone()]);
    let report = Outcome::of(bench).json();
    // Four producers and a consumer.
    assert!(
        report["errors"]["lost_connections"].as_u64() >= Some(5),
        "{}",
        report["errors"]
    );
    assert_eq!(
        report["faults"],
        json!({ "lost": 0, "repeated": 0, "corrupt": 0, "aborted": 0 })
    );
}

#[test]
fn a_broker_that_stops_answering_ends_the_run() {
    let mut broker = Broker::start();
    let (mut bench, _) = start_long_run(&broker, "light --duration 1h --timeout 3s");
    broker.process.signal(Signal::STOP);
    assert_eq!(bench.wait().code(), Some(1));
    assert_eq!(
        bench.log(),
        "error: the broker acknowledged nothing for 3s\n"
    );
}

#[test]
fn numbers_beyond_the_limits_are_refused() {
    let broker = Broker::start();
    broker
        .run("bench light --in-flight 6", b"")
        .assert_fails(&["from 1 to 5, not 6"]);
    broker
        .run("bench light --record-size 15", b"")
        .assert_fails(&["from 16 to"]);
    broker
        .run("bench bulk --batch-size 4MiB", b"")
        .assert_fails(&["larger than the topic allows"]);
    assert!(broker.client().topics().unwrap().is_empty());
}

#[test]
fn ageing_proves_that_retention_and_compaction_ran_and_fails_where_one_did_not() {
    let line = "bench ageing --rate 100 --warm-up 0s --format json --duration";
    let broker = Broker::with(&millrace_bench::AGEING_SETTINGS);
    // How soon the broker gets to the work depends on the machine's load.
    let mut durations = ["2s", "4s", "8s"].into_iter();
    let report = loop {
        let outcome = broker.run(&format!("{line} {}", durations.next().unwrap()), b"");
        if !outcome.stderr.contains("nothing during the ageing turn") {
            break outcome.json();
        }
    };
    let aged = &report["ageing"];
    assert!(aged["deleted_bytes"].as_u64() >= Some(32 << 20), "{aged}");
    assert!(aged["compacted_bytes"].as_u64() >= Some(1 << 20), "{aged}");
    let [quiet, ageing] = [&aged["quiet"], &report["turns"][0]]
        .map(|turn| turn["end_to_end"]["p99_us"].as_f64().unwrap());
    assert!((aged["p99_ratio"].as_f64().unwrap() - ageing / quiet).abs() < 1e-9);
    assert!(broker.client().topics().unwrap().is_empty());

    let idle = Broker::start();
    let outcome = idle.run(&format!("{line} 200ms"), b"");
    outcome.assert_fails(&["deleted nothing", "log.retention.check.interval.ms=100"]);
    assert!(idle.client().topics().unwrap().is_empty());
}

#[test]
fn a_trickle_is_checked_and_its_batches_are_counted() {
    let broker = Broker::start();
    let line = "bench trickle --rate 200 --trickle-partitions 100 --duration 500ms --warm-up 0s";
    let report = broker.run(&format!("{line} --format json"), b"").json();
    let trickle = &report["trickle"];
    assert_eq!(trickle["turn"]["records"], 10, "{report}");
    // A batch's header, a record's framing, and its value.
    assert_eq!(trickle["batch_bytes"], 10 * (61 + 9 + 100));
    assert_eq!(trickle["quiet"]["records"], 100);
    assert!(report["turns"][0]["records"].as_u64() > Some(0));
    assert!(broker.client().topics().unwrap().is_empty());
}

#[test]
fn a_backlog_is_drained_beside_the_second_turn() {
    let broker = Broker::start();
    let line = "bench backlog --rate 200 --backlog-size 16MiB --duration 100ms --warm-up 0s";
    let report = broker.run(&format!("{line} --format json"), b"").json();
    let backlog = &report["backlog"];
    assert_eq!(backlog["bytes"], 16 << 20, "{report}");
    assert_eq!(backlog["faults"]["lost"], 0);
    let [quiet, busy] = [&backlog["quiet"], &report["turns"][0]]
        .map(|turn| turn["end_to_end"]["p99_us"].as_f64().unwrap());
    assert!((backlog["p99_ratio"].as_f64().unwrap() - busy / quiet).abs() < 1e-9);
    assert!(broker.client().topics().unwrap().is_empty());
    broker
        .run("bench steady --backlog-size 1MiB", b"")
        .assert_fails(&["only for a workload with a backlog"]);
}
