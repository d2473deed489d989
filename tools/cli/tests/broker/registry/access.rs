//! Logins, and the ACLs that stand for a subject's.

use super::*;
use crate::acls;
use crate::harness::secured::SUPERUSER;

const NONE: Value = Value::Null;

#[test]
fn a_subject_has_the_rights_of_its_topic() {
    let node = launch().sasl().start();
    node.add_user("alice");
    let allow = |line: &str| acls::add(&mut node.connect(), &[format!("allow alice {line}")]);
    let (mut admin, mut alice) = (
        Registry::of(&node).login(SUPERUSER),
        Registry::of(&node).login("alice"),
    );
    Registry::of(&node).refuses("GET /subjects", NONE, (40101, "user and password"));
    let stranger = Registry::of(&node).login("mallory").call("GET /", &NONE);
    assert!(stranger.status == 401 && stranger.head.contains("www-authenticate: basic"));

    let using = |subject: &str| json!({"schema": "[\"R\"]", "references": [{"name": "R", "subject": subject, "version": 1}]});
    let (part, secret) = (
        admin.register("part", &record(&[])),
        admin.register("secret", &record(&["x"])),
    );
    admin.send("POST /subjects/orders-value/versions", using("part"));
    admin.send("PUT /config/orders-key", json!({"alias": "secret"}));
    let guid = admin.get("/subjects/secret/versions/1")["guid"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(alice.get("/schemas"), json!([]));

    allow("Read Topic orders");
    assert_eq!(alice.get("/subjects"), json!(["orders-value"]));
    assert_eq!(alice.get("/subjects/orders-value/versions/1")["id"], 3);
    assert_eq!(alice.get("/subjects/part/versions/1")["id"], part);
    assert_eq!(alice.text_of(part), record(&[]));
    for path in [
        "/subjects/secret/versions",
        "/subjects/secret/versions/1",
        "/subjects/secret/versions/1/referencedby",
        "/subjects/secret/metadata",
        "/subjects/missing/versions/1",
        "/subjects/orders-key/versions/1",
        "/subjects/:.other:orders-value/versions/1",
        "/config/secret",
        "/mode/secret",
        &format!("/schemas/ids/{secret}"),
        &format!("/schemas/ids/{secret}/subjects"),
        &format!("/schemas/guids/{guid}"),
    ] {
        alice.refuses(
            &format!("GET {path}"),
            NONE,
            (40301, "Describe on the Topic"),
        );
    }
    alice.refuses("POST /subjects/secret", avro(&["x"]), (40301, "Describe"));
    alice.refuses(
        "POST /compatibility/subjects/secret/versions",
        avro(&[]),
        (40301, "Describe"),
    );
    let test = "POST /compatibility/subjects/orders-value/versions?verbose=true";
    alice.refuses(test, using("secret"), (40301, "\"secret\""));

    let (none, import) = (json!({"compatibility": "NONE"}), json!({"mode": "IMPORT"}));
    for (request, body, right) in [
        (
            "PUT /config/orders-value",
            none,
            "AlterConfigs Topic orders",
        ),
        (
            "POST /subjects/orders-value/versions",
            avro(&["a"]),
            "Write Topic orders",
        ),
        ("DELETE /subjects/orders-value", NONE, "Delete Topic orders"),
        (
            "PUT /mode/orders-value",
            import,
            "AlterConfigs Cluster kafka-cluster",
        ),
    ] {
        let [operation, kind, name] = Vec::from_iter(right.split(' '))[..] else {
            panic!("{right}");
        };
        let words = format!("{operation} on the {kind} {name:?}");
        alice.refuses(request, body.clone(), (40301, &words));
        assert!(node.process.log().contains(&words));
        allow(right);
        alice.send(request, body);
    }
}
