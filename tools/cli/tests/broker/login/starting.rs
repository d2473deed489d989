//! The options, and the mistakes that stop a node from starting.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::harness::assert_refuses;

#[test]
fn the_superuser_is_whatever_its_file_says_at_each_start() {
    let mut broker = launch().start();
    broker.stop();
    broker.file("superuser.password", "\u{feff}n\u{e9}w one\r\n");
    broker.restart();
    for sasl in by_password(SUPERUSER, "n\u{e9}w one") {
        assert_eq!(log_in(&broker, sasl), Ok(()));
    }
    for sasl in by_password(SUPERUSER, SUPERUSER_PASSWORD) {
        assert!(log_in(&broker, sasl).is_err());
    }
}

#[test]
fn a_variable_turns_it_on_too() {
    let launch = Launch::new();
    let file = launch.file("password", "secret");
    let broker = launch.start_with(|command| {
        command.envs([
            ("MILLRACE_SASL", "true"),
            ("MILLRACE_SUPERUSER", "root"),
            ("MILLRACE_SUPERUSER_PASSWORD_FILE", &file),
        ]);
    });
    assert!(stranger(&broker).call(&metadata()).is_err());
    assert_eq!(log_in(&broker, scram("root", "secret")), Ok(()));
}

#[test]
fn a_node_that_nobody_could_use_does_not_start() {
    let with_file = |name: &str, content: &str| {
        let launch = launch_trusting(&Issuer::new());
        launch.file(name, content);
        launch
    };
    let mechanisms = "sasl.enabled.mechanisms";
    let truststore = "sasl.oauthbearer.jwks.truststore.location";
    let only_tokens = Launch::new().switch("sasl");
    let jwks = only_tokens.file("jwks.json", Issuer::new().jwks());
    for (launch, words) in [
        (
            only_tokens.set(JWKS_URL, &format!("file:{jwks}")),
            "super.users",
        ),
        (Launch::new().switch("sasl"), "give --superuser NAME"),
        (Launch::new().flag("superuser", "root"), "together"),
        (launch().flag("sasl", "false"), "add --sasl"),
        (launch().flag("sasl", "maybe"), "true or false"),
        (launch().flag("superuser", "User:root"), "without User:"),
        (launch().flag("superuser", "ANONYMOUS"), "not logged in"),
        (launch().flag("superuser-password-file", "absent"), "absent"),
        (with_file("superuser.password", "\n"), "it is empty"),
        (with_file("superuser.password", "a\nb"), "one line"),
        (with_file("jwks.json", "[]"), "no array"),
        (with_file("jwks.json", r#"{"keys":[]}"#), "no signing key"),
        (launch().set(mechanisms, "GSSAPI"), "SCRAM-SHA-512"),
        (launch().set(mechanisms, "OAUTHBEARER"), JWKS_URL),
        (launch().set(JWKS_URL, "keys.json"), "must be https://"),
        (launch().set(JWKS_URL, "http://a:b@127.0.0.1:0"), "no user"),
        (launch().set(truststore, "ca.pem"), "not https"),
    ] {
        assert_refuses(launch.command(), &[words]);
    }
}

#[test]
fn other_users_cannot_read_the_stored_keys() {
    let broker = launch().start();
    let mode = broker.data_dir().metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
}
