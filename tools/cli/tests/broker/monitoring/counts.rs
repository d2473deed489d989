//! What one node counts, against what its clients did.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_client::Connection;
use millrace_proto::batch::Codec;

use super::logs::put_level;
use super::*;
use crate::cluster::requests::idempotent;
use crate::harness::records::{Topic, batch, outcomes, timed};
use crate::harness::{PATIENCE, eventually};
use crate::{acls, quotas};

#[test]
fn traffic_requests_and_errors_are_counted_exactly() {
    let broker = launch().start();
    let (a, b) = (broker.topic("a", 4, &[]), broker.topic("b", 1, &[]));
    let three = timed(Codec::None, &[1, 2, 3]);
    for index in 0..4 {
        assert_eq!(a.append(&mut broker.connect(), index, &three), Ok(0));
    }
    // Sent three times at once, so the resends come before or after its commit.
    let once = idempotent(broker.client().new_producer().unwrap(), 0, b"once");
    let (mut connection, request) = (broker.connect(), b.produce(&[(0, &once)]));
    for sent in [(); 3].map(|()| connection.send(9, &request).unwrap()) {
        assert_eq!(outcomes(&connection.receive(sent).unwrap()), [Ok(0)]);
    }
    broker.call(9, &Topic::missing().produce(&[(0, &three), (1, &three)]));
    // By name and by id, and past the end.
    broker.call(12, &a.fetch(&[(0, 0), (1, 0)]));
    broker.call(13, &a.fetch(&[(2, 0), (3, 99)]));
    broker.call(7, &Topic::missing().list_offsets(&[(0, -1)]));

    let (page, size) = (Page::of(&broker), three.size() as f64);
    let (a_bytes, b_bytes) = (4.0 * size, once.size() as f64);
    for (name, a, b) in [
        ("produced_records", 12.0, 1.0),
        ("produced_bytes", a_bytes, b_bytes),
        ("fetched_bytes", 3.0 * size, 0.0),
    ] {
        let by_topic = page.by(&format!("millrace_topic_{name}_total"), "topic");
        assert_eq!(by_topic, [("a", a), ("b", b)], "{name}");
        assert_eq!(page.get(&format!("millrace_{name}_total")), a + b);
    }
    assert!(page.sum("millrace_topic_size_bytes", &[("topic", "a")]) >= a_bytes);
    for (api, count, error, errors) in [
        ("Produce", 8.0, "UnknownTopicOrPartition", 2.0),
        ("Fetch", 2.0, "OffsetOutOfRange", 1.0),
        ("ListOffsets", 1.0, "UnknownTopicOrPartition", 1.0),
    ] {
        let (api, error) = (("api", api), ("error", error));
        assert_eq!(page.sum("millrace_requests_total", &[api]), count);
        let timed = "millrace_request_duration_seconds_bucket";
        assert_eq!(page.sum(timed, &[api, ("le", "+Inf")]), count);
        assert_eq!(
            page.sum("millrace_request_errors_total", &[api, error]),
            errors
        );
    }
    assert_eq!(page.get("millrace_request_errors_total"), 4.0);

    let stage = |part: &str, stage| {
        let name = format!("millrace_produce_stage_duration_seconds_{part}");
        page.sum(&name, &[("stage", stage)])
    };
    let stages = ["queue", "hop", "disk", "replication", "reply"];
    assert_eq!(stages.map(|each| stage("count", each)), [7.0; 5]);
    let seconds: f64 = stages.map(|each| stage("sum", each)).iter().sum();
    assert!(stage("sum", "disk") > 0.0 && (seconds - stage("sum", "total")).abs() < 1e-9);

    let writes = page.get("millrace_journal_write_duration_seconds_count");
    assert!(writes >= 5.0 && page.get("millrace_journal_write_duration_seconds_sum") > 0.0);
    assert!(page.get("millrace_journal_written_bytes_total") >= 4096.0 * writes);
    assert_eq!(page.get("millrace_shard_leaders"), 5.0);
    // The metadata group has had one too.
    assert_eq!(page.get("millrace_elections_total"), 6.0);

    let stats = json(&broker, "GET /v1/stats");
    assert_eq!(stats["produced_records"], 13);
    assert_eq!(stats["produced_bytes"].as_f64(), Some(a_bytes + b_bytes));
    assert_eq!(stats["fetched_bytes"].as_f64(), Some(3.0 * size));
    assert_eq!(
        stats["requests"].as_f64(),
        page.find("millrace_requests_total", &[])
    );
    let shards = stats["shards"].as_array().unwrap();
    let sum = |field| {
        shards
            .iter()
            .map(|shard| shard[field].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(["shard", "replicas", "leaders"].map(sum), [1, 5, 5]);
    assert_eq!(sum("memory_limit_bytes"), 512 << 20);
    assert!(sum("memory_bytes") as f64 > a_bytes && sum("busy_us") > 0);
    let latency = eventually("a request of the last seconds", || {
        b.append(&mut connection, 0, &three).unwrap();
        let latency = json(&broker, "GET /v1/stats")["produce_latency"].take();
        (latency["requests"] != 0).then_some(latency)
    });
    let figures = ["p50_us", "p99_us", "max_us"].map(|field| latency[field].as_u64().unwrap());
    assert!(figures[0] > 0 && figures.is_sorted(), "{latency}");
}

#[test]
fn a_shard_is_not_busy_while_it_sleeps() {
    let broker = launch().flag("shards", "1").start();
    let topic = broker.topic("a", 1, &[]);
    let mut connection = broker.connect();
    let busy = || Page::of(&broker).get("millrace_shard_busy_seconds_total");
    eventually("a wait that is mostly idle", || {
        let before = busy();
        let wait = topic
            .fetch(&[(0, 0)])
            .with_min_bytes(1)
            .with_max_wait_ms(200);
        connection.call_at(12, &wait).unwrap();
        (1e-9..0.1).contains(&(busy() - before)).then_some(())
    });
}

#[test]
fn a_read_misses_the_caches_only_after_a_restart() {
    let mut broker = launch().start();
    let topic = broker.topic("a", 1, &[]);
    (topic.append(&mut broker.connect(), 0, &batch(vec![7; 300_000]))).unwrap();
    let lookups = |broker: &Broker| {
        let before = Page::of(broker);
        broker.call(12, &topic.fetch(&[(0, 0)]));
        let after = Page::of(broker);
        ["tail", "read"].map(|cache| {
            ["millrace_cache_hits_total", "millrace_cache_misses_total"].map(|name| {
                after.sum(name, &[("cache", cache)]) - before.sum(name, &[("cache", cache)])
            })
        })
    };
    assert_eq!(lookups(&broker), [[1.0, 0.0], [0.0, 0.0]]);
    let held =
        |broker, cache| Page::of(broker).sum("millrace_shard_memory_bytes", &[("use", cache)]);
    assert!(held(&broker, "tail_cache") >= 300_000.0);
    broker.stop();
    broker.restart();
    assert_eq!(lookups(&broker), [[0.0, 1.0], [0.0, 1.0]]);
    assert_eq!(lookups(&broker), [[0.0, 1.0], [1.0, 0.0]]);
    let page = Page::of(&broker);
    assert!(page.sum("millrace_shard_memory_bytes", &[("use", "read_cache")]) >= 300_000.0);
}

#[test]
fn a_replica_counts_as_damaged_once_a_read_has_found_that() {
    let mut broker = launch().start();
    let topic = broker.topic("a", 1, &[]);
    (topic.append(&mut broker.connect(), 0, &batch(vec![7; 300_000]))).unwrap();
    assert_eq!(Page::of(&broker).get("millrace_damaged_replicas"), 0.0);
    broker.stop();
    let mut dirs = vec![broker.data_dir().join("partitions")];
    while let Some(dir) = dirs.pop() {
        for path in fs::read_dir(dir)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            match fs::read(&path) {
                Ok(mut bytes) if bytes.len() > 300_000 => {
                    bytes[150_000] ^= 1;
                    fs::write(path, bytes).unwrap();
                }
                Ok(_) => {}
                Err(_) => dirs.push(path),
            }
        }
    }
    broker.restart();
    broker.call(12, &topic.fetch(&[(0, 0)]));
    assert_eq!(Page::of(&broker).get("millrace_damaged_replicas"), 1.0);
    let health = eventually("the node to say so", || {
        Some(json(&broker, "GET /v1/health")).filter(|health| health["healthy"] == false)
    });
    assert_eq!(health["problems"][0]["kind"], "damaged");
}

#[test]
fn connections_and_throttling_are_counted_by_cause() {
    let broker = launch().set("max.connections", "3").start();
    let open = [(); 3].map(|()| broker.connect());
    assert!(Connection::open(&broker.address, PATIENCE).is_err());
    let page = Page::of(&broker);
    assert_eq!(page.get("millrace_shard_connections"), 3.0);
    let refused = page.by("millrace_connections_refused_total", "reason");
    assert_eq!(refused, [("limit", 1.0), ("tls", 0.0)]);

    let [mut bad, left, mut stays] = open;
    bad.write_bytes(b"\xff\xff\xff\xff").unwrap();
    drop(left);
    stays.call_at(0, &ApiVersionsRequest::default()).unwrap();
    let page = Page::until(&broker, "two ends", |page| {
        page.get("millrace_shard_connections") == 1.0
    });
    let mut closed = page.by("millrace_connections_closed_total", "reason");
    closed.retain(|(_, count)| *count > 0.0);
    assert_eq!(closed, [("bad_request", 1.0), ("client", 1.0)]);

    let broker = launch().start();
    let topic = broker.topic("a", 1, &[]);
    quotas::set(&broker, "client-id", quotas::PRODUCE, Some(1.0));
    let reply = broker.call(9, &topic.produce(&[(0, &batch([0; 1000]))]));
    let (page, produce) = (Page::of(&broker), [("api", "Produce")]);
    assert_eq!(page.sum("millrace_throttled_requests_total", &produce), 1.0);
    let seconds = f64::from(reply.throttle_time_ms) / 1e3;
    assert_eq!(
        page.sum("millrace_throttle_seconds_total", &produce),
        seconds
    );
}

#[test]
fn with_logins_every_route_needs_credentials_and_an_acl() {
    const AS_ALICE: &str = "Authorization: Basic YWxpY2U6YWxpY2Utc2VjcmV0\r\n";
    let broker = launch().sasl().start();
    broker.add_user("alice");
    for request in [
        "GET /metrics",
        "GET /v1/stats",
        "GET /v1/log-level",
        "PUT /v1/log-level",
    ] {
        assert_eq!(broker.http_status(request), 401, "{request}");
        let headers = format!("Content-Type: application/json\r\n{AS_ALICE}");
        assert_eq!(broker.http_call(request, &headers).0, 403, "{request}");
    }
    acls::add(
        &mut broker.connect(),
        &["allow alice Describe Cluster kafka-cluster"],
    );
    let (status, page) = broker.http_call("GET /metrics", AS_ALICE);
    assert_eq!(status, 200);
    assert!(page.contains("\nmillrace_refusals_total 8\n"), "{page}");
    assert_eq!(put_level(&broker, AS_ALICE, "{}").0, 403);
}

#[test]
fn scrapers_that_hang_up_leave_the_next_one_its_turn() {
    let broker = launch().start();
    for _ in 0..50 {
        let mut stream = TcpStream::connect(&broker.http).unwrap();
        (stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")).unwrap();
    }
    eventually("a page", || {
        (broker.http_status("GET /metrics") == 200).then_some(())
    });
}
