//! Every row of the API table, at every version, so that no API can be left open.

use kafka_protocol::messages::{ApiKey, MetadataRequest};
use millrace_broker::api::{APIS, Api};
use millrace_broker::security::acl::ResourceType;
use millrace_client::Connection;

use super::hidden::{commit, new_transactional_id};
use super::samples::{Replies, ask};
use super::{add, delete, filter, launch, remove, start};
use crate::harness::records::{Topic, batch};
use crate::harness::{Broker, assert_tables};

/// They show nothing but the cluster's addresses and versions, or are the login itself.
const OPEN: [ApiKey; 4] = [
    ApiKey::ApiVersions,
    ApiKey::DescribeCluster,
    ApiKey::SaslHandshake,
    ApiKey::SaslAuthenticate,
];

fn guarded() -> impl Iterator<Item = (ApiKey, &'static Api)> {
    let apis = APIS
        .iter()
        .map(|api| (ApiKey::try_from(api.key).unwrap(), api));
    apis.filter(|(key, _)| !OPEN.contains(key))
}

/// The topic `t` has a record. There is a topic, a group and a transactional id called `secret`.
fn world() -> (Broker, Connection, Connection, Topic) {
    let (broker, mut admin, alice) = start(launch());
    let topic = broker.topic("t", 1, &[]);
    topic.append(&mut admin, 0, &batch("kept")).unwrap();
    broker.topic("secret", 1, &[]);
    commit(&mut admin, "secret", "secret");
    new_transactional_id(&broker, "secret");
    (broker, admin, alice, topic)
}

/// Some replies have no code for a refusal, and leave out what the caller may not see.
fn is_refused(key: ApiKey, version: i16, reply: &str) -> bool {
    let has_code = |code: &i16| reply.contains(&format!("error_code: {code},"));
    match (key, version) {
        (ApiKey::ListGroups | ApiKey::ListTransactions, _) | (ApiKey::DescribeLogDirs, ..3) => {
            !reply.contains("secret")
        }
        _ => [29, 30, 31, 53].iter().any(has_code),
    }
}

#[track_caller]
fn assert_refused(key: ApiKey, replies: Replies, is_wanted: bool) {
    assert!(!replies.is_empty());
    for (version, reply) in replies {
        let found = is_refused(key, version, &reply);
        assert_eq!(found, is_wanted, "{key:?} v{version}: {reply}");
        assert!(!(found && reply.contains("secret")), "{reply}");
    }
}

#[test]
fn a_user_with_no_acls_is_refused_by_every_api_and_changes_nothing() {
    let (broker, mut admin, mut alice, topic) = world();
    let state = |admin: &mut Connection| {
        let topics = admin.call(&MetadataRequest::default().with_topics(None));
        let others = [
            ApiKey::ListGroups,
            ApiKey::ListTransactions,
            ApiKey::DescribeUserScramCredentials,
        ];
        let others = others.map(|key| ask(admin, key, &topic));
        (topics.unwrap(), others, topic.read(admin, 0).len())
    };
    let before = state(&mut admin);
    for (key, _) in guarded() {
        assert_refused(key, ask(&mut alice, key, &topic), true);
    }
    assert_eq!(state(&mut admin), before);
    assert_eq!(delete(&mut admin, vec![filter(None)]), [Ok(0)]);
    let line = r#"refused a request: Produce needs Write on Topic "t", and no ACL allows it principal="User:alice" peer=127.0.0.1:"#;
    assert!(broker.process.log().contains(line));
}

#[test]
fn each_api_is_served_with_what_its_row_needs_and_refused_with_all_else() {
    let (_broker, mut admin, mut alice, topic) = world();
    for (key, api) in guarded() {
        let needs = |verb: &str| {
            Vec::from_iter(api.needs.iter().map(|(operation, kind)| match kind {
                ResourceType::Cluster => {
                    format!("{verb} alice {operation:?} Cluster kafka-cluster")
                }
                _ => format!("{verb} alice {operation:?} {kind:?} *"),
            }))
        };
        let all = [
            "Topic *",
            "Group *",
            "TransactionalId *",
            "Cluster kafka-cluster",
        ];
        let all = all.map(|resource| format!("allow alice All {resource}"));
        for (acls, is_refused) in [
            ([needs("deny"), all.into()].concat(), true),
            (needs("allow"), false),
        ] {
            remove(&mut admin, None);
            add(&mut admin, &acls);
            assert_refused(key, ask(&mut alice, key, &topic), is_refused);
        }
    }
}

#[test]
fn the_manual_has_what_each_api_needs() {
    let mut apis = Vec::from_iter(guarded());
    apis.sort_by_key(|(_, api)| api.key);
    let rows = apis.iter().map(|(key, api)| {
        let needs = api
            .needs
            .iter()
            .map(|(operation, kind)| format!("{operation:?} on {kind:?}"));
        format!("| {key:?} | {} |", Vec::from_iter(needs).join(", "))
    });
    assert_tables("acls.md", &[("| API | What it asks |", rows.collect())]);
}
