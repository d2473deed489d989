use std::collections::BTreeSet;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::{InitProducerIdRequest, ProducerId, TransactionalId};

use crate::harness::{Broker, text};

fn idempotent() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

#[test]
fn no_id_is_given_twice_over_versions_shards_blocks_and_crashes() {
    let mut broker = Broker::start();
    assert_eq!(broker.versions::<InitProducerIdRequest>(), 0..=5);
    let mut ids = BTreeSet::new();
    for _ in 0..2 {
        for version in 0..=5 {
            let mut connection = broker.connect();
            for _ in 0..400 {
                let reply = connection.call_at(version, &idempotent()).unwrap();
                assert_eq!((reply.error_code, reply.producer_epoch), (0, 0));
                assert!(reply.producer_id.0 >= 0 && ids.insert(reply.producer_id.0));
            }
        }
        broker.kill();
        broker.restart();
    }
}

#[test]
fn a_producer_that_names_its_old_id_gets_a_new_one() {
    let broker = Broker::start();
    let old = broker.call(4, &idempotent()).producer_id;
    let new = broker.call(
        4,
        &idempotent().with_producer_id(old).with_producer_epoch(0),
    );
    assert_eq!((new.error_code, new.producer_epoch), (0, 0));
    assert_ne!(new.producer_id, old);
}

#[test]
fn half_named_producers_are_refused() {
    let broker = Broker::start();
    let transactional = |id| idempotent().with_transactional_id(Some(TransactionalId(text(id))));
    for (request, error) in [
        (idempotent().with_producer_id(ProducerId(3)), InvalidRequest),
        (transactional(""), InvalidRequest),
    ] {
        let reply = broker.call(4, &request);
        assert_eq!((reply.error_code, reply.producer_id.0), (error.code(), -1));
    }
}
