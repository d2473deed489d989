//! The client addresses that an ACL applies to.

use std::net::IpAddr;
use std::sync::Arc;

use super::binding::WILDCARD;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Host {
    /// As it was given, which is what filters compare.
    pub text: Arc<str>,
    addresses: Addresses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Addresses {
    All,
    /// Those that differ from this one in its last so many bits only.
    Near(IpAddr, u8),
    /// Kafka takes any text, and looks up no names.
    None,
}

impl Host {
    pub(super) fn new(text: &str) -> Self {
        Self {
            text: text.into(),
            addresses: parse(text).unwrap_or(Addresses::None),
        }
    }

    pub(super) fn is_broken_range(&self) -> bool {
        self.addresses == Addresses::None && self.text.contains('/')
    }

    pub(super) fn has(&self, client: IpAddr) -> bool {
        let (difference, free_bits) = match (self.addresses, client.to_canonical()) {
            (Addresses::All, _) => return true,
            (Addresses::Near(IpAddr::V4(own), bits), IpAddr::V4(client)) => {
                (u128::from(own.to_bits() ^ client.to_bits()), bits)
            }
            (Addresses::Near(IpAddr::V6(own), bits), IpAddr::V6(client)) => {
                (own.to_bits() ^ client.to_bits(), bits)
            }
            _ => return false,
        };
        difference.unbounded_shr(free_bits.into()) == 0
    }
}

fn parse(text: &str) -> Option<Addresses> {
    if text == WILDCARD {
        return Some(Addresses::All);
    }
    let Some((address, prefix_bits)) = text.split_once('/') else {
        return Some(Addresses::Near(
            text.parse::<IpAddr>().ok()?.to_canonical(),
            0,
        ));
    };
    let address: IpAddr = address.parse().ok()?;
    let width: u8 = if address.is_ipv4() { 32 } else { 128 };
    let free_bits = width.checked_sub(prefix_bits.parse().ok()?)?;
    // A client is never seen at an IPv4 address in IPv6's form.
    (address == address.to_canonical()).then_some(Addresses::Near(address, free_bits))
}
