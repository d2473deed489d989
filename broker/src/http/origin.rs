//! Keeps other sites' pages out. An operator's browser can reach this port, and runs them all.
//!
//! A page may send a request across sites, which the browser owns up to in its headers. Or it may
//! point its own name at this address, and then only the Host header gives it away.

use std::net::IpAddr;

use hyper::http::uri::Authority;
use hyper::{Method, Request};
use millrace_shard::env::Env;

use super::reply::{Failure, JSON};
use crate::Broker;
use crate::config::Address;

const FETCH_SITE: &str = "sec-fetch-site";

/// The port that a request came to.
pub(crate) struct Door<'a> {
    pub address: &'a Address,
    pub has_tls: bool,
    /// Whether a caller that is no browser may use any name.
    pub is_for_programs: bool,
}

fn header<'a>(request: &'a Request<()>, name: &str) -> Option<&'a str> {
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap_or("?"))
}

pub(crate) fn check_site(request: &Request<()>) -> Result<(), Failure> {
    // Browsers send the first only to secure and loopback origins. A proxy may change the Host.
    let is_own = match (header(request, FETCH_SITE), header(request, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => (origin.split_once("://").zip(header(request, "host")))
            .is_some_and(|((_, from), host)| from.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    match is_own {
        true => Ok(()),
        false => Err(Failure::forbidden(
            "another site's page may not use this port",
        )),
    }
}

/// Without its parameters.
pub(crate) fn content_type(request: &Request<()>) -> Option<&str> {
    Some(header(request, "content-type")?.split(';').next()?.trim())
}

/// A form can POST anywhere, but not with this type.
pub(super) fn check_type(request: &Request<()>) -> Result<(), Failure> {
    let is_json = content_type(request).is_some_and(|kind| kind.eq_ignore_ascii_case(JSON));
    match request.method() != Method::POST || is_json {
        true => Ok(()),
        false => Err(Failure::forbidden(
            "a POST needs Content-Type: application/json",
        )),
    }
}

pub(crate) fn check_host<E: Env>(
    broker: &Broker<E>,
    door: Door<'_>,
    request: &Request<()>,
) -> Result<(), Failure> {
    // With TLS, the client has checked the name against the certificate.
    let config = &broker.config;
    let Some(host) = header(request, "host").filter(|_| !door.has_tls) else {
        return Ok(());
    };
    let authority = host.parse::<Authority>().ok();
    let name = authority.as_ref().map_or(host, Authority::host);
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    let is = |known: &str| known.trim_end_matches('.').eq_ignore_ascii_case(&name);
    let image = broker.image();
    let is_known = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || is("localhost")
        || is(&door.address.host)
        || config
            .http_hosts
            .iter()
            .any(|allowed| match allowed.strip_prefix('*') {
                Some(suffix) => name.ends_with(suffix),
                None => is(allowed),
            })
        || image.nodes().any(|node| {
            node.endpoints.iter().any(|endpoint| is(&endpoint.host))
                || node.peer.iter().any(|peer| is(&peer.host))
        });
    // Containers go by a name with no dot.
    let is_for_programs = door.is_for_programs || !name.contains('.');
    match is_known || (is_for_programs && !is_from_a_browser(request)) {
        true => Ok(()),
        false => Err(Failure::forbidden(format!(
            "this node does not answer to the name {name:?}; use its IP address, or start it with that name in --http-hosts"
        ))),
    }
}

/// A page can change some of these, but cannot take them all away.
fn is_from_a_browser(request: &Request<()>) -> bool {
    let marks = ["accept-language", "origin", "referer", FETCH_SITE];
    marks
        .iter()
        .any(|mark| request.headers().contains_key(*mark))
        || header(request, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"))
}
