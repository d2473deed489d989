//! The API against a log in memory, which can be compacted at any step.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_proto::Timestamp;
use serde_json::{Value, json};

use super::api::{NEW_FIELDS, Request, Rights};
use super::content::Content;
use super::record::Key;
use super::state::State;

#[derive(Default)]
struct Rig {
    state: State,
    log: Vec<(Bytes, Option<Bytes>)>,
}

fn request(method: &str, target: &str, body: &Value) -> Request {
    let joint = if target.contains('?') { '&' } else { '?' };
    let request = Request::new(method, &format!("{target}{joint}{NEW_FIELDS}"));
    request.unwrap().with_body(body.to_string().into())
}

impl Rig {
    /// None for a refusal.
    fn call(&mut self, method: &str, target: &str, body: &Value) -> Option<Value> {
        self.run(&request(method, target, body))
    }

    /// Another writer's record, or with a null its tombstone, and then the leader's repairs.
    fn mirror(&mut self, (subject, version): (&str, i32), value: &Value) {
        let key = Bytes::from(Key::Schema(subject.to_owned(), version).encode());
        let value = (!value.is_null()).then(|| Bytes::from(value.to_string()));
        _ = self.state.replay(&key, value.as_deref());
        self.log.push((key, value));
        if self.state.needs_repair() {
            self.run(&Request::repair());
        }
    }

    fn run(&mut self, request: &Request) -> Option<Value> {
        let bounds = (usize::MAX, Timestamp(0));
        let decided = request
            .decide((&self.state, &Rights::default()), bounds, &|| false)
            .ok()?;
        for record in decided
            .batch
            .iter()
            .flat_map(|batch| batch.records().unwrap())
        {
            let record = record.unwrap();
            let key = record.key.unwrap();
            self.state.replay(&key, record.value.as_deref()).unwrap();
            self.log.push((key, record.value));
        }
        assert!(!self.state.needs_repair());
        serde_json::from_slice(&decided.body).ok()
    }

    /// The last record of each key, and no tombstone, replayed from the start.
    fn compacted(&self) -> Self {
        let last = BTreeMap::from_iter(self.log.iter().enumerate().map(|(at, (key, _))| (key, at)));
        let mut new = Self::default();
        for (at, (key, value)) in self.log.iter().enumerate() {
            if last[key] == at && value.is_some() {
                _ = new.state.replay(key, value.as_deref());
                new.log.push((key.clone(), value.clone()));
            }
        }
        new
    }

    /// All that can be seen of the state.
    fn summary(&mut self) -> Value {
        let schemas = self.call(
            "GET",
            "/schemas?deleted=true&subjectPrefix=:*:",
            &Value::Null,
        );
        let state = &self.state;
        let highest = [".", ".c"].map(|context| state.highest_id(context));
        let configs = Vec::from_iter(state.configs.iter().map(|(scope, it)| json!([scope, **it])));
        json!([
            schemas.unwrap(),
            highest,
            configs,
            state.modes,
            state.contexts,
            state.bytes,
            state.held(false).skipped
        ])
    }
}

fn any_request(random: &mut fastrand::Rng) -> (&'static str, String, Value) {
    let subject = random.choice(["a", "b", ":.c:a", ":.c:b"]).unwrap();
    let (path, version) = (format!("/subjects/{subject}"), random.i32(1..4));
    let permanent = random.bool();
    let fixed = json!({"type": "fixed", "name": "F", "size": random.i32(1..4)});
    let mut body = match random.u8(..4) {
        0 => {
            json!({"schema": "[\"F\"]", "references": [{"name": "F", "subject": "a", "version": version}]})
        }
        _ => json!({"schema": fixed.to_string()}),
    };
    match random.u8(..12) {
        0..=3 => ("POST", path + "/versions", body),
        4 => {
            (body["id"], body["version"]) = (random.i32(100..104).into(), version.into());
            ("POST", path + "/versions", body)
        }
        5 | 6 => (
            "DELETE",
            format!("{path}?permanent={permanent}"),
            Value::Null,
        ),
        7 | 8 => (
            "DELETE",
            format!("{path}/versions/{version}?permanent={permanent}"),
            Value::Null,
        ),
        9 => (
            "PUT",
            format!("/config/{subject}"),
            json!({"compatibility": "NONE"}),
        ),
        10 => {
            let mode = random.choice(["IMPORT", "READWRITE"]);
            (
                "PUT",
                format!("/mode/{subject}?force=true"),
                json!({ "mode": mode }),
            )
        }
        _ => ("DELETE", "/contexts/.c".to_owned(), Value::Null),
    }
}

