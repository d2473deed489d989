//! What a client may send before it has logged in.

use std::io::Read;
use std::net::TcpStream;

use kafka_protocol::ResponseError::{
    IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use millrace_broker::api::APIS;

use super::*;
use crate::harness::PATIENCE;
use crate::harness::records::{assert_closed, batch};

fn framed(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32).to_be_bytes(), content].concat()
}

#[test]
fn every_other_api_closes_the_connection_before_and_during_a_login() {
    let broker = launch().start();
    let open = [ApiKey::ApiVersions, ApiKey::SaslHandshake].map(|key| key as i16);
    for api in APIS.iter().filter(|api| !open.contains(&api.key)) {
        let mut connection = stranger(&broker);
        let header = [api.key, *api.versions.end(), 0, 1, -1].map(i16::to_be_bytes);
        (connection.write_bytes(&framed(header.as_flattened()))).unwrap();
        assert_closed(&mut connection);
        let reason = format!(
            ": {:?} came out of turn",
            ApiKey::try_from(api.key).unwrap()
        );
        until_logged(&broker, &[&reason, "\"User:ANONYMOUS\""]);
    }
    let topic = broker.topic("orders", 1, &[]);
    let mut connection = stranger(&broker);
    let challenge = begin(&mut connection, "SCRAM-SHA-256", "n,,n=admin,r=nonce");
    assert_eq!(challenge.error_code, 0);
    (connection.send(9, &topic.produce(&[(0, &batch("early"))]))).unwrap();
    assert_closed(&mut connection);
    assert_eq!(topic.append(&mut broker.connect(), 0, &batch("a")), Ok(0));
}

#[test]
fn a_step_out_of_turn_is_refused() {
    let broker = (launch().set("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512")).start();
    for mechanism in ["PLAIN", "GSSAPI", "scram-sha-256", "a\nb"] {
        let mut connection = stranger(&broker);
        let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
        let reply = connection.call(&request).unwrap();
        assert_eq!(reply.error_code, UnsupportedSaslMechanism.code());
        assert_eq!(
            reply.mechanisms,
            ["SCRAM-SHA-256", "SCRAM-SHA-512"].map(text)
        );
        assert_closed(&mut connection);
        until_logged(&broker, &[&format!("{mechanism:?} is not enabled")]);
    }

    let mut twice = stranger(&broker);
    handshake(&mut twice, "SCRAM-SHA-256").unwrap();
    assert_eq!(
        handshake(&mut twice, "SCRAM-SHA-256"),
        Err(IllegalSaslState)
    );
    assert_closed(&mut twice);

    let (mut late, greeting) = (stranger(&broker), ApiVersionsRequest::default());
    handshake(&mut late, "SCRAM-SHA-256").unwrap();
    let reply = late.call_at(0, &greeting).unwrap();
    assert_eq!(reply.error_code, IllegalSaslState.code());
    assert_closed(&mut late);

    let mut chatty = stranger(&broker);
    let answered = (0..10).take_while(|_| chatty.call_at(0, &greeting).is_ok());
    assert_eq!(answered.count(), 2);
}

#[test]
fn a_login_that_is_not_wanted_is_refused_and_the_connection_goes_on() {
    for broker in [Broker::start(), launch().start()] {
        let mut connection = broker.connect();
        assert_eq!(handshake(&mut connection, "PLAIN"), Err(IllegalSaslState));
        let reply = connection.call(&message(&superuser_message())).unwrap();
        assert_eq!(reply.error_code, IllegalSaslState.code());
        assert_served(&mut connection);
    }
}

#[test]
fn a_malformed_message_fails_the_login() {
    let broker = launch_trusting(&Issuer::new()).start();
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] {
        for content in ["", "\0\0", "n,,", "ann\0admin\0admin-secret"] {
            let mut connection = stranger(&broker);
            let reply = begin(&mut connection, mechanism, content);
            assert_eq!(reply.error_code, SaslAuthenticationFailed.code());
            assert_closed(&mut connection);
        }
    }
}

#[test]
fn after_the_first_version_of_the_handshake_messages_are_bare() {
    let broker = launch().start();
    let send = |content: &str| {
        let mut connection = stranger(&broker);
        let request = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
        assert_eq!(connection.call_at(0, &request).unwrap().error_code, 0);
        connection.write_bytes(&framed(content.as_bytes())).unwrap();
        connection
    };
    let mut connection = send(&superuser_message());
    assert!(connection.read_frame().unwrap().is_empty());
    assert_served(&mut connection);
    assert_closed(&mut send("\0admin\0guess"));
}

#[test]
fn frames_are_small_until_the_login_has_passed() {
    let broker = launch().start();
    let mut connection = stranger(&broker);
    connection.write_bytes(&8193_u32.to_be_bytes()).unwrap();
    assert_closed(&mut connection);
    until_logged(&broker, &["sasl.server.max.receive.size is 8192"]);
    let (topic, large) = (broker.topic("orders", 1, &[]), batch([7; 100_000]));
    assert_eq!(topic.append(&mut broker.connect(), 0, &large), Ok(0));
}

#[test]
fn a_login_has_a_deadline() {
    let broker = (launch().set("connection.authentication.timeout.ms", "100")).start();
    let mut silent = TcpStream::connect(&broker.address).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut member = eventually("a quick login", || {
        broker.connect_with(broker.security()).ok()
    });
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    let mut halfway = eventually("a quick handshake", || {
        let mut connection = broker.connect_with(&broker.security().anonymous()).ok()?;
        let request = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
        connection.call(&request).ok().map(|_| connection)
    });
    assert_closed(&mut halfway);
    until_logged(&broker, &["refused a login", "authentication.timeout.ms"]);
    assert_served(&mut member);
}
