//! `millrace topic`, run as a user runs it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::harness::{Broker, Outcome, PATIENCE, millrace};

fn records(broker: &Broker, line: &str) -> Vec<Value> {
    let output = broker
        .run(&format!("topic consume {line} --format json"), b"")
        .text();
    output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_topic_is_created_listed_described_and_deleted() {
    let broker = Broker::start();
    broker
        .run(
            "topic create a --partitions 3 --set max.message.bytes=5000",
            b"",
        )
        .text();
    broker
        .run("topic create a", b"")
        .assert_fails(&["already exists"]);
    broker
        .run("topic create b --set no.such.setting=1", b"")
        .assert_fails(&["no.such.setting"]);
    broker
        .run("topic produce a --partition 2", b"x\ny\n")
        .text();

    assert_eq!(
        broker.run("topic list", b"").text(),
        "NAME  PARTITIONS  REPLICAS\na     3           1\n"
    );
    let described = broker.run("topic describe a --format json", b"").json();
    let ends = [0, 1, 2].map(|index| described["partitions"][index]["end_offset"].as_i64());
    assert_eq!(ends, [Some(0), Some(0), Some(2)]);
    let setting = &described["settings"]["max.message.bytes"];
    assert_eq!(*setting, json!({ "value": "5000", "source": "topic" }));
    assert!(
        broker
            .run("topic describe a", b"")
            .text()
            .contains("max.message.bytes")
    );

    broker.run("topic delete a --yes", b"").text();
    for command in ["delete", "describe", "consume"] {
        broker
            .run(&format!("topic {command} a"), b"")
            .assert_fails(&["does not exist", "topic list"]);
    }
    assert_eq!(
        broker.run("topic list --format json", b"").json(),
        json!([])
    );
}

#[test]
fn any_bytes_come_back_as_they_went_in_with_every_codec() {
    let broker = Broker::start();
    let mut input = vec![0; 1_200_000];
    fastrand::Rng::with_seed(1).fill(&mut input);
    input.extend_from_slice(b"\r\n\n\nlast\n");
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        broker
            .run(
                &format!("topic produce {codec} --compression {codec}"),
                &input,
            )
            .text();
        assert!(
            broker.run(&format!("topic consume {codec}"), b"").bytes() == input,
            "{codec}"
        );
    }
    let file = &input[..100_000];
    let produced = broker
        .run("topic produce whole --whole --format json", file)
        .json();
    assert_eq!(produced["records"], 1);
    assert!(
        broker
            .run("topic consume whole --no-delimiter", b"")
            .bytes()
            == file
    );
}

#[test]
fn a_carriage_return_is_kept_with_a_warning_unless_the_delimiter_has_it() {
    let broker = Broker::start();
    assert!(
        broker
            .run("topic produce t", b"a\r\n")
            .stderr
            .contains(r"--delimiter '\r\n'")
    );
    assert_eq!(
        broker
            .run(r"topic produce t --delimiter \r\n", b"b\r\nc")
            .stderr,
        ""
    );
    assert_eq!(
        broker.run(r"topic consume t --delimiter \0", b"").text(),
        "a\r\0b\0c\0"
    );
}

#[test]
fn json_shows_keys_headers_and_bytes_that_are_not_text() {
    let broker = Broker::start();
    broker
        .run(
            "topic produce t --key-separator : --header h=1",
            b"k:a:b\n:\xff\n",
        )
        .text();
    let mut records = records(&broker, "t");
    for record in &mut records {
        assert!(
            record
                .as_object_mut()
                .unwrap()
                .remove("timestamp_ms")
                .unwrap()
                .as_i64()
                > Some(0)
        );
    }
    let headers = json!([{ "key": "h", "value": "1" }]);
    let expected = [
        json!({ "partition": 0, "offset": 0, "headers": headers, "key": "k", "value": "a:b" }),
        json!({ "partition": 0, "offset": 1, "headers": headers, "key": "", "value_base64": "/w==" }),
    ];
    assert_eq!(records, expected);
    assert_eq!(
        broker.run("topic consume t --key-separator =", b"").bytes(),
        b"k=a:b\n=\xff\n"
    );
}

