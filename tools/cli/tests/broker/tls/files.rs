//! Starts that are refused for their TLS files or settings, and the odd files that are taken.

use millrace_pki::{Authority, Identity};

use super::{HOSTS, small, trusting, until_logged};
use crate::harness::{Launch, assert_refuses};

#[track_caller]
fn refuses(launch: Launch, words: &[&str]) {
    assert_refuses(launch.command(), words);
    assert!(!launch.data_dir().exists());
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let authority = Authority::new("root");
    let (other, expired) = (authority.server(HOSTS), authority.expired_server(HOSTS));
    let encrypted = other.key_pem.replace("PRIVATE", "ENCRYPTED PRIVATE");
    let old_encrypted = (other.key_pem).replacen("-\n", "-\nProc-Type: 4,ENCRYPTED\n\n", 1);
    let not_x509 = other.key_pem.replace("PRIVATE KEY", "CERTIFICATE");
    let no_key = other.cert_pem.replace("CERTIFICATE", "PRIVATE KEY");
    let cases: [(&str, &[u8], &str); 15] = [
        ("server.pem", b"", "it is empty"),
        ("server.pem", b"hello", "no line -----BEGIN CERTIFICATE"),
        ("server.pem", b"\xfe\xed\xfe\xed\0\0\0\x02", "JKS"),
        ("server.pem", b"\x30\x82\x0a\x01", "PKCS #12"),
        ("server.pem", &other.cert_pem.as_bytes()[..200], "cut short"),
        (
            "server.pem",
            not_x509.as_bytes(),
            "first certificate is damaged",
        ),
        (
            "server.pem",
            expired.cert_pem.as_bytes(),
            "expired at 2001-01-01",
        ),
        (
            "server.pem",
            &vec![b'\n'; (1 << 20) + 1],
            "over 1048576 bytes",
        ),
        ("server.key", other.key_pem.as_bytes(), "not the key of"),
        ("server.key", encrypted.as_bytes(), "encrypted"),
        ("server.key", old_encrypted.as_bytes(), "encrypted"),
        (
            "server.key",
            other.cert_pem.as_bytes(),
            "a certificate but no key",
        ),
        ("server.key", no_key.as_bytes(), "must be RSA"),
        (
            "ca.pem",
            other.key_pem.as_bytes(),
            "no line -----BEGIN CERTIFICATE",
        ),
        ("ca.pem", not_x509.as_bytes(), "certificate 1 is damaged"),
    ];
    for (name, content, words) in cases {
        let launch = small().tls(&authority).flag("tls-ca", "ca.pem");
        launch.file(name, content);
        refuses(
            launch.set("ssl.client.auth", "required"),
            &[name, "listener SSL", words],
        );
    }
    for (path, words) in [("absent.pem", "No such file"), (".", "not a regular file")] {
        refuses(
            small().tls(&authority).flag("tls-cert", path),
            &[path, words],
        );
    }
}

#[test]
fn settings_that_lack_a_file_or_would_do_nothing_are_refused() {
    let authority = Authority::new("root");
    let secure = || small().tls(&authority);
    for (launch, words) in [
        (small().flag("tls-key", "a"), "no port takes TLS"),
        (
            small().switch("http-tls"),
            "the HTTP port has TLS but no certificate",
        ),
        (
            small().listeners("SSL://127.0.0.1:0"),
            "listener.name.ssl.ssl.keystore.location",
        ),
        (
            small().set("ssl.client.auth", "required"),
            "no listener is SSL",
        ),
        (
            secure().set("ssl.client.auth", "requested"),
            "give --tls-ca",
        ),
        (secure().switch("peer-tls"), "the node runs alone"),
        (
            secure().set("ssl.peer.principals", "User:a"),
            "--peer-tls is not given",
        ),
    ] {
        refuses(launch, &[words]);
    }
}

#[test]
fn a_node_whose_peers_would_refuse_it_or_admit_its_clients_does_not_start() {
    let authority = Authority::new("root");
    let node = || {
        let launch = small().tls(&authority).flag("tls-ca", "ca.pem");
        launch.switch("peer-tls").flag("peer", "127.0.0.1:0")
    };
    let own_authority = Identity::self_signed(HOSTS);
    for (identity, words) in [
        (authority.server(&["elsewhere"]), "does not have 127.0.0.1"),
        (
            Authority::new("other").server(HOSTS),
            "not signed by a trusted",
        ),
        (own_authority, "an authority's own"),
    ] {
        let launch = node();
        launch.file("server.pem", identity.cert_pem);
        launch.file("server.key", identity.key_pem);
        refuses(
            launch,
            &["the peer port", "other nodes would refuse", words],
        );
    }
    let unlisted = node().set("ssl.peer.principals", "User:CN=a");
    refuses(
        unlisted,
        &["User:CN=127.0.0.1", "not in ssl.peer.principals"],
    );
    refuses(
        node().set("ssl.client.auth", "requested"),
        &["any client could join as a node"],
    );
    let apart = node().set("ssl.client.auth", "required");
    let other = apart.file("other.pem", Authority::new("other").pem());
    refuses(
        apart.set("listener.name.ssl.ssl.truststore.location", &other),
        &["list the nodes in ssl.peer.principals"],
    );
}

#[test]
fn one_file_from_windows_may_hold_key_and_certificate_and_a_wrong_host_is_warned_of() {
    let authority = Authority::new("root");
    let (server, launch) = (authority.server(HOSTS), small());
    let both = format!(
        "\u{feff}{}Bag Attributes\n{}",
        server.key_pem, server.cert_pem
    );
    let path = launch.file("both.pem", both.replace('\n', "\r\n"));
    let launch = launch.set_all(&[
        ("ssl.keystore.location", &path),
        ("ssl.keystore.type", "PEM"),
    ]);
    let broker = launch.flag("advertise", "elsewhere:1").start();
    broker.connect_with(&trusting(&authority)).unwrap();
    until_logged(&broker, &["WARN", "lack the advertised host", "elsewhere"]);
}
