//! How clients log in.

use super::Kind::{Text, Texts};
use super::{Int, ListOf, Long, NodeOption, Setting, broker, int, option};

#[rustfmt::skip]
pub(super) const OPTIONS: &[NodeOption] = &[
    option("sasl", "[BOOL]", None,
        "Make the clients of --listen log in, and enforce ACLs."),
    option("superuser", "NAME", None,
        "A user who may do anything, and logs in by PLAIN or either SCRAM."),
    option("superuser-password-file", "FILE", None,
        "A file whose one line is that user's password. It is read at start-up."),
];

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    broker("sasl.enabled.mechanisms",
        ListOf(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]),
        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "How clients may log in. OAUTHBEARER is offered only with \
         sasl.oauthbearer.jwks.endpoint.url."),
    broker("sasl.server.max.receive.size", Int(1024, 524_288), "8192",
        "The largest request before a client has logged in. A token must fit in it."),
    broker("connection.authentication.timeout.ms", int(1), "30000",
        "Close a connection whose login takes longer than this."),
    broker("connection.failed.authentication.delay.ms", int(0), "100",
        "How long a client waits to hear that its login has failed."),
    broker("connections.max.reauth.ms", Long(0), "0",
        "How long a login lasts before the client must repeat it. 0 is for ever, or until its \
         token expires."),
    broker("sasl.oauthbearer.jwks.endpoint.url", Text, "",
        "The JWKS with the keys that sign tokens: an https:, http: or file: URL."),
    broker("sasl.oauthbearer.jwks.truststore.location", Text, "",
        "A PEM file of the authorities to trust for that URL, in place of the system's."),
    broker("sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(1), "3600000",
        "The time between reads of the JWKS."),
    broker("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", Long(1), "100",
        "The wait after a read that fails. It doubles with each failure."),
    broker("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", Long(1), "10000",
        "The longest such wait, and the least time between reads for a token whose key is unknown."),
    broker("sasl.oauthbearer.expected.audience", Texts, "",
        "A token's `aud` must have one of these. With none, a token must have no `aud`."),
    broker("sasl.oauthbearer.expected.issuer", Text, "",
        "What a token's `iss` must be, if this is set."),
    broker("sasl.oauthbearer.sub.claim.name", Text, "sub",
        "The claim that names a token's user."),
    broker("sasl.oauthbearer.clock.skew.seconds", int(0), "30",
        "How far the issuer's clock may be from this node's."),
];
