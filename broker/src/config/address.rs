//! Addresses as an operator writes them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

/// A host name or IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// An IPv6 address has no brackets here, as in Kafka's metadata.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Whether it stands for every interface, so that no client can connect to it.
    pub fn is_wildcard(&self) -> bool {
        self.host
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = || "it must be HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092".to_owned();
        let (host, port) = text.trim().rsplit_once(':').ok_or_else(form)?;
        let port = port
            .parse()
            .map_err(|_| format!("{}, with a port up to 65535", form()))?;
        let host = match host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
        {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            // Kafka reads ":9092" as every interface.
            None if host.is_empty() => "0.0.0.0",
            None if is_name(host) => host,
            _ => return Err(form()),
        };
        Ok(Self {
            host: host.to_owned(),
            port,
        })
    }
}

fn is_name(host: &str) -> bool {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=MAX_HOST_BYTES).contains(&host.len()) && host.chars().all(in_name)
}

/// Names with commas between, each of which may start with `*.`, or be `*`.
pub(super) fn parse_hosts(text: &str) -> Result<Vec<String>, String> {
    let hosts = text
        .split(',')
        .map(str::trim)
        .filter(|host| !host.is_empty());
    let parse = |host: &str| match host == "*" || is_name(host.strip_prefix("*.").unwrap_or(host)) {
        true => Ok(host.trim_end_matches('.').to_ascii_lowercase()),
        false => Err(
            "it must be names with no scheme or port, such as kafka.example.com,*.svc".to_owned(),
        ),
    };
    hosts.map(parse).collect()
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
