use super::*;

fn setting(reply: &Value, name: &str) -> Value {
    let mut configs = reply["configs"].as_array().unwrap().iter();
    let entry = configs.find(|entry| entry["name"] == name).unwrap();
    json!([entry["value"], entry["source"]])
}

#[test]
fn a_topic_is_created_described_changed_and_deleted() {
    let broker = small().start();
    let api = api(&broker);
    let new = json!({ "name": "a.b", "partitions": 3, "configs": { "retention.ms": 60_000 } });
    let made = api.send("POST /v1/topics", new.clone());
    assert_eq!(
        (&made["partition_count"], &made["replication_factor"]),
        (&json!(3), &json!(1))
    );
    api.refuses("POST /v1/topics", &new.to_string(), (409, "already exists"));
    api.send(
        "POST /v1/topics/a.b/records",
        json!({ "partition": 1, "value": "v" }),
    );

    let topic = api.get("/v1/topics/a%2Eb");
    assert_eq!(topic["id"], made["id"]);
    assert_eq!(
        column(&topic["partitions"], "start_offset"),
        json!([0, 0, 0])
    );
    assert_eq!(column(&topic["partitions"], "end_offset"), json!([0, 1, 0]));
    assert_eq!(setting(&topic, "retention.ms"), json!(["60000", "topic"]));
    let page = api.get("/v1/topics/a.b?after=0&limit=1");
    assert_eq!(
        json!([column(&page["partitions"], "partition"), page["next"]]),
        json!([[1], 1])
    );
    assert_eq!(
        api.get("/v1/topics/a.b?after=1&limit=1")["next"],
        Value::Null
    );

    let alter = "PATCH /v1/topics/a.b/configs";
    let half_bad = r#"{"cleanup.policy": "compact", "retention.sm": "1"}"#;
    api.refuses(alter, half_bad, (400, "retention.ms"));
    assert_eq!(
        setting(&api.get("/v1/topics/a.b"), "cleanup.policy")[0],
        "delete"
    );
    let changed = api.send(
        alter,
        json!({ "cleanup.policy": "compact", "retention.ms": null }),
    );
    assert_eq!(
        setting(&changed, "cleanup.policy"),
        json!(["compact", "topic"])
    );
    assert_eq!(
        setting(&changed, "retention.ms"),
        json!(["604800000", "default"])
    );
    api.refuses(
        "POST /v1/topics/a.b/records",
        r#"{"value": "v"}"#,
        (400, "key"),
    );

    assert_eq!(api.call("DELETE /v1/topics/a.b", "").0, 200);
    for request in ["DELETE /v1/topics/a.b", "GET /v1/topics/a.b", alter] {
        assert_eq!(api.call(request, "{}").0, 404, "{request}");
    }
}

#[test]
fn topics_are_listed_in_pages_and_bad_input_is_named() {
    let broker = small().start();
    let api = api(&broker);
    for name in ["b", "Orders", "a", "old-orders"] {
        broker.create_topic(name, 1, &[]);
    }
    for (query, names, next) in [
        ("limit=2", json!(["Orders", "a"]), json!("a")),
        ("limit=2&after=a", json!(["b", "old-orders"]), Value::Null),
        ("search=oRDER", json!(["Orders", "old-orders"]), Value::Null),
    ] {
        let page = api.get(&format!("/v1/topics?{query}"));
        assert_eq!(
            (column(&page["topics"], "name"), &page["next"]),
            (names, &next)
        );
    }
    for (query, words) in [
        ("limit=0", "from 1 to 1000"),
        ("limit=many", "from 1 to 1000"),
        ("limit=1&limit=2", "twice"),
        ("limt=1", "search, after, limit"),
        ("search=%ff", "UTF-8"),
    ] {
        api.refuses(&format!("GET /v1/topics?{query}"), "", (400, words));
    }
    let long = format!(r#"{{"name": "{}"}}"#, "x".repeat(40_000));
    for (body, wanted) in [
        ("", (400, "not the JSON")),
        (
            r#"{"name": "t", "partition": 2}"#,
            (400, "unknown field `partition`"),
        ),
        (r#"{"name": "t", "partitions": -1}"#, (400, "1 or more")),
        (r#"{"name": "t", "partitions": 10001}"#, (400, "10000")),
        (
            r#"{"name": "t", "replication_factor": 2}"#,
            (400, "eplication factor"),
        ),
        (
            r#"{"name": "t", "configs": {"cleanup.policy": []}}"#,
            (400, "a string"),
        ),
        (r#"{"name": "../t"}"#, (400, "invalid")),
        (&long, (400, "32767")),
        (&" ".repeat(1 << 20), (413, "65536")),
    ] {
        api.refuses("POST /v1/topics", body, wanted);
    }
    assert_eq!(
        api.call("POST /v1/topics", "\u{feff}{\"name\": \"t\"}\r\n")
            .0,
        201
    );
}

#[test]
fn a_restore_answers_as_it_is_described() {
    let store = crate::tiering::Store::new();
    let [old, new] = [(); 2].map(|()| store.for_node(small()).start());
    let id = old.create_topic("t", 2, &[("remote.storage.enable", "true")]);
    let (api, path) = (api(&new), "POST /v1/topics/t/restore");
    let plan = crate::harness::eventually("its description", || {
        Some(api.call(path, r#"{"dry_run": true}"#)).filter(|(status, _)| *status == 200)
    });
    assert_eq!(plan.1["configs"]["retention.ms"], "604800000");
    api.refuses(path, r#"{"id": "x"}"#, (400, "22 characters"));
    api.refuses("POST /v1/topics/u/restore", "{}", (404, "no tiered topic"));
    assert_eq!(api.send(path, json!({}))["id"], id.to_string());
    api.refuses(path, "{}", (409, "already exists"));
}
