//! New files on a running node.

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_pki::Authority;

use super::{HOSTS, showing, small, trusting, until_logged};
use crate::harness::eventually;

#[test]
fn new_connections_get_a_new_certificate_once_it_is_whole_and_old_ones_go_on() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let broker = small()
        .tls(&old)
        .set("ssl.reload.interval.ms", "10")
        .start();
    let (mut early, next) = (broker.connect(), new.server(&["next", "127.0.0.1"]));
    let expired = new.expired_server(HOSTS);
    for (content, words) in [
        ("no PEM", "no line -----BEGIN"),
        (&expired.cert_pem, "expired at"),
        (&next.cert_pem, "not the key of"),
    ] {
        broker.file("server.pem", content);
        until_logged(&broker, &["keeping the old certificate", words]);
        broker.connect_with(&trusting(&old)).unwrap();
    }
    broker.file("server.key", &next.key_pem);
    until_logged(&broker, &["loaded a certificate", "CN=next"]);
    broker.connect_with(&trusting(&new)).unwrap();
    assert!(broker.connect_with(&trusting(&old)).is_err());
    early.call(&ApiVersionsRequest::default()).unwrap();
    assert!(!broker.process.log().contains(&next.key_pem[30..60]));
}

#[test]
fn an_authority_can_be_added_and_another_removed() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let launch = small().tls(&old).flag("tls-ca", "ca.pem");
    let settings = [
        ("ssl.client.auth", "required"),
        ("ssl.reload.interval.ms", "10"),
    ];
    let broker = launch.set_all(&settings).start();
    let clients = [&old, &new].map(|signer| showing(&old, &signer.client("ann")));
    for (authorities, admitted) in [
        (old.pem(), [true, false]),
        (old.pem() + &new.pem(), [true, true]),
        (new.pem(), [false, true]),
    ] {
        broker.file("ca.pem", authorities);
        let found = || {
            clients
                .each_ref()
                .map(|each| broker.connect_with(each).is_ok())
        };
        eventually("the authorities to count", || {
            (found() == admitted).then_some(())
        });
    }
}
