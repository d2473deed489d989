//! How to connect: with TLS or without, and as whom.

use std::fmt;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};

use crate::scram::KeyCache;
use crate::{Result, tls};

/// A SASL mechanism, with what it logs in by.
#[derive(Clone)]
pub enum Sasl {
    Plain {
        user: String,
        password: String,
    },
    Scram256 {
        user: String,
        password: String,
    },
    Scram512 {
        user: String,
        password: String,
    },
    OAuthBearer {
        token: String,
    },
    /// Asks for the token at each login, so that a connection can outlive one.
    RenewedBearer(Arc<dyn Fn() -> String + Send + Sync>),
}

impl Sasl {
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain { .. } => "PLAIN",
            Self::Scram256 { .. } => "SCRAM-SHA-256",
            Self::Scram512 { .. } => "SCRAM-SHA-512",
            Self::OAuthBearer { .. } | Self::RenewedBearer(_) => "OAUTHBEARER",
        }
    }

    /// The user and the password, or no user and the token.
    pub fn credentials(&self) -> (Option<&str>, String) {
        match self {
            Self::Plain { user, password }
            | Self::Scram256 { user, password }
            | Self::Scram512 { user, password } => (Some(user), password.clone()),
            Self::OAuthBearer { token } => (None, token.clone()),
            Self::RenewedBearer(token) => (None, token()),
        }
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.mechanism())
    }
}

/// By default, plain text and no login. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Security {
    tls: Option<Arc<ClientConfig>>,
    sasl: Option<Arc<Sasl>>,
    pub(crate) keys: KeyCache,
}

impl Security {
    /// Trusts only the certificates in `ca_pem`. `identity` is a certificate chain and its key, in PEM.
    pub fn with_tls(mut self, ca_pem: &str, identity: Option<(&str, &str)>) -> Result<Self> {
        self.tls = Some(tls::config(Some(ca_pem), identity)?);
        Ok(self)
    }

    /// As [`Self::with_tls`], but trusts the operating system's authorities.
    pub fn with_system_tls(mut self, identity: Option<(&str, &str)>) -> Result<Self> {
        self.tls = Some(tls::config(None, identity)?);
        Ok(self)
    }

    pub fn with_sasl(self, sasl: Sasl) -> Self {
        Self {
            tls: self.tls,
            sasl: Some(Arc::new(sasl)),
            keys: KeyCache::default(),
        }
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn sasl(&self) -> Option<&Sasl> {
        self.sasl.as_deref()
    }

    /// The same TLS, and no login.
    pub fn anonymous(&self) -> Self {
        Self {
            tls: self.tls.clone(),
            ..Self::default()
        }
    }

    /// The TLS state of a new connection to `HOST:PORT`, if there is TLS.
    pub fn begin_tls(&self, address: &str) -> Result<Option<ClientConnection>> {
        let begin = |config| tls::begin(config, address);
        self.tls.clone().map(begin).transpose()
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security")
            .field("tls", &self.has_tls())
            .field("sasl", &self.sasl)
            .finish()
    }
}
