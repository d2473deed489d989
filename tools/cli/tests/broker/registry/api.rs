//! What each path does, on one node.

use super::*;

const NONE: Value = Value::Null;
const NEW: &str = "POST /subjects/s/versions";

fn start() -> (Broker, Registry) {
    let node = launch().start();
    let api = Registry::of(&node);
    (node, api)
}

#[test]
fn a_schema_has_one_id_in_any_layout_and_a_version_in_each_subject() {
    let (_node, mut api) = start();
    assert_eq!(api.get("/subjects"), json!([]));
    assert_eq!(api.register("s", "\"string\""), 1);
    assert_eq!(api.register("s", " {\r\n\"type\": \"string\" } "), 1);
    assert_eq!(api.register("t%2F%C3%A9", &record(&["a"])), 2);
    assert_eq!(api.register("t%2F%C3%A9", &record(&["a", "b?"])), 3);
    assert_eq!(api.register("u", &record(&["a"])), 2);
    // The MD5 of the text.
    let guid = "095d71cf-1255-6b9d-5e33-0ad575b3df5d";
    let whole =
        json!({"subject": "s", "version": 1, "id": 1, "guid": guid, "schema": "\"string\""});
    for version in ["1", "-1", "latest", "LATEST/"] {
        assert_eq!(api.get(&format!("/subjects/s/versions/{version}")), whole);
    }
    assert_eq!(api.send("POST /subjects/s", whole.clone()), whole);
    assert_eq!(
        api.get(&format!("/schemas/guids/{guid}"))["schema"],
        "\"string\""
    );
    assert_eq!(api.get("/schemas/ids/1?fetchMaxId=True")["maxId"], 3);
    assert_eq!(api.get("/schemas/ids/1/schema"), "string");
    assert_eq!(api.get("/schemas/ids/2/subjects"), json!(["t/é", "u"]));
    assert_eq!(api.get("/subjects?offset=1&limit=1"), json!(["t/é"]));
    assert_eq!(
        api.get("/schemas?latestOnly=true&subjectPrefix=t")[0]["id"],
        3
    );

    let ordered = |order: &str| json!({"schemaType": "JSON", "schema": format!("{{{order}}}")});
    let (one, other) = (
        r#""type":"object","title":"T""#,
        r#""title":"T","type":"object""#,
    );
    let id = api.send("POST /subjects/j/versions?normalize=true", ordered(one))["id"].clone();
    assert_eq!(
        api.send("POST /subjects/j?normalize=true", ordered(other))["id"],
        id
    );
    api.refuses("POST /subjects/j", ordered(one), (40403, "not found"));
    api.send("PUT /config", json!({"normalize": true}));
    assert_eq!(
        api.send("POST /subjects/j/versions", ordered(one))["id"],
        id
    );
    assert_eq!(api.connections_made, 1);
}

#[test]
fn each_level_admits_just_what_it_should() {
    let (_node, mut api) = start();
    // The history is {a}, and then {b?}. The verdicts are for the levels in their order.
    let levels = [
        "NONE",
        "BACKWARD",
        "BACKWARD_TRANSITIVE",
        "FORWARD",
        "FORWARD_TRANSITIVE",
        "FULL",
        "FULL_TRANSITIVE",
    ];
    let cases: [(&[&str], &str); 4] = [
        (&["a?"], "yyyyyyy"),
        (&["c?"], "yyyynyn"),
        (&["b", "a?"], "yynyyyn"),
        (&["c"], "ynnynnn"),
    ];
    for (fields, verdicts) in cases {
        for (level, verdict) in levels.iter().zip(verdicts.chars()) {
            let subject = format!("{level}-{verdicts}");
            api.register(&subject, &record(&["a"]));
            api.register(&subject, &record(&["b?"]));
            api.send(
                &format!("PUT /config/{subject}"),
                json!({"compatibility": level}),
            );
            let path = format!("/subjects/{subject}/versions");
            let tested = api.send(&format!("POST /compatibility{path}"), avro(fields));
            assert_eq!(
                tested,
                json!({"is_compatible": verdict == 'y'}),
                "{subject}"
            );
            let status = api.call(&format!("POST {path}"), &avro(fields)).status;
            assert_eq!(status, if verdict == 'y' { 200 } else { 409 }, "{subject}");
        }
    }
    let test = |version: &str| format!("POST /compatibility/subjects/s/versions/{version}");
    assert_eq!(
        api.send(&test("latest"), avro(&["a"]))["is_compatible"],
        true
    );
    api.register("s", &record(&["a"]));
    api.register("s", &record(&["a", "colour?"]));
    assert_eq!(
        api.send(&test("2"), avro(&["colour"]))["is_compatible"],
        true
    );
    let verbose = api.send(&test("1?verbose=true"), avro(&["colour"]));
    assert!(
        verbose["messages"][0].as_str().unwrap().contains("colour"),
        "{verbose}"
    );
    api.refuses(&test("3"), avro(&["a"]), (40402, "Version 3"));
    api.refuses(NEW, avro(&["weight"]), (409, "weight"));
    api.refuses(
        NEW,
        json!({"schemaType": "JSON", "schema": "{}"}),
        (409, "JSON"),
    );
}

