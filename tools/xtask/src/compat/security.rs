//! The `security` suite: two secured brokers, and the clients of three languages in turn.
//!
//! `$BROKERS` has TLS and SASL, and `$CERTIFIED_BROKERS` asks for a client's certificate. On each,
//! alice may use the topics and groups that start with `alice-`, but not the topic `forbidden`.
//! Her password is `alice-secret`, and her client id `throttled` has a quota. `$SECRETS` holds:
//!
//! - `ca.pem`, which signed the brokers' certificate, and `alice.pem`, her certificate and key;
//! - `false-ca.pem` and `false-alice.pem`, which have the same names in them and other keys;
//! - `alice.token` and `expired.token`.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use millrace_client::{Client, Entity, NewTopic, Rate, Security, Who};
use millrace_pki::{Authority, Issuer};
use serde_json::json;

use super::{Tally, suites};
use crate::millrace::Millrace;
use crate::secured::{self, AUTHORITY_NAME, Secrets};
use crate::server::{Options, Server};

const TIMEOUT: Duration = Duration::from_secs(60);
/// franz-go logs in again a second before a session's end, so this leaves it two.
const SESSION_MS: &str = "3000";
const THROTTLED_BYTES_PER_SECOND: u64 = 10_000;
const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// Gives the brokers, for the caller to stop.
pub fn run(millrace: &Millrace, tally: &mut Tally) -> Result<Vec<Server>> {
    let python = ["test_confluent_security.py", "test_security_tools.py"];
    let runners = [
        ("java", suites::junit("--include-tag=security")?),
        ("python", suites::kafka_tools(&python)?),
        ("go", suites::go_test("./franzsecurity")?),
    ];
    let secrets = Secrets::new()?;
    let tokens = write_credentials(&secrets)?;
    let with_sasl = start_with_sasl(millrace, &secrets)?;
    let certified = start_with_certificates(millrace, &secrets)?;
    for (language, mut runner) in runners {
        (runner.command)
            .env("CERTIFIED_BROKERS", certified.address().to_string())
            .env("SECRETS", secrets.dir());
        let name = format!("security-{language}");
        let Tally { passed, failed } = runner.run(&name, &with_sasl.address().to_string())?;
        tally.passed += passed;
        tally.failed += failed;
    }
    tally.check("the broker's log", check_log(&with_sasl, &tokens));
    Ok(vec![with_sasl, certified])
}

/// Gives the tokens.
pub(super) fn write_credentials(secrets: &Secrets) -> Result<[String; 2]> {
    let forger = Authority::new(AUTHORITY_NAME);
    secrets.write("false-ca.pem", &forger.pem())?;
    for (name, authority) in [
        ("alice.pem", &secrets.authority),
        ("false-alice.pem", &forger),
    ] {
        let alice = authority.client("alice");
        secrets.write(name, &(alice.cert_pem + &alice.key_pem))?;
    }
    let (issuer, now) = (Issuer::new(), SystemTime::now().duration_since(UNIX_EPOCH)?);
    let tokens = [now.as_secs() + 3_600, now.as_secs() - 3_600]
        .map(|expiry| issuer.token(&json!({ "sub": "alice", "aud": "kafka", "exp": expiry })));
    secrets.write("jwks.json", &issuer.jwks())?;
    secrets.write("alice.token", &tokens[0])?;
    secrets.write("expired.token", &tokens[1])?;
    Ok(tokens)
}

fn start_with_sasl(millrace: &Millrace, secrets: &Secrets) -> Result<Server> {
    let keys = format!("file://{}", secrets.path("jwks.json"));
    let options = options("sasl", secrets.tls_and_sasl_flags())
        .set("connections.max.reauth.ms", SESSION_MS)
        .set("sasl.oauthbearer.jwks.endpoint.url", &keys)
        .set("sasl.oauthbearer.expected.audience", "kafka");
    let server = millrace.start(&options, Some(2))?;
    let mut admin = furnish(&server, &secrets.superuser()?, "alice")?;
    secured::add_user(&mut admin, "alice")?;
    let entity = Entity {
        user: Some(Who::Named("alice".to_owned())),
        client_id: Some(Who::Named("throttled".to_owned())),
    };
    admin.alter_quota(
        &entity,
        &[(Rate::Producer, Some(THROTTLED_BYTES_PER_SECOND))],
    )?;
    Ok(server)
}

fn start_with_certificates(millrace: &Millrace, secrets: &Secrets) -> Result<Server> {
    let options = options("certified", secrets.tls_flags())
        .set("ssl.client.auth", "required")
        .set("ssl.truststore.location", &secrets.path("ca.pem"))
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:CN=admin");
    let server = millrace.start(&options, Some(2))?;
    let admin = secrets.authority.client("admin");
    let admin = Security::default().with_tls(&secrets.authority.pem(), Some(admin.pair()))?;
    furnish(&server, &admin, "CN=alice")?;
    Ok(server)
}

fn options(name: &str, flags: Vec<String>) -> Options {
    let options = Options {
        flags,
        ..Options::named(&format!("compat-security-{name}-broker"))
    };
    options.set("group.initial.rebalance.delay.ms", "0")
}

fn furnish(server: &Server, superuser: &Security, alice: &str) -> Result<Client> {
    let mut admin = Client::connect_with(&[server.address().to_string()], TIMEOUT, superuser)?;
    secured::allow(&mut admin, alice, "alice-")?;
    admin.create_topic(&NewTopic {
        name: "forbidden".to_owned(),
        ..NewTopic::default()
    })?;
    Ok(admin)
}

/// Every password in the suite, right or wrong, ends with `-secret`.
pub(super) fn check_log(server: &Server, tokens: &[String]) -> Result<()> {
    let log = fs::read_to_string(server.log())?;
    ensure!(
        log.contains("User:alice"),
        "it has none of alice's refusals"
    );
    ensure!(!log.contains("-secret"), "it has a password");
    ensure!(
        !tokens.iter().any(|token| log.contains(token)),
        "it has a token"
    );
    Ok(())
}