#[test]
fn compaction_changes_nothing_and_no_id_is_given_to_two_schemas() {
    let mut accepted = 0;
    for seed in 0..12 {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), Rig::default());
        let mut guids = BTreeMap::new();
        for step in 0..200 {
            if seed % 2 == 1 && random.u8(..5) == 0 {
                let subject = random.choice(["a", "b", ":.c:a"]).unwrap();
                let kind = random.choice(["AVRO", "AVRO", "XML"]);
                let (id, text) = (random.i32(100..103), random.choice(["\"int\"", "\"long\""]));
                let value = match random.u8(..4) {
                    0 => Value::Null,
                    _ => json!({"id": id, "schemaType": kind, "schema": text}),
                };
                rig.mirror((subject, random.i32(1..4)), &value);
                // It may replace what an id stands for, as no caller can.
                guids.remove(&(subject.contains(".c"), id.to_string()));
            }
            let (method, target, body) = any_request(&mut random);
            let reply = rig.call(method, &target, &body);
            if let Some(reply) = reply.filter(|_| method == "POST") {
                accepted += 1;
                let old = guids.insert(
                    (target.contains(".c"), reply["id"].to_string()),
                    reply["guid"].clone(),
                );
                // An import may take an id that has been freed.
                let is_reused = old.is_some_and(|old| old != reply["guid"]) && body["id"].is_null();
                assert!(!is_reused, "seed {seed}, step {step}");
            }
            if step % 4 == 0 {
                let mut compacted = rig.compacted();
                assert_eq!(
                    compacted.summary(),
                    rig.summary(),
                    "seed {seed}, step {step}"
                );
                rig = compacted;
            }
        }
    }
    assert!(accepted > 200, "{accepted}");
}

#[test]
fn a_record_that_lost_its_id_does_not_win_after_compaction() {
    let value = |text: &str| json!({"id": 41, "schema": text});
    for way in ["soft", "permanent", "foreign"] {
        let mut rig = Rig::default();
        rig.mirror(("a", 1), &value("\"int\""));
        rig.mirror(("b", 1), &value("\"long\""));
        match way {
            "foreign" => rig.mirror(("a", 1), &value("\"int\"")),
            "soft" => drop(rig.call("DELETE", "/subjects/a/versions/1", &Value::Null)),
            _ => {
                rig.call("DELETE", "/subjects/a", &Value::Null);
                rig.call("DELETE", "/subjects/a?permanent=true", &Value::Null);
            }
        }
        let text = (rig.compacted()).call("GET", "/schemas/ids/41/schema", &Value::Null);
        assert_eq!(text, (way != "permanent").then(|| json!("int")), "{way}");
    }
}

#[test]
fn a_record_that_is_unreadable_or_removed_keeps_its_id() {
    let mut rig = Rig::default();
    let register = |rig: &Rig| {
        let body = json!({"schema": "\"int\""});
        let reply = (rig.compacted().call("POST", "/subjects/a/versions", &body)).unwrap();
        json!([reply["id"], reply["version"]])
    };
    rig.mirror(
        ("a", 3),
        &json!({"id": 7, "schemaType": "XML", "schema": ""}),
    );
    assert_eq!(register(&rig), json!([8, 4]));
    rig.mirror(("b", 1), &json!({"id": 9, "schema": "\"long\""}));
    rig.mirror(("b", 1), &Value::Null);
    assert_eq!(register(&rig), json!([10, 4]));
}

#[test]
fn a_text_that_is_known_is_answered_without_parsing() {
    let mut rig = Rig::default();
    let [plain, spaced, other] =
        ["\"int\"", "{ \"type\": \"int\" }", "\"long\""].map(|text| json!({ "schema": text }));
    let recall = |rig: &Rig, target, body| {
        let request = request("POST", target, body);
        assert!(request.may_be_known());
        let reply = request.recall(&rig.state, &Rights::default())?;
        serde_json::from_slice::<Value>(&reply).ok()
    };
    rig.call("PUT", "/config", &json!({"compatibility": "NONE"}));
    rig.call("POST", "/subjects/a/versions", &plain).unwrap();
    assert_eq!(recall(&rig, "/subjects/a", &spaced), None);
    for target in ["/subjects/a", "/subjects/a/versions"] {
        for body in [&plain, &spaced] {
            let reply = rig.call("POST", target, body).unwrap();
            assert_eq!(recall(&rig, target, body), Some(reply));
        }
        assert_eq!(recall(&rig, target, &other), None);
    }
    assert_eq!(recall(&rig, "/subjects/a?normalize=true", &plain), None);
    assert_eq!(recall(&rig, "/subjects/b/versions", &plain), None);
}

#[test]
fn a_guid_is_the_md5_of_the_parts_in_confluents_order() {
    let content: Content = serde_json::from_value(json!({
        "schema": "S",
        "references": [{"name": "n", "subject": "s", "version": 2}],
        "metadata": {"sensitive": ["k"], "properties": {"k": "v"}, "tags": {"p": ["b", "a"]}},
        "ruleSet": {"domainRules": [{"type": "T", "name": "r", "disabled": true, "tags": null}]},
    }))
    .unwrap();
    // printf 'Sns\0\0\0\2\1pabkvk\1rT\1' | md5sum
    assert_eq!(
        content.guid().simple().to_string(),
        "7225e050eee47696f75a7e69d8e22cda"
    );
}
