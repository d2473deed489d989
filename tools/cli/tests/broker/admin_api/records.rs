use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use millrace_client::{Entity, Rate, Who};
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec};

use super::*;
use crate::harness::records::{CODECS, batch, timed};
use crate::transactions::producer::{Producer, Protocol, find};

const WRITE: &str = "POST /v1/topics/t/records";

impl Api<'_> {
    #[track_caller]
    pub(super) fn read(&self, query: &str) -> Value {
        self.get(&format!("/v1/topics/t/records?{query}"))
    }
}

#[test]
fn what_is_written_is_what_kafka_clients_and_the_api_read() {
    let broker = small().start();
    let (api, topic) = (api(&broker), broker.topic("t", 3, &[]));
    let headers = json!([{ "key": "h", "value": "é" }, { "key": "h", "value_base64": "/w==" }]);
    let new =
        json!({ "key": "abc", "value_base64": "AP\n8=", "headers": headers, "timestamp_ms": 7 });
    // Java's hash of the key is 479470107.
    let place = json!({ "partition": 0, "offset": 0, "timestamp_ms": 7 });
    assert_eq!(api.send(WRITE, new), place);
    api.send(WRITE, json!({ "partition": 0, "value": null }));
    let stored = topic.read(&mut broker.connect(), 0);
    let first = stored[0].records().unwrap().next().unwrap().unwrap();
    assert_eq!(first.value.unwrap(), &[0, 0xff][..]);

    let records = &api.read("partition=0")["records"];
    let wanted = json!({
        "partition": 0, "offset": 0, "timestamp_ms": 7, "key": "abc", "key_bytes": 3,
        "value_base64": "AP8=", "value_bytes": 2, "headers": headers, "truncated": false,
    });
    assert_eq!(records[0], wanted);
    assert_eq!(records[1].get("value"), Some(&Value::Null));

    let large = json!({ "value": "x".repeat(1_100_000) }).to_string();
    for (body, wanted) in [
        ("{}", (400, "give value")),
        (r#"{"value": {"a": 1}}"#, (400, "expected a string")),
        (
            r#"{"value": "a", "value_base64": "YQ=="}"#,
            (400, "not both"),
        ),
        (r#"{"value_base64": "!"}"#, (400, "not base64")),
        (r#"{"value": "a", "partition": 3}"#, (404, "its last is 2")),
        (r#"{"value": "a", "timestamp_ms": -1}"#, (400, "negative")),
        (&large, (413, "")),
        (&" ".repeat(3 << 20), (413, "2097152")),
    ] {
        api.refuses(WRITE, body, wanted);
    }
    api.refuses(
        "POST /v1/topics/u/records",
        r#"{"value": ""}"#,
        (404, "no topic"),
    );
}

#[test]
fn a_read_starts_at_an_offset_a_time_or_near_the_end_and_a_cursor_misses_nothing() {
    let broker = small().start();
    let (api, topic, mut connection) = (api(&broker), broker.topic("t", 3, &[]), broker.connect());
    for (step, codec) in (0..).zip(CODECS) {
        for index in 0..2 {
            let batch = timed(codec, &[1, 2, 3].map(|ms| step * 10 + ms));
            topic.append(&mut connection, index, &batch).unwrap();
        }
    }
    let offsets = |query: &str| column(&api.read(query)["records"], "offset");
    assert_eq!(offsets("partition=1&offset=4&limit=3"), json!([4, 5, 6]));
    assert_eq!(offsets("partition=1&time_ms=33"), json!([11, 12, 13, 14]));
    assert_eq!(offsets("last=1"), json!([14, 14]));
    assert_eq!(offsets("partition=0&last=99&limit=1"), json!([0]));
    assert_eq!(api.read("time_ms=99")["cursor"], "0:15,1:15,2:0");

    let (mut page, mut seen) = (api.read("limit=4"), BTreeMap::<_, Vec<_>>::new());
    loop {
        for record in page["records"].as_array().unwrap() {
            let of_partition = seen.entry(record["partition"].as_i64()).or_default();
            of_partition.push(record["offset"].as_i64().unwrap());
        }
        assert_eq!(
            seen.len(),
            2,
            "each partition has its share of the first page"
        );
        if page["more"] == false {
            break;
        }
        page = api.read(&format!(
            "limit=4&cursor={}",
            page["cursor"].as_str().unwrap()
        ));
    }
    assert!(
        seen.values().all(|all| all.iter().copied().eq(0..15)),
        "{seen:?}"
    );

    let cut = DeleteRecordsPartition::default().with_offset(13);
    let cut = (DeleteRecordsTopic::default().with_name(topic.name)).with_partitions(vec![cut]);
    let request = DeleteRecordsRequest::default().with_timeout_ms(30_000);
    broker.call(2, &request.with_topics(vec![cut]));
    assert_eq!(offsets("cursor=0:2"), json!([13, 14]));
    broker.create_topic("wide", 257, &[]);
    for (target, words) in [
        ("t/records?partition=0&offset=16", "past the end"),
        ("t/records?offset=1", "needs a partition"),
        ("t/records?last=1&time_ms=1", "only one"),
        ("t/records?cursor=0:-1", "as a reply gave it"),
        ("t/records?wait_ms=10001", "to 10000"),
        ("t/records?read_committed=yes", "`true` or `false`"),
        ("wide/records", "at most 256"),
    ] {
        api.refuses(&format!("GET /v1/topics/{target}"), "", (400, words));
    }
}

#[test]
fn large_records_are_cut_and_a_page_is_bounded() {
    let broker = small().start();
    let (api, topic, mut connection) = (api(&broker), broker.topic("t", 1, &[]), broker.connect());
    let (value, headers) = ("é".repeat(200_000), [(&b"h"[..], None); 1000]);
    let mut builder = BatchBuilder::new(Codec::Zstd);
    for _ in 0..8 {
        builder.push(Timestamp(1), None, Some(value.as_bytes()), &headers);
    }
    topic.append(&mut connection, 0, &builder.finish()).unwrap();
    let cut = &api.read("max_bytes=5&limit=1")["records"][0];
    let found = json!([cut["value"], cut["value_bytes"], cut["truncated"]]);
    assert_eq!(found, json!(["éé", 400_000, true]));
    assert_eq!(cut["headers"].as_array().unwrap().len(), 256);
    let page = api.read("max_bytes=1048576");
    assert_eq!(json!([page["cursor"], page["more"]]), json!(["0:3", true]));
    assert_eq!(page["records"][2]["value"], value);
}

#[test]
fn a_tail_ends_with_the_next_record_and_only_so_many_may_wait() {
    let broker = small().start();
    let (api, topic) = (api(&broker), broker.topic("t", 2, &[]));
    assert_eq!(api.read("last=0&wait_ms=1")["cursor"], "0:0,1:0");
    let tail = "GET /v1/topics/t/records?cursor=0:0,1:0&wait_ms=10000 HTTP/1.1\r\n\r\n";
    let (sender, replies) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..65 {
            scope.spawn(|| sender.send(exchange(&broker, tail)).unwrap());
        }
        assert_eq!(status_of(&replies.recv().unwrap().0), 429);
        assert_eq!(api.read("last=0")["more"], false);
        topic
            .append(&mut broker.connect(), 1, &batch("news"))
            .unwrap();
    });
    let news = replies.try_iter().filter(|(_, body)| body.contains("news"));
    assert_eq!(news.count(), 64);
}

#[test]
fn writes_whose_bodies_do_not_come_hold_up_no_scrape_list_or_read() {
    const BODY: &str = r#"{"value": "v"}"#;
    let broker = small().start();
    broker.create_topic("t", 1, &[]);
    let begin = |length: usize| {
        let mut stream = TcpStream::connect(&broker.http).unwrap();
        (stream.set_read_timeout(Some(crate::harness::PATIENCE))).unwrap();
        let headers = "Content-Type: application/json\r\nExpect: 100-continue";
        let head = format!("{WRITE} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        stream
    };
    let mut short = [BODY.len(); 8].map(begin);
    for stream in &mut short {
        let mut line = [0; 25];
        stream.read_exact(&mut line).unwrap();
        assert_eq!(&line, b"HTTP/1.1 100 Continue\r\n\r\n");
    }
    let _long = [2 << 20; 4].map(begin);
    assert_eq!(broker.http_status("GET /metrics"), 200);
    let topics = api(&broker).get("/v1/topics");
    assert_eq!(column(&topics["topics"], "name"), json!(["t"]));
    assert_eq!(api(&broker).read("")["cursor"], "0:0");
    // Had those waited for room, these would have run out of time.
    for mut stream in short {
        stream.write_all(BODY.as_bytes()).unwrap();
        assert_eq!(status_of(&io::read_to_string(stream).unwrap()), 201);
    }
}

#[test]
fn markers_never_show_and_read_committed_leaves_out_aborted_and_open_transactions() {
    let broker = small().start();
    let (api, topic) = (api(&broker), broker.topic("t", 1, &[]));
    find(&broker, 1, "id");
    let mut producer = Producer::start(&broker, "id", Protocol::Bumping);
    for (value, commits) in [
        ("aborted", Some(false)),
        ("kept", Some(true)),
        ("open", None),
    ] {
        producer.write(&broker, &topic, value).unwrap();
        if let Some(commits) = commits {
            producer.end(&broker, commits).unwrap();
        }
    }
    let values = |query| column(&api.read(query)["records"], "value");
    assert_eq!(values(""), json!(["aborted", "kept", "open"]));
    assert_eq!(values("read_committed=true"), json!(["kept"]));
    assert_eq!(api.read("read_committed=true")["more"], false);
}

#[test]
fn quotas_bind_the_api_too() {
    let broker = small().start();
    let api = api(&broker);
    broker.create_topic("t", 1, &[]);
    let entity = Entity {
        user: None,
        client_id: Some(Who::Named("millrace-admin-api".to_owned())),
    };
    let rates = [(Rate::Producer, Some(100)), (Rate::Consumer, Some(100))];
    broker.client().alter_quota(&entity, &rates).unwrap();
    api.send(WRITE, json!({ "value": "x".repeat(100_000) }));
    api.refuses(WRITE, r#"{"value": "x"}"#, (429, "quota"));
    assert_eq!(api.read("")["cursor"], "0:1");
    api.refuses("GET /v1/topics/t/records", "", (429, "quota"));
}
