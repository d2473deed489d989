//! Sessions that end, and logging in again on one connection.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use kafka_protocol::ResponseError::{IllegalSaslState, SaslAuthenticationFailed};
use millrace_client::Edge;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::*;
use crate::harness::PATIENCE;
use crate::harness::records::{assert_closed, batch, outcomes};

const LIFETIME: &str = "connections.max.reauth.ms";

/// It does not log in again by itself. Also gives its session's lifetime.
#[track_caller]
fn session(broker: &Broker, mechanism: &str, first: &str) -> (Connection, Duration) {
    let mut connection = stranger(broker);
    let reply = begin(&mut connection, mechanism, first);
    assert_eq!((reply.error_code, &reply.auth_bytes[..]), (0, &[][..]));
    let lifetime = Duration::from_millis(reply.session_lifetime_ms as u64);
    (connection, lifetime)
}

fn token_message(issuer: &Issuer, seconds: i64) -> String {
    let token = issuer.token(&claims("ann", seconds));
    format!("n,,\x01auth=Bearer {token}\x01\x01")
}

#[test]
fn a_second_login_follows_the_requests_before_it_and_a_third_must_wait() {
    let broker = launch().set(LIFETIME, "600000").start();
    let topic = broker.topic("orders", 1, &[]);
    let (mut connection, lifetime) = session(&broker, "PLAIN", &superuser_message());
    assert_eq!(lifetime, Duration::from_secs(600));
    let produce = topic.produce(&[(0, &batch("a"))]);
    let before = connection.send(9, &produce).unwrap();
    let request = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
    let greeting = connection.send(1, &request).unwrap();
    let login = connection.send(1, &message(&superuser_message())).unwrap();
    let after = connection.send(9, &produce).unwrap();
    assert_eq!(outcomes(&connection.receive(before).unwrap()), [Ok(0)]);
    assert_eq!(connection.receive(greeting).unwrap().error_code, 0);
    assert_eq!(
        connection.receive(login).unwrap().session_lifetime_ms,
        600_000
    );
    assert_eq!(outcomes(&connection.receive(after).unwrap()), [Ok(1)]);
    let refusal = eventually("a login to come too soon", || {
        let refusal = handshake(&mut connection, "PLAIN").err();
        if refusal.is_none() {
            connection.call(&message(&superuser_message())).unwrap();
        }
        refusal
    });
    assert_eq!(refusal, IllegalSaslState);
    assert_served(&mut connection);
}

#[test]
fn a_second_login_must_be_by_the_same_user_and_mechanism_with_a_password_that_still_holds() {
    let broker = launch().set(LIFETIME, "600000").start();
    broker.add_user("ann");
    let ann = "\0ann\0ann-secret";
    let sessions = [(); 3].map(|()| session(&broker, "PLAIN", ann).0);
    for scram in millrace_client::Scram::ALL {
        broker.client().delete_password("ann", scram).unwrap();
    }
    let attempts = [
        (
            "PLAIN",
            &*superuser_message(),
            "it changed to \"User:admin\"",
        ),
        ("SCRAM-SHA-256", "n,,n=ann,r=1", "it changed from PLAIN"),
        ("PLAIN", ann, "no such user"),
    ];
    for (mut connection, (mechanism, first, reason)) in sessions.into_iter().zip(attempts) {
        assert_served(&mut connection);
        let reply = begin(&mut connection, mechanism, first);
        assert_eq!(reply.error_code, SaslAuthenticationFailed.code());
        assert_closed(&mut connection);
        until_logged(&broker, &["\"User:ann\"", reason]);
    }
}

#[test]
fn a_request_after_the_lifetime_closes_the_connection() {
    let broker = launch().set(LIFETIME, "50").start();
    let (mut connection, lifetime) = session(&broker, "PLAIN", &superuser_message());
    thread::sleep(lifetime);
    connection.send(12, &metadata()).unwrap();
    assert_closed(&mut connection);
    until_logged(&broker, &["\"User:admin\"", "expired when Metadata came"]);
}

#[test]
fn a_request_that_waits_behind_another_past_the_lifetime_is_not_served() {
    let broker = launch().set(LIFETIME, "1000").start();
    let topic = broker.topic("orders", 1, &[]);
    let (mut connection, _) = session(&broker, "PLAIN", &superuser_message());
    let fetch = topic.fetch(&[(0, 0)]).with_min_bytes(1);
    let [first, second] = [1100, 0].map(|ms| {
        connection
            .send(12, &fetch.clone().with_max_wait_ms(ms))
            .unwrap()
    });
    _ = connection.receive(first);
    assert!(connection.receive(second).is_err());
    until_logged(&broker, &["expired when Fetch came"]);
}

#[test]
fn a_second_login_may_be_no_larger_than_the_first() {
    let broker = launch().set(LIFETIME, "600000").start();
    let (mut connection, _) = session(&broker, "PLAIN", &superuser_message());
    let reply = begin(&mut connection, "PLAIN", &"x".repeat(8193));
    assert_eq!(reply.error_code, SaslAuthenticationFailed.code());
    until_logged(&broker, &["over sasl.server.max.receive.size"]);
}

#[test]
fn a_session_ends_with_its_token_unless_a_new_one_comes() {
    let issuer = Issuer::new();
    let broker = launch_trusting(&issuer).start();
    let brief = token_message(&issuer, 1);
    let [(mut lapsed, first), (mut renewed, second)] =
        [(); 2].map(|()| session(&broker, "OAUTHBEARER", &brief));
    assert!(first <= Duration::from_secs(1));
    thread::sleep(first.max(second));
    lapsed.send(12, &metadata()).unwrap();
    assert_closed(&mut lapsed);
    let reply = begin(&mut renewed, "OAUTHBEARER", &token_message(&issuer, 600));
    assert!((500_000..=600_000).contains(&reply.session_lifetime_ms));
    assert_served(&mut renewed);
    let (_, shortest) = session(&broker, "OAUTHBEARER", &token_message(&issuer, -5));
    assert_eq!(shortest, Duration::from_secs(1));
    let (_, longest) = session(&broker, "OAUTHBEARER", &token_message(&issuer, 1 << 50));
    assert_eq!(longest, Duration::from_secs(24 * 24 * 3600));
}

#[test]
fn librdkafka_logs_in_again_while_it_produces() {
    let launch = launch().flag("log-level", "debug");
    let mut broker = launch.set(LIFETIME, "500").start();
    let producer: BaseProducer = broker.rdkafka(&[
        ("security.protocol", "sasl_plaintext"),
        ("sasl.mechanism", "PLAIN"),
        ("linger.ms", "0"),
        ("sasl.username", SUPERUSER),
        ("sasl.password", SUPERUSER_PASSWORD),
    ]);
    let mut count = 0;
    let mut produce = || {
        count += 1;
        (producer.send(BaseRecord::<(), _>::to("orders").payload("a"))).unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    eventually("two logins on one connection", || {
        produce();
        let log = broker.process.log();
        let mut peers = BTreeSet::new();
        let logins = log.lines().filter(|line| line.contains("logged in"));
        let mut logins = logins.filter_map(|line| line.split_once(" peer="));
        logins.any(|(_, peer)| !peers.insert(peer)).then_some(())
    });
    produce();
    broker.stop();
    broker.restart_with(&["--set", "connections.max.reauth.ms=0"]);
    let ends = broker.client().offsets("orders", Edge::End).unwrap();
    assert!(ends[&0].0 >= count);
}
