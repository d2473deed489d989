use std::path::Path;

use crate::config::{ClientAuth, Config, Given, Machine, TlsConfig};

const THREE: [(&str, &str); 2] = [
    (
        "listeners",
        "inside://:1, out-side://[::1]:2,SASL_SSL://a:3",
    ),
    (
        "listener.security.protocol.map",
        "INSIDE:plaintext,Out-Side:SSL,UNUSED:SSL",
    ),
];

fn with_three(pairs: &[(&str, &str)]) -> Config {
    Config::from_pairs(&[&THREE, pairs].concat()).unwrap()
}

#[test]
fn each_listener_has_its_address_and_its_protocol() {
    let config = with_three(&[("advertised.listeners", "OUT-SIDE://b:4,inside://:5")]);
    let lines = config.listeners.iter().map(|each| {
        let advertised = each.advertised.as_ref().map(ToString::to_string);
        let (name, protocol) = (&each.name, each.protocol());
        format!("{name} {protocol} {} {advertised:?}", each.address)
    });
    let wanted = [
        r#"INSIDE PLAINTEXT 0.0.0.0:1 Some("0.0.0.0:5")"#,
        r#"OUT-SIDE SSL [::1]:2 Some("b:4")"#,
        "SASL_SSL SASL_SSL a:3 None",
    ];
    assert_eq!(Vec::from_iter(lines), wanted);
}

#[test]
fn a_certificate_makes_the_default_listener_ssl() {
    for (pairs, name) in [
        (&[][..], "PLAINTEXT"),
        (&[("tls-cert", "a")], "SSL"),
        (&[("ssl.keystore.location", "a")], "SSL"),
    ] {
        let listeners = Config::from_pairs(pairs).unwrap().listeners;
        let found = listeners.iter().map(|each| (&*each.name, each.protocol()));
        assert_eq!(Vec::from_iter(found), [(name, name)]);
    }
}

#[test]
fn a_ports_own_certificate_does_not_take_the_nodes_key() {
    let config = with_three(&[
        ("tls-cert", "node.pem"),
        ("tls-key", "node.key"),
        ("ssl.truststore.location", "ca.pem"),
        ("listener.name.out-side.ssl.keystore.location", "own.pem"),
    ]);
    let files = |tls: &TlsConfig| [&tls.cert, &tls.key, &tls.authorities].map(Clone::clone);
    let path = |name: &str| Some(Path::new(name).to_owned());
    assert_eq!(
        files(&config.listeners[1].tls),
        [path("own.pem"), None, path("ca.pem")]
    );
    assert_eq!(
        files(&config.listeners[2].tls),
        ["node.pem", "node.key", "ca.pem"].map(path)
    );
}

#[test]
fn the_nodes_client_auth_holds_in_full_only_on_ssl_listeners() {
    use ClientAuth::{None, Requested, Required};
    let all = [
        ("ssl.client.auth", "required"),
        ("peer-tls", "true"),
        ("http-tls", "true"),
        ("listener.name.sasl_ssl.ssl.client.auth", "requested"),
        ("listener.name.http.ssl.client.auth", "required"),
    ];
    for (count, wanted) in [
        (3, [Required, None, Required, Requested]),
        (5, [Required, Requested, Required, Required]),
    ] {
        let config = with_three(&all[..count]);
        let found = config.tls_ports().map(|(_, tls)| tls.client_auth);
        assert_eq!(Vec::from_iter(found), wanted);
    }
}

#[test]
fn a_variable_or_a_file_sets_a_listeners_own_setting() {
    let mut given = Given::default();
    let file = "listeners = ['SSL://a:1', 'A-B://a:2']\n\
        listener.security.protocol.map = 'A-B:SSL'\n\
        listener.name.SSL.max.connections = 7";
    given.set_file(Path::new("f"), file.as_bytes()).unwrap();
    let variable = "MILLRACE_LISTENER_NAME_A_B_MAX_CONNECTIONS";
    given.set_variable(variable, "8").unwrap();
    let machine = Machine {
        cores: 1,
        memory_bytes: 1 << 30,
    };
    let listeners = Config::new(&given, machine).unwrap().listeners;
    let limits = listeners.iter().map(|each| each.max_connections);
    assert_eq!(Vec::from_iter(limits), [Some(7), Some(8)]);
}

#[test]
fn a_slip_is_refused_with_its_cause() {
    let many = Vec::from_iter((1..=17).map(|n| format!("L{n}://a:{n}"))).join(",");
    #[rustfmt::skip]
    let cases = [
        ("listeners", "", "1 to 16"),
        ("listeners", &many, "1 to 16"),
        ("listeners", "a:1", "NAME://HOST:PORT"),
        ("listeners", "SSL://a", "for SSL, it must be HOST:PORT"),
        ("listeners", "A.B://a:1", "letters, digits"),
        ("listeners", "SSL://a:1,ssl://a:2", "SSL twice"),
        ("listeners", "SSL://a:1,PLAINTEXT://:1", "the same port"),
        ("listeners", "OTHER://a:1", "add OTHER:PROTOCOL"),
        ("listeners", "peer://a:1", "kept for the port of --peer"),
        ("listeners", "CONTROLLER://a:1", "nodes meet on --peer"),
        ("listen", "a:1", "not both"),
        ("advertise", "a:1", "put the address in advertised.listeners"),
        ("advertised.listeners", "SSL://a:1", "the listeners are INSIDE, OUT-SIDE, SASL_SSL"),
        ("advertised.listeners", "INSIDE://0.0.0.0:1", "clients can connect to"),
        ("listener.security.protocol.map", "INSIDE:TLS", "one of PLAINTEXT, SSL"),
        ("listener.name.insde.max.connections", "1", "the listeners are INSIDE"),
        ("listener.name.inside.max.connections", "-1", "a whole number from 0"),
        ("listener.name.inside.ssl.client.auth", "required", "protocol of INSIDE is PLAINTEXT"),
        ("listener.name.inside.num.partitions", "1", "may have of its own; those are ssl."),
        ("listener.name.http.ssl.client.auth", "required", "--http-tls is not given"),
        ("listener.name.peer.max.connections", "1", "only ssl settings"),
        ("ssl.keystore.type", "JKS", "one of PEM"),
        ("ssl.enabled.protocols", "", "must have a version"),
        ("ssl.cipher.suites", "TLS_RSA_WITH_AES_128_CBC_SHA", "TLS_AES_128_GCM_SHA256"),
        ("ssl.principal.mapping.rules", "RULE:(/a/", "pattern"),
        ("ssl.peer.principals", "CN=a", "is not User:NAME"),
    ];
    for (key, value, words) in cases {
        let error = Config::from_pairs(&[&THREE[..], &[(key, value)]].concat()).unwrap_err();
        let message = error.to_string();
        assert!(message.contains(words), "{message}");
        assert!(!message.contains('\n'), "{message}");
    }
}
