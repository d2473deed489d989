//! The API against a log in memory, which can be compacted at any step.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_proto::Timestamp;
use serde_json::{Value, json};

use super::api::{Request, Rights};
use super::content::Content;
use super::state::State;

#[derive(Default)]
struct Rig {
    state: State,
    log: Vec<(Bytes, Option<Bytes>)>,
}

impl Rig {
    /// None for a refusal.
    fn call(&mut self, method: &str, target: &str, body: &Value) -> Option<Value> {
        let request = Request::new(method, target)
            .unwrap()
            .with_body(body.to_string().into());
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
        serde_json::from_slice(&decided.body).ok()
    }

    /// The last record of each key, and no tombstone, replayed from the start.
    fn compacted(&self) -> Self {
        let last = BTreeMap::from_iter(self.log.iter().enumerate().map(|(at, (key, _))| (key, at)));
        let mut new = Self::default();
        for (at, (key, value)) in self.log.iter().enumerate() {
            if last[key] == at && value.is_some() {
                new.state.replay(key, value.as_deref()).unwrap();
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
            state.bytes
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
    for seed in 0..10 {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), Rig::default());
        let mut guids = BTreeMap::new();
        for step in 0..200 {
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
