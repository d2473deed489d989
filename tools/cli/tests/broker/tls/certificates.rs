//! Clients' certificates, and the users that they name.

use kafka_protocol::ResponseError::ClusterAuthorizationFailed;
use millrace_client::{Error, Security};
use millrace_pki::Authority;

use super::{showing, small, trusting, until_logged};
use crate::harness::{Broker, Launch};

fn asking(authority: &Authority, client_auth: &str) -> Launch {
    let launch = small().tls(authority).flag("tls-ca", "ca.pem");
    launch.set("ssl.client.auth", client_auth)
}

#[track_caller]
fn assert_refused(broker: &Broker, security: &Security, words: &str) {
    let error = broker.connect_with(security).err();
    assert!(
        matches!(error, Some(Error::CertificateRefused { .. })),
        "{error:?}"
    );
    until_logged(broker, &["refused a connection to listener SSL", words]);
}

#[test]
fn a_required_certificate_must_be_there_trusted_and_current() {
    let (authority, stranger) = (Authority::new("root"), Authority::new("other"));
    let broker = asking(&authority, "required").start();
    assert_refused(&broker, &trusting(&authority), "showed no certificate");
    for (identity, words) in [
        (
            stranger.client("ann"),
            "is not signed by a trusted authority",
        ),
        (authority.expired_client("ann"), "has expired"),
    ] {
        assert_refused(&broker, &showing(&authority, &identity), words);
    }
    (broker.connect_with(&showing(&authority, &authority.client("ann")))).unwrap();
}

#[test]
fn a_requested_certificate_may_be_missing_but_not_bad() {
    let authority = Authority::new("root");
    let broker = asking(&authority, "requested").start();
    broker.connect_with(&trusting(&authority)).unwrap();
    let forged = Authority::new("root").client("ann");
    assert_refused(&broker, &showing(&authority, &forged), "trusted authority");
}

#[test]
fn acls_see_the_subject_or_what_the_rules_make_of_it() {
    let authority = Authority::new("root");
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let broker = asking(&authority, "requested")
        .set("authorizer.class.name", authorizer)
        .set("super.users", r"User:CN=Lee\, Ann;User:ops")
        .set(
            "ssl.principal.mapping.rules",
            "RULE:CN=(.*)-app/$1/L,DEFAULT",
        )
        .start();
    let error_of = |security: &Security| {
        broker
            .client_with(security)
            .acls()
            .err()
            .map(|error| error.code())
    };
    let named = |name| showing(&authority, &authority.client(name));
    assert_eq!(
        ["Lee, Ann", "OPS-app"].map(|name| error_of(&named(name))),
        [None, None]
    );
    for (security, user) in [
        (named("ops"), "User:CN=ops"),
        (trusting(&authority), "User:ANONYMOUS"),
    ] {
        assert_eq!(error_of(&security), Some(Some(ClusterAuthorizationFailed)));
        until_logged(&broker, &["refused", user]);
    }
}

#[test]
fn a_subject_that_no_rule_matches_is_refused_and_stays_text_in_the_log() {
    let authority = Authority::new("root");
    let launch = asking(&authority, "required");
    let broker = (launch.set("ssl.principal.mapping.rules", "RULE:CN=(.*)-app/$1/")).start();
    let connect = |name| broker.connect_with(&showing(&authority, &authority.client(name)));
    connect("billing-app").unwrap();
    for (name, words) in [
        ("a\nb", r#"subject "CN=a\nb""#),
        ("-app", "a name of 0 bytes"),
    ] {
        assert!(connect(name).is_err());
        until_logged(&broker, &["refused a connection", words]);
    }
}

#[test]
fn a_client_that_does_not_trust_the_node_is_told_of_in_the_log() {
    let broker = small().tls(&Authority::new("root")).start();
    let error = (broker.connect_with(&trusting(&Authority::new("other")))).err();
    assert!(matches!(error, Some(Error::Untrusted { .. })), "{error:?}");
    until_logged(&broker, &["it does not accept this node's certificate"]);
}
