//! From the text of a port's files to what its handshakes use, with a reason for each refusal.

use std::sync::{Arc, RwLock};
use std::time::{Duration, SystemTime};

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error, RootCertStore, ServerConfig};

use super::fault::flaw;
use super::{Suite, subject};
use crate::config::{ClientAuth, TlsConfig};

/// What a port's files hold.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Pems {
    pub cert: Vec<u8>,
    pub key: Vec<u8>,
    /// Empty if the port checks no certificates.
    pub authorities: Vec<u8>,
}

/// Which of those is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Cert,
    Key,
    Authorities,
}

type Flaw = (Part, String);

/// A port's newest keys. Each handshake takes them once, and keeps them to its end.
#[derive(Default)]
pub(crate) struct Keyring(RwLock<Option<Arc<Keys>>>);

impl Keyring {
    pub fn current(&self) -> Arc<Keys> {
        let keys = self.0.read().expect("a panic aborts").clone();
        keys.expect("the files are read before a port opens")
    }

    pub fn replace(&self, keys: Keys) {
        *self.0.write().expect("a panic aborts") = Some(Arc::new(keys));
    }
}

pub(crate) struct Keys {
    pub(super) server: Arc<ServerConfig>,
    /// Only the peer port's.
    pub(super) client: Option<Arc<ClientConfig>>,
    leaf: CertificateDer<'static>,
    authorities: Vec<CertificateDer<'static>>,
    pub subject: String,
    pub expires: SystemTime,
}

impl Keys {
    /// `peer_host` is what other nodes dial, if this is the peer port.
    pub fn new(
        config: &TlsConfig,
        pems: &Pems,
        peer_host: Option<&str>,
        now: SystemTime,
    ) -> Result<Self, Flaw> {
        let provider = Arc::new(Suite::provider(&config.suites));
        let versions = Suite::versions(&config.suites);
        let chain = certificates(&pems.cert).map_err(|reason| (Part::Cert, reason))?;
        let (subject, expires) = dates(&chain[0], now).map_err(|reason| (Part::Cert, reason))?;
        let own = Arc::new(SingleCertAndKey::from(pair(&chain, &pems.key, &provider)?));
        let authorities = match config.client_auth {
            ClientAuth::None => Vec::new(),
            _ => certificates(&pems.authorities).map_err(|reason| (Part::Authorities, reason))?,
        };
        let roots = Arc::new(roots(&authorities)?);
        let of_clients = client_verifier(config.client_auth, &roots, &provider);
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .expect("each version has a suite")
            .with_client_cert_verifier(of_clients.clone())
            .with_cert_resolver(own.clone());
        // Connections last long, and a resumed one would not show its certificate again.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;

        let client = |host: &str| {
            let of_servers = WebPkiServerVerifier::builder_with_provider(roots, provider.clone());
            let of_servers = of_servers.build().expect("there are authorities");
            check_as_peer(&chain, host, (&*of_clients, &of_servers), now)?;
            let mut client = ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(&versions)
                .expect("each version has a suite")
                .with_webpki_verifier(of_servers)
                .with_client_cert_resolver(own);
            client.resumption = Resumption::disabled();
            Ok::<_, Flaw>(Arc::new(client))
        };
        Ok(Self {
            server: Arc::new(server),
            client: peer_host.map(client).transpose()?,
            leaf: chain[0].clone(),
            authorities,
            subject,
            expires,
        })
    }

    /// Whether the certificate's alternative names have this host.
    pub fn is_for(&self, host: &str) -> bool {
        let parsed = ParsedCertificate::try_from(&self.leaf).ok();
        (parsed.zip(ServerName::try_from(host).ok()))
            .is_some_and(|(parsed, name)| verify_server_name(&parsed, &name).is_ok())
    }

    pub fn checks_certificates(&self) -> bool {
        !self.authorities.is_empty()
    }
}

fn certificates(content: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(without_mark(content));
    match found.collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(lacks(content, "CERTIFICATE")),
        Ok(found) => Ok(found),
        Err(_) => Err("its PEM is cut short or damaged".to_owned()),
    }
}

