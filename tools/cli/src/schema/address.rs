//! Where a registry is. Its clients are given URLs, so those are taken as well as `HOST:PORT`.

use std::env;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use ureq::http::Uri;

use crate::remote::parse_address;

pub const VARIABLE: &str = "MILLRACE_CLIENT_REGISTRY";
pub const USUAL_ADDRESS: &str = "127.0.0.1:8081";

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host_and_port: String,
    /// What a URL's scheme says.
    pub has_tls: Option<bool>,
    /// A URL's path, with no slash at its end.
    pub root: String,
}

impl Address {
    pub fn usual() -> Result<Self> {
        let text = env::var(VARIABLE).unwrap_or_else(|_| USUAL_ADDRESS.to_owned());
        text.parse().map_err(|why| anyhow!("{VARIABLE}: {why}"))
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str =
            "give one HOST:PORT or URL, such as 127.0.0.1:8081 or https://registry.example";
        if text.contains('@') {
            return Err(
                "give the login with --sasl-user and --sasl-password-file, not in the address",
            );
        } else if text.contains([',', '?', '#']) {
            return Err(FORMS);
        } else if !text.contains("://") {
            return Ok(Self {
                host_and_port: parse_address(text).or(Err(FORMS))?,
                has_tls: None,
                root: String::new(),
            });
        }
        let url: Uri = text.trim().parse().or(Err(FORMS))?;
        let (has_tls, usual_port) = match url.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(FORMS),
        };
        let (host, whole) = url.host().zip(url.authority()).ok_or(FORMS)?;
        let host_and_port = if whole == host {
            format!("{host}:{usual_port}")
        } else {
            whole.to_string()
        };
        Ok(Self {
            host_and_port: parse_address(&host_and_port).or(Err(FORMS))?,
            has_tls: Some(has_tls),
            root: url.path().trim_end_matches('/').to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_a_url() {
        for (text, host_and_port, has_tls, root) in [
            (" a:1 ", "a:1", None, ""),
            ("http://a:1/", "a:1", Some(false), ""),
            (
                "https://[::1]/apis/v7/",
                "[::1]:443",
                Some(true),
                "/apis/v7",
            ),
        ] {
            let wanted = Address {
                host_and_port: host_and_port.into(),
                has_tls,
                root: root.into(),
            };
            assert_eq!(text.parse(), Ok(wanted));
        }
        for text in [
            "a",
            "ftp://a",
            "http://a:99999",
            "http://u:p@a",
            "http://a:1,http://b:1",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
