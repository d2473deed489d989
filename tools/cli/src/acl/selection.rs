//! The flags of `millrace acl`, which either spell ACLs out or pick from those that exist.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use millrace_client::Acl;

use super::words::{self, Operation};
use crate::remote::parse_text;

const ANYONE: &str = "User:*";
const MAX_ACLS_AT_ONCE: usize = 10_000;

#[derive(Default, PartialEq, clap::Args)]
pub struct Selection {
    /// A user, a certificate's subject, or '*' for anyone; may be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_user)]
    user: Vec<String>,
    /// A topic, or '*' for all; may be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_text)]
    topic: Vec<String>,
    /// A consumer group, or '*' for all; may be repeated
    #[arg(long, value_name = "ID", value_parser = parse_text)]
    group: Vec<String>,
    /// A transactional id, or '*' for all; may be repeated
    #[arg(long, value_name = "ID", value_parser = parse_text)]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,
    /// What is allowed or denied
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        ignore_case = true
    )]
    operation: Vec<Operation>,
    /// The client's IP address, a range such as 10.0.0.0/8, or '*' for any, which `create` assumes
    #[arg(long, value_name = "ADDRESS", value_parser = parse_text)]
    host: Option<String>,
    /// ACLs that allow, which `create` assumes
    #[arg(long)]
    allow: bool,
    /// ACLs that deny, and win over those that allow
    #[arg(long, conflicts_with = "allow")]
    deny: bool,
}

impl Selection {
    /// Every combination, in order. One that could never apply is an error.
    pub fn acls(&self) -> Result<Vec<Acl>> {
        let (resources, host) = (self.resources(), self.host_to_store()?);
        ensure!(!self.user.is_empty(), "say whom it is for, with --user");
        ensure!(
            !resources.is_empty(),
            "say what it is for, with --topic, --group, --transactional-id or --cluster"
        );
        ensure!(
            !self.operation.is_empty(),
            "say what to allow or deny, with --operation"
        );
        ensure!(
            self.user.len() * resources.len() * self.operation.len() <= MAX_ACLS_AT_ONCE,
            "these flags make more than {MAX_ACLS_AT_ONCE} ACLs"
        );
        let mut acls = BTreeSet::new();
        for (resource_type, name) in resources {
            self.check(resource_type, name)?;
            for principal in &self.user {
                acls.extend(self.operation.iter().map(|&operation| Acl {
                    principal: principal.clone(),
                    resource_type,
                    name: name.to_owned(),
                    pattern: self.pattern(resource_type),
                    operation: operation as i8,
                    permission: if self.deny { Acl::DENY } else { Acl::ALLOW },
                    host: host.clone(),
                }));
            }
        }
        Ok(acls.into_iter().collect())
    }

    fn check(&self, resource_type: i8, name: &str) -> Result<()> {
        let (kind, known) = (words::resource(resource_type), Operation::of(resource_type));
        for operation in &self.operation {
            ensure!(
                known.contains(operation),
                "a {kind} has no operation {}, but only {}",
                words::operation(*operation as i8),
                Vec::from_iter(known.iter().map(|&each| words::operation(each as i8))).join(", ")
            );
        }
        let is_glob = name.ends_with(Acl::WILDCARD) && (self.prefixed || name != Acl::WILDCARD);
        ensure!(
            !is_glob,
            "'*' is a wildcard only as a whole name; for a prefix, leave it out and add --prefixed"
        );
        Ok(())
    }

    /// Kafka compares addresses as text, and writes those of IPv6 in full.
    fn host_to_store(&self) -> Result<String> {
        let host = self.host.as_deref().unwrap_or(Acl::WILDCARD);
        let address = address(host);
        ensure!(
            address.is_some() || range(host).is_some() || host == Acl::WILDCARD,
            "--host takes an IP address, a range such as 10.0.0.0/8, or '*'"
        );
        Ok(match address {
            Some(IpAddr::V6(address)) => address.segments().map(|s| format!("{s:x}")).join(":"),
            Some(address) => address.to_string(),
            None => host.to_owned(),
        })
    }

    /// With `covering`, an ACL also fits if it is wider than the flags.
    pub fn fits(&self, acl: &Acl, covering: bool) -> bool {
        let has_user =
            |user: &String| *user == acl.principal || covering && acl.principal == ANYONE;
        let has_host = |host: &String| {
            *host == acl.host
                || address(host).is_some_and(|ours| Some(ours) == address(&acl.host))
                || covering && covers(&acl.host, host)
        };
        let has_operation = |&operation: &Operation| {
            let mut wider = operation.implied_by().iter();
            let implies = acl.permission == Acl::ALLOW && wider.any(|&w| w as i8 == acl.operation);
            operation as i8 == acl.operation || covering && (acl.operation == Acl::ALL || implies)
        };
        let has_resource = |&(resource_type, name): &(i8, &str)| {
            resource_type == acl.resource_type
                && match (covering, acl.pattern) {
                    (false, pattern) => pattern == self.pattern(resource_type) && name == acl.name,
                    (true, Acl::PREFIXED) => name.starts_with(&acl.name),
                    (true, _) => name == acl.name || acl.name == Acl::WILDCARD,
                }
        };
        let resources = self.resources();
        let resource_fits = match resources.is_empty() {
            true => !self.prefixed || acl.pattern == Acl::PREFIXED,
            false => resources.iter().any(has_resource),
        };
        resource_fits
            && (self.user.is_empty() || self.user.iter().any(has_user))
            && (self.operation.is_empty() || self.operation.iter().any(has_operation))
            && self.host.as_ref().is_none_or(has_host)
            && (!self.allow || acl.permission == Acl::ALLOW)
            && (!self.deny || acl.permission == Acl::DENY)
    }

    fn resources(&self) -> Vec<(i8, &str)> {
        let named = [
            (Acl::TOPIC, &self.topic),
            (Acl::GROUP, &self.group),
            (Acl::TRANSACTIONAL_ID, &self.transactional_id),
        ];
        (named.into_iter())
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())))
            .chain(self.cluster.then_some((Acl::CLUSTER, Acl::CLUSTER_NAME)))
            .collect()
    }

    fn pattern(&self, resource_type: i8) -> i8 {
        match self.prefixed && resource_type != Acl::CLUSTER {
            true => Acl::PREFIXED,
            false => Acl::LITERAL,
        }
    }
}

fn address(host: &str) -> Option<IpAddr> {
    Some(host.parse::<IpAddr>().ok()?.to_canonical())
}

/// An address, and how many of its last bits may differ.
fn range(host: &str) -> Option<(IpAddr, u32)> {
    let (first, prefix_bits) = host.split_once('/')?;
    let first = address(first)?;
    let width: u32 = if first.is_ipv4() { 32 } else { 128 };
    Some((first, width.checked_sub(prefix_bits.parse().ok()?)?))
}

fn covers(hosts: &str, host: &str) -> bool {
    let (difference, free_bits) = match (range(hosts), address(host)) {
        (Some((IpAddr::V4(a), bits)), Some(IpAddr::V4(b))) => {
            (u128::from(a.to_bits() ^ b.to_bits()), bits)
        }
        (Some((IpAddr::V6(a), bits)), Some(IpAddr::V6(b))) => (a.to_bits() ^ b.to_bits(), bits),
        _ => return hosts == Acl::WILDCARD,
    };
    difference.unbounded_shr(free_bits) == 0
}

/// Gives the principal. It also takes one, as `list` prints it.
fn parse_user(text: &str) -> Result<String, &'static str> {
    let name = parse_text(text.strip_prefix("User:").unwrap_or(text))?;
    Ok(format!("User:{name}"))
}
