//! What the commands that talk to a broker share: their flags, their output and their advice.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use comfy_table::{Table, presets};
use kafka_protocol::ResponseError;
use millrace_client::{Client, Error, Security};
use serde::Serialize;

use crate::credentials::Credentials;
use crate::terminal;

pub const LOG_IN: &str = "give --sasl-user and --sasl-password-file, or --sasl-token-file";
pub const CHECK_LOGIN: &str = "check the user and its password, or that the token is current; the broker's log has the reason";
pub const GRANT: &str = "a superuser can allow it with `millrace acl create`";
/// A name must fit a string of the protocol, even with `User:` before it.
const MAX_TEXT_BYTES: usize = 32_000;

/// Shorter, and a long poll has no time to wait. Longer does not fit the protocol's milliseconds.
const TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 3_600);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Remote {
    /// Any of the cluster's brokers
    #[arg(
        long,
        global = true,
        value_name = "HOST:PORT,...",
        value_delimiter = ','
    )]
    #[arg(env = "MILLRACE_CLIENT_BROKERS")]
    #[arg(default_value = "127.0.0.1:9092", value_parser = parse_address)]
    pub brokers: Vec<String>,
    #[command(flatten)]
    common: Common,
}

/// The flags that a registry takes as well as a broker.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Common {
    /// How to print the result
    #[arg(long, global = true, default_value = "text")]
    pub format: Format,
    /// How long to wait for a reply, and to retry
    #[arg(long, global = true, value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = parse_timeout)]
    pub timeout: Duration,
    #[command(flatten)]
    pub credentials: Box<Credentials>,
}

impl std::ops::Deref for Remote {
    type Target = Common;

    fn deref(&self) -> &Common {
        &self.common
    }
}

impl Remote {
    pub fn connect(&self) -> Result<Client> {
        self.connect_with(&self.credentials.load()?)
    }

    pub fn connect_with(&self, security: &Security) -> Result<Client> {
        Ok(Client::connect_with(&self.brokers, self.timeout, security)?)
    }
}

impl Common {
    /// Prints a result in the chosen format. A reader that has left changes no exit status.
    pub fn print(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let output = match self.format {
            Format::Text => terminal::lines(&text()),
            Format::Json => terminal::json(&serde_json::to_string_pretty(json)?).into_owned(),
        };
        match writeln!(io::stdout(), "{output}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("cannot write to standard output"),
        }
    }
}

pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let address = text.trim();
    match address.rsplit_once(':') {
        _ if address.contains("://") => Err("give HOST:PORT, with no scheme before it"),
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(address.into()),
        _ => Err("give HOST:PORT, such as 127.0.0.1:9092"),
    }
}

pub fn parse_text(text: &str) -> Result<String, &'static str> {
    match text.len() {
        1..=MAX_TEXT_BYTES => Ok(text.to_owned()),
        _ => Err("give 1 to 32000 bytes"),
    }
}

pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = humantime::parse_duration(text).ok();
    timeout
        .filter(|timeout| TIMEOUTS.contains(timeout))
        .ok_or("give a time from 100ms to 24h")
}

/// Columns with no borders, so that `awk` can read them.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let safe = |row: Vec<String>| Vec::from_iter(row.iter().map(|cell| terminal::line(cell)));
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(safe));
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Someone else's text for a table: in quotes, unless it is one plain word.
pub fn cell(text: &str) -> String {
    let quoted = format!("{text:?}");
    let is_plain = quoted.len() == text.len() + 2 && !text.contains(' ');
    match is_plain && !matches!(text, "" | "-") {
        true => text.to_owned(),
        false => quoted,
    }
}

/// Values with commas between them, or a dash for none.
pub fn joined(values: impl IntoIterator<Item = impl ToString>) -> String {
    let texts = Vec::from_iter(values.into_iter().map(|value| value.to_string()));
    match texts.is_empty() {
        true => "-".to_owned(),
        false => texts.join(","),
    }
}

/// Such as "1 record" or "2 records".
pub fn counted(count: impl Display, noun: &str) -> String {
    match count.to_string().as_str() {
        "1" => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Rounded down, in a unit that leaves at least 8 of it.
pub fn size(bytes: u64) -> String {
    match bytes {
        u64::MAX => "unlimited".to_owned(),
        0x2_8000_0000.. => format!("{} GiB", bytes >> 30),
        0x80_0000.. => format!("{} MiB", bytes >> 20),
        _ => format!("{} KiB", bytes >> 10),
    }
}

/// Writes a line to standard error, which may be closed.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", terminal::lines(text));
}

/// Gives a command's outcome its last form. A reader that left, as `head` does, is no failure, and
/// an error that the user can mend says how.
pub fn conclude(outcome: Result<()>) -> Result<()> {
    let Err(error) = outcome else {
        return Ok(());
    };
    if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) {
        return Ok(());
    }
    let cause = match error.downcast_ref() {
        Some(millrace_bench::Error::Client(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    match cause.and_then(advice) {
        Some(advice) => Err(anyhow!("{error:#}; {advice}")),
        None => Err(error),
    }
}

fn advice(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::Connect { .. } => "run `millrace start`, or name a broker with --brokers",
        Error::Protocol { .. } => "give the broker's Kafka port with --brokers",
        Error::Silent { .. } => "check that it is a Kafka port, or raise --timeout",
        Error::NeedsTls { .. } => "add --tls, or --tls-ca with its authority's certificate",
        Error::NoTls { .. } => "add --no-tls, or give a port that has TLS",
        Error::Untrusted { .. } => "give its authority's certificate with --tls-ca",
        Error::WrongHost { .. } => "connect by one of those names",
        Error::CertificateRefused { .. } => {
            "give a current one from an authority that it trusts, with --tls-cert and --tls-key"
        }
        Error::NeedsLogin { .. } => LOG_IN,
        Error::Refused { code, .. } => return advice_on_refusal(*code),
        _ => return None,
    })
}

fn advice_on_refusal(code: ResponseError) -> Option<&'static str> {
    use ResponseError::*;
    Some(match code {
        UnknownTopicOrPartition => {
            "see `millrace topic list`, or make it with `millrace topic create`"
        }
        TransactionalIdNotFound => "see `millrace txn list`",
        NonEmptyGroup | UnknownMemberId => "stop its consumers first",
        InvalidReplicaAssignment | BrokerNotAvailable => "see `millrace cluster status`",
        InvalidReplicationFactor => "ask for no more replicas than there are nodes",
        LeaderNotAvailable | CoordinatorNotAvailable => "see `millrace cluster health`",
        SaslAuthenticationFailed => CHECK_LOGIN,
        UnsupportedSaslMechanism => "choose one with --sasl-mechanism",
        IllegalSaslState => "leave out the --sasl flags, or give a port that has SASL",
        TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed => GRANT,
        SecurityDisabled => "start the broker with --sasl, which turns ACLs on",
        _ => return None,
    })
}
