//! Records as JSON, in `topic consume` and in the admin API.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::command::{ADDRESS, USER, create, schema};
use super::{Registry, address_of, launch, record};
use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD, password_of};
use crate::harness::{Broker, Outcome, on_terminal};

fn framed(id: i32, payload: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), payload].concat()
}

/// `line` starts with the topic.
fn produce(
    node: &Broker,
    line: &str,
    records: impl IntoIterator<Item = (Option<Vec<u8>>, Vec<u8>)>,
) {
    let encoded = records.into_iter().map(|(key, value)| {
        let (key, value) = (
            key.map(|key| BASE64_STANDARD.encode(key)),
            BASE64_STANDARD.encode(value),
        );
        format!("{}\n", json!({ "key_base64": key, "value_base64": value }))
    });
    node.run(
        &format!("topic produce {line} --input-format json"),
        String::from_iter(encoded).as_bytes(),
    )
    .text();
}

/// A topic `t` with a value in each format, and then three that cannot be decoded.
fn mixed() -> Broker {
    let node = launch().start();
    create(&node, "t-key --type avro", &record(&["n"]));
    create(&node, "address --type protobuf", ADDRESS);
    create(
        &node,
        "user --type protobuf --reference address.proto=address",
        USER,
    );
    create(&node, "any --type json", "{}");
    let values = [
        framed(1, b"\x0e"),
        framed(3, b"\0\x0a\x06\x0a\x04Oslo"),
        framed(4, "{ \"a\":\n\"\u{9b}2J\" }".as_bytes()),
        b"plain".to_vec(),
        framed(99, b"?"),
        framed(1, b""),
    ];
    let keys = [Some(framed(1, b"\x01"))]
        .into_iter()
        .chain(std::iter::repeat(None));
    produce(&node, "t", keys.zip(values));
    node
}

fn page(node: &Broker, query: &str, headers: &str) -> Vec<Value> {
    let (status, body) = node.http_call(&format!("GET /v1/topics/{query}"), headers);
    assert_eq!(status, 200, "{body}");
    serde_json::from_value(serde_json::from_str::<Value>(&body).unwrap()["records"].take()).unwrap()
}

#[test]
fn consume_decodes_what_it_can_and_says_why_not_the_rest() {
    let node = mixed();
    let consume = |flags: &str| {
        node.tool(&format!(
            "topic consume t --registry {} {flags}",
            address_of(&node)
        ))
    };
    let outcome = Outcome::run(consume("--key-separator ="), b"");
    let notes = Vec::from_iter(outcome.stderr.lines().map(str::to_owned));
    let decoded = "{\"n\":-1}={\"n\":7}\n={\"home\":{\"city\":\"Oslo\"}}\n={\"a\":\"\\u009b2J\"}\n";
    assert_eq!(
        outcome.text(),
        format!("{decoded}=plain\n=\0\0\0\0c?\n=\0\0\0\0\x01\n")
    );
    let causes = [
        "offset 3",
        "wire format",
        "offset 4",
        "schema 99: ",
        "offset 5",
        "schema 1: n: the bytes end",
    ];
    assert_eq!(notes.len(), 3, "{notes:?}");
    for (at, cause) in causes.iter().enumerate() {
        assert!(notes[at / 2].contains(cause), "{notes:?}");
    }

    let lines = Outcome::run(consume("--format json"), b"").text();
    let records = Vec::from_iter(
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        [&records[0]["key_decoded"], &records[1]["value_schema_id"]],
        [&json!({ "n": -1 }), &json!(3)]
    );
    assert!(
        records[4]["value_decode_error"].is_string() && records[3].get("value_schema_id").is_none()
    );
    node.run("topic produce copy --input-format json", lines.as_bytes())
        .text();
    let plain = |topic| {
        node.run(&format!("topic consume {topic} --format json"), b"")
            .text()
    };
    assert_eq!(plain("copy"), plain("t"));

    let mut by_variable = node.tool("topic consume t -n 1 --decode");
    by_variable.env("MILLRACE_CLIENT_REGISTRY", address_of(&node));
    assert_eq!(Outcome::run(by_variable, b"").text(), "{\"n\":7}\n");
    assert!(
        on_terminal(node.tool("topic consume t -n 1"), "")
            .1
            .contains("--decode prints them")
    );
    let no_registry = node.run(&format!("topic consume t --registry {}", node.http), b"");
    no_registry.assert_fails(&[
        "cannot get schema 1",
        "does not answer as a Schema Registry",
    ]);
}