/// The parser's own words may quote the key, so none of them is passed on.
fn private_key(content: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    let marks = ["BEGIN ENCRYPTED", "Proc-Type: 4,ENCRYPTED"];
    let text = String::from_utf8_lossy(content);
    if marks.iter().any(|mark| text.contains(mark)) {
        return Err("the key is encrypted; write it in the clear with `openssl pkey`, to a file that only this user can read".to_owned());
    }
    PrivateKeyDer::from_pem_slice(without_mark(content)).map_err(|cause| match cause {
        pem::Error::NoItemsFound if text.contains("BEGIN CERTIFICATE") => {
            "it has a certificate but no key; give the key with --tls-key or ssl.key.location"
                .into()
        }
        pem::Error::NoItemsFound => lacks(content, "PRIVATE KEY"),
        _ => "its PEM is cut short or damaged".to_owned(),
    })
}

/// Editors on Windows start a file with it.
fn without_mark(content: &[u8]) -> &[u8] {
    content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content)
}

fn lacks(content: &[u8], label: &str) -> String {
    match content {
        [] => "it is empty".to_owned(),
        [0xfe, 0xed, 0xfe, 0xed, ..] => "it is a JKS keystore; convert it to PEM".to_owned(),
        [0x30, 0x80..=0x84, ..] => "it is DER or PKCS #12; convert it to PEM".to_owned(),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it is UTF-16; save it as UTF-8".to_owned(),
        _ => format!("it has no line -----BEGIN {label}-----"),
    }
}

/// The subject and the expiry of a certificate that is valid now.
fn dates(leaf: &[u8], now: SystemTime) -> Result<(String, SystemTime), String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(leaf)
        .map_err(|_| "its first certificate is damaged".to_owned())?;
    let validity = parsed.validity();
    let [starts, expires] = [validity.not_before, validity.not_after]
        .map(|time| SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().max(0) as u64));
    let date = humantime::format_rfc3339_seconds;
    if now > expires {
        return Err(format!("the certificate expired at {}", date(expires)));
    }
    if now < starts {
        return Err(format!(
            "the certificate is not valid until {}; check this machine's clock",
            date(starts)
        ));
    }
    Ok((subject::written(parsed.subject()), expires))
}

fn pair(
    chain: &[CertificateDer<'static>],
    key: &[u8],
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Flaw> {
    let key = private_key(key).map_err(|reason| (Part::Key, reason))?;
    CertifiedKey::from_der(chain.to_vec(), key, provider).map_err(|cause| match cause {
        Error::InvalidCertificate(cause) => {
            (Part::Cert, format!("the certificate {}", flaw(&cause)))
        }
        Error::InconsistentKeys(_) => (
            Part::Key,
            "it is not the key of the first certificate in the certificate's file".to_owned(),
        ),
        _ => (
            Part::Key,
            "the key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519".into(),
        ),
    })
}

fn roots(authorities: &[CertificateDer<'static>]) -> Result<RootCertStore, Flaw> {
    let mut roots = RootCertStore::empty();
    for (number, authority) in (1..).zip(authorities) {
        let damaged = |_| {
            (
                Part::Authorities,
                format!("certificate {number} is damaged"),
            )
        };
        roots.add(authority.clone()).map_err(damaged)?;
    }
    Ok(roots)
}

fn client_verifier(
    client_auth: ClientAuth,
    roots: &Arc<RootCertStore>,
    provider: &Arc<CryptoProvider>,
) -> Arc<dyn ClientCertVerifier> {
    let builder = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
    let built = match client_auth {
        ClientAuth::None => return WebPkiClientVerifier::no_client_auth(),
        ClientAuth::Requested => builder.allow_unauthenticated().build(),
        ClientAuth::Required => builder.build(),
    };
    built.expect("there are authorities")
}

/// What every other node will check, as they have the same authorities.
fn check_as_peer(
    chain: &[CertificateDer<'static>],
    host: &str,
    (of_clients, of_servers): (&dyn ClientCertVerifier, &WebPkiServerVerifier),
    now: SystemTime,
) -> Result<(), Flaw> {
    let name = ServerName::try_from(host)
        .map_err(|_| (Part::Cert, format!("no certificate can be for {host:?}")))?;
    let now = now.duration_since(SystemTime::UNIX_EPOCH);
    let now = UnixTime::since_unix_epoch(now.unwrap_or_default());
    let as_server = of_servers.verify_server_cert(&chain[0], &chain[1..], &name, &[], now);
    let as_both = as_server.and(of_clients.verify_client_cert(&chain[0], &chain[1..], now));
    as_both.map(drop).map_err(|cause| {
        let flaw = match cause {
            Error::InvalidCertificate(cause) => flaw(&cause),
            other => format!("is not valid: {other}"),
        };
        let reason = format!("other nodes would refuse the certificate, as it {flaw}");
        (Part::Cert, reason)
    })
}
