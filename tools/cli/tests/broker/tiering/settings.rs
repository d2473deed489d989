//! The settings of tiered topics, and `--remote-store`.

use super::*;
use crate::harness::assert_refuses;

#[test]
fn settings_that_do_not_go_together_are_refused() {
    let store = Store::new();
    let broker = store.broker();
    broker.topic(
        "t",
        1,
        &[
            BY_SIZE[0],
            ("retention.ms", "1000"),
            ("retention.bytes", "5000"),
        ],
    );
    for (settings, words) in [
        (
            &[("cleanup.policy", "compact")][..],
            "compacted topic cannot be tiered",
        ),
        (
            &[("cleanup.policy", "delete,compact")],
            "compacted topic cannot be tiered",
        ),
        (
            &[("local.retention.ms", "1001")],
            "retention.ms, which is 1000",
        ),
        (
            &[("local.retention.bytes", "-1")],
            "retention.bytes, which is 5000",
        ),
        (
            &[("local.retention.ms", "10"), ("remote.copy.lag.ms", "11")],
            "local retention, which is 10",
        ),
        (
            &[
                ("local.retention.ms", "10"),
                ("remote.log.copy.disable", "true"),
            ],
            "must be -2",
        ),
    ] {
        let message = set(&broker, settings).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
    let internal = "topic create __consumer_offsets --set remote.storage.enable=true";
    broker
        .run(internal, b"")
        .assert_fails(&["cannot be tiered"]);
}

#[test]
fn a_lag_or_the_switch_holds_uploads_back() {
    let (store, values) = (Store::new(), large(18));
    let broker = store.broker_with_one_shard();
    let lag = [
        ("remote.copy.lag.ms", "-1"),
        ("remote.copy.lag.bytes", "2000000"),
    ];
    let topic = broker.topic("t", 1, &[&BY_SIZE[..3], &lag].concat());
    let paused = [&BY_SIZE[..3], &[("remote.log.copy.disable", "true")]].concat();
    let paused = broker.topic("paused", 1, &paused);
    paused.put(&broker, &values[..5]);
    topic.put(&broker, &values);
    topic.until_mark(&broker, LAST_TIERED, 7);
    assert_eq!(store.segments(&topic).len(), 2);
    assert_eq!(paused.mark(&broker, LAST_TIERED).0, -1);
    set(&broker, &[("remote.copy.lag.ms", "0")]).unwrap();
    topic.until_mark(&broker, LAST_TIERED, 15);
    assert_eq!(topic.mark(&broker, LOCAL_START).0, 0);
}

/// None of these starts, so none makes a request.
#[test]
fn a_store_that_cannot_be_used_stops_the_start_with_the_fix() {
    let launch = Launch::new();
    let command = |url: &str| {
        let mut command = launch.command();
        command.args(["--remote-store", url]);
        command
    };
    assert_refuses(
        command("/srv/tier"),
        &["remote-store", "s3://BUCKET/PREFIX"],
    );
    assert_refuses(
        command("file:///no/such/place"),
        &["/no/such/place", "mount it"],
    );
    assert_refuses(command("s3://id:secret@b/p"), &["\"s3://***@b/p\"", "AWS_"]);
    let own = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = own.local_addr().unwrap().to_string();
    let mut no_scheme = command("s3://b/p");
    let keys = [("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b")];
    no_scheme.envs(keys).env("AWS_ENDPOINT_URL", &address);
    assert_refuses(no_scheme, &["AWS_ENDPOINT_URL must be a URL"]);
    let mut no_keys = command("s3://b/p");
    no_keys.envs(
        ["AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"]
            .map(|name| (name, format!("http://{address}"))),
    );
    assert_refuses(no_keys, &["AWS_ACCESS_KEY_ID"]);
}

#[test]
fn an_open_segment_goes_up_once_in_each_check_of_retention() {
    let store = Store::new();
    let seldom = ("log.retention.check.interval.ms", "3600000");
    let broker = store
        .for_node(Launch::new())
        .flag("shards", "1")
        .set_all(&[seldom])
        .start();
    let [topic, other] = ["t", "other"].map(|name| broker.topic(name, 1, &EAGER));
    topic.put(&broker, &large(1));
    topic.until_mark(&broker, LOCAL_START, 1);
    topic.put(&broker, &large(1));
    other.put(&broker, &large(1));
    other.until_mark(&broker, LOCAL_START, 1);
    assert_eq!(store.segments(&topic).len(), 1);
}

#[test]
fn a_topic_that_is_tiered_no_more_needs_no_store() {
    let store = Store::new();
    let mut old = store.broker_with_one_shard();
    let topic = old.topic("t", 1, &EAGER);
    old.topic("still", 1, &EAGER);
    topic.put(&old, &large(1));
    topic.until_mark(&old, LOCAL_START, 1);
    let off = [
        ("remote.storage.enable", "false"),
        ("remote.log.delete.on.disable", "true"),
    ];
    set(&old, &off).unwrap();
    topic.until_mark(&old, START, 1);
    old.stop();
    let launch = Launch::new().flag("data-dir", old.data_dir().to_str().unwrap());
    let node = launch.flag("shards", "1").set_all(&OFTEN).start();
    until_problem(&node, "remote_stalled", "for still-0: ");
    node.run("topic delete still --yes", b"").text();
    until_healthy(&node);
}
