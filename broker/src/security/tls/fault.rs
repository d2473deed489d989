//! Why TLS with the other end has failed, in words for the log.

use std::io;

use rustls::{AlertDescription, CertificateError, Error, PeerIncompatible};

use crate::security::Principal;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it sent plain text, and this port takes only TLS")]
    PlainText,
    #[error("it speaks TLS, and this end is set up for plain text")]
    UnwantedTls,
    #[error("it hung up during the TLS handshake")]
    HungUp,
    #[error("it hung up at the start of TLS, as a port for plain text does")]
    NoAnswer,
    #[error("its TLS handshake took longer than ssl.handshake.timeout.ms")]
    Slow,
    #[error("it sent a TLS handshake message of over {0} bytes")]
    TooLarge(usize),
    #[error("too many large TLS handshakes are half sent")]
    Crowded,
    #[error("its certificate's subject cannot be read")]
    Unreadable,
    #[error("no rule in ssl.principal.mapping.rules matches its certificate's subject {0:?}")]
    Unmapped(String),
    #[error("its certificate gives a name of {0} bytes, and a name has 1 to {1}")]
    NameLength(usize, usize),
    #[error("its certificate is that of {0}, who is not in ssl.peer.principals")]
    NoNode(Principal),
    #[error("{}", in_words(.0))]
    Tls(#[from] Error),
}

impl Fault {
    /// The fault behind a stream's error, if it has one.
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(io::ErrorKind::InvalidData, fault)
    }
}

fn in_words(error: &Error) -> String {
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, DecryptError,
        UnknownCA, UnsupportedCertificate,
    };
    match error {
        Error::NoCertificatesPresented => "it showed no certificate, and one is required".into(),
        Error::InvalidCertificate(cause) => format!("its certificate {}", flaw(cause)),
        Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateUnknown
            | DecryptError
            | UnknownCA
            | UnsupportedCertificate),
        ) => format!("it does not accept this node's certificate ({alert:?})"),
        Error::PeerIncompatible(PeerIncompatible::NoCipherSuitesInCommon) => {
            "it has none of ssl.cipher.suites that suits this node's key".into()
        }
        Error::PeerIncompatible(
            // TLS 1.1 has no such extension, and rustls looks for it first.
            PeerIncompatible::SignatureAlgorithmsExtensionRequired
            | PeerIncompatible::SupportedVersionsExtensionRequired
            | PeerIncompatible::Tls12NotOffered
            | PeerIncompatible::Tls12NotOfferedOrEnabled,
        ) => "it speaks no version of TLS that is in ssl.enabled.protocols".into(),
        other => format!("TLS failed: {}", other.to_string().escape_debug()),
    }
}

/// It completes "the certificate".
pub(super) fn flaw(cause: &CertificateError) -> String {
    let other = cause.to_string().escape_debug().to_string();
    match cause {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "is not signed by a trusted authority".into()
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "has expired".into(),
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            "is not valid yet".into()
        }
        CertificateError::NotValidForNameContext { expected, .. } => format!(
            "does not have {} among its subject alternative names",
            expected.to_str()
        ),
        // rustls passes these two on from webpki, with no name of its own.
        _ if other.contains("CaUsedAsEndEntity") => {
            "is an authority's own; it must be one that an authority has signed".into()
        }
        _ if other.contains("UnsupportedCertVersion") => {
            "is not X.509 v3; have it signed with an extension, such as extendedKeyUsage".into()
        }
        _ => format!("is not valid: {other}"),
    }
}
