//! Calls to any registry that speaks Confluent's API.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use millrace_client::Security;
use millrace_schemas::limits::{MAX_REFERENCES, MAX_TOTAL_BYTES};
use millrace_schemas::{Format, Reference, Schema};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::http::StatusCode;

use super::address::Address;
use crate::cluster::http::{Admin, Call};
use crate::remote::Common;

const MAX_PAGES: usize = 1_000;
const ADVICE: &str = "start a node with --registry, or name a registry with --registry";
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A registry's answer that is no success.
#[derive(Debug, Deserialize)]
pub struct Refusal {
    pub error_code: u32,
    message: String,
}

impl Refusal {
    pub const NO_SUBJECT: u32 = 40401;
    pub const INVALID_SCHEMA: u32 = 42201;
    pub const NOT_PERMITTED: u32 = 42205;

    pub fn code_of(error: &anyhow::Error) -> Option<u32> {
        error
            .downcast_ref::<Self>()
            .map(|refusal| refusal.error_code)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// What an id stands for, with the API's names.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Content {
    #[serde(default)]
    pub schema_type: Format,
    pub schema: String,
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "null_as_empty"
    )]
    pub references: Vec<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_set: Option<Value>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Link>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub subject: String,
    pub version: i32,
}

#[derive(Serialize, Deserialize)]
pub struct Version {
    pub version: i32,
    pub id: i32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    #[serde(flatten)]
    pub content: Content,
}

/// A subject's name as part of a path or a query.
pub fn escaped(subject: &str) -> impl fmt::Display {
    utf8_percent_encode(subject, ESCAPED)
}

/// Such as `:.name:`, or nothing for the default context.
pub fn context_of(subject: &str) -> &str {
    let end = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    end.map_or("", |end| &subject[..end + 3])
}

/// The subject that a reference means. It is in its user's `context` unless it names its own.
pub fn qualified(context: &str, subject: &str) -> String {
    match context_of(subject) {
        "" => [context, subject].concat(),
        ":.:" => subject[3..].to_owned(),
        _ => subject.to_owned(),
    }
}

pub struct Registry {
    http: Admin,
    root: String,
}

impl Registry {
    pub fn new(address: &Address, common: &Common, security: Security) -> Result<Self> {
        let security = match (address.has_tls, security.has_tls()) {
            (Some(true), false) => security.with_system_tls(None)?,
            (Some(false), true) => security
                .sasl()
                .cloned()
                .into_iter()
                .fold(Security::default(), Security::with_sasl),
            _ => security,
        };
        let http = Admin {
            address: address.host_and_port.clone(),
            advice: ADVICE,
            timeout: common.timeout,
            security,
        };
        Ok(Self {
            http,
            root: address.root.clone(),
        })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.ask(Call::Get(&self.whole(path)))
    }

