//! That the comparison can fail, in each of its parts. A whole run also checks that on real brokers.

use bytes::Bytes;
use serde_json::{Value, json};

use super::accepted::{Accepted, Occasion};
use super::compare::{ABSENT, differences};
use super::pair::Ledger;
use super::schema::Api;
use super::script::{Line, Script, Step};
use super::symbols::{Facts, Symbols, now_ms};
use super::{case_files, codec, read, report};

const PAGE: &str = "Offsets are\nsometimes odd.";
const RULES: &str =
    "[{page: 'Offsets are sometimes odd', at: ['A Topics[*].Offset'], kafka: null}]";

/// Each difference as its path and both values.
fn found(api: &str, kafka: Value, millrace: Value) -> Value {
    let all = differences(api, &kafka, &millrace).into_iter();
    all.map(|one| json!([one.path, one.kafka, one.millrace]))
        .collect()
}

fn topics(topics: &[(&str, Value)]) -> Value {
    let topics = topics
        .iter()
        .map(|(name, offset)| json!({"Name": name, "Offset": offset}));
    json!({"Topics": Value::from_iter(topics)})
}

#[test]
fn a_value_an_element_an_order_and_an_outcome_can_each_differ() {
    let (a, b) = (("a", json!(1)), ("b", json!(2)));
    let both = topics(&[a.clone(), b.clone()]);
    assert_eq!(found("Fetch", both.clone(), both.clone()), json!([]));
    assert_eq!(
        found(
            "Fetch",
            both.clone(),
            topics(&[a.clone(), ("b", Value::Null)])
        ),
        json!([["Topics[b].Offset", 2, null]])
    );
    assert_eq!(
        found("Fetch", both.clone(), topics(&[a.clone(), a.clone()])),
        json!([
            ["Topics[b]", both["Topics"][1], ABSENT],
            ["Topics[a']", ABSENT, both["Topics"][0]]
        ])
    );
    let swapped = topics(&[b, a]);
    assert_eq!(
        found("Fetch", both.clone(), swapped.clone()),
        json!([["Topics(order)", ["a", "b"], ["b", "a"]]])
    );
    assert_eq!(found("Metadata", both.clone(), swapped), json!([]));
    assert_eq!(
        found("Fetch", json!("closed"), both.clone()),
        json!([["(outcome)", "closed", both]])
    );
}

#[test]
fn partitions_are_compared_however_they_are_grouped() {
    let entry = |partitions: Value| json!({"Name": "a", "Partitions": partitions});
    let partition = |index: i32, offset: i32| json!({"Index": index, "Offset": offset});
    let kafka = json!({"Topics": [entry(json!([partition(0, 5), partition(1, 5)]))]});
    let millrace =
        json!({"Topics": [entry(json!([partition(0, 5)])), entry(json!([partition(1, 6)]))]});
    assert_eq!(
        found("Fetch", kafka, millrace),
        json!([
            ["Topics(repeated)", "", "a"],
            ["Topics[a].Partitions[1].Offset", 5, 6]
        ])
    );
}

#[test]
fn ids_must_keep_their_shape_and_change_at_the_same_places() {
    let member = |n| format!("m-{n:08}-0000-0000-0000-000000000000");
    let facts = Facts {
        port: 9,
        first_epoch: 1,
    };
    let mut symbols = Symbols::new(facts, 0, now_ms());
    let mut see = |field: &str, value: Value| {
        symbols.abstracted("JoinGroup", &json!({}), json!({field: value}))[field].clone()
    };
    let ids = [member(7), member(3), member(7), "m-7".to_owned()];
    assert_eq!(
        ids.map(|id| see("MemberId", id.into())),
        ["@m#1", "@m#2", "@m#1", "m-7"]
    );
    assert_eq!(
        [9, 10].map(|port| see("Port", port.into())),
        [json!("@port"), json!(10)]
    );
    assert_eq!(
        [now_ms(), 5].map(|ms| see("Timestamp", ms.into())),
        [json!("@now"), json!(5)]
    );
    assert_eq!(
        [-1, 1].map(|epoch| see("LeaderEpoch", epoch.into())),
        [-1, 0]
    );
    assert!(see("LeaderEpoch", 0.into()).is_string());

    let request = json!({"MemberId": "@m", "Leader": "@m#1", "CurrentLeaderEpoch": 0});
    let resolved = json!({"MemberId": member(3), "Leader": member(7), "CurrentLeaderEpoch": 1});
    assert_eq!(symbols.resolve("", &request).unwrap(), resolved);
    assert!(symbols.resolve("", &json!("@stranger")).is_err());
}

#[test]
fn a_reply_that_breaks_its_schema_is_refused() {
    let schema = r#"{"apiKey": 1, "fields": [{"name": "Text", "type": "string", "versions": "0+",
        "nullableVersions": "1+"}]}"#;
    let api = Api::parse("A", schema, schema).unwrap();
    let decode = |version, bytes| codec::decode(&api, version, Bytes::from_static(bytes)).ok();
    assert_eq!(decode(0, b"\0\x01a"), Some(json!({"Text": "a"})));
    assert_eq!(decode(1, b"\xff\xff"), Some(json!({"Text": null})));
    for broken in [&b"\xff\xff"[..], b"\0\x01ab", b"\0\x02a", b"\0"] {
        assert_eq!(decode(0, broken), None, "{broken:?}");
    }
    assert!(codec::encode(&api, 0, 1, "", &json!({"Txet": "a"})).is_err());
}

#[test]
fn an_accepted_difference_must_be_on_the_page_and_must_occur() {
    assert!(Accepted::parse(RULES, "Offsets are always even.").is_err());
    let mut accepted = Accepted::parse(RULES, PAGE).unwrap();
    let mut accepts = |api, kafka| {
        let found = differences(api, &topics(&[("a", kafka)]), &topics(&[("a", json!(1))]));
        let (case, request) = ("", &Value::Null);
        let is_accepted = accepted.accepts(&Occasion { case, api, request }, &found[0]);
        (is_accepted, accepted.unmet().len())
    };
    assert_eq!(accepts("B", Value::Null), (false, 1));
    assert_eq!(accepts("A", json!(2)), (false, 1));
    assert_eq!(accepts("A", Value::Null), (true, 0));
}

#[test]
fn a_version_that_got_no_reply_is_a_gap() {
    let used = |version| ("Fetch".to_owned(), version);
    let ledger = Ledger {
        compared: [used(4), used(5)].into(),
        answered: [used(4)].into(),
        ..Ledger::new(Accepted::parse("[]", "").unwrap(), false)
    };
    let gaps = report::gaps(&[("Fetch".to_owned(), 4..=6)].into(), &ledger);
    assert!(matches!(&gaps[..], [a, b] if a.contains("version 5") && b.contains("version 6")));
}

#[test]
fn a_printed_step_reads_back_the_same() {
    for line in [
        "m: Fetch/4 {At: [['a', 0, -1]]} &",
        "Fetch/4 {} until {A: null}",
        "m: reply",
    ] {
        let step = Step::parse(line).unwrap();
        assert_eq!(
            Step::parse(&Line(&step, Some(4)).to_string()).unwrap(),
            step
        );
    }
}

#[test]
fn the_cases_parse_and_the_manual_has_every_accepted_difference() {
    super::accepted().unwrap();
    for file in case_files().unwrap() {
        let script = Script::parse(&read(&file).unwrap());
        assert!(
            script.is_ok_and(|script| !script.cases.is_empty()),
            "{file:?}"
        );
    }
}
