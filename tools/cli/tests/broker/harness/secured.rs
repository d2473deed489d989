//! A broker with TLS or SASL, and connections to it as one user or another.
//!
//! On such a broker, `connect`, `call`, `client` and `create_topic` use its TLS, as the superuser.
#![allow(dead_code)]

use millrace_client::{Client, Connection, Result, Sasl, Scram, Security};
use millrace_pki::Authority;

use super::{Broker, Launch, PATIENCE};

pub const SUPERUSER: &str = "admin";
pub const SUPERUSER_PASSWORD: &str = "admin-secret";

/// A login by SCRAM-SHA-256.
pub fn scram(user: &str, password: &str) -> Sasl {
    Sasl::Scram256 {
        user: user.to_owned(),
        password: password.to_owned(),
    }
}

/// The password that `add_user` gives.
pub fn password_of(user: &str) -> String {
    format!("{user}-secret")
}

impl Launch {
    /// `--tls-cert` and `--tls-key`, for 127.0.0.1 and localhost. The files are `ca.pem`,
    /// `server.pem` and `server.key` in the broker's working directory.
    pub fn tls(mut self, authority: &Authority) -> Self {
        let server = authority.server(&["127.0.0.1", "localhost"]);
        self.file("ca.pem", authority.pem());
        let cert = self.file("server.pem", server.cert_pem);
        let key = self.file("server.key", server.key_pem);
        self.security = self.security.with_tls(&authority.pem(), None).unwrap();
        self.flag("tls-cert", &cert).flag("tls-key", &key)
    }

    /// `--sasl`, with the superuser.
    pub fn sasl(mut self) -> Self {
        let file = self.file("superuser.password", SUPERUSER_PASSWORD);
        self.security = (self.security).with_sasl(scram(SUPERUSER, SUPERUSER_PASSWORD));
        self.switch("sasl")
            .flag("superuser", SUPERUSER)
            .flag("superuser-password-file", &file)
    }

    /// Replaces how the harness's own clients connect.
    pub fn connecting_with(mut self, security: Security) -> Self {
        self.security = security;
        self
    }
}

impl Broker {
    /// Writes or replaces a file in its working directory, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.launch.file(name, content)
    }

    /// Its TLS and its superuser, as far as it has them. `.anonymous()` keeps only the TLS.
    pub fn security(&self) -> &Security {
        &self.launch.security
    }

    /// For a user that `add_user` made.
    pub fn security_of(&self, user: &str) -> Security {
        (self.security().clone()).with_sasl(scram(user, &password_of(user)))
    }

    pub fn connect_with(&self, security: &Security) -> Result<Connection> {
        Connection::open_with(&self.address, PATIENCE, security)
    }

    pub fn client_with(&self, security: &Security) -> Client {
        Client::connect_with(&[&self.address], PATIENCE, security).unwrap()
    }

    pub fn connect_as(&self, user: &str) -> Connection {
        self.connect_with(&self.security_of(user)).unwrap()
    }

    pub fn client_as(&self, user: &str) -> Client {
        self.client_with(&self.security_of(user))
    }

    /// A user with no ACLs, and a password for both SCRAM mechanisms.
    pub fn add_user(&self, user: &str) {
        let mut client = self.client();
        for scram in Scram::ALL {
            (client.set_password(user, &password_of(user), scram, 4_096)).unwrap();
        }
    }
}
