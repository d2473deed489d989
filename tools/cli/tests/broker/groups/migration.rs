//! A live group of librdkafka consumers changes its protocol, and changes it back.

use super::consumer_protocol::{describe, modern};
use super::consumers::{consumer, expect, produce, revoked, until_balanced};
use super::{requests, start};

/// How many partitions the classic consumer gives up to the first of the new protocol.
fn there_and_back(strategy: &str) -> usize {
    let mut broker = start();
    let old = consumer(&broker, &[("partition.assignment.strategy", strategy)]);
    until_balanced(&[&old]);
    let new = modern(&broker, &[]);
    until_balanced(&[&old, &new]);
    let count = revoked(&old);
    broker.kill();
    broker.restart();
    requests::find(&broker, "g");
    let members = describe(&broker, 1, "g").members;
    let mut types = Vec::from_iter(members.iter().map(|member| member.member_type));
    types.sort();
    assert_eq!(types, [0, 1]);

    let (second, third) = (modern(&broker, &[]), modern(&broker, &[]));
    until_balanced(&[&old, &new, &second, &third]);
    drop((new, second, third));
    until_balanced(&[&old]);
    assert_eq!(*requests::describe(&broker, "g").protocol_data, *strategy);
    produce(&broker, 0..40);
    expect(&old, 0..40);
    count
}

#[test]
fn an_eager_consumer_lives_through_both_changes() {
    assert!(there_and_back("range") >= 4);
}

#[test]
fn a_cooperative_consumer_gives_up_only_what_moves() {
    assert_eq!(there_and_back("cooperative-sticky"), 2);
}