#[test]
fn a_soft_delete_hides_a_version_and_a_permanent_one_frees_no_id() {
    let (_node, mut api) = start();
    let ids = [&["a"][..], &["a", "b?"]].map(|fields| api.register("s", &record(fields)));
    api.send("PUT /config/s", json!({"compatibility": "full"}));
    assert_eq!(api.delete("/subjects/s/versions/latest"), 2);
    assert_eq!(api.get("/subjects/s/versions"), json!([1]));
    assert_eq!(api.get("/subjects/s/versions?deleted=true"), json!([1, 2]));
    assert_eq!(api.get("/subjects/s/versions?deletedOnly=true"), json!([2]));
    assert_eq!(api.text_of(ids[1]), record(&["a", "b?"]));
    api.refuses("GET /subjects/s/versions/2", NONE, (40402, "Version 2"));
    api.refuses("POST /subjects/s", avro(&["a", "b?"]), (40403, "not found"));
    assert_eq!(
        api.send("POST /subjects/s?deleted=true", avro(&["a", "b?"]))["deleted"],
        true
    );

    assert_eq!(api.register("s", &record(&["a", "b?"])), ids[1]);
    assert_eq!(api.get("/subjects/s/versions?deleted=true"), json!([1, 3]));
    assert_eq!(api.delete("/subjects/s"), json!([1, 3]));
    assert_eq!(api.get("/subjects"), json!([]));
    assert_eq!(api.get("/subjects?deleted=true"), json!(["s"]));
    api.refuses("GET /subjects/s/versions", NONE, (40401, "'s'"));
    api.refuses("GET /config/s", NONE, (40408, "defaultToGlobal"));
    assert_eq!(api.delete("/subjects/s?permanent=true"), json!([1, 3]));
    api.refuses("DELETE /subjects/s", NONE, (40401, "'s'"));
    let again = api.send(NEW, avro(&["a"]));
    assert_eq!((&again["id"], &again["version"]), (&json!(3), &json!(1)));
}

#[test]
fn a_reference_must_exist_and_then_stays() {
    let (_node, mut api) = start();
    let using = |subject: &str, version: i32| {
        let schema = r#"{"type":"array","items":"R"}"#;
        json!({"schema": schema, "references": [{"name": "R", "subject": subject, "version": version}]})
    };
    api.refuses(NEW, using("part", 1), (42201, "not registered"));
    api.register("part", &record(&["a"]));
    let id = api.send(NEW, using("part", -1))["id"].clone();
    assert_eq!(
        api.get("/subjects/s/versions/1")["references"][0]["version"],
        1
    );
    assert_eq!(
        api.get("/subjects/part/versions/1/referencedby"),
        json!([id])
    );
    api.refuses("DELETE /subjects/part", NONE, (42206, "version 1 of 's'"));

    // What is referenced counts towards compatibility.
    api.register("other", &record(&["b"]));
    api.refuses(NEW, using("other", 1), (409, "b"));
    api.refuses(
        "POST /contexts/.c/subjects/s/versions",
        using("part", 1),
        (42201, ":.c:part"),
    );
    api.send("POST /contexts/.c/subjects/s/versions", using(":.:part", 1));
    assert_eq!(api.get("/subjects?subjectPrefix=:.c:"), json!([":.c:s"]));
    assert_eq!(
        api.get("/schemas/ids/1?subject=:.c:")["references"][0]["subject"],
        ":.:part"
    );
    api.send(
        "POST /subjects/j/versions",
        json!({"schemaType": "JSON", "schema": "{}"}),
    );
    api.refuses(NEW, using("j", 1), (42201, "of the type JSON"));
}

