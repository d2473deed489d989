//! A client's TLS settings, and words for what goes wrong in a handshake.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct,
    InvalidMessage, RootCertStore, SignatureScheme,
};

use crate::error::Pem;
use crate::{Error, Result};

/// With no `ca_pem`, it trusts the operating system's authorities.
pub fn config(ca_pem: Option<&str>, identity: Option<(&str, &str)>) -> Result<Arc<ClientConfig>> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let trusted = match ca_pem {
        Some(pem) => certificates(pem, Pem::Authorities)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .map_err(|_| unusable(Pem::Authorities, "there is no valid certificate"))?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { chains, trusted }));
    let Some((cert_pem, key_pem)) = identity else {
        return Ok(builder.with_no_client_auth().into());
    };
    let chain = certificates(cert_pem, Pem::Certificate)?;
    let config = builder.with_client_auth_cert(chain, private_key(key_pem)?);
    config.map(Arc::new).map_err(|cause| match cause {
        rustls::Error::InconsistentKeys(_) => unusable(Pem::Key, "it is not the certificate's key"),
        rustls::Error::InvalidCertificate(_) => {
            unusable(Pem::Certificate, "it is no valid X.509 v3 certificate")
        }
        _ => unusable(
            Pem::Key,
            "it is no RSA, ECDSA or Ed25519 key that TLS can use",
        ),
    })
}

fn certificates(pem: &str, part: Pem) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<Vec<_>, _>>()
    {
        Ok(found) if found.is_empty() => Err(unusable(
            part,
            "there is no line -----BEGIN CERTIFICATE-----",
        )),
        Ok(found) => Ok(found),
        Err(_) => Err(unusable(part, "its PEM is cut short or damaged")),
    }
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>> {
    // The parser's own words may quote the key.
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|cause| {
        let problem = match cause {
            _ if pem.contains("ENCRYPTED") => "it is encrypted, which `openssl pkey` can undo",
            pem::Error::NoItemsFound => "there is no line -----BEGIN PRIVATE KEY-----",
            _ => "its PEM is cut short or damaged",
        };
        unusable(Pem::Key, problem)
    })
}

fn unusable(part: Pem, problem: &'static str) -> Error {
    Error::Pem { part, problem }
}

pub fn begin(config: Arc<ClientConfig>, address: &str) -> Result<ClientConnection> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    let name = name.map_err(|_| Error::Tls {
        address: address.to_owned(),
        detail: "no certificate can have this host's name".to_owned(),
    })?;
    ClientConnection::new(config, name).map_err(|cause| failure(address, &cause))
}

pub fn failure(address: &str, cause: &rustls::Error) -> Error {
    use AlertDescription::{
        AccessDenied, BadCertificate, CertificateExpired, CertificateRequired, CertificateRevoked,
        CertificateUnknown, DecryptError, UnknownCA, UnsupportedCertificate,
    };
    let address = address.to_owned();
    let refused = |address, reason| Error::CertificateRefused { address, reason };
    match cause {
        rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            Error::NoTls { address }
        }
        rustls::Error::InvalidCertificate(cause) => distrust(address, cause),
        rustls::Error::AlertReceived(CertificateRequired) => refused(address, "none was given"),
        rustls::Error::AlertReceived(CertificateExpired) => refused(address, "it has expired"),
        rustls::Error::AlertReceived(
            UnknownCA
            | BadCertificate
            | CertificateUnknown
            | CertificateRevoked
            | AccessDenied
            | DecryptError
            | UnsupportedCertificate,
        ) => refused(address, "it does not trust it"),
        _ => Error::Tls {
            address,
            detail: cause.to_string(),
        },
    }
}

fn distrust(address: String, cause: &CertificateError) -> Error {
    match cause {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            Error::Untrusted { address }
        }
        _ if is_own_authority(cause) => Error::Untrusted { address },
        CertificateError::NotValidForNameContext { presented, .. } => {
            // They come as `DnsName("a")` and `IpAddress(b)`.
            let bare = |name: &String| {
                let name = name.split_once('(').map_or(&name[..], |(_, rest)| rest);
                name.trim_matches(['"', ')']).escape_debug().to_string()
            };
            Error::WrongHost {
                address,
                names: presented.iter().map(bare).collect(),
            }
        }
        CertificateError::ExpiredContext { .. } => Error::Tls {
            address,
            detail: "its certificate has expired, and must be renewed".to_owned(),
        },
        _ => Error::Tls {
            address,
            detail: format!("its certificate is not valid: {cause}"),
        },
    }
}

fn is_own_authority(cause: &CertificateError) -> bool {
    matches!(cause, CertificateError::Other(other)
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)))
}

/// The usual checks, which also pass a server that shows a trusted certificate itself.
///
/// `openssl req -x509` marks its certificates as authorities. Java and OpenSSL accept those from a
/// server, and webpki does not.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        match (self.chains).verify_server_cert(shown, intermediates, name, ocsp, now) {
            // webpki has checked its dates by the time that it finds this.
            Err(rustls::Error::InvalidCertificate(cause))
                if is_own_authority(&cause) && self.trusted.iter().any(|each| each == shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, cert, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, cert, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
