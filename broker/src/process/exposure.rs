//! Warnings about ports that other machines can reach, and that let anyone in.

use std::net::SocketAddr;

use crate::config::Config;
use crate::node::Addresses;

pub(super) fn warn_of_open_ports(
    config: &Config,
    addresses: &Addresses,
    (http, registry): (SocketAddr, Option<SocketAddr>),
) {
    for (listener, (address, _)) in config.listeners.iter().zip(&addresses.listeners) {
        if !listener.authenticates() {
            let risk = match config.access.is_enforced {
                true => "may do what the ACLs allow User:ANONYMOUS",
                false => "may read, write and delete everything",
            };
            let port = format!("listener {}", listener.name);
            warn(&port, *address, risk, "SASL, or ssl.client.auth=required");
        }
    }
    if !config.authenticates_on(config.http_tls.as_ref()) {
        let fix = "--sasl, or --http-tls with ssl.client.auth=required";
        let risk = match config.access.is_enforced {
            true => "may do what the ACLs allow User:ANONYMOUS",
            false => "may read, write and delete everything, and decommission nodes",
        };
        warn("the HTTP port", http, risk, fix);
    }
    if let Some(address) = registry
        && !config.authenticates_on(config.registry_tls.as_ref())
    {
        let risk = match config.access.is_enforced {
            true => "may do what the ACLs allow User:ANONYMOUS",
            false => "may read, change and delete every schema",
        };
        let fix = "--sasl, or TLS with ssl.client.auth=required";
        warn("the registry's port", address, risk, fix);
    }
    if let (Some(address), None) = (addresses.peer_port(), &config.peer_tls) {
        let risk = "may join as a node, and so read and change everything";
        warn("the peer port", address, risk, "--peer-tls");
    }
}

fn warn(port: &str, address: SocketAddr, risk: &str, fix: &str) {
    if !address.ip().to_canonical().is_loopback() {
        tracing::warn!(
            %address,
            "{port} is beyond loopback and has no authentication: whoever reaches it {risk}; use {fix}"
        );
    }
}