#[test]
fn modes_stop_changes_or_let_ids_be_given() {
    let (_node, mut api) = start();
    let mode = |mode: &str| json!({ "mode": mode });
    let given =
        |id: i32, version: i32, text: &str| json!({"id": id, "version": version, "schema": text});
    api.register("old", "\"int\"");
    api.send("PUT /mode", mode("READONLY"));
    assert_eq!(api.register("old", "\"int\""), 1);
    for (request, body) in [
        (NEW, avro(&[])),
        ("DELETE /subjects/old", NONE),
        ("PUT /config", json!({"compatibility": "NONE"})),
    ] {
        api.refuses(request, body, (42205, "read-only"));
    }
    api.send("PUT /mode/open", mode("readwrite"));
    api.register("open", "\"int\"");
    api.send("PUT /mode", mode("READONLY_OVERRIDE"));
    api.refuses("DELETE /subjects/open", NONE, (42205, "read-only"));

    api.refuses("PUT /mode", mode("IMPORT"), (42205, "force=true"));
    api.send("PUT /mode?force=true", mode("IMPORT"));
    assert_eq!(api.get("/mode/s?defaultToGlobal=true"), mode("IMPORT"));
    api.send("PUT /config/s", json!({"normalize": true}));
    let spaced = r#"{ "type": "long" }"#;
    for _ in 0..2 {
        assert_eq!(api.send(NEW, given(90, 5, spaced))["id"], 90);
    }
    api.send(NEW, given(80, 2, "\"bytes\""));
    assert_eq!(api.text_of(90), spaced);
    api.delete("/config/s");
    api.refuses(NEW, avro(&[]), (42205, "give the schema's id"));
    api.refuses(NEW, given(1, 6, "\"null\""), (42205, "id 1"));
    api.refuses(NEW, given(91, 5, "\"null\""), (42205, "Version 5"));
    assert_eq!(api.delete("/mode"), mode("IMPORT"));
    assert_eq!(api.register("s", "\"long\""), 90);
    assert_eq!(api.register("s", "\"double\""), 91);
    assert_eq!(api.get("/subjects/s/versions"), json!([2, 5, 6]));
    api.refuses(
        NEW,
        json!({"version": 9, "schema": "[\"double\"]"}),
        (42201, "next version is 7"),
    );
}

#[test]
fn another_registrys_list_can_be_imported_with_its_ids_and_guids() {
    let ((_first, mut old), (_second, mut new)) = (start(), start());
    old.register("gone", "\"int\"");
    old.delete("/subjects/gone");
    old.register("part", &record(&["a"]));
    old.register(":.c:s", "\"long\"");
    let references = json!([{"name": "R", "subject": "part", "version": 1}]);
    let metadata = json!({"properties": {"owner": "me"}});
    old.send(
        NEW,
        json!({"schema": "[\"R\"]", "references": references, "metadata": metadata}),
    );

    let everything = "/schemas?deleted=true&subjectPrefix=:*:";
    let mut items = old.get(everything).as_array().unwrap().clone();
    items.sort_by_key(|item| item["id"].as_i64());
    new.send("PUT /mode", json!({"mode": "IMPORT"}));
    for item in items {
        let subject = item["subject"].as_str().unwrap().to_owned();
        new.send(&format!("POST /subjects/{subject}/versions"), item);
    }
    new.delete("/subjects/gone/versions/1");
    new.delete("/mode");
    assert_eq!(new.get(everything), old.get(everything));
    assert_eq!(new.register("next", "\"null\""), 4);
}

