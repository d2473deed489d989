//! The `registry` suite: Schema Registry clients in two languages.
//!
//! `$BROKERS` and `$REGISTRIES` are three open nodes. `$SECURED_BROKERS` and `$SECURED_REGISTRY` are
//! one with TLS, SASL and ACLs, whose registry also takes certificates. alice and `$SECRETS` are as
//! in `security`, and her topics start with `alice-`.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use millrace_client::Client;

use super::security::{check_log, write_credentials};
use super::{Tally, suites};
use crate::millrace::Millrace;
use crate::secured::{self, Secrets};
use crate::server::{Options, Server};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Gives the brokers, for the caller to stop.
pub fn run(millrace: &Millrace, tally: &mut Tally) -> Result<Vec<Server>> {
    let runners = [
        ("python", suites::pytest(&["test_registry.py"])?),
        ("go", suites::go_test("./registry")?),
    ];
    let secrets = Secrets::new()?;
    let tokens = write_credentials(&secrets)?;
    let mut servers = millrace.start_cluster(&options("open", Vec::new()), 3)?;
    let secured = start_secured(millrace, &secrets)?;
    let brokers = Vec::from_iter(servers.iter().map(|node| node.address().to_string()));
    let urls = servers.iter().map(|node| url("http", node));
    let urls = urls.collect::<Result<Vec<_>>>()?;
    for (language, mut runner) in runners {
        (runner.command)
            .env("REGISTRIES", urls.join(","))
            .env("SECURED_BROKERS", secured.address().to_string())
            .env("SECURED_REGISTRY", url("https", &secured)?)
            .env("SECRETS", secrets.dir());
        let Tally { passed, failed } =
            runner.run(&format!("registry-{language}"), &brokers.join(","))?;
        tally.passed += passed;
        tally.failed += failed;
    }
    tally.check("the broker's log", check_log(&secured, &tokens));
    servers.push(secured);
    Ok(servers)
}

fn options(name: &str, flags: Vec<String>) -> Options {
    let options = Options {
        flags,
        ..Options::named(&format!("compat-registry-{name}-broker"))
    };
    (options.set("registry", "127.0.0.1:0")).set("offsets.topic.num.partitions", "1")
}

fn start_secured(millrace: &Millrace, secrets: &Secrets) -> Result<Server> {
    let keys = format!("file://{}", secrets.path("jwks.json"));
    let options = options("secured", secrets.tls_and_sasl_flags())
        .set("sasl.oauthbearer.jwks.endpoint.url", &keys)
        .set("sasl.oauthbearer.expected.audience", "kafka")
        .set("listener.name.registry.ssl.client.auth", "requested")
        .set("ssl.truststore.location", &secrets.path("ca.pem"));
    let server = millrace.start(&options, Some(2))?;
    let address = server.address().to_string();
    let mut admin = Client::connect_with(&[address], TIMEOUT, &secrets.superuser()?)?;
    secured::add_user(&mut admin, "alice")?;
    secured::allow(&mut admin, "alice", "alice-")?;
    secured::allow(&mut admin, "CN=alice", "alice-")?;
    Ok(server)
}

/// The log has the port, a moment after the node is ready.
fn url(scheme: &str, server: &Server) -> Result<String> {
    let find = || {
        std::thread::sleep(crate::process::POLL_INTERVAL);
        let log = fs::read_to_string(server.log()).ok()?;
        let (address, _) = log.split_once(" registry=")?.1.split_once(' ')?;
        Some(format!("{scheme}://{address}"))
    };
    let deadline = Instant::now() + TIMEOUT;
    let mut tries = std::iter::repeat_with(find).take_while(|_| Instant::now() < deadline);
    tries
        .find_map(|url| url)
        .context("the log does not give the registry's address")
}
