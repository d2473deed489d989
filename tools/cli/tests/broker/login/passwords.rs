//! PLAIN and SCRAM.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use millrace_client::{Connection, Scram};
use millrace_pki::Authority;

use super::*;
use crate::harness::records::assert_closed;
use crate::harness::secured::password_of;

#[test]
fn each_mechanism_takes_the_right_password_and_tells_no_wrong_one_from_a_wrong_name() {
    let broker = launch().tls(&Authority::new("ca")).start();
    let odd = "zoë, o=brien";
    broker.add_user(odd);
    for (user, password) in [(SUPERUSER, SUPERUSER_PASSWORD), (odd, &password_of(odd))] {
        for sasl in by_password(user, password) {
            assert_eq!(log_in(&broker, sasl), Ok(()), "{user}");
        }
        let unknown = by_password("nobody", password);
        for (wrong, unknown) in by_password(user, "guess").into_iter().zip(unknown) {
            let (name, told) = (wrong.mechanism(), log_in(&broker, wrong).unwrap_err());
            assert_eq!(log_in(&broker, unknown), Err(told));
            let principal = format!("\"User:{user}\"");
            until_logged(&broker, &[name, &principal, "the password is wrong"]);
            until_logged(&broker, &[name, "\"User:nobody\"", "no such user"]);
        }
    }
}

#[test]
fn an_unknown_name_has_a_lasting_salt_of_its_own_that_the_cluster_id_does_not_give() {
    let mut broker = launch().start();
    let from_the_id = [SUPERUSER, "nobody"].map(|user| salting(&broker, user));
    (broker
        .client()
        .set_password("ann", "a", Scram::Sha256, 5000))
    .unwrap();
    let names = Vec::from_iter((0..40).map(|index| format!("user{index}")));
    let shown = |broker: &Broker| Vec::from_iter(names.iter().map(|name| salting(broker, name)));
    let before = shown(&broker);
    assert_eq!(BTreeSet::from_iter(&before).len(), names.len());
    let form = |shown: &str| (shown.len(), shown.split_once(",i=").unwrap().1.to_owned());
    let real = [SUPERUSER, "ann"].map(|user| form(&salting(&broker, user)));
    let forms = BTreeSet::from_iter(before.iter().map(|shown| form(shown)));
    assert_eq!(forms, real.into());
    for (user, old) in [SUPERUSER, "nobody"].iter().zip(from_the_id) {
        assert_ne!(salting(&broker, user)[..16], old[..16]);
    }
    broker.kill();
    broker.restart();
    assert_eq!(shown(&broker), before);
}

#[test]
fn a_failure_is_told_after_the_delay_and_ends_the_connection() {
    let broker = Launch::new().sasl().start();
    let (mut connection, started) = (stranger(&broker), Instant::now());
    handshake(&mut connection, "PLAIN").unwrap();
    // The right password, sent behind a wrong one, is never looked at.
    let mut both = Vec::new();
    for content in ["\0admin\0guess", &superuser_message()] {
        millrace_client::encode_request(&mut both, 7, 1, &message(content)).unwrap();
    }
    connection.write_bytes(&both).unwrap();
    let code = ResponseError::SaslAuthenticationFailed.code();
    assert_eq!(connection.read_frame().unwrap()[4..6], code.to_be_bytes());
    assert!(started.elapsed() >= Duration::from_millis(100));
    assert_closed(&mut connection);
}

#[test]
fn others_are_served_and_log_in_while_guesses_wait_to_be_hashed() {
    let broker = launch().flag("shards", "1").start();
    for scram in Scram::ALL {
        (broker.client().set_password("ann", "a", scram, 16_384)).unwrap();
    }
    let known = || by_password("ann", "a").into_iter().next().unwrap();
    log_in(&broker, known()).unwrap();
    let mut guessers = Vec::from_iter((0..300).map(|_| stranger(&broker)));
    for guesser in &mut guessers {
        handshake(guesser, "PLAIN").unwrap();
    }
    for guesser in &mut guessers {
        guesser.send(1, &message("\0ann\0guess")).unwrap();
    }
    assert_served(&mut broker.connect());
    log_in(&broker, known()).unwrap();
    let is_waiting = |guesser: Connection| {
        let socket = guesser.into_stream();
        socket.set_nonblocking(true).unwrap();
        (socket.peek(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    let waiting = guessers.into_iter().rev().map(is_waiting);
    assert!(waiting.filter(|&waits| waits).count() > 0);
    until_logged(&broker, &["the connection ended during the check"]);
}

fn holds(path: &Path, secret: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), secret)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(secret),
    }
}

#[test]
fn no_password_or_token_reaches_the_log_or_the_disk() {
    let issuer = Issuer::new();
    let launch = launch_trusting(&issuer).flag("log-level", "trace");
    let mut broker = launch.flag("shards", "1").flag("memory", "64MiB").start();
    broker.add_user("annabel");
    let passwords = ["annabel-secret", "wrong-secret"].map(|it| by_password("annabel", it));
    let tokens = [600, -600].map(|seconds| issuer.token(&claims("annabel", seconds)));
    let all = (passwords.into_iter().flatten()).chain(tokens.clone().map(bearer));
    assert_eq!(all.filter_map(|sasl| log_in(&broker, sasl).ok()).count(), 4);
    begin(&mut stranger(&broker), "PLAIN", "annabel:annabel-secret");
    broker.stop();
    let log = broker.process.log();
    assert!(log.contains("annabel") && !log.contains("-secret"));
    assert!(!(tokens.iter().flat_map(|token| token.split('.'))).any(|part| log.contains(part)));
    assert!(holds(&broker.data_dir(), "annabel") && !holds(&broker.data_dir(), "-secret"));
}
