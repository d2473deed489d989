//! ACLs, which bind the API as they do Kafka's protocol.

use super::groups::commit_for;
use super::*;
use crate::acls::add;

/// Gives ann what each line says, such as `Read Topic t`.
pub(super) fn allow(broker: &Broker, lines: &[&str]) {
    let lines = Vec::from_iter(lines.iter().map(|line| format!("allow ann {line}")));
    add(&mut broker.connect(), &lines);
}

#[test]
fn each_operation_needs_its_own_acl_and_hidden_names_stay_hidden() {
    let broker = small().sasl().start();
    broker.add_user("ann");
    let ann = api(&broker).login("ann");
    for topic in ["t", "hidden"] {
        broker.create_topic(topic, 1, &[]);
    }
    for group in ["g", "hidden"] {
        commit_for(&broker, group, &[("t", 0, 0), ("hidden", 0, 0)]);
    }
    let names = |list: &str| column(&ann.get(&format!("/v1/{list}"))[list], "name");
    assert_eq!((names("topics"), names("groups")), (json!([]), json!([])));

    // No step's ACL implies that of a later one.
    let steps = [
        ("GET /v1/topics/t", "", "Describe Topic t"),
        ("GET /v1/groups/g", "", "Describe Group g"),
        ("GET /v1/topics/t/records", "", "Read Topic t"),
        (
            "POST /v1/topics/t/records",
            r#"{"value": ""}"#,
            "Write Topic t",
        ),
        (
            "PATCH /v1/topics/t/configs",
            r#"{"retention.ms": 1000}"#,
            "AlterConfigs Topic t",
        ),
        ("POST /v1/topics", r#"{"name": "new"}"#, "Create Topic new"),
        ("DELETE /v1/topics/t", "", "Delete Topic t"),
        ("GET /v1/health", "", "Describe Cluster kafka-cluster"),
    ];
    for (place, (request, body, acl)) in steps.iter().enumerate() {
        assert_eq!(api(&broker).call(request, body).0, 401, "{request}");
        for (later, body, _) in &steps[place..] {
            assert_eq!(ann.call(later, body).0, 403, "{later} before {acl}");
        }
        allow(&broker, &[acl]);
        let (status, reply) = ann.call(request, body);
        assert!(status < 300, "{request}: {reply}");
        if place == 1 {
            assert_eq!(column(&reply["offsets"], "topic"), json!(["t"]));
            assert_eq!(ann.get("/v1/topics/t")["configs"], Value::Null);
            assert_eq!(
                (names("topics"), names("groups")),
                (json!(["t"]), json!(["g"]))
            );
            assert_eq!(ann.get("/v1/topics?limit=1")["next"], Value::Null);
        }
    }
    for (request, body, _) in steps.iter().filter(|step| step.0.matches('/').count() > 2) {
        let [hidden, missing] = ["hidden", "missing"].map(|name| {
            let mut parts = Vec::from_iter(request.split('/'));
            parts[3] = name;
            ann.call(&parts.join("/"), body)
        });
        assert_eq!((hidden.0, &hidden), (403, &missing), "{request}");
    }
}