    /// As [`Self::get`], with nothing for a subject, a schema or a setting that does not exist.
    pub fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.get(path) {
            Err(error) if Refusal::code_of(&error).is_some_and(|code| code / 100 == 404) => {
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.ask(Call::PostJson(
            &self.whole(path),
            &serde_json::to_string(body)?,
        ))
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<()> {
        self.ask::<Value>(Call::Put(&self.whole(path), &body.to_string()))
            .map(drop)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.ask::<Value>(Call::Delete(&self.whole(path))).map(drop)
    }

    fn whole(&self, path: &str) -> String {
        format!("{}/{path}", self.root)
    }

    /// A registry fails with a 5xx during an election. All but a deletion may be asked twice.
    fn ask<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T> {
        let (http, deadline) = (&self.http, Instant::now() + self.http.timeout);
        let strange = || {
            format!(
                "{} does not answer as a Schema Registry does; {ADVICE}",
                http.address
            )
        };
        loop {
            let (status, body) = http.exchange(call)?;
            if status.is_success() {
                return serde_json::from_slice(&body).ok().with_context(strange);
            } else if status.is_server_error()
                && !matches!(call, Call::Delete(_))
                && Instant::now() + RETRY_PAUSE < deadline
            {
                thread::sleep(RETRY_PAUSE);
                continue;
            }
            match serde_json::from_slice::<Refusal>(&body) {
                Ok(refusal) => bail!(Refusal {
                    message: http.advise(status, &refusal.message),
                    ..refusal
                }),
                Err(_) if status == StatusCode::UNAUTHORIZED => {
                    bail!(http.advise(status, "the registry asks for a login"))
                }
                Err(_) => bail!("{} ({status})", strange()),
            }
        }
    }

    /// Those of every context. With a prefix, those of its own.
    pub fn subjects(&self, prefix: Option<&str>, with_deleted: bool) -> Result<Vec<String>> {
        let prefix = prefix.map_or_else(String::new, |prefix| {
            format!("&subjectPrefix={}", escaped(prefix))
        });
        // A registry may cut its answer short without saying so, or may ignore `offset`.
        let mut subjects = BTreeSet::new();
        for _ in 0..MAX_PAGES {
            let offset = subjects.len();
            let path = format!("subjects?deleted={with_deleted}{prefix}&offset={offset}");
            subjects.extend(self.get::<Vec<String>>(&path)?);
            if subjects.len() == offset {
                return Ok(Vec::from_iter(subjects));
            }
        }
        bail!("the registry's list of subjects has not ended after {MAX_PAGES} answers")
    }

    /// A subject's version numbers in order, each with whether it is soft-deleted.
    pub fn numbers(&self, subject: &str, with_deleted: bool) -> Result<Vec<(i32, bool)>> {
        let path = format!("subjects/{}/versions", escaped(subject));
        let list = |query| {
            self.find::<BTreeSet<i32>>(&format!("{path}{query}"))
                .map(Option::unwrap_or_default)
        };
        let live = list("")?;
        let all = if with_deleted {
            list("?deleted=true")?
        } else {
            live.clone()
        };
        Ok(all
            .into_iter()
            .map(|number| (number, !live.contains(&number)))
            .collect())
    }

    /// `which` is a number, which may be a soft-deleted version's, or `latest`.
    pub fn version(&self, subject: &str, which: impl fmt::Display) -> Result<Version> {
        let query = if which.to_string() == "latest" {
            ""
        } else {
            "?deleted=true"
        };
        self.get(&format!(
            "subjects/{}/versions/{which}{query}",
            escaped(subject)
        ))
    }

    pub fn versions(&self, subject: &str, numbers: &[(i32, bool)]) -> Result<Vec<Version>> {
        let version = |&(number, deleted)| {
            Ok(Version {
                deleted,
                ..self.version(subject, number)?
            })
        };
        numbers.iter().map(version).collect()
    }

    /// The schema of an id or why it cannot be had, and the size of its texts.
    pub fn parsed(&self, id: i32) -> Result<(Result<Schema, String>, usize)> {
        let mut references = Vec::new();
        let content = self
            .get::<Content>(&format!("schemas/ids/{id}"))
            .and_then(|content| {
                self.gather(
                    "",
                    &content.references,
                    &mut BTreeSet::new(),
                    &mut references,
                )
                .map(|()| content)
            });
        let content = match content {
            Ok(content) => content,
            Err(error) => match Refusal::code_of(&error) {
                Some(code) if matches!(code / 100, 403 | 404 | 422) => {
                    return Ok((Err(error.to_string()), 0));
                }
                _ => return Err(error),
            },
        };
        let schema = Schema::parse(content.schema_type, &content.schema, &references);
        let schema = schema.map_err(|error| format!("it is not valid: {error}"));
        Ok((schema, content.schema.len() + text_bytes(&references)))
    }

    fn gather(
        &self,
        context: &str,
        links: &[Link],
        names: &mut BTreeSet<String>,
        found: &mut Vec<Reference>,
    ) -> Result<()> {
        for link in links {
            if names.insert(link.name.clone()) {
                let message = format!(
                    "it has over {MAX_REFERENCES} references, or {MAX_TOTAL_BYTES} bytes of them"
                );
                let is_within =
                    names.len() <= MAX_REFERENCES && text_bytes(found) <= MAX_TOTAL_BYTES;
                ensure!(
                    is_within,
                    Refusal {
                        error_code: Refusal::INVALID_SCHEMA,
                        message
                    }
                );
                let subject = qualified(context, &link.subject);
                let Content {
                    schema, references, ..
                } = self.version(&subject, link.version)?.content;
                self.gather(context_of(&subject), &references, names, found)?;
                found.push(Reference {
                    name: link.name.clone(),
                    text: schema,
                });
            }
        }
        Ok(())
    }
}

fn text_bytes(references: &[Reference]) -> usize {
    references
        .iter()
        .map(|reference| reference.text.len())
        .sum()
}
