//! Where clients connect, and TLS.

use super::Kind::{Text, Texts};
use super::{Int, ListOf, NodeOption, OneOf, Setting, broker, option};

const ONLY_PEM: &str = "every such file is PEM";

#[rustfmt::skip]
pub(super) const OPTIONS: &[NodeOption] = &[
    option("tls-cert", "FILE", None,
        "Make --listen take only TLS, with the certificate chain in this PEM file. It stands for \
         ssl.keystore.location."),
    option("tls-key", "FILE", None,
        "A PEM file with that certificate's key. It stands for ssl.key.location."),
    option("tls-ca", "FILE", None,
        "A PEM file of the authorities that sign the certificates of clients and nodes. It stands \
         for ssl.truststore.location."),
    option("peer-tls", "[BOOL]", None,
        "Use mutual TLS between nodes. Give it to every node, or to none."),
    option("http-tls", "[BOOL]", None,
        "Make --http take only TLS."),
    option("registry-tls", "[BOOL]", None,
        "Make --registry take only TLS. By default it does if a listener does."),
    option("http-hosts", "NAME,...", None,
        "More host names by which the console, the admin API and the registry may be reached. \
         `*.example.com` stands for every name under that domain, and `*` for any."),
];

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    broker("listeners", Texts, "",
        "Where to accept Kafka clients, in place of --listen: a list of NAME://HOST:PORT."),
    broker("advertised.listeners", Texts, "",
        "What the clients of each listener are told to connect to, in the same form. By default \
         it is the listening address, with the machine's name in place of a wildcard."),
    broker("listener.security.protocol.map", Texts, "",
        "A list of NAME:PROTOCOL, for listeners that are not named after their protocol: \
         PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."),
    broker("ssl.keystore.location", Text, "",
        "A PEM file with the node's certificate, and then those of its intermediate authorities."),
    broker("ssl.key.location", Text, "",
        "A PEM file with that certificate's key, unless the key is in the same file."),
    broker("ssl.truststore.location", Text, "",
        "A PEM file of the authorities that sign the certificates of clients and nodes."),
    broker("ssl.keystore.type", OneOf(&["PEM"]), "",
        "The format of the certificate's file.").unused(ONLY_PEM),
    broker("ssl.truststore.type", OneOf(&["PEM"]), "",
        "The format of the authorities' file.").unused(ONLY_PEM),
    broker("ssl.client.auth", OneOf(&["none", "requested", "required"]), "none",
        "Whether the clients of an SSL listener show a certificate, which names their user."),
    broker("ssl.principal.mapping.rules", Text, "DEFAULT",
        "How a certificate's subject becomes a user's name: a list of DEFAULT and \
         RULE:pattern/replacement/, with L or U after it for lower or upper case."),
    broker("ssl.peer.principals", Text, "",
        "The users whose certificates pass for nodes with --peer-tls, each as User:NAME, with \
         semicolons between. By default it is all that the authorities have signed."),
    broker("ssl.enabled.protocols", ListOf(&["TLSv1.2", "TLSv1.3"]), "TLSv1.2,TLSv1.3",
        "The versions of TLS that may be used."),
    broker("ssl.cipher.suites", Texts, "",
        "The cipher suites that may be used, by their IANA names. By default it is all nine."),
    broker("ssl.handshake.timeout.ms", Int(1, 600_000), "10000",
        "Close a client's connection if its TLS handshake takes longer than this."),
    broker("ssl.reload.interval.ms", Int(10, 86_400_000), "5000",
        "The time between looks for new certificates, keys and authorities in their files."),
];
