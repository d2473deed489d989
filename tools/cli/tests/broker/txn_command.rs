//! `millrace txn`, and what the other commands do with transactions. librdkafka makes them.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::harness::{Broker, Outcome, PATIENCE, eventually, millrace};

fn start() -> Broker {
    let broker = Broker::with(&[("transaction.state.log.num.partitions", "2")]);
    broker.create_topic("a", 2, &[]);
    broker
}

/// A producer with an open transaction, which has stored `value` in both partitions.
fn begin(broker: &Broker, id: &str, value: &str) -> BaseProducer {
    let settings = [
        ("transactional.id", id),
        ("transaction.timeout.ms", "600000"),
    ];
    let producer: BaseProducer = broker.rdkafka(&settings);
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    for partition in 0..2 {
        let record = BaseRecord::<(), _>::to("a").partition(partition);
        producer.send(record.payload(value)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    producer
}

fn ask(broker: &Broker, line: &str) -> Value {
    broker.run(&format!("txn {line} --format json"), b"").json()
}

fn await_state(broker: &Broker, id: &str, state: &str) {
    eventually(state, || {
        (ask(broker, &format!("describe {id}"))["state"] == state).then_some(())
    });
}

fn committed(broker: &Broker, partition: i32) -> String {
    let line = format!("topic consume a --read-committed --partition {partition}");
    broker.run(&line, b"").text()
}

#[test]
fn transactions_are_listed_and_described() {
    let broker = start();
    assert_eq!(ask(&broker, "list"), json!([]));
    let done = begin(&broker, "done", "x");
    done.commit_transaction(PATIENCE).unwrap();
    await_state(&broker, "done", "CompleteCommit");
    let _open = begin(&broker, "open\n\u{1b}[2J", "y");

    let listed = ask(&broker, "list");
    let [done, open] = [0, 1].map(|n| listed[n]["producer_id"].as_i64().unwrap());
    assert_eq!(ask(&broker, "list --open"), json!([listed[1]]));
    let text = broker.run("txn list", b"").text();
    let rows = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert_eq!(
        Vec::from_iter(rows),
        [
            "ID STATE PRODUCER COORDINATOR".to_owned(),
            format!("done CompleteCommit {done} 1"),
            format!(r"open\n\u{{1b}}[2J Ongoing {open} 1"),
        ]
    );

    let mut described = ask(&broker, "describe open\n\u{1b}[2J");
    assert!(described["start_time_ms"].take().as_i64() > Some(0));
    let expected = json!({
        "id": "open\n\u{1b}[2J",
        "state": "Ongoing",
        "producer_id": open,
        "producer_epoch": 0,
        "coordinator": 1,
        "timeout_ms": 600_000,
        "start_time_ms": null,
        "partitions": [{"topic": "a", "partition": 0}, {"topic": "a", "partition": 1}],
    });
    assert_eq!(described, expected);
    let text = broker.run("txn describe open\n\u{1b}[2J", b"").text();
    assert!(text.contains("\nTimeout      10m\n"), "{text}");
    assert!(text.ends_with("\nPartitions   a-0, a-1\n"), "{text}");

    let in_partition = |partition| {
        json!({
            "partition": partition,
            "start_offset": 2,
            "producer_id": open,
            "producer_epoch": 0,
            "id": expected["id"],
        })
    };
    assert_eq!(
        ask(&broker, "describe --topic a"),
        json!([0, 1].map(in_partition))
    );
}

#[test]
fn an_abort_by_id_frees_every_partition_and_fences_the_producer() {
    let broker = start();
    broker
        .run("topic produce a --partition 0", b"before")
        .text();
    let producer = begin(&broker, "t", "doomed");
    broker.run("topic produce a --partition 0", b"after").text();
    assert_eq!(committed(&broker, 0), "before\n");

    assert_eq!(ask(&broker, "abort t"), json!({"fenced": "t"}));
    assert_eq!(committed(&broker, 0), "before\nafter\n");
    assert_eq!(ask(&broker, "describe --topic a"), json!([]));
    let everything = broker.run("topic consume a --partition 0", b"").text();
    assert_eq!(everything, "before\ndoomed\nafter\n");
    let refusal = producer.commit_transaction(PATIENCE).unwrap_err();
    assert!(refusal.to_string().contains("fenced"), "{refusal}");
}

#[test]
fn an_abort_by_offset_frees_one_partition() {
    let broker = start();
    let _producer = begin(&broker, "t", "doomed");
    for partition in 0..2 {
        let line = format!("topic produce a --partition {partition}");
        broker.run(&line, b"after").text();
    }
    (broker.run("txn abort --topic a --partition 1 --start-offset 1", b""))
        .assert_fails(&["no open transaction starts at offset 1"]);
    let aborted = ask(&broker, "abort --topic a --partition 1 --start-offset 0");
    assert_eq!(
        aborted["producer_id"],
        ask(&broker, "describe t")["producer_id"]
    );
    assert_eq!(
        [0, 1].map(|index| committed(&broker, index)),
        ["", "after\n"]
    );
}

#[test]
fn an_abort_of_nothing_makes_no_id_and_fences_nobody() {
    let broker = start();
    for line in ["txn abort t", "txn describe t"] {
        (broker.run(line, b"")).assert_fails(&[r#"id "t": it does not exist"#, "txn list"]);
    }
    assert_eq!(ask(&broker, "list"), json!([]));

    let producer = begin(&broker, "t", "kept");
    producer.commit_transaction(PATIENCE).unwrap();
    await_state(&broker, "t", "CompleteCommit");
    (broker.run("txn abort t", b"")).assert_fails(&["no transaction to abort", "CompleteCommit"]);
    assert_eq!(ask(&broker, "describe t")["producer_epoch"], 0);
    assert_eq!(committed(&broker, 1), "kept\n");

    (broker.run("txn describe --topic b", b"")).assert_fails(&["does not exist"]);
    (broker.run("txn abort --topic a --partition 2 --start-offset 0", b""))
        .assert_fails(&["has no partition 2"]);
}

#[test]
fn a_bad_command_line_is_refused() {
    let broker = Broker::start();
    for (line, words) in [
        ("abort", "<ID>"),
        ("abort ", "1 to 32767 bytes"),
        ("abort t --topic a", "cannot be used with"),
        ("abort t --partition 0", "cannot be used with"),
        ("abort --topic a --partition 0", "--start-offset"),
        ("describe", "required"),
        ("describe t --topic a", "cannot be used with"),
    ] {
        let line = format!("txn --brokers {} {line}", broker.address);
        let Outcome { code, stderr, .. } = Outcome::run(millrace(&line), b"");
        assert!(
            code == Some(2) && stderr.contains(words),
            "{line}: {stderr}"
        );
    }
}

#[test]
fn the_bench_commits_and_aborts_and_reads_only_what_is_committed() {
    let broker = Broker::with(&[("transaction.state.log.num.partitions", "2")]);
    let line = "bench transactions --producers 2 --duration 400ms --warm-up 100ms --format json";
    for more in [
        "--consume live",
        "--consume after --codec lz4 --partitions 2",
    ] {
        // A machine that stalls leaves transactions unsent, and so an unknown number of aborts.
        let turn = eventually("a run that sends everything", || {
            let turn = broker.run(&format!("{line} {more}"), b"").json()["turns"][0].take();
            (turn["unsent"] == 0).then_some(turn)
        });
        let expected = json!({"committed": 36, "aborted": 4, "epoch_per_transaction": true});
        assert_eq!(turn["transactions"], expected);
        assert_eq!(turn["records"], 180);
        let none = json!({"lost": 0, "repeated": 0, "corrupt": 0, "aborted": 0});
        assert_eq!(turn["faults"], none);
    }
    (broker.run("bench transactions --in-flight 2", b"")).assert_fails(&["in-flight does nothing"]);
}
