//! What security costs: steady on a Millrace with TLS, SCRAM and ACLs, and on one with none of them.
//!
//! The load logs in as an ordinary user, since no ACL is looked up for a superuser.

use std::time::Instant;

use anyhow::Result;

use super::Args;
use super::choice::{Choice, Suite};
use super::field::{Field, Kind, Spec, Starter};
use super::paired::Pairing;
use super::sheet::Target::AtMost;
use super::sheet::{Column, Sheet};
use crate::secured::{self, Secrets};

const PAIRING: Pairing = Pairing {
    suite: Suite::Security,
    columns: [Column::Case("Plaintext"), Column::Case("TLS")],
    ratio: ("p99 over plaintext's", Some(AtMost(1.25))),
    case: "",
};
const USER: &str = "load";

pub fn run(
    args: &Args,
    starter: &Starter,
    deadline: Instant,
    sheets: &mut Vec<Sheet>,
) -> Result<()> {
    let secrets = Secrets::new()?;
    let plain = Spec::new(format!("{}-off", Choice::Tls), 1);
    let guarded = Spec {
        flags: secrets.tls_and_sasl_flags(),
        ..Spec::new(Choice::Tls, 1)
    };
    let mut brokers = Vec::new();
    for placement in args.placements() {
        let start = |spec| starter.start(Kind::Millrace, spec, starter.cpu(placement));
        let mut broker = start(&guarded)?;
        broker.security = secrets.superuser()?;
        let mut admin = broker.client()?;
        secured::add_user(&mut admin, USER)?;
        secured::allow(&mut admin, USER, "millrace-bench-")?;
        broker.security = secrets.login(USER)?;
        brokers.extend([start(&plain)?, broker]);
    }
    let mut field = Field::of(brokers, starter);
    let outcome = PAIRING.measure(args, &field, deadline, sheets);
    field.explain(outcome)
}
