//! The thread that reads the JWKS, at intervals and when a login asks.
//!
//! A file must be good at start-up. A server need not be, or its outage would keep the node down.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::channel::oneshot;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::Agent;
use ureq::http::{StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::login::{read_file, read_within};
use crate::config::JwksConfig;
use crate::security::login::KeyRing;
use crate::security::login::jwks::{KeySet, MAX_BYTES};

const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const TRUSTSTORE: &str = "sasl.oauthbearer.jwks.truststore.location";
const NO_KEY: &str = "it has no signing key of RSA with 2048 to 8192 bits, P-256, P-384 or Ed25519";
/// From the name's look-up to the last byte.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TRUSTSTORE_BYTES: usize = 1 << 20;

enum Source {
    File(PathBuf),
    Server(Agent, Uri),
}

pub(super) fn follow(url: &str, config: &JwksConfig) -> Result<Arc<KeyRing>, String> {
    let source = Source::new(url, config.truststore.as_deref())?;
    let (keys, wait) = match &source {
        Source::File(path) => {
            let unusable = |reason: &str| format!("cannot use the JWKS {path:?}: {reason}");
            match source.read().map_err(|reason| unusable(&reason))? {
                keys if keys.count() == 0 => return Err(unusable(NO_KEY)),
                keys => (keys, config.refresh),
            }
        }
        Source::Server(..) => (KeySet::default(), Duration::ZERO),
    };
    let (sender, wishes) = mpsc::channel();
    let ring = Arc::new(KeyRing::new(keys, sender));
    let (weak, config) = (Arc::downgrade(&ring), config.clone());
    std::thread::Builder::new()
        .name("jwks".to_owned())
        .spawn(move || keep_fresh(&source, &config, &weak, &wishes, wait))
        .map_err(|error| format!("cannot start a thread: {error}"))?;
    Ok(ring)
}

fn keep_fresh(
    source: &Source,
    config: &JwksConfig,
    ring: &Weak<KeyRing>,
    wishes: &Receiver<oneshot::Sender<Infallible>>,
    mut wait: Duration,
) {
    let (mut backoff, mut last) = (config.backoff, None);
    loop {
        let wish = wishes.recv_timeout(wait);
        if matches!(wish, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        let granted = Vec::from_iter(wish.into_iter().chain(wishes.try_iter()));
        let outcome = source.read().map(|keys| {
            let count = keys.count();
            if let Some(ring) = ring.upgrade() {
                ring.replace(keys);
            }
            count
        });
        drop(granted);
        (wait, backoff) = match outcome {
            Ok(_) => (config.refresh, config.backoff),
            Err(_) => (backoff.min(config.max_backoff), backoff.saturating_mul(2)),
        };
        match &outcome {
            _ if last.as_ref() == Some(&outcome) => {}
            Ok(0) => tracing::warn!("the JWKS lets no token pass: {NO_KEY}"),
            Ok(count) => tracing::info!(keys = count, "read the JWKS"),
            Err(reason) => tracing::warn!(?reason, "cannot read the JWKS; keeping the old keys"),
        }
        last = Some(outcome);
    }
}

impl Source {
    /// No error quotes the URL, which may have a password in it.
    fn new(url: &str, truststore: Option<&Path>) -> Result<Self, String> {
        let malformed =
            || format!("{URL} must be https://HOST/PATH, http://HOST/PATH or file:/PATH");
        if let Some(path) = url.strip_prefix("file:") {
            let path = (path
                .strip_prefix("//localhost/")
                .map(|rest| format!("/{rest}")))
            .unwrap_or_else(|| path.strip_prefix("//").unwrap_or(path).to_owned());
            let path = percent_encoding::percent_decode_str(&path).decode_utf8();
            return Ok(Self::File(path.map_err(|_| malformed())?.as_ref().into()));
        }
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        let authority = uri.authority().ok_or_else(malformed)?;
        if authority.as_str().contains('@') {
            return Err(format!(
                "{URL} must have no user or password, as clients may read it"
            ));
        }
        let roots = match uri.scheme_str() {
            Some("https") => roots(truststore)?,
            Some("http") => {
                tracing::warn!(
                    "{URL} is not https: whoever can change its reply can log in as anyone"
                );
                Vec::new()
            }
            _ => return Err(malformed()),
        };
        let roots = roots
            .iter()
            .map(|der| Certificate::from_der(der).to_owned());
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())));
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(FETCH_TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .proxy(None);
        Ok(Self::Server(agent.build().new_agent(), uri))
    }

    fn read(&self) -> Result<KeySet, String> {
        let content = match self {
            Self::File(path) => read_file(path, MAX_BYTES)?,
            Self::Server(agent, uri) => {
                let response = agent.get(uri).call().map_err(|error| error.to_string())?;
                if response.status() != StatusCode::OK {
                    return Err(format!("the server answers {}", response.status()));
                }
                read_within(response.into_body().into_reader(), MAX_BYTES)?
            }
        };
        KeySet::parse(&content)
    }
}

fn roots(truststore: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, String> {
    let Some(path) = truststore else {
        let roots = rustls_native_certs::load_native_certs().certs;
        return match roots.is_empty() {
            true => Err(format!("this system trusts no authority; set {TRUSTSTORE}")),
            false => Ok(roots),
        };
    };
    let unusable = |reason: String| format!("cannot use {TRUSTSTORE} {path:?}: {reason}");
    let content = read_file(path, MAX_TRUSTSTORE_BYTES).map_err(unusable)?;
    let pem = content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&content);
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(roots) if !roots.is_empty() => Ok(roots),
        _ => Err(unusable("it must be certificates in PEM".to_owned())),
    }
}
