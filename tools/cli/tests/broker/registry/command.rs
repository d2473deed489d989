//! `millrace schema`.

use millrace_pki::Authority;
use serde_json::json;

use super::{address_of, launch, record};
use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD};
use crate::harness::{Broker, Outcome, millrace, on_terminal};

pub fn schema(node: &Broker, line: &str, input: &str) -> Outcome {
    let command = millrace(&format!("schema {line} --registry {}", address_of(node)));
    Outcome::run(command, input.as_bytes())
}

/// Registers a schema, and gives its id.
#[track_caller]
pub fn create(node: &Broker, line: &str, text: &str) -> i64 {
    schema(node, &format!("create {line} - --format json"), text).json()["id"]
        .as_i64()
        .unwrap()
}

/// A table's rows, with single spaces and a bar between them.
fn rows(node: &Broker, line: &str) -> String {
    let text = schema(node, line, "").text();
    let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    Vec::from_iter(text.lines().skip(1).map(row)).join(" | ")
}

pub const ADDRESS: &str = "syntax = 'proto3'; message Address { string city = 1; }";
pub const USER: &str =
    "syntax = 'proto3'; import 'address.proto'; message User { Address home = 1; }";

#[test]
fn schemas_are_created_checked_listed_and_printed() {
    let node = launch().start();
    let text = record(&["a"]);
    let windows = [0xfeff]
        .into_iter()
        .chain(text.encode_utf16())
        .flat_map(u16::to_le_bytes);
    let file = node.file("order.AVSC", Vec::from_iter(windows));
    let first = schema(&node, &format!("check orders-value {file}"), "").text();
    assert!(first.contains("would be the first version"), "{first}");
    let created = schema(&node, &format!("create orders-value {file}"), "").text();
    assert_eq!(
        created,
        "The schema is version 1 of orders-value, with id 1\n"
    );
    let breaking = record(&["a", "total"]);
    schema(&node, "create orders-value - --type avro", &breaking)
        .assert_fails(&["R.total", "no default"]);
    schema(&node, "check orders-value - --type avro", &breaking)
        .assert_fails(&["cannot be a version"]);
    schema(
        &node,
        "check orders-value - --type avro --version 1",
        &record(&["a", "b?"]),
    )
    .text();
    assert_eq!(
        create(&node, "orders-value --type avro", &record(&["a", "b?"])),
        2
    );
    create(&node, "types/é?&%41 --type protobuf", ADDRESS);
    create(
        &node,
        "users --type protobuf --reference address.proto=types/é?&%41",
        USER,
    );

    let all =
        "orders-value 2 2 AVRO - | types/é?&%41 1 3 PROTOBUF - | users 1 4 PROTOBUF types/é?&%41@1";
    assert_eq!(rows(&node, "list"), all);
    assert_eq!(rows(&node, "list ord"), "orders-value 2 2 AVRO -");
    assert_eq!(
        rows(&node, "versions orders-value"),
        "orders-value 1 1 AVRO - | orders-value 2 2 AVRO -"
    );
    assert_eq!(
        schema(&node, "get orders-value --version 1", "").text(),
        record(&["a"]) + "\n"
    );
    assert!(
        schema(&node, "get users", "")
            .text()
            .ends_with("message User {\n  Address home = 1;\n}\n")
    );
    let by_id = schema(&node, "get --id 4 --format json", "").json();
    assert_eq!(
        by_id["references"],
        json!([{ "name": "address.proto", "subject": "types/é?&%41", "version": 1 }])
    );

    let misnamed = node.file("order.json", record(&["a"]));
    for (line, words) in [
        ("get orders-valeu", r#"did you mean "orders-value""#),
        ("versions usres", r#"did you mean "users""#),
        ("create a -", "give --type"),
        (
            "create a - --type avro --reference x=gone",
            "--reference x: subject \"gone\" does not exist",
        ),
        ("create a missing.avsc", "\"missing.avsc\": No such file"),
        (&format!("create a {misnamed}"), "for Avro give --type avro"),
    ] {
        schema(&node, line, "\"int\"").assert_fails(&[words]);
    }
    let wrong_port = millrace(&format!("schema list --registry {}", node.http));
    Outcome::run(wrong_port, b"").assert_fails(&["does not answer as a Schema Registry"]);
}

#[test]
fn settings_have_a_source_and_deleting_asks_first() {
    let node = launch().start();
    assert_eq!(rows(&node, "compatibility s"), "s BACKWARD registry");
    assert_eq!(rows(&node, "compatibility --set none"), "- NONE registry");
    assert_eq!(rows(&node, "compatibility s --set full"), "s FULL subject");
    assert_eq!(rows(&node, "compatibility s --unset"), "s NONE registry");
    for field in ["a", "b", "c"] {
        create(&node, "s --type avro", &record(&[field]));
    }
    assert_eq!(rows(&node, "mode s --set readonly"), "s READONLY subject");
    schema(&node, "delete s --yes", "").assert_fails(&[]);
    assert_eq!(rows(&node, "mode s --unset"), "s READWRITE registry");
    schema(&node, "mode --set import", "").assert_fails(&["add --force"]);

    schema(&node, "delete s", "")
        .assert_fails(&["soft-delete versions 1,2,3 of subject s", "--yes"]);
    let asking = millrace(&format!(
        "schema delete s --version latest --registry {}",
        address_of(&node)
    ));
    let (code, screen) = on_terminal(asking, "y\n");
    assert!(
        code == 0 && screen.contains("soft-delete version 3 of subject s"),
        "{screen}"
    );
    schema(&node, "delete s --version 3 --yes", "").assert_fails(&["add --permanent"]);
    schema(&node, "delete s --version 1 --permanent --yes", "").text();
    assert_eq!(
        rows(&node, "versions s --deleted"),
        "s 2 2 AVRO - no | s 3 3 AVRO - yes"
    );
    schema(&node, "delete s --yes", "").text();
    assert_eq!(
        [rows(&node, "list"), rows(&node, "list --deleted")],
        ["", "s 3 3 AVRO - yes"]
    );
    schema(&node, "get s", "").assert_fails(&["is soft-deleted"]);
    schema(&node, "get --id 2", "").text();
    let gone = schema(&node, "delete s --permanent --yes --format json", "").json();
    assert_eq!(
        gone,
        json!({ "subject": "s", "versions": [2, 3], "permanent": true })
    );
    schema(&node, "get --id 2", "").assert_fails(&[]);
}

#[test]
fn an_export_is_imported_with_its_ids_gaps_deletions_and_settings() {
    let (old, new) = (launch().start(), launch().start());
    for fields in [&["a"][..], &["a", "b?"], &["a", "c?"]] {
        create(&old, "orders --type avro", &record(fields));
    }
    // Each is imported after what it references, which comes later by name.
    for context in ["", ":.staging:"] {
        create(&old, &format!("{context}z --type protobuf"), ADDRESS);
        create(
            &old,
            &format!("{context}a --type protobuf --reference address.proto={context}z"),
            USER,
        );
    }
    for line in [
        "delete orders --version 1 --permanent -y",
        "delete orders --version 3 -y",
        "delete a -y",
        "delete z -y",
        "compatibility orders --set forward",
        "compatibility --set full",
        "mode --set readonly",
    ] {
        schema(&old, line, "").text();
    }
    let export = schema(&old, "export", "").text();
    schema(&new, "import -", &export[..export.len() / 2])
        .assert_fails(&["is not what `millrace schema export` prints"]);
    assert_eq!(
        schema(&new, "import - --keep-import-mode", &export).text(),
        "Imported 6 versions of 5 subjects\n"
    );
    assert_eq!(rows(&new, "mode"), "- IMPORT registry");
    schema(&new, "import -", &export).text();
    assert_eq!(schema(&new, "export", "").text(), export);
    for mode in ["READONLY", "READWRITE"] {
        schema(&new, &format!("mode --set {mode}"), "").text();
        let inherited = format!(":.staging:a {mode} registry");
        assert_eq!(rows(&new, "mode :.staging:a"), inherited);
    }
    assert_eq!(
        rows(&new, "versions orders --deleted"),
        "orders 2 2 AVRO - no | orders 3 3 AVRO - yes"
    );
    assert_eq!(create(&new, "next --type json", "{}"), 6);

    schema(&new, "import -", &export).assert_fails(&["add --force"]);
    let clash = export.replace(r#""id": 3"#, r#""id": 6"#);
    schema(&new, "import - --force", &clash).assert_fails(&[
        "version 3 of subject \"orders\", with id 6",
        "stays in IMPORT",
        "--set READWRITE` and `millrace schema mode \":.staging:\" --unset`",
    ]);
    assert_eq!(schema(&new, "get --id 6", "").text(), "{}\n");
}

#[test]
fn it_takes_tls_and_a_login_as_other_commands_do() {
    let authority = Authority::new("ca");
    let node = launch().tls(&authority).sasl().start();
    let (ca, password) = (
        node.file("trusted.pem", authority.pem()),
        node.file("password", SUPERUSER_PASSWORD),
    );
    schema(&node, "list", "").assert_fails(&["--tls"]);
    schema(&node, &format!("list --tls-ca {ca}"), "").assert_fails(&["--sasl-user"]);
    let flags = format!("--tls-ca {ca} --sasl-user {SUPERUSER} --sasl-password-file {password}");
    assert_eq!(
        create(&node, &format!("t-value --type avro {flags}"), "\"int\""),
        1
    );
    let produce = format!("topic produce t --input-format json {flags}");
    node.run(&produce, br#"{"value_base64":"AAAAAAEO"}"#).text();
    let consume = format!(
        "topic consume t {flags} --registry https://{}/",
        address_of(&node)
    );
    assert_eq!(node.run(&consume, b"").text(), "7\n");
}
