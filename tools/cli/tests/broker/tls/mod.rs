//! Named listeners and TLS, through real processes.

mod certificates;
mod cluster;
mod files;
mod http;
mod listeners;
mod reload;
mod traffic;

use millrace_client::Security;
use millrace_pki::{Authority, Identity};

use crate::harness::{Broker, Launch, eventually};

const HOSTS: &[&str] = &["127.0.0.1", "localhost"];

fn small() -> Launch {
    Launch::new().flag("shards", "1").flag("memory", "64MiB")
}

fn trusting(authority: &Authority) -> Security {
    Security::default()
        .with_tls(&authority.pem(), None)
        .unwrap()
}

fn showing(authority: &Authority, identity: &Identity) -> Security {
    let security = Security::default().with_tls(&authority.pem(), Some(identity.pair()));
    security.unwrap()
}

/// Waits for a line of the log that has all these words.
#[track_caller]
fn until_logged(broker: &Broker, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    let is_logged = || broker.process.log().lines().any(has_all);
    eventually(&words.join(" and "), || is_logged().then_some(()));
}

/// How often the log has these words so far.
fn logged(broker: &Broker, words: &str) -> usize {
    broker.process.log().matches(words).count()
}