#[test]
fn what_is_wrong_or_not_built_is_refused_by_name() {
    let (_node, mut api) = start();
    api.register("s", "\"int\"");
    let long = format!("POST /subjects/{}/versions", "x".repeat(1025));
    let rule = json!({"domainRules": [{"name": "r", "type": "CEL", "kind": "CONDITION", "mode": "UPGRADE"}]});
    let large = json!({"properties": {"a": "x".repeat(70_000)}});
    for (request, body, refusal) in [
        (NEW, json!({}), (42201, "Empty schema")),
        (NEW, json!({"schema": "{"}), (42201, "Invalid schema")),
        (
            NEW,
            json!({"schema": "[".repeat(100_000)}),
            (42201, "Invalid schema"),
        ),
        (
            NEW,
            json!({"schema": {"type": "int"}}),
            (422, "expected a string"),
        ),
        (
            NEW,
            json!({"schema": "\"int\"", "schemaType": "XML"}),
            (42201, "XML"),
        ),
        (
            NEW,
            json!({"schema": "\"int\"", "schematype": "JSON"}),
            (422, "schematype"),
        ),
        (
            NEW,
            json!({"schema": "\"int\"", "schemaTagsToAdd": [{}]}),
            (422, "schemaTagsToAdd"),
        ),
        (
            NEW,
            json!({"schema": "\"int\"", "ruleSet": rule}),
            (42210, "WRITEREAD"),
        ),
        (
            NEW,
            json!({"schema": "\"int\"", "metadata": large}),
            (42209, "65536"),
        ),
        (
            NEW,
            json!({"schema": "x".repeat((1 << 20) + 1)}),
            (42209, "1048576"),
        ),
        (
            NEW,
            json!({"schema": "x".repeat(3 << 20)}),
            (413, "3145728"),
        ),
        (NEW, NONE, (400, "JSON")),
        (&long, avro(&[]), (42208, "1024")),
        (
            "POST /subjects/a%0Ab/versions",
            avro(&[]),
            (42208, "control"),
        ),
        (
            "POST /subjects/:.c:/versions",
            avro(&[]),
            (42208, "cannot have schemas"),
        ),
        ("GET /subjects/%FF/versions", NONE, (400, "UTF-8")),
        ("GET /subjects/s/versions/first", NONE, (42202, "latest")),
        ("GET /subjects?deleted=yes", NONE, (400, "true or false")),
        ("GET /subjects?limit=all", NONE, (400, "whole number")),
        ("GET /schemas/ids/x", NONE, (40403, "not found")),
        ("GET /schemas/ids/1?format=pretty", NONE, (422, "pretty")),
        ("GET /schemas/ids/1?findTags=PII", NONE, (422, "findTags")),
        (
            "PUT /config",
            json!({"compatibility": "MOST"}),
            (42203, "FULL_TRANSITIVE"),
        ),
        (
            "PUT /config",
            json!({"validateFields": true}),
            (422, "validateFields"),
        ),
        ("PUT /config", json!({}), (42203, "compatibility")),
        ("PUT /mode", json!({"mode": "OFF"}), (42204, "READWRITE")),
        ("DELETE /config/s", NONE, (40401, "'s'")),
        ("GET /exporters", NONE, (404, "no such path")),
        ("RESOLVE /schemas/ids/1", NONE, (405, "Use GET")),
    ] {
        api.refuses(request, body, refusal);
    }
    assert_eq!(api.get("/schemas").as_array().unwrap().len(), 1);
}

#[test]
fn an_old_client_gets_no_field_that_it_does_not_know() {
    let (_node, mut api) = start();
    let int = || json!({"schema": "\"int\""});
    api.headers.clear();
    assert_eq!(api.send(NEW, int()), json!({"id": 1}));
    assert_eq!(api.get("/schemas/ids/1"), int());
    api.delete("/subjects/s");
    assert_eq!(
        api.send("POST /subjects/s?deleted=true", int()),
        json!({"subject": "s", "version": 1, "id": 1, "schema": "\"int\""})
    );
    api.headers = "Confluent-Client-Version: python/2\r\n".to_owned();
    assert!(api.get("/schemas/ids/1")["guid"].is_string());
}
