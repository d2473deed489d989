//! Several listeners on one node.

use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest};
use millrace_client::{Connection, Sasl, Security};
use millrace_pki::Authority;

use super::{HOSTS, logged, showing, small, trusting, until_logged};
use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD, scram};
use crate::harness::settings::BROKER;
use crate::harness::{Broker, PATIENCE, eventually};

pub fn open(
    broker: &Broker,
    listener: &str,
    security: &Security,
) -> millrace_client::Result<Connection> {
    Connection::open_with(&broker.listener(listener), PATIENCE, security)
}

/// Where Metadata, DescribeCluster and FindCoordinator each say that the only node is.
fn told(connection: &mut Connection) -> [String; 3] {
    let metadata = connection.call(&MetadataRequest::default()).unwrap();
    let cluster = connection.call(&DescribeClusterRequest::default()).unwrap();
    let coordinator = eventually("a coordinator", || {
        let request = FindCoordinatorRequest::default().with_key("group".into());
        Some(connection.call_at(3, &request).unwrap()).filter(|reply| reply.error_code == 0)
    });
    [
        (&metadata.brokers[0].host, metadata.brokers[0].port),
        (&cluster.brokers[0].host, cluster.brokers[0].port),
        (&coordinator.host, coordinator.port),
    ]
    .map(|(host, port)| format!("{host}:{port}"))
}

#[test]
fn each_listener_has_its_own_address_certificate_and_clients() {
    let (inner, outer) = (Authority::new("inner"), Authority::new("outer"));
    let own = outer.server(HOSTS);
    let launch = small().tls(&inner).connecting_with(Security::default());
    launch.file("outer.pem", own.cert_pem + &own.key_pem);
    let launch =
        launch.listeners("PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0,outside://127.0.0.1:0");
    let broker = launch
        .set_all(&[
            ("offsets.topic.num.partitions", "1"),
            ("listener.security.protocol.map", "OUTSIDE:SSL"),
            ("advertised.listeners", "OUTSIDE://localhost:443"),
            ("listener.name.outside.ssl.keystore.location", "outer.pem"),
            ("listener.name.outside.ssl.truststore.location", "ca.pem"),
            ("listener.name.outside.ssl.client.auth", "required"),
        ])
        .start();
    let (plain, secure) = (broker.listener("PLAINTEXT"), broker.listener("SSL"));
    for (listener, security, address) in [
        ("PLAINTEXT", Security::default(), &*plain),
        ("SSL", trusting(&inner), &secure),
        (
            "OUTSIDE",
            showing(&outer, &inner.client("ann")),
            "localhost:443",
        ),
    ] {
        assert_eq!(
            told(&mut open(&broker, listener, &security).unwrap()),
            [address; 3]
        );
    }
    assert!(open(&broker, "OUTSIDE", &trusting(&outer)).is_err());
    assert!(open(&broker, "SSL", &trusting(&outer)).is_err());

    let settings = broker.settings((BROKER, "1"));
    let values = |name: &str| {
        let entries = settings.iter().filter(|entry| entry.name.as_str() == name);
        Vec::from_iter(entries.map(|entry| entry.value.as_deref().unwrap()))
    };
    let advertised = format!("PLAINTEXT://{plain},SSL://{secure},OUTSIDE://localhost:443");
    assert_eq!(values("advertised.listeners"), [advertised]);
    assert_eq!(
        values("listener.name.outside.ssl.client.auth"),
        ["required"]
    );
}

#[test]
fn sasl_listeners_may_differ_in_mechanisms_and_in_asking_for_certificates() {
    let authority = Authority::new("root");
    let launch = small().tls(&authority).sasl().flag("tls-ca", "ca.pem");
    let listeners = "SASL_SSL://127.0.0.1:0,STRICT://127.0.0.1:0,CLEAR://127.0.0.1:0";
    let broker = (launch.listeners(listeners))
        .set(
            "listener.security.protocol.map",
            "STRICT:SASL_SSL,CLEAR:SASL_PLAINTEXT",
        )
        .set("listener.name.strict.ssl.client.auth", "required")
        .set(
            "listener.name.clear.sasl.enabled.mechanisms",
            "SCRAM-SHA-256",
        )
        .start();
    let (user, password) = (SUPERUSER.to_owned(), SUPERUSER_PASSWORD.to_owned());
    let (by_scram, by_plain) = (scram(&user, &password), Sasl::Plain { user, password });
    let (clear, tls) = (Security::default(), trusting(&authority));
    let mutual = showing(&authority, &authority.client("ann"));
    for (listener, security, sasl, is_let_in) in [
        ("SASL_SSL", &tls, &by_plain, true),
        ("STRICT", &tls, &by_plain, false),
        ("STRICT", &mutual, &by_plain, true),
        ("CLEAR", &clear, &by_plain, false),
        ("CLEAR", &clear, &by_scram, true),
    ] {
        let outcome = open(&broker, listener, &security.clone().with_sasl(sasl.clone()));
        assert_eq!(outcome.is_ok(), is_let_in, "{listener} by {sasl:?}");
    }
    // A certificate is no login.
    let mut certified = open(&broker, "STRICT", &mutual).unwrap();
    assert!(certified.call(&MetadataRequest::default()).is_err());
}

#[test]
fn a_listeners_own_limit_leaves_room_on_the_others() {
    let launch = small().flag("shards", "2").flag("memory", "128MiB");
    let broker = (launch.listeners("PLAINTEXT://127.0.0.1:0,FEW://127.0.0.1:0"))
        .set("listener.security.protocol.map", "FEW:PLAINTEXT")
        .set("listener.name.few.max.connections", "3")
        .start();
    let few = || open(&broker, "FEW", &Security::default());
    let mut held = Vec::from_iter((0..3).map(|_| few().unwrap()));
    assert!(few().is_err());
    until_logged(&broker, &["listener FEW", "max.connections"]);
    broker.connect();
    held.pop();
    eventually("the place to be free", || few().ok());
}

#[test]
fn only_a_port_beyond_loopback_that_lets_anyone_in_is_warned_of() {
    const WARNING: &str = "is beyond loopback and has no authentication";
    let authority = Authority::new("root");
    let wide = || {
        let launch = small().tls(&authority).flag("advertise", "127.0.0.1:1");
        let ports = ["listen", "http", "peer"].into_iter();
        ports.fold(launch, |launch, flag| launch.flag(flag, "0.0.0.0:0"))
    };
    let open = wide().start();
    for port in ["listener SSL", "the HTTP port", "the peer port"] {
        assert_eq!(logged(&open, &format!("{port} {WARNING}")), 1);
    }
    drop(open);
    let shut = wide()
        .flag("tls-ca", "ca.pem")
        .switch("peer-tls")
        .set_all(&[
            ("ssl.client.auth", "required"),
            ("ssl.peer.principals", "User:CN=127.0.0.1"),
        ]);
    assert_eq!(logged(&shut.start(), WARNING), 0);
    assert_eq!(
        logged(&small().flag("peer", "127.0.0.1:0").start(), WARNING),
        0
    );
}
