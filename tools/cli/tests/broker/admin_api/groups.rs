use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::*;
use crate::groups::requests::{Member, commit};
use crate::harness::eventually;

/// Makes a group that has these offsets and no members.
pub(super) fn commit_for(coordinator: &Broker, group: &str, offsets: &[(&str, i32, i64)]) {
    let request = Member::outside(coordinator, group).commit(offsets);
    assert!(commit(coordinator, 7, &request).iter().all(Option::is_none));
}

#[test]
fn a_group_of_either_protocol_shows_its_members_and_its_lag() {
    let broker = small().start();
    let api = api(&broker);
    assert_eq!(
        api.get("/v1/groups"),
        json!({ "groups": [], "next": null, "complete": true })
    );
    api.refuses("GET /v1/groups/g", "", (404, "no group"));
    broker.create_topic("t", 2, &[]);
    for _ in 0..3 {
        api.send(
            "POST /v1/topics/t/records",
            json!({ "partition": 0, "value": "v" }),
        );
    }
    for protocol in ["classic", "consumer"] {
        commit_for(&broker, protocol, &[("t", 0, 1)]);
        let consumer: BaseConsumer = broker.rdkafka(&[
            ("group.id", protocol),
            ("group.protocol", protocol),
            ("client.id", "reader"),
            ("enable.auto.commit", "false"),
        ]);
        consumer.subscribe(&["t"]).unwrap();
        let group = eventually("an assignment", || {
            consumer.poll(Duration::from_millis(10));
            let group = api.get(&format!("/v1/groups/{protocol}"));
            group["offsets"][1]["member"].is_string().then_some(group)
        });
        let member = &group["members"][0];
        assert_eq!(json!([group["type"], group["lag"]]), json!([protocol, 2]));
        assert_eq!(
            json!([member["client_id"], member["host"]]),
            json!(["reader", "127.0.0.1"])
        );
        assert_eq!(
            member["assignment"],
            json!([{ "topic": "t", "partitions": [0, 1] }])
        );
        assert_eq!(
            column(&group["offsets"], "committed_offset"),
            json!([1, null])
        );
        assert_eq!(column(&group["offsets"], "lag"), json!([2, null]));
    }
    commit_for(&broker, "a/b ?%é", &[("t", 0, 9)]);
    assert_eq!(api.get("/v1/groups/a%2Fb%20%3F%25%C3%A9")["lag"], 0);
    api.refuses("GET /v1/groups/g", "", (404, "no group"));
    let page = api.get("/v1/groups?limit=2");
    assert_eq!(
        column(&page["groups"], "name"),
        json!(["a/b ?%é", "classic"])
    );
    assert_eq!(page["next"], "classic");
    let page = api.get("/v1/groups?limit=2&after=classic");
    assert_eq!(
        json!([column(&page["groups"], "name"), page["next"]]),
        json!([["consumer"], null])
    );
}
