//! Throwaway certificates and passwords, and the flags that secure a Millrace with them.

use std::fs;
use std::path::Path;

use anyhow::Result;
use millrace_client::{Acl, Client, Sasl, Scram, Security};
use millrace_pki::Authority;
use tempfile::TempDir;

use crate::server;

pub const AUTHORITY_NAME: &str = "xtask";
const SUPERUSER: &str = "admin";
const SCRAM_ITERATIONS: u16 = 4_096;

/// Its files last as long as it does.
pub struct Secrets {
    pub authority: Authority,
    dir: TempDir,
}

impl Secrets {
    pub fn new() -> Result<Self> {
        let secrets = Self {
            authority: Authority::new(AUTHORITY_NAME),
            dir: server::new_data_dir()?,
        };
        let server = secrets.authority.server(&["127.0.0.1"]);
        secrets.write("ca.pem", &secrets.authority.pem())?;
        secrets.write("server.pem", &server.cert_pem)?;
        secrets.write("server.key", &server.key_pem)?;
        secrets.write("admin.password", &password_of(SUPERUSER))?;
        Ok(secrets)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, name: &str) -> String {
        self.dir().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: &str) -> Result<()> {
        Ok(fs::write(self.dir().join(name), content)?)
    }

    pub fn tls_flags(&self) -> Vec<String> {
        vec![
            format!("--tls-cert={}", self.path("server.pem")),
            format!("--tls-key={}", self.path("server.key")),
        ]
    }

    pub fn tls_and_sasl_flags(&self) -> Vec<String> {
        let sasl = vec![
            "--sasl".to_owned(),
            format!("--superuser={SUPERUSER}"),
            format!("--superuser-password-file={}", self.path("admin.password")),
        ];
        [self.tls_flags(), sasl].concat()
    }

    /// TLS, and a login by SCRAM-SHA-256.
    pub fn login(&self, user: &str) -> Result<Security> {
        let (user, password) = (user.to_owned(), password_of(user));
        let tls = Security::default().with_tls(&self.authority.pem(), None)?;
        Ok(tls.with_sasl(Sasl::Scram256 { user, password }))
    }

    pub fn superuser(&self) -> Result<Security> {
        self.login(SUPERUSER)
    }
}

pub fn password_of(user: &str) -> String {
    format!("{user}-secret")
}

pub fn add_user(admin: &mut Client, user: &str) -> Result<()> {
    for scram in Scram::ALL {
        admin.set_password(user, &password_of(user), scram, SCRAM_ITERATIONS)?;
    }
    Ok(())
}

/// Lets a user do anything to the topics and groups whose names start with `prefix`.
pub fn allow(admin: &mut Client, user: &str, prefix: &str) -> Result<()> {
    let acls = [Acl::TOPIC, Acl::GROUP].map(|resource_type| Acl {
        principal: format!("User:{user}"),
        resource_type,
        name: prefix.to_owned(),
        pattern: Acl::PREFIXED,
        operation: Acl::ALL,
        permission: Acl::ALLOW,
        host: Acl::WILDCARD.to_owned(),
    });
    Ok(admin.create_acls(&acls)?)
}
