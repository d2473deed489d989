//! How many connections a node takes, in all and from one address.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::setting::items;
use super::{Layers, typed};

const OVERRIDES: &str = "max.connections.per.ip.overrides";
/// Kafka's tools hold a connection for bootstrapping and one for each call.
const MIN_LIVE_CONNECTIONS: usize = 4;

/// For the whole node.
#[derive(Clone, Debug, PartialEq)]
pub struct ConnectionLimits {
    pub total: usize,
    per_address: usize,
    overrides: BTreeMap<IpAddr, usize>,
}

impl ConnectionLimits {
    /// `address` must be canonical.
    pub fn of_address(&self, address: IpAddr) -> usize {
        *self.overrides.get(&address).unwrap_or(&self.per_address)
    }
}

impl Layers<'_> {
    /// The overrides must have been checked.
    pub(super) fn connection_limits(self) -> ConnectionLimits {
        ConnectionLimits {
            total: typed(&self.of_broker("max.connections")),
            per_address: typed(&self.of_broker("max.connections.per.ip")),
            overrides: parse_overrides(&self.of_broker(OVERRIDES)).expect("they were checked"),
        }
    }

    pub(super) fn check_connection_limits(self) -> Result<(), String> {
        let overrides = parse_overrides(&self.of_broker(OVERRIDES))?;
        if overrides.is_empty() && self.of_broker("max.connections.per.ip") == "0" {
            return Err(format!(
                "max.connections.per.ip may be 0 only while {OVERRIDES} lets some address in"
            ));
        }
        Ok(())
    }
}

/// For a change on a running broker. It outlives restarts, and only a client can take it back.
pub(super) fn refuse_lock_out(values: &super::Overrides) -> Result<(), String> {
    let refusal = |name: &str, value: &str, what: &str| {
        Err(format!(
            "Invalid value {value} for configuration {name}: {what} must be at least {MIN_LIVE_CONNECTIONS} on a running broker, or no tool could connect to raise it"
        ))
    };
    for name in ["max.connections", "max.connections.per.ip"] {
        if let Some(value) = values.get(name)
            && typed::<usize>(value) < MIN_LIVE_CONNECTIONS
        {
            return refusal(name, value, "it");
        }
    }
    let value = values.get(OVERRIDES).map_or("", String::as_str);
    let mut overrides = parse_overrides(value)?.into_iter();
    match overrides.any(|(address, count)| address.is_loopback() && count < MIN_LIVE_CONNECTIONS) {
        true => refusal(OVERRIDES, value, "the count of a loopback address"),
        false => Ok(()),
    }
}

fn parse_overrides(list: &str) -> Result<BTreeMap<IpAddr, usize>, String> {
    let parse = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((address.to_canonical(), count.trim().parse().ok()?))
    };
    let fault = |item| {
        format!(
            "Invalid value {item:?} for configuration {OVERRIDES}: each item must be an IP address and a count, such as 10.0.0.7:200"
        )
    };
    items(list)
        .map(|item| parse(item).ok_or_else(|| fault(item)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_take_addresses_of_both_families_and_no_names() {
        let parsed = parse_overrides("[::1]:5,fe80::2:6,::ffff:10.0.0.7:0").unwrap();
        let wanted = [("::1", 5), ("fe80::2", 6), ("10.0.0.7", 0)];
        assert_eq!(
            parsed,
            wanted.map(|(ip, n)| (ip.parse().unwrap(), n)).into()
        );
        for bad in ["kafka:5", "10.0.0.7", "10.0.0.7:-1"] {
            assert!(parse_overrides(bad).unwrap_err().contains(bad));
        }
    }
}
