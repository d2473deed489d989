//! DescribeUserScramCredentials and AlterUserScramCredentials, and where users are kept.

use kafka_protocol::ResponseError::{
    DuplicateResource, PolicyViolation, ResourceNotFound, UnacceptableCredential,
    UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use millrace_client::Scram::{Sha256, Sha512};

use super::*;
use crate::cluster::Cluster;

fn upsertion(user: &str) -> ScramCredentialUpsertion {
    ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(1)
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(vec![1; 32].into())
}

fn upsert(broker: &Broker, all: Vec<ScramCredentialUpsertion>) -> Vec<Result<(), ResponseError>> {
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(all);
    let results = broker.call(0, &request).results.into_iter();
    results.map(|one| checked(one.error_code, ())).collect()
}

/// Whether PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512 take it.
fn passes(broker: &Broker, user: &str, password: &str) -> [bool; 3] {
    by_password(user, password).map(|sasl| log_in(broker, sasl).is_ok())
}

#[test]
fn a_password_holds_for_its_mechanism_and_plain_until_it_is_changed_or_removed() {
    let broker = launch().flag("shards", "1").start();
    let mut client = broker.client();
    client.set_password("ann", "one", Sha512, 8192).unwrap();
    assert_eq!(passes(&broker, "ann", "one"), [true, false, true]);
    let users = client.users().unwrap().into_iter();
    let users = Vec::from_iter(users.map(|user| (user.name, user.credentials)));
    let superuser = (SUPERUSER.to_owned(), vec![(Sha256, 4096), (Sha512, 4096)]);
    assert_eq!(users, [superuser, ("ann".to_owned(), vec![(Sha512, 8192)])]);
    client.set_password("ann", "two", Sha512, 4096).unwrap();
    assert_eq!(passes(&broker, "ann", "one"), [false; 3]);
    assert_eq!(passes(&broker, "ann", "two"), [true, false, true]);
    let missing = client.delete_password("ann", Sha256).unwrap_err();
    assert_eq!(missing.code(), Some(ResourceNotFound));
    client.delete_password("ann", Sha512).unwrap();
    assert_eq!(passes(&broker, "ann", "two"), [false; 3]);
    assert_eq!(
        client.user("ann").unwrap_err().code(),
        Some(ResourceNotFound)
    );
}

#[test]
fn a_bad_entry_is_refused_and_the_others_count() {
    let broker = launch().start();
    let ann = || upsertion("ann");
    for (bad, error) in [
        (upsertion(""), UnacceptableCredential),
        (upsertion("a\nb"), UnacceptableCredential),
        (upsertion(&"a".repeat(256)), UnacceptableCredential),
        (upsertion(SUPERUSER), PolicyViolation),
        (ann().with_mechanism(0), UnsupportedSaslMechanism),
        (ann().with_mechanism(2), UnacceptableCredential),
        (ann().with_iterations(-1), UnacceptableCredential),
        (ann().with_iterations(4095), UnacceptableCredential),
        (ann().with_iterations(16_385), UnacceptableCredential),
        (ann().with_salt(Bytes::new()), UnacceptableCredential),
        (ann().with_salt(vec![1; 129].into()), UnacceptableCredential),
    ] {
        let outcomes = upsert(&broker, vec![bad, upsertion("bob")]);
        assert_eq!(outcomes, [Err(error), Ok(())]);
    }
    assert_eq!(
        upsert(&broker, vec![ann(), ann()]),
        [Err(DuplicateResource)]
    );
    let names = ["bob", "ann", SUPERUSER, SUPERUSER];
    let names = names.map(|name| UserName::default().with_name(text(name)));
    let request = DescribeUserScramCredentialsRequest::default().with_users(Some(names.into()));
    let results = broker.call(0, &request).results.into_iter();
    assert_eq!(
        Vec::from_iter(results.map(|one| checked(one.error_code, one.user))),
        [
            Ok(text("bob")),
            Err(ResourceNotFound),
            Err(DuplicateResource)
        ]
    );
}

#[test]
fn requests_and_users_have_limits_and_all_survive_a_crash() {
    let mut broker = launch().start();
    let many = |first: usize, count| {
        Vec::from_iter((first..first + count).map(|index| upsertion(&format!("u{index}"))))
    };
    assert_eq!(upsert(&broker, many(0, 1001)), [Err(PolicyViolation); 1001]);
    broker.add_user("ann");
    let outcomes = (0..10).flat_map(|step| upsert(&broker, many(step * 1000, 1000)));
    let refusals = Vec::from_iter(outcomes.filter_map(Result::err));
    assert_eq!(refusals, [PolicyViolation]);
    assert_eq!(upsert(&broker, many(0, 1)), [Ok(())]);
    let decoy = salting(&broker, "nobody");
    broker.kill();
    broker.restart();
    assert_eq!(broker.client().users().unwrap().len(), 10_001);
    assert_eq!(passes(&broker, "ann", "ann-secret"), [true; 3]);
    assert_eq!(salting(&broker, "nobody"), decoy);
}

#[test]
fn every_node_of_a_cluster_knows_a_user_and_one_that_was_down_learns_of_a_change() {
    let mut cluster = Cluster::plan(&[("connection.failed.authentication.delay.ms", "0")]);
    for id in 1..=3 {
        cluster.spawn(id, cluster.launch(id).sasl());
    }
    for id in 1..=3 {
        cluster[id].process.wait_until_ready();
    }
    cluster[1].add_user("ann");
    for node in cluster.running() {
        let knows = || passes(node, "ann", "ann-secret") == [true; 3];
        eventually("the user to arrive", || knows().then_some(()));
        for user in [SUPERUSER, "ann", "nobody"] {
            assert_eq!(salting(node, user), salting(&cluster[1], user));
        }
    }
    cluster.stop(3);
    (cluster[2].client().set_password("ann", "new", Sha256, 4096)).unwrap();
    cluster.respawn(3);
    cluster[3].process.wait_until_ready();
    assert_eq!(passes(&cluster[3], "ann", "new"), [true, true, false]);
    assert_eq!(
        passes(&cluster[3], "ann", "ann-secret"),
        [true, false, true]
    );
}
