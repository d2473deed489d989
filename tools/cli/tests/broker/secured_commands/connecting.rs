//! The flags for TLS and SASL, and what is said when they are missing or wrong.

use millrace_pki::{Authority, Issuer};
use serde_json::json;

use super::Secured;
use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD};
use crate::harness::{Broker, Launch, Outcome};

/// A command for the Kafka port, and one for the HTTP port.
fn on_both_ports(broker: &Broker, flags: &str) -> [Outcome; 2] {
    let status = format!("cluster status --admin {}", broker.http);
    ["user list", status.as_str()].map(|line| broker.run(format!("{line} {flags}").trim(), b""))
}

#[track_caller]
fn assert_both_work(broker: &Broker, flags: &str) {
    let [users, status] = on_both_ports(broker, flags).map(Outcome::text);
    assert!(users.starts_with("USER") && status.starts_with("Cluster"));
}

#[track_caller]
fn assert_both_fail(broker: &Broker, flags: &str, words: &[&str]) {
    for outcome in on_both_ports(broker, flags) {
        outcome.assert_fails(words);
    }
}

#[test]
fn each_mistake_on_a_secured_port_says_what_to_do() {
    let site = Secured::start();
    let broker = &site.broker;
    let other = broker.file("other.pem", Authority::new("other").pem());
    assert_both_fail(broker, "", &["takes only TLS", "add --tls"]);
    assert_both_fail(
        broker,
        &format!("--tls-ca {other}"),
        &["trusted", "--tls-ca"],
    );
    assert_both_fail(broker, &site.tls, &["give --sasl-user"]);
    let wrong = site.flags(SUPERUSER, "wrong");
    assert_both_fail(broker, &wrong, &["check the user and its password"]);
    broker.add_user("ann");
    assert_both_fail(
        broker,
        &site.flags("ann", "ann-secret"),
        &["millrace acl create"],
    );
    assert_both_work(broker, &site.flags(SUPERUSER, SUPERUSER_PASSWORD));

    let token = broker.file("token", "a.b.c");
    let line = format!("txn list {} --sasl-token-file {token}", site.tls);
    (broker.run(&line, b"")).assert_fails(&["takes only PLAIN", "--sasl-mechanism"]);
    broker.run("bench ping", b"").assert_fails(&["add --tls"]);
    (broker.run(&format!("bench ping {}", site.tls), b"")).assert_fails(&["give --sasl-user"]);
}

#[test]
fn flags_that_the_port_or_each_other_rule_out_are_explained() {
    let broker = Broker::start();
    let authority = Authority::new("test");
    let ca = broker.file("ca.pem", authority.pem());
    let cert = broker.file("a.pem", authority.client("a").cert_pem);
    let key = broker.file("b.key", authority.client("b").key_pem);
    let word = broker.file("word", "secret");
    let huge = broker.file("huge", vec![b'a'; (1 << 20) + 1]);
    let trust = format!("--tls-ca {ca}");
    assert_both_fail(&broker, &trust, &["does not speak TLS", "--no-tls"]);
    assert_both_work(&broker, &format!("{trust} --no-tls"));
    for (flags, words) in [
        (
            format!("--sasl-user a --sasl-password-file {word}"),
            "leave out the --sasl",
        ),
        ("--sasl-user a".to_owned(), "MILLRACE_CLIENT_SASL_PASSWORD"),
        (format!("--sasl-password-file {word}"), "needs --sasl-user"),
        (
            format!("--sasl-user a --sasl-token-file {word}"),
            "not both",
        ),
        (
            "--sasl-mechanism oauthbearer".to_owned(),
            "needs --sasl-token-file",
        ),
        ("--sasl-mechanism PLAIN".to_owned(), "need --sasl-user"),
        (format!("--sasl-token-file {huge}"), "over 1 MiB"),
        (format!("--tls-key {key}"), "needs --tls-cert"),
        (
            "--tls-ca none.pem".to_owned(),
            "--tls-ca \"none.pem\": No such file",
        ),
        (format!("--tls-ca {word}"), "BEGIN CERTIFICATE"),
        (
            format!("{trust} --tls-cert {cert}"),
            "give a file with --tls-key",
        ),
        (
            format!("{trust} --tls-cert {cert} --tls-key {key}"),
            "not the certificate's key",
        ),
    ] {
        (broker.run(&format!("topic list {flags}"), b"")).assert_fails(&[words]);
    }
}

#[test]
fn variables_stand_in_for_flags_and_help_shows_no_password() {
    let site = Secured::start();
    let run = |line: &str| {
        let mut command = site.broker.tool(line);
        command
            .env("MILLRACE_CLIENT_TLS", "1")
            .env("SSL_CERT_FILE", site.tls.trim_start_matches("--tls-ca "))
            .env("MILLRACE_CLIENT_SASL_USER", SUPERUSER)
            .env("MILLRACE_CLIENT_SASL_PASSWORD", SUPERUSER_PASSWORD);
        Outcome::run(command, b"")
    };
    assert_eq!(run("user list --format json").json()[0]["name"], SUPERUSER);
    run("user --sasl-user other list").assert_fails(&["as \"other\""]);
    assert!(!run("user list --help").text().contains(SUPERUSER_PASSWORD));
}

#[test]
fn a_token_logs_in_until_it_expires() {
    let (launch, issuer) = (Launch::new(), Issuer::new());
    let keys = format!("file://{}", launch.file("jwks.json", issuer.jwks()));
    let launch = launch.set("sasl.oauthbearer.jwks.endpoint.url", &keys);
    let site = Secured::from(launch.set("super.users", "User:robot"));
    let flags = |expiry: u64| {
        let token = issuer.token(&json!({ "sub": "robot", "exp": expiry }));
        let file = site.broker.file("token", token + "\n");
        format!("{} --sasl-token-file {file}", site.tls)
    };
    assert_both_work(&site.broker, &flags(4_000_000_000));
    assert_both_fail(
        &site.broker,
        &flags(1_000_000_000),
        &["the token is current"],
    );
}

#[test]
fn a_certificate_logs_in_if_the_broker_trusts_it() {
    let (launch, authority) = (Launch::new(), Authority::new("test"));
    let ca = launch.file("clients.pem", authority.pem());
    let broker = (launch.tls(&authority))
        .switch("http-tls")
        .set("ssl.client.auth", "required")
        .set("ssl.truststore.location", &ca)
        .start();
    let run = |flags: &str| broker.run(format!("topic list --tls-ca {ca} {flags}").trim(), b"");
    let (known, unknown) = (
        authority.client("ann"),
        Authority::new("other").client("ann"),
    );
    let cert = broker.file("ann.pem", &known.cert_pem);
    let key = broker.file("ann.key", &known.key_pem);
    assert_both_work(
        &broker,
        &format!("--tls-ca {ca} --tls-cert {cert} --tls-key {key}"),
    );
    run("").assert_fails(&["none was given", "--tls-cert"]);
    let both = broker.file("other.pem", unknown.cert_pem + &unknown.key_pem);
    run(&format!("--tls-cert {both}")).assert_fails(&["does not trust it", "--tls-cert"]);
}
