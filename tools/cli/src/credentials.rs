//! The flags that say how to reach a secured broker, and as whom.
//!
//! No secret is an argument, which other users of the machine could read.

use std::env::{self, VarError};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use millrace_client::{Error, Pem, Sasl, Security};

const PASSWORD_VARIABLE: &str = "MILLRACE_CLIENT_SASL_PASSWORD";
/// Several times a system's whole bundle of authorities.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
enum Mechanism {
    Plain,
    #[value(name = "SCRAM-SHA-256")]
    Scram256,
    #[value(name = "SCRAM-SHA-512")]
    Scram512,
    OAuthBearer,
}

#[derive(clap::Args)]
#[command(next_help_heading = "TLS and SASL")]
pub struct Credentials {
    /// Use TLS; each --tls-* flag implies it
    #[arg(long, global = true, env = "MILLRACE_CLIENT_TLS")]
    #[arg(value_parser = BoolishValueParser::new())]
    tls: bool,
    /// Use no TLS, whatever other flags and variables say
    #[arg(long, global = true)]
    no_tls: bool,
    /// The authorities to trust, in PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MILLRACE_CLIENT_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// A certificate to show the broker, with its chain, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MILLRACE_CLIENT_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key, in PEM [default: in the certificate's file]
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MILLRACE_CLIENT_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// Log in as this user
    #[arg(long, global = true, value_name = "NAME")]
    #[arg(env = "MILLRACE_CLIENT_SASL_USER", value_parser = NonEmptyStringValueParser::new())]
    sasl_user: Option<String>,
    /// A file whose one line is that user's password [default: $MILLRACE_CLIENT_SASL_PASSWORD]
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MILLRACE_CLIENT_SASL_PASSWORD_FILE")]
    sasl_password_file: Option<PathBuf>,
    /// Log in with the OAuth token in this file, which is read again for each login
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MILLRACE_CLIENT_SASL_TOKEN_FILE")]
    sasl_token_file: Option<PathBuf>,
    /// How to log in [default: SCRAM-SHA-256 for a user, OAUTHBEARER for a token]
    #[arg(long, global = true, value_name = "NAME", ignore_case = true)]
    #[arg(env = "MILLRACE_CLIENT_SASL_MECHANISM")]
    sasl_mechanism: Option<Mechanism>,
}

impl Credentials {
    /// Reads the files. Call it once, as one may be a pipe.
    pub fn load(&self) -> Result<Security> {
        let security = self.load_tls()?;
        Ok(match self.load_sasl()? {
            Some(sasl) => security.with_sasl(sasl),
            None => security,
        })
    }

    fn load_tls(&self) -> Result<Security> {
        let security = Security::default();
        ensure!(
            self.tls_key.is_none() || self.tls_cert.is_some(),
            "--tls-key needs --tls-cert"
        );
        if self.no_tls || !(self.tls || self.tls_ca.is_some() || self.tls_cert.is_some()) {
            return Ok(security);
        }
        let load = |flag, path: &Option<PathBuf>| {
            let text = path.as_deref().map(|path| from_file(flag, path, text));
            text.transpose()
        };
        let ca = load("--tls-ca", &self.tls_ca)?;
        let cert = load("--tls-cert", &self.tls_cert)?;
        let key = load("--tls-key", &self.tls_key)?;
        let identity = (cert.as_deref()).map(|cert| (cert, key.as_deref().unwrap_or(cert)));
        let outcome = match &ca {
            Some(ca) => security.with_tls(ca, identity),
            None => security.with_system_tls(identity),
        };
        outcome.map_err(|error| {
            let (flag, path) = match error {
                Error::Pem { part, .. } => match part {
                    Pem::Authorities => ("--tls-ca", &self.tls_ca),
                    Pem::Certificate => ("--tls-cert", &self.tls_cert),
                    Pem::Key => ("--tls-key", &self.tls_key),
                },
                _ => return error.into(),
            };
            match path {
                Some(path) => anyhow!("{flag} {path:?}: {error}"),
                None => anyhow!("{error}; give a file with {flag}"),
            }
        })
    }

    fn load_sasl(&self) -> Result<Option<Sasl>> {
        let mechanism = self.sasl_mechanism;
        ensure!(
            self.sasl_password_file.is_none() || self.sasl_user.is_some(),
            "--sasl-password-file needs --sasl-user"
        );
        match (&self.sasl_user, &self.sasl_token_file, mechanism) {
            (None, None, None) => Ok(None),
            (Some(_), Some(_), _) => bail!("give --sasl-user or --sasl-token-file, but not both"),
            (None, Some(path), None | Some(Mechanism::OAuthBearer)) => bearer(path).map(Some),
            (_, None, Some(Mechanism::OAuthBearer)) => bail!("OAUTHBEARER needs --sasl-token-file"),
            (None, _, Some(_)) => bail!("PLAIN and SCRAM need --sasl-user"),
            (Some(user), None, _) => {
                let (user, password) = (user.clone(), self.password()?);
                Ok(Some(match mechanism {
                    Some(Mechanism::Plain) => Sasl::Plain { user, password },
                    Some(Mechanism::Scram512) => Sasl::Scram512 { user, password },
                    _ => Sasl::Scram256 { user, password },
                }))
            }
        }
    }

    fn password(&self) -> Result<String> {
        if let Some(path) = &self.sasl_password_file {
            return from_file("--sasl-password-file", path, secret);
        }
        match env::var(PASSWORD_VARIABLE) {
            Ok(password) => secret(password.as_bytes()).context(PASSWORD_VARIABLE),
            // Its own words would quote the password.
            Err(VarError::NotUnicode(_)) => bail!("{PASSWORD_VARIABLE}: it is not UTF-8 text"),
            Err(VarError::NotPresent) => {
                bail!("--sasl-user needs --sasl-password-file, or {PASSWORD_VARIABLE}")
            }
        }
    }
}

/// A file that is unreadable for a moment, as it is being replaced, gives the first token again.
fn bearer(path: &Path) -> Result<Sasl> {
    let read = |path: &Path| -> Result<String> {
        from_file("--sasl-token-file", path, |file| {
            let token = secret(file)?.trim().to_owned();
            let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_token, "it must hold the token and nothing else");
            Ok(token)
        })
    };
    let (token, path) = (read(path)?, path.to_owned());
    Ok(match path.is_file() {
        true => Sasl::RenewedBearer(Arc::new(move || {
            read(&path).unwrap_or_else(|_| token.clone())
        })),
        false => Sasl::OAuthBearer { token },
    })
}

pub fn from_file(
    flag: &str,
    path: &Path,
    read: impl FnOnce(File) -> Result<String>,
) -> Result<String> {
    let file = File::open(path).map_err(anyhow::Error::from);
    (file.and_then(read)).with_context(|| format!("{flag} {path:?}"))
}

/// One line, less its end.
pub fn secret(source: impl Read) -> Result<String> {
    let text = text(source)?;
    let line = millrace_proto::text::trim_lines(&text);
    ensure!(!line.is_empty(), "it is empty");
    ensure!(!line.contains(['\n', '\0']), "it must be one line of text");
    Ok(line.to_owned())
}

fn text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over 1 MiB");
    millrace_proto::text::decode(&bytes).map_err(anyhow::Error::msg)
}
