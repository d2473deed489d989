//! AlterClientQuotas and DescribeClientQuotas.

use kafka_protocol::ResponseError::{InvalidRequest, PolicyViolation, UnsupportedVersion};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;

use super::*;

fn filter(components: &[(&str, i8, Option<&str>)]) -> DescribeClientQuotasRequest {
    let components = components.iter().map(|&(kind, match_type, name)| {
        (ComponentData::default().with_entity_type(text(kind)))
            .with_match_type(match_type)
            .with_match(name.map(text))
    });
    DescribeClientQuotasRequest::default().with_components(components.collect())
}

#[test]
fn filters_pick_entities_by_name_default_or_type() {
    let broker = Broker::start();
    for entity in ["user=a", "user", "client-id=c,user=a", "client-id"] {
        set(&broker, entity, PRODUCE, Some(1.0));
    }
    set(&broker, "user=a", FETCH, Some(2.0));
    let (a, both) = ("user=a p:1 c:2", "user=a,client-id=c p:1");
    let found = |request| describe(&broker, &request).unwrap();
    assert_eq!(found(filter(&[])), ["client-id p:1", "user p:1", a, both]);
    assert_eq!(found(filter(&[("user", 0, Some("a"))])), [a, both]);
    assert_eq!(found(filter(&[("user", 1, None)])), ["user p:1"]);
    let users = filter(&[("user", 2, None)]);
    assert_eq!(found(users.clone().with_strict(true)), ["user p:1", a]);
    assert_eq!(
        found(filter(&[("user", 2, None), ("client-id", 2, None)])),
        [both]
    );
    assert!(found(filter(&[("ip", 2, None)])).is_empty());

    set(&broker, "user=a", PRODUCE, None);
    set(&broker, "user", PRODUCE, None);
    assert_eq!(found(users), ["user=a c:2", both]);

    for (components, error) in [
        (&[("", 2, None)][..], InvalidRequest),
        (&[("group", 2, None)], UnsupportedVersion),
        (&[("user", 0, None)], InvalidRequest),
        (&[("user", 1, Some("a"))], InvalidRequest),
        (&[("user", 3, None)], InvalidRequest),
        (&[("user", 1, None), ("user", 2, None)], InvalidRequest),
        (&[("user", 1, None), ("ip", 2, None)], InvalidRequest),
    ] {
        assert_eq!(
            describe(&broker, &filter(components)),
            Err(error),
            "{components:?}"
        );
    }
}

#[test]
fn a_bad_entry_changes_nothing() {
    let broker = Broker::start();
    let (good, long) = ((FETCH, Some(1.0)), format!("user={}", "u".repeat(513)));
    let entities = ["", "user=", "ip", "user=a,user=b", "group=g", &long];
    let rates = [0.0, -1.0, 1.5, 1e19, f64::NAN].map(|rate| (PRODUCE, Some(rate)));
    let rates = rates
        .into_iter()
        .chain([good, ("request_percentage", Some(1.0))]);
    let entries = entities.map(|entity| entry(entity, &[good])).into_iter();
    for entry in entries.chain(rates.map(|bad| entry("user", &[good, bad]))) {
        assert_eq!(
            alter(&broker, vec![entry.clone()]),
            [Err(InvalidRequest)],
            "{entry:?}"
        );
    }
    let twice = ["user=a,client-id", "client-id,user=a"].map(|entity| entry(entity, &[good]));
    assert_eq!(alter(&broker, twice.into()), [Err(InvalidRequest)]);
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry("user", &[good])]);
    let reply = broker.call(0, &request.with_validate_only(true));
    assert_eq!(reply.entries[0].error_code, 0);
    assert_eq!(describe(&broker, &filter(&[])), Ok(Vec::new()));
}

#[test]
fn past_the_limit_only_new_entities_are_refused() {
    let broker = Broker::start();
    let user = |n| entry(&format!("user={n}"), &[(FETCH, Some(1.0))]);
    let outcomes = alter(&broker, (0..=10_000).map(user).collect());
    assert_eq!(outcomes, [Err(PolicyViolation); 10_001]);
    assert_eq!(
        alter(&broker, (0..10_000).map(user).collect()),
        [Ok(()); 10_000]
    );
    assert_eq!(alter(&broker, vec![user(10_000)]), [Err(PolicyViolation)]);
    set(&broker, "user=0", PRODUCE, Some(5.0));
    set(&broker, "user=1", FETCH, None);
    assert_eq!(alter(&broker, vec![user(10_000)]), [Ok(())]);
}
