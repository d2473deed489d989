//! How clients log in. `process::login` checks these against the rest, and reads the files.

use std::path::PathBuf;
use std::time::Duration;

use super::setting::items;
use super::{ConfigError, Given, parse_path, parse_switch, typed};
use crate::security::Principal;
use crate::security::login::jwt::Rules;
use crate::security::login::{MAX_NAME_BYTES, Mechanism, Secrets, is_name};

#[derive(Clone, Debug, PartialEq)]
pub struct LoginConfig {
    /// Whether `--sasl` is given.
    pub sasl: bool,
    /// The name from `--superuser`.
    pub superuser: Option<String>,
    pub password_file: Option<PathBuf>,
    pub mechanisms: Vec<Mechanism>,
    pub max_frame_bytes: usize,
    pub timeout: Duration,
    pub failure_delay: Duration,
    pub tokens: Rules,
    pub jwks: JwksConfig,
    /// Empty until the process has read them.
    pub(crate) secrets: Secrets,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JwksConfig {
    pub url: Option<String>,
    pub truststore: Option<PathBuf>,
    pub refresh: Duration,
    pub backoff: Duration,
    pub max_backoff: Duration,
}

impl LoginConfig {
    pub(super) fn new<'a>(
        given: &Given,
        value: impl Fn(&str) -> &'a str,
    ) -> Result<Self, ConfigError> {
        let ms = |name: &str| Duration::from_millis(typed(value(name)));
        let text = |name: &str| Some(value(name).to_owned()).filter(|text| !text.is_empty());
        let jwks = JwksConfig {
            url: text("sasl.oauthbearer.jwks.endpoint.url"),
            truststore: text("sasl.oauthbearer.jwks.truststore.location").map(PathBuf::from),
            refresh: ms("sasl.oauthbearer.jwks.endpoint.refresh.ms"),
            backoff: ms("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"),
            max_backoff: ms("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"),
        };
        let are_named = (given.parse("sasl.enabled.mechanisms", |_| Ok(()))?).is_some();
        let mechanisms = items(value("sasl.enabled.mechanisms"))
            .filter_map(Mechanism::named)
            .filter(|&each| each != Mechanism::OAuthBearer || are_named || jwks.url.is_some());
        let audiences = items(value("sasl.oauthbearer.expected.audience"));
        let skew_seconds = typed(value("sasl.oauthbearer.clock.skew.seconds"));
        Ok(Self {
            sasl: given.parse("sasl", parse_switch)?.unwrap_or(false),
            superuser: given.parse("superuser", parse_superuser)?,
            password_file: given.parse("superuser-password-file", parse_path)?,
            mechanisms: mechanisms.collect(),
            max_frame_bytes: typed(value("sasl.server.max.receive.size")),
            timeout: ms("connection.authentication.timeout.ms"),
            failure_delay: ms("connection.failed.authentication.delay.ms"),
            tokens: Rules {
                audiences: audiences.map(str::to_owned).collect(),
                issuer: text("sasl.oauthbearer.expected.issuer"),
                subject_claim: value("sasl.oauthbearer.sub.claim.name").to_owned(),
                skew: Duration::from_secs(skew_seconds),
            },
            jwks,
            secrets: Secrets::default(),
        })
    }
}

fn parse_superuser(text: &str) -> Result<String, String> {
    match text.trim() {
        name if name == Principal::anonymous().name().as_str() => {
            Err("that is the name of every client that has not logged in".to_owned())
        }
        name if name.starts_with("User:") => Err("give the name without User:".to_owned()),
        name if is_name(name) => Ok(name.to_owned()),
        _ => Err(format!(
            "it must be 1 to {MAX_NAME_BYTES} bytes long, with no control character"
        )),
    }
}
