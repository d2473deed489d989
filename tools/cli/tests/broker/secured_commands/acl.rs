//! `millrace acl`.

use serde_json::json;

use super::{Secured, assert_misused, rows};
use crate::harness::Broker;

const MISSING: &[&str] = &["millrace acl create"];

#[test]
fn an_acl_allows_and_denies_until_it_is_deleted() {
    let site = Secured::start();
    site.broker.add_user("ann");
    site.run("topic create shop-orders", "").text();
    let produce = || site.run_as("ann", "topic produce shop-orders", "one\n");
    let consume = || site.run_as("ann", "topic consume shop-orders", "");
    produce().assert_fails(MISSING);

    let line = "acl create --user ann --topic shop- --prefixed --operation read,write";
    site.run(line, "").text();
    produce().text();
    assert_eq!(consume().text(), "one\n");

    let line = "acl create --user * --topic * --operation read --deny --host 127.0.0.0/8";
    site.run(line, "").text();
    consume().assert_fails(MISSING);
    assert_eq!(
        site.run("acl delete --yes --deny --format json", "").json(),
        json!({ "deleted": [{
            "principal": "User:*", "permission": "deny", "operation": "read",
            "resource": "topic", "pattern": "literal", "name": "*", "host": "127.0.0.0/8",
        }] })
    );
    assert_eq!(consume().text(), "one\n");

    site.run("acl delete --yes --user ann --operation write", "")
        .text();
    produce().assert_fails(MISSING);
    site.run_as("ann", "acl list", "").assert_fails(MISSING);
}

#[test]
fn flags_pick_the_acls_that_are_listed() {
    let site = Secured::start();
    for flags in [
        "--user a --topic logs --group logs --operation read",
        "--user User:b --topic lo --prefixed --operation all --host ::1",
        "--user * --topic * --operation write --deny --host 10.0.0.0/8",
        "--user c\x1b[2J --cluster --transactional-id t --operation describe",
    ] {
        site.run(&format!("acl create {flags}"), "").text();
    }
    let all = [
        "User:* deny write topic literal * 10.0.0.0/8",
        "User:a allow read topic literal logs *",
        "User:a allow read group literal logs *",
        "User:b allow all topic prefixed lo 0:0:0:0:0:0:0:1",
        r#""User:c\u{1b}[2J" allow describe cluster literal kafka-cluster *"#,
        r#""User:c\u{1b}[2J" allow describe transactional-id literal t *"#,
    ];
    for (line, places) in [
        ("list", &[0, 1, 2, 3, 4, 5][..]),
        ("list --user a --user b", &[1, 2, 3]),
        ("list --topic logs", &[1]),
        ("list --topic lo", &[]),
        ("list --prefixed", &[3]),
        ("list --host ::1", &[3]),
        ("list --cluster --allow", &[4]),
        ("list --topic logs --covering", &[0, 1, 3]),
        ("list --user a --topic logs --covering", &[0, 1]),
        ("list --topic logs --operation describe --covering", &[1, 3]),
        ("list --topic logs --host 10.1.2.3 --covering", &[0, 1]),
        ("list --topic logs --host 11.1.2.3 --covering", &[1]),
    ] {
        let listed = rows(&site.run(&format!("acl {line}"), "").text());
        assert_eq!(
            listed,
            Vec::from_iter(places.iter().map(|&at| all[at])),
            "{line}"
        );
    }
    (site.run("acl delete --all", "")).assert_fails(&["6 ACLs", "--yes"]);
    site.run("acl delete --all --yes", "").text();
    assert_eq!(site.run("acl list --format json", "").json(), json!([]));
}

#[test]
fn an_acl_that_could_never_apply_is_refused() {
    let site = Secured::start();
    for (line, words) in [
        ("create --topic t --operation read", "--user"),
        ("create --user a --operation read", "--topic"),
        ("create --user a --topic t", "--operation"),
        (
            "create --user a --topic t --group g --operation write",
            "a group has no operation write",
        ),
        ("create --user a --topic t* --operation read", "--prefixed"),
        (
            "create --user a --topic t --operation read --host localhost",
            "IP address",
        ),
        (
            "create --user a --topic t --operation read --host 10.0.0.0/33",
            "IP address",
        ),
        ("delete", "--all"),
        ("delete --all --user a", "--all alone"),
        ("delete --user a", "no ACL fits"),
    ] {
        site.run(&format!("acl {line}"), "").assert_fails(&[words]);
    }
    assert_misused(site.run("acl list --operation eat", ""), "describe-configs");
    assert_eq!(site.run("acl list --format json", "").json(), json!([]));
    (Broker::start().run("acl list", b"")).assert_fails(&["start the broker with --sasl"]);
}
