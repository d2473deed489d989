//! Calls to a node's HTTP port or a registry. They run on the Kafka client's stream, and so trust what it trusts.

use std::fmt;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use millrace_client::{Error, Sasl, Security, Stream, TLS_ALERT};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{Method, Request, StatusCode};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::remote::{CHECK_LOGIN, GRANT, LOG_IN};

#[derive(Clone, Copy)]
pub enum Call<'a> {
    Get(&'a str),
    Post(&'a str),
    /// With its body.
    PostJson(&'a str, &'a str),
    /// With its body.
    Put(&'a str, &'a str),
    Delete(&'a str),
}

#[derive(Deserialize)]
struct Failure {
    error: String,
}

/// The node is down or not ready, which may pass.
#[derive(Debug)]
pub struct Unavailable(String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

pub const GIVE_ADMIN: &str = "give a node's HTTP port with --admin";

#[derive(Clone)]
pub struct Admin {
    pub address: String,
    /// What to do if the address is wrong.
    pub advice: &'static str,
    pub timeout: Duration,
    pub security: Security,
}

impl Admin {
    pub fn ask<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T> {
        let (status, body) = self.exchange(call)?;
        if let Ok(Failure { error }) = serde_json::from_slice(&body) {
            let error = self.advise(status, &error);
            ensure!(
                status != StatusCode::SERVICE_UNAVAILABLE,
                Unavailable(error)
            );
            bail!("{error}");
        }
        let answer = serde_json::from_slice(&body).ok();
        answer.with_context(|| self.strange())
    }

    /// A server's refusal on one line, with what to do about it.
    pub fn advise(&self, status: StatusCode, error: &str) -> String {
        let error = error.replace(char::is_control, " ");
        let advice = match (status, self.security.sasl()) {
            (StatusCode::UNAUTHORIZED, None) => LOG_IN,
            (StatusCode::UNAUTHORIZED, Some(_)) => CHECK_LOGIN,
            (StatusCode::FORBIDDEN, _) => GRANT,
            _ => return error,
        };
        format!("{error}; {advice}")
    }

    /// What to say of an answer that has the wrong form.
    pub fn strange(&self) -> String {
        format!(
            "{} does not answer as Millrace does; {}",
            self.address, self.advice
        )
    }

    pub fn exchange(&self, call: Call<'_>) -> Result<(StatusCode, Vec<u8>)> {
        let address = &self.address;
        let stream = Stream::open(address, self.timeout, &self.security);
        let stream = stream.map_err(|error| match error {
            Error::Disconnected { address, .. } if self.answers_in_plain_text() => {
                Error::NoTls { address }.into()
            }
            error => self.explain(error),
        })?;
        let (method, path, body) = match call {
            Call::Get(path) => (Method::GET, path, None),
            Call::Post(path) => (Method::POST, path, Some("")),
            Call::PostJson(path, body) => (Method::POST, path, Some(body)),
            Call::Put(path, body) => (Method::PUT, path, Some(body)),
            Call::Delete(path) => (Method::DELETE, path, None),
        };
        let mut request = Request::builder().uri(format!("http://{address}{path}"));
        if method != Method::GET {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        request = request.method(method);
        if let Some(sasl) = self.security.sasl() {
            let clear_to = stream.socket.peer_addr()?.ip();
            let clear_to = stream.tls.is_none().then_some(clear_to);
            request = request.header(AUTHORIZATION, authorization(sasl, clear_to)?);
        }
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None);
        let connector = Opened(Mutex::new(Some(stream)));
        let agent = ureq::Agent::with_parts(config.build(), connector, DefaultResolver::default());
        let response = match body {
            None => agent.run(request.body(())?),
            Some(body) => agent.run(request.body(body)?),
        };
        let outcome =
            response.and_then(|mut got| Ok((got.status(), got.body_mut().read_to_vec()?)));
        outcome.map_err(|error| match error {
            ureq::Error::Io(cause) => self.explain(Error::of_wait(address, self.timeout, cause)),
            ureq::Error::TlsRequired => self.explain(Error::NeedsTls {
                address: address.clone(),
            }),
            error => anyhow!("cannot ask {address}: {error}; {}", self.advice),
        })
    }

    /// A plain port hangs up on a TLS handshake, but so does a node that is stopping.
    fn answers_in_plain_text(&self) -> bool {
        let plain = Self {
            security: Security::default(),
            ..self.clone()
        };
        self.security.has_tls() && plain.exchange(Call::Get("/ready")).is_ok()
    }

    /// An error of TLS gets the same advice as on a Kafka port.
    fn explain(&self, error: Error) -> anyhow::Error {
        let cause = match error {
            Error::Connect { cause, .. } | Error::Disconnected { cause, .. } => cause.to_string(),
            Error::Silent { timeout, .. } => format!("no answer within {timeout:?}"),
            error => return error.into(),
        };
        Unavailable(format!(
            "cannot ask {}: {cause}; {}",
            self.address, self.advice
        ))
        .into()
    }
}

/// `clear_to` is the node's address, if there is no TLS. HTTP has no SCRAM, and someone who chose
/// that does not expect the password to cross a network.
fn authorization(sasl: &Sasl, clear_to: Option<IpAddr>) -> Result<String> {
    let is_scram = matches!(sasl, Sasl::Scram256 { .. } | Sasl::Scram512 { .. });
    ensure!(
        !is_scram || clear_to.is_none_or(|ip| ip.to_canonical().is_loopback()),
        "HTTP would send the password unencrypted; add --tls, or allow it with --sasl-mechanism PLAIN"
    );
    Ok(match sasl.credentials() {
        (Some(user), password) => {
            ensure!(
                !user.contains(':'),
                "HTTP cannot carry a user's name that has a colon"
            );
            let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
            format!("Basic {pair}")
        }
        (None, token) => format!("Bearer {token}"),
    })
}

/// Gives ureq the one stream that it is to use.
#[derive(Debug)]
struct Opened(Mutex<Option<Stream>>);

impl Connector for Opened {
    type Out = Carrier;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Carrier>, ureq::Error> {
        let (config, stream) = (details.config, self.0.lock().expect("none panics").take());
        Ok(stream.map(|stream| Carrier {
            stream,
            buffers: LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size()),
        }))
    }
}

/// The stream has a timeout of its own.
#[derive(Debug)]
struct Carrier {
    stream: Stream,
    buffers: LazyBuffers,
}

impl Transport for Carrier {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        let count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(count);
        match self.buffers.input().starts_with(&TLS_ALERT) {
            true => Err(ureq::Error::TlsRequired),
            false => Ok(count > 0),
        }
    }

    fn is_open(&mut self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_for_scram_leaves_the_machine_only_under_tls() {
        let (user, password) = ("a".to_owned(), "b".to_owned());
        let scram = Sasl::Scram256 {
            user: user.clone(),
            password: password.clone(),
        };
        let (here, there) = ("127.0.0.1".parse().ok(), "192.0.2.1".parse().ok());
        assert_eq!(authorization(&scram, None).unwrap(), "Basic YTpi");
        assert_eq!(authorization(&scram, here).unwrap(), "Basic YTpi");
        assert!(authorization(&scram, there).is_err());
        assert!(authorization(&Sasl::Plain { user, password }, there).is_ok());
    }
}
