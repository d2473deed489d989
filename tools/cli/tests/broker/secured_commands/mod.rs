//! The commands against brokers with TLS and SASL, and those that manage users, ACLs and quotas.

mod acl;
mod bench;
mod connecting;
mod quota;
mod user;

use millrace_pki::Authority;

use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD, password_of};
use crate::harness::{Broker, Launch, Outcome};

/// A broker with TLS on both ports, and SASL.
struct Secured {
    broker: Broker,
    /// The flag that trusts it.
    tls: String,
}

impl Secured {
    fn start() -> Self {
        Self::from(Launch::new())
    }

    fn from(launch: Launch) -> Self {
        let authority = Authority::new("test");
        let broker = launch.tls(&authority).switch("http-tls").sasl().start();
        let tls = format!("--tls-ca {}", broker.file("ca.pem", authority.pem()));
        Self { broker, tls }
    }

    fn flags(&self, user: &str, password: &str) -> String {
        let file = (self.broker).file(&format!("{user}.password"), format!("{password}\n"));
        format!(
            "{} --sasl-user {user} --sasl-password-file {file}",
            self.tls
        )
    }

    /// As the superuser.
    fn run(&self, line: &str, input: &str) -> Outcome {
        let flags = self.flags(SUPERUSER, SUPERUSER_PASSWORD);
        (self.broker).run(&format!("{line} {flags}"), input.as_bytes())
    }

    /// As a user that `add_user` made.
    fn run_as(&self, user: &str, line: &str, input: &str) -> Outcome {
        let flags = self.flags(user, &password_of(user));
        (self.broker).run(&format!("{line} {flags}"), input.as_bytes())
    }
}

/// A table's rows, with one space between cells.
fn rows(table: &str) -> Vec<String> {
    let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    table.lines().skip(1).map(row).collect()
}

/// Clap must have refused the command line.
#[track_caller]
fn assert_misused(outcome: Outcome, words: &str) {
    assert_eq!(outcome.code, Some(2), "{}", outcome.stderr);
    assert!(outcome.stderr.contains(words), "{}", outcome.stderr);
}