#[test]
fn keys_choose_the_partitions_that_javas_partitioner_does() {
    let broker = Broker::start();
    broker.create_topic("ours", 7, &[]);
    broker.create_topic("theirs", 7, &[]);
    let keys: Vec<_> = (1..40)
        .map(|length| "ké".chars().cycle().take(length).collect::<String>())
        .collect();
    let producer: BaseProducer = broker.rdkafka(&[("partitioner", "murmur2")]);
    for key in &keys {
        producer
            .send(BaseRecord::to("theirs").key(key).payload(""))
            .unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    broker
        .run(
            "topic produce ours --key-separator :",
            (keys.join(":\n") + ":").as_bytes(),
        )
        .text();

    let [ours, theirs] = ["ours", "theirs"].map(|topic| {
        let place = |record: &Value| (record["key"].to_string(), record["partition"].as_i64());
        let mut places: Vec<_> = records(&broker, topic).iter().map(place).collect();
        places.sort();
        places
    });
    assert_eq!(ours.len(), keys.len());
    assert_eq!(ours, theirs);
}

#[test]
fn consuming_starts_inside_a_batch_and_stops_at_the_count() {
    let broker = Broker::start();
    broker.run("topic produce t", b"0\n1\n2\n3\n4\n").text();
    assert_eq!(
        broker.run("topic consume t --from 2 --count 2", b"").text(),
        "2\n3\n"
    );
    assert_eq!(broker.run("topic consume t --from 5", b"").text(), "");
    broker
        .run("topic consume t --from 6", b"")
        .assert_fails(&["ends at 5", "--from"]);
    broker
        .run("topic consume t --partition 1", b"")
        .assert_fails(&["0 to 0"]);
}

#[test]
fn a_bad_record_stops_producing_after_those_before_it_are_stored() {
    let broker = Broker::start();
    broker.create_topic("t", 1, &[("max.message.bytes", "1000")]);
    let small = "0123456789\n".repeat(300);
    let input = format!("{small}{}\nafter\n", "x".repeat(1_000));
    let words = [
        "300 records stored",
        "record 301 is too large",
        "max.message.bytes",
    ];
    broker
        .run("topic produce t", input.as_bytes())
        .assert_fails(&words);
    let words = ["1 records stored", "record 2 has no key separator"];
    broker
        .run("topic produce t --key-separator :", b"k:v\nbare\nk:w\n")
        .assert_fails(&words);
    assert_eq!(broker.run("topic consume t", b"").text(), small + "v\n");
}

#[test]
fn blank_lines_among_keyed_ones_are_passed_over_and_counted() {
    let broker = Broker::start();
    let outcome = broker.run(
        "topic produce t --key-separator \\t",
        b"a\t1\n\n \r\n\t\nb\t2\n\n",
    );
    assert_eq!(outcome.stderr, "Blank lines passed over: 3\n");
    assert_eq!(outcome.text(), "Records produced to t: 3\n");
    let read = broker.run("topic consume t --key-separator :", b"");
    assert_eq!(read.text(), "a:1\n:\nb:2\n");
}

#[test]
fn lines_flow_through_as_they_are_written_until_the_reader_leaves() {
    let broker = Broker::start();
    broker.create_topic("t", 1, &[]);
    let spawn = |mut command: Command| {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut producer = spawn(broker.tool("topic produce t"));
    let mut consumer = spawn(broker.tool("topic consume t --follow"));
    let mut input = producer.stdin.take().unwrap();
    let mut output = BufReader::new(consumer.stdout.take().unwrap()).lines();
    for (written, read) in [("one\ntw", "one"), ("o\n", "two")] {
        input.write_all(written.as_bytes()).unwrap();
        assert_eq!(output.next().unwrap().unwrap(), read);
    }
    drop(output);
    input.write_all(b"three\n").unwrap();
    drop(input);
    assert_eq!(Outcome::of(producer).text(), "Records produced to t: 3\n");
    let consumed = Outcome::of(consumer);
    assert_eq!((consumed.code, consumed.stderr.as_str()), (Some(0), ""));
}

#[test]
fn an_address_with_no_broker_behind_it_says_what_to_do() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("topic list --brokers {}", listener.local_addr().unwrap());
    let web_server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    });
    Outcome::run(millrace(&line), b"").assert_fails(&["Kafka listener", "--brokers"]);
    web_server.join().unwrap();
    Outcome::run(millrace(&line), b"").assert_fails(&["cannot connect", "millrace start"]);
}