#[test]
fn a_reference_of_a_reference_is_in_the_context_of_that_one() {
    let node = launch().start();
    let named = |name: &str, of: &str| {
        format!(
            r#"{{"type":"record","name":"{name}","fields":[{{"name":"{name}","type":"{of}"}}]}}"#
        )
    };
    create(&node, "b --type avro", &named("B", "boolean"));
    create(&node, ":.c:b --type avro", &named("B", "int"));
    let links = json!([{ "name": "B", "subject": "b", "version": 1 }]);
    let body = json!({ "schema": named("A", "B"), "references": links });
    Registry::of(&node).send("POST /subjects/:.c:a/versions", body);
    let id = create(
        &node,
        "t-value --type avro --reference A=:.c:a",
        &named("T", "A"),
    );
    produce(&node, "t", [(None, framed(id as i32, b"\x0e"))]);
    let consume = format!("topic consume t --registry {}", address_of(&node));
    assert_eq!(
        node.run(&consume, b"").text(),
        "{\"T\":{\"A\":{\"B\":7}}}\n"
    );
}

#[test]
fn the_admin_api_decodes_within_its_bounds() {
    let node = mixed();
    let records = page(&node, "t/records?decode=true", "");
    let field = |name: &str| Value::from_iter(records.iter().map(|record| record[name].clone()));
    assert_eq!(field("value_schema_id"), json!([1, 3, 4, null, 99, 1]));
    assert_eq!(
        field("value_decoded"),
        json!([
            r#"{"n":7}"#,
            r#"{"home":{"city":"Oslo"}}"#,
            "{\"a\":\"\u{9b}2J\"}",
            null,
            null,
            null
        ])
    );
    let errors = json!([
        null,
        null,
        null,
        null,
        "the registry has no such schema",
        "n: the bytes end inside a value"
    ]);
    assert_eq!(field("value_decode_error"), errors);
    assert_eq!(records[0]["key_decoded"], r#"{"n":-1}"#);
    assert_eq!(page(&node, "t/records", "")[0].get("value_decoded"), None);
    let cut = &page(&node, "t/records?decode=true&max_bytes=6", "")[0];
    assert_eq!(
        [&cut["value_decoded"], &cut["truncated"]],
        [&json!(r#"{"n":7"#), &json!(true)]
    );

    // Ten bytes each claim more items than any page could hold.
    let long = format!(
        r#"{{"type":"array","items":{{"type":"record","name":"R","fields":[{{"name":"{}","type":"null"}}]}}}}"#,
        "n".repeat(500)
    );
    let id = create(&node, "endless --type avro", &long) as i32;
    produce(
        &node,
        "endless",
        vec![(None, framed(id, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f")); 20],
    );
    produce(&node, "ids", (100..140).map(|id| (None, framed(id, b""))));
    for (topic, first) in [("endless", "its JSON is over"), ("ids", "no such schema")] {
        let records = page(&node, &format!("{topic}/records?decode=true"), "");
        let why = |record: &Value| record["value_decode_error"].to_string();
        let last = records.last().unwrap();
        assert!(
            why(&records[0]).contains(first) && why(last).contains("too much"),
            "{records:?}"
        );
        assert_eq!(last["truncated"], true);
    }

    // An id that is given again is not decoded by what it used to stand for.
    schema(&node, "delete t-key --permanent -y", "").text();
    let version = json!({ "version": 1, "id": 1, "schema": record(&["other"]) });
    let export =
        json!({ "millrace_schema_export": 1, "configs": {}, "subjects": { "t-key": [version] } });
    schema(&node, "import - --force", &export.to_string()).text();
    assert_eq!(
        page(&node, "t/records?decode=true", "")[0]["value_decoded"],
        r#"{"other":7}"#
    );
}

#[test]
fn a_reader_of_a_topic_sees_no_schema_that_it_may_not_read() {
    let node = launch().sasl().start();
    let admin = format!(
        "--sasl-user {SUPERUSER} --sasl-password-file {}",
        node.file("password", SUPERUSER_PASSWORD)
    );
    create(
        &node,
        &format!("t-value --type avro {admin}"),
        &record(&["open"]),
    );
    create(
        &node,
        &format!("other-value --type avro {admin}"),
        &record(&["secret"]),
    );
    produce(
        &node,
        &format!("t {admin}"),
        [1, 2].map(|id| (None, framed(id, b"\x02"))),
    );
    node.add_user("ann");
    node.run(
        &format!("acl create --user ann --topic t --operation read {admin}"),
        b"",
    )
    .text();
    let read_as = |user: &str, password: &str| {
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        let records = page(
            &node,
            "t/records?decode=true",
            &format!("Authorization: Basic {pair}\r\n"),
        );
        Value::from_iter(records.iter().map(|record| record["value_decoded"].clone()))
    };
    assert_eq!(
        read_as(SUPERUSER, SUPERUSER_PASSWORD),
        json!([r#"{"open":1}"#, r#"{"secret":1}"#])
    );
    assert_eq!(
        read_as("ann", &password_of("ann")),
        json!([r#"{"open":1}"#, null])
    );
    let ann = format!(
        "--sasl-user ann --sasl-password-file {}",
        node.file("ann", password_of("ann"))
    );
    let consumed = node.run(
        &format!("topic consume t {ann} --registry {}", address_of(&node)),
        b"",
    );
    assert_eq!(consumed.text(), "{\"open\":1}\n\0\0\0\0\x02\x02\n");
}
