//! `_schemas`: its records, other writers, compaction, and what may be wrong with it.

use millrace_proto::batch::Codec;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use super::*;
use crate::cleanup::{EAGER, OFTEN, keyed, now_ms};
use crate::cluster::requests::delete_records;
use crate::harness::eventually;
use crate::harness::records::Topic;
use crate::harness::settings::TOPIC as TOPIC_RESOURCE;

const NONE: Value = Value::Null;
const COMPACT: [(&str, &str); 1] = [("cleanup.policy", "compact")];

fn write(node: &Broker, topic: &Topic, records: &[(&str, Option<&str>)]) {
    let batch = keyed(Codec::Lz4, now_ms(), records).finish();
    topic.append(&mut node.connect(), 0, &batch).unwrap();
}

fn records(node: &Broker, topic: &Topic) -> Vec<(String, Value)> {
    let value =
        |text: Option<String>| text.map_or(NONE, |text| serde_json::from_str(&text).unwrap());
    let rows = topic.rows(node).unwrap().into_iter();
    rows.map(|(_, key, text)| (key, value(text))).collect()
}

#[test]
fn it_writes_confluents_records() {
    let node = launch().start();
    let (topic, mut api) = (node.topic(TOPIC, 1, &COMPACT), Registry::of(&node));
    api.register("s", "\"int\"");
    api.send("PUT /config", json!({"compatibility": "FULL"}));
    api.send("PUT /mode/s", json!({"mode": "READWRITE"}));
    api.send(
        "POST /subjects/:.c:j/versions",
        json!({"schemaType": "JSON", "schema": "{}"}),
    );
    api.delete("/subjects/s");
    let wanted = [
        (
            r#"{"keytype":"SCHEMA","subject":"s","version":1,"magic":1}"#,
            json!({"subject": "s", "version": 1, "id": 1, "schema": "\"int\"", "deleted": false}),
        ),
        (
            r#"{"keytype":"CONFIG","subject":null,"magic":0}"#,
            json!({"subject": null, "compatibilityLevel": "FULL"}),
        ),
        (
            r#"{"keytype":"MODE","subject":"s","magic":0}"#,
            json!({"subject": "s", "mode": "READWRITE"}),
        ),
        (
            r#"{"keytype":"CONTEXT","tenant":"default","context":".c","magic":0}"#,
            json!({"tenant": "default", "context": ".c"}),
        ),
        (
            r#"{"keytype":"SCHEMA","subject":":.c:j","version":1,"magic":1}"#,
            json!({"subject": ":.c:j", "version": 1, "id": 1, "schemaType": "JSON", "schema": "{}", "deleted": false}),
        ),
        (
            r#"{"keytype":"DELETE_SUBJECT","subject":"s","magic":0}"#,
            json!({"subject": "s", "version": 1}),
        ),
        (r#"{"keytype":"MODE","subject":"s","magic":0}"#, NONE),
    ];
    assert_eq!(
        records(&node, &topic),
        wanted.map(|(key, value)| (key.to_owned(), value))
    );
}

#[test]
fn another_writers_records_count_and_its_bad_ones_are_reported() {
    let node = launch().start();
    let (topic, mut api) = (node.topic(TOPIC, 1, &COMPACT), Registry::of(&node));
    let key = |subject: &str| {
        format!(r#"{{"subject":"{subject}","version":4,"magic":1,"keytype":"SCHEMA"}}"#)
    };
    let value = |id: i32, schema: &str| {
        json!({"id": id, "schema": schema, "references": null, "ts": 1}).to_string()
    };
    let (clash, broken) = (key("clash"), key("broken"));
    write(
        &node,
        &topic,
        &[
            (r#"{"keytype":"NOOP","magic":0}"#, None),
            (&key("s"), Some(&value(41, r#"{"type": "int"}"#))),
            (&key("odd"), Some(&value(40, "no schema"))),
            (
                r#"{"keytype":"CONFIG","magic":0}"#,
                Some(r#"{"compatibilityLevel":"FULL","offset":3}"#),
            ),
            ("not JSON", Some("{}")),
            (&clash, Some(&value(41, "\"long\""))),
            (&broken, Some("[")),
        ],
    );
    assert_eq!(api.get("/subjects"), json!(["odd", "s"]));
    assert_eq!(api.get("/config"), json!({"compatibilityLevel": "FULL"}));
    assert_eq!(api.register("s", "\"int\""), 41);
    assert_eq!(api.register("t", "\"long\""), 42);
    api.refuses(
        "POST /subjects/odd/versions",
        avro(&[]),
        (409, "Version 4 cannot be compared"),
    );

    assert!(problems(&node).contains("cannot use 3 of the records"));
    let log = node.process.log();
    assert!(
        log.contains("offset=5") && log.contains("id 41 belongs to another schema"),
        "{log}"
    );
    write(
        &node,
        &topic,
        &[("not JSON", None), (&clash, None), (&broken, None)],
    );
    eventually("the problem to go", || {
        problems(&node).is_empty().then_some(())
    });
}

#[test]
fn another_writers_transaction_counts_once_it_has_committed() {
    let node = launch()
        .set("transaction.state.log.num.partitions", "1")
        .start();
    node.create_topic(TOPIC, 1, &COMPACT);
    let mut api = Registry::of(&node);
    let mirror: ThreadedProducer<DefaultProducerContext> =
        node.rdkafka(&[("transactional.id", "mirror")]);
    mirror.init_transactions(PATIENCE).unwrap();
    for (subject, commits) in [("aborted", false), ("committed", true)] {
        let key = format!(r#"{{"keytype":"SCHEMA","subject":"{subject}","version":1,"magic":1}}"#);
        let record = BaseRecord::to(TOPIC)
            .key(&key)
            .payload(r#"{"id":5,"schema":"\"int\""}"#);
        mirror.begin_transaction().unwrap();
        mirror.send(record).map_err(|(error, _)| error).unwrap();
        mirror.flush(PATIENCE).unwrap();
        assert_eq!(api.get("/subjects"), json!([]));
        match commits {
            true => mirror.commit_transaction(PATIENCE).unwrap(),
            false => mirror.abort_transaction(PATIENCE).unwrap(),
        }
    }
    // It waits for the marker, as its record may not land behind an open transaction.
    assert_eq!(api.register("own", "\"long\""), 6);
    assert_eq!(api.get("/subjects"), json!(["committed", "own"]));
}

#[test]
fn compaction_and_a_restart_lose_nothing_and_free_no_id() {
    let mut node = launch().set_all(&OFTEN).start();
    let topic = node.topic(
        TOPIC,
        1,
        &[EAGER[0], EAGER[1], ("delete.retention.ms", "0")],
    );
    let mut api = Registry::of(&node);
    let foreign = r#"{"magic":1,"keytype":"SCHEMA","subject":"gone","version":1}"#;
    write(
        &node,
        &topic,
        &[(foreign, Some(r#"{"id":7,"schema":"\"int\""}"#))],
    );
    api.register("kept", &record(&["a"]));
    api.register("kept", &record(&["a", "b?"]));
    api.delete("/subjects/kept/versions/1");
    api.register("hidden", "\"null\"");
    api.delete("/subjects/hidden");
    assert_eq!(api.register("gone", "\"long\""), 11);
    api.delete("/subjects/gone");
    api.delete("/subjects/gone?permanent=true");
    let before = api.get("/schemas?deleted=true");

    eventually("the tombstones to go", || {
        // Compaction leaves the log's end alone.
        api.send("PUT /config", json!({"compatibility": "FULL"}));
        let rows = topic.rows(&node).ok()?;
        rows.iter()
            .all(|(_, key, _)| !key.contains("gone"))
            .then_some(())
    });
    node.kill();
    node.restart();
    let mut api = Registry::of(&node);
    assert_eq!(api.get("/schemas?deleted=true"), before);
    assert_eq!(problems(&node), "");
    assert_eq!(api.get("/config")["compatibilityLevel"], "FULL");
    assert_eq!(api.register("gone", "\"long\""), 12);
}

#[test]
fn neither_another_writers_tombstone_nor_a_trimmed_log_frees_an_id() {
    let node = launch().start();
    let (topic, mut api) = (node.topic(TOPIC, 1, &COMPACT), Registry::of(&node));
    let key = r#"{"keytype":"SCHEMA","subject":"s","version":1,"magic":1}"#;
    let value = r#"{"id":7,"schema":"\"int\""}"#;
    write(&node, &topic, &[(key, Some(value)), (key, None)]);
    let (key, value) = eventually("the highest id", || records(&node, &topic).get(2).cloned());
    assert!(
        key.contains("highestIdOf") && value["id"] == 7,
        "{key} {value}"
    );
    assert_eq!(api.register("s", "\"int\""), 8);
    assert_eq!(api.text_of(8), "\"int\"");

    node.set((TOPIC_RESOURCE, TOPIC), "cleanup.policy", "delete");
    delete_records(&node, 0, (TOPIC, 0), -1).unwrap();
    node.set((TOPIC_RESOURCE, TOPIC), "cleanup.policy", "compact");
    assert_eq!(api.register("s", "\"long\""), 9);
    assert!(problems(&node).contains("have been deleted"));
}

#[test]
fn a_schema_that_lacks_a_reference_does_not_spoil_the_rest_of_a_page() {
    let node = launch().start();
    let (topic, data) = (node.topic(TOPIC, 1, &COMPACT), node.topic("t", 1, &[]));
    let key = r#"{"keytype":"SCHEMA","subject":"s","version":1,"magic":1}"#;
    let references = json!([{"name": "R", "subject": "gone", "version": 1}]);
    let value = json!({"id": 1, "schema": "[\"R\"]", "references": references});
    write(&node, &topic, &[(key, Some(&value.to_string()))]);
    assert_eq!(Registry::of(&node).register("t", "\"int\""), 2);
    write(
        &node,
        &data,
        &[
            ("a", Some("\0\0\0\0\x01\0")),
            ("b", Some("\0\0\0\0\x02\x0e")),
        ],
    );
    let (_, text) = node.http_call("GET /v1/topics/t/records?decode=true", "");
    let page: Value = serde_json::from_str(&text).unwrap();
    assert!(text.contains("is not registered"), "{text}");
    assert_eq!(page["records"][1]["value_decoded"], "7");
}

#[test]
fn a_topic_of_the_wrong_form_is_reported_and_a_right_one_is_guarded() {
    let node = launch().start();
    let (mut api, mut client) = (Registry::of(&node), node.client());
    node.create_topic(TOPIC, 2, &COMPACT);
    api.refuses("GET /subjects", NONE, (50001, "2 partitions"));
    assert!(problems(&node).contains("2 partitions"));
    client.delete_topic(TOPIC).unwrap();
    assert_eq!(api.register("s", "\"int\""), 1);
    assert_eq!(
        node.setting((TOPIC_RESOURCE, TOPIC), "cleanup.policy"),
        "compact@1"
    );

    for refused in [client.delete_topic(TOPIC), client.grow_topic(TOPIC, 2)] {
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .contains("holds the Schema Registry")
        );
    }
    node.set((TOPIC_RESOURCE, TOPIC), "cleanup.policy", "delete");
    api.refuses(
        "POST /subjects/t/versions",
        avro(&[]),
        (50001, "cleanup.policy"),
    );
    assert!(problems(&node).contains("cleanup.policy"));
    assert_eq!(api.text_of(1), "\"int\"");
    node.set((TOPIC_RESOURCE, TOPIC), "cleanup.policy", "compact");
    assert_eq!(
        (api.register("t", &record(&[])), problems(&node)),
        (2, String::new())
    );
}

#[test]
fn its_memory_is_bounded_for_callers_and_for_other_writers() {
    let node = launch().flag("shards", "1").flag("memory", "64MiB").start();
    let (topic, mut api) = (node.topic(TOPIC, 1, &COMPACT), Registry::of(&node));
    // Each counts for about a quarter of the 4 MiB.
    let marked = |n: i32| json!({"id": n, "schema": "\"int\"", "metadata": {"properties": {"n": format!("{n:>65000}")}}});
    let mirror = |ids: std::ops::Range<i32>| {
        for id in ids {
            let key = format!(r#"{{"keytype":"SCHEMA","subject":"s{id}","version":1,"magic":1}}"#);
            write(&node, &topic, &[(&key, Some(&marked(id).to_string()))]);
        }
    };
    mirror(1..6);
    api.refuses(
        "POST /subjects/t/versions",
        avro(&[]),
        (42205, "full, at 4194304 bytes"),
    );
    assert!(problems(&node).contains("room for 4194304"));
    for subject in ["s1", "s2"] {
        api.delete(&format!("/subjects/{subject}"));
        api.delete(&format!("/subjects/{subject}?permanent=true"));
    }
    assert_eq!(
        (api.register("t", &record(&[])), problems(&node)),
        (6, String::new())
    );
    mirror(10..16);
    api.refuses("GET /subjects", NONE, (50001, "--memory"));
}
