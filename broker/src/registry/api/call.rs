//! What a handler knows of its request.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::routes::Target;
use super::{Answer, MAX_REPLY_BYTES, Outcome, Rights};
use crate::coordination::Text;
use crate::registry::content::to_json;
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{context_of, qualify, split};
use crate::registry::settings::Mode;
use crate::registry::state::{Filter, State, Version};

/// The port adds this parameter for a caller that can pass over fields which it does not know.
pub(in crate::registry) const NEW_FIELDS: &str = "acceptUnknownProperties";

pub(super) struct Call<'a> {
    pub state: &'a State,
    pub rights: &'a Rights,
    pub target: &'a Target,
    pub body: &'a [u8],
    pub is_abandoned: &'a dyn Fn() -> bool,
    /// Without this, whatever needs a parsed schema fails.
    pub may_parse: bool,
    /// What `may_read` has found, by subject and version.
    pub readable: RefCell<BTreeMap<(Text, i32), bool>>,
}

pub(super) fn unparsed() -> Fault {
    Code::Busy.because("The schema has yet to be parsed")
}

pub(super) fn no_subject(subject: &str) -> Fault {
    Code::NoSubject.because(format_args!("Subject '{subject}' not found."))
}

impl<'a> Call<'a> {
    /// The path's first argument, or nothing.
    pub fn argument(&self) -> &'a str {
        self.target.arguments.first().map_or("", String::as_str)
    }

    /// The subject or the context that a config or a mode is for.
    pub fn scope(&self) -> String {
        qualify(self.target.context(), self.argument())
    }

    /// The path's subject, or the one that it is an alias of.
    pub fn subject(&self) -> String {
        self.follow_alias(self.scope())
    }

    pub fn follow_alias(&self, subject: String) -> String {
        let config = (self.state.configs.get(&subject)).filter(|_| !split(&subject).1.is_empty());
        match config.and_then(|config| config.alias.as_ref()) {
            Some(alias) => qualify(context_of(&subject), alias),
            None => subject,
        }
    }

    /// The path's version, or `None` for the latest.
    pub fn number(&self) -> Result<Option<i32>, Fault> {
        let text = self.target.arguments[1].trim();
        match text.parse() {
            Ok(number @ 1..) => Ok(Some(number)),
            Ok(-1) => Ok(None),
            _ if text.eq_ignore_ascii_case("latest") => Ok(None),
            _ => Err(Code::InvalidVersion.because(format_args!(
                "The version {text:?} is invalid: give a number from 1 to {}, or latest",
                i32::MAX
            ))),
        }
    }

    pub fn find(
        &self,
        subject: &str,
        number: Option<i32>,
        filter: Filter,
    ) -> Result<&'a Version, Fault> {
        let found = match number {
            Some(number) => (self.state.version(subject, number)).filter(|it| filter.takes(it)),
            None => self.state.latest(subject, filter),
        };
        found.ok_or_else(|| match number {
            Some(number) if self.state.has_subject(subject, filter) => {
                Code::NoVersion.because(format_args!("Version {number} not found."))
            }
            _ => no_subject(subject),
        })
    }

    pub fn check_writable(&self, subject: &str) -> Result<Mode, Fault> {
        match self.state.mode(subject) {
            Mode::Readonly | Mode::ReadonlyOverride => {
                Err(Code::NotPermitted.because(match subject {
                    "" => "The registry is in read-only mode".to_owned(),
                    subject => format!("Subject {subject} is in read-only mode"),
                }))
            }
            mode => Ok(mode),
        }
    }

    /// For each step of a long loop.
    pub fn go_on(&self) -> Result<(), Fault> {
        match (self.is_abandoned)() {
            true => Err(Code::Timeout.because("The request was given up")),
            false => Ok(()),
        }
    }

    pub fn values(&self, name: &'static str) -> impl Iterator<Item = &'a str> + use<'a> {
        let pairs = self.target.query.iter().filter(move |(key, _)| key == name);
        pairs.map(|(_, value)| value.as_str())
    }

    pub fn query(&self, name: &'static str) -> Option<&'a str> {
        self.values(name).next()
    }

    /// Python writes `True`.
    pub fn flag(&self, name: &'static str) -> Result<bool, Fault> {
        let text = self.query(name).filter(|text| !text.is_empty());
        text.map_or(Ok(false), |text| {
            let bad = |_| Code::BadRequest.because(format_args!("{name} must be true or false"));
            text.to_ascii_lowercase().parse().map_err(bad)
        })
    }

    /// Whether a reply may have a GUID, and what else came late to the API.
    pub fn takes_new_fields(&self) -> bool {
        self.query(NEW_FIELDS).is_some()
    }

    pub fn filter(&self) -> Result<Filter, Fault> {
        Ok(match (self.flag("deletedOnly")?, self.flag("deleted")?) {
            (true, _) => Filter::Deleted,
            (false, true) => Filter::All,
            (false, false) => Filter::Live,
        })
    }

    /// The items that `offset` and `limit` ask for. A negative limit is none.
    pub fn page<T>(
        &self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<impl Iterator<Item = T>, Fault> {
        let count = |name: &'static str| {
            let bad = |_| Code::BadRequest.because(format_args!("{name} must be a whole number"));
            let number = self
                .query(name)
                .map(str::parse::<i64>)
                .transpose()
                .map_err(bad)?;
            Ok::<_, Fault>(number.and_then(|number| usize::try_from(number).ok()))
        };
        let (offset, limit) = (count("offset")?, count("limit")?);
        Ok((items.into_iter().skip(offset.unwrap_or(0))).take(limit.unwrap_or(usize::MAX)))
    }

    /// A page of them, as the reply.
    pub fn list(&self, items: impl IntoIterator<Item = impl Serialize>) -> Answer {
        array(self.page(items)?.map(Ok))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let text = millrace_proto::text::decode(self.body);
        let text =
            text.map_err(|why| Code::BadRequest.because(format_args!("In the body, {why}")))?;
        serde_json::from_str(&text).map_err(|cause| {
            let code = match cause.is_data() {
                true => Code::Unprocessable,
                false => Code::BadRequest,
            };
            code.because(format_args!(
                "The body is not the JSON that this takes: {cause}"
            ))
        })
    }
}

/// It stops as soon as the reply is too large to be sent.
pub(super) fn array(items: impl Iterator<Item = Result<impl Serialize, Fault>>) -> Answer {
    let mut body = vec![b'['];
    for item in items {
        if body.len() > MAX_REPLY_BYTES {
            break;
        } else if body.len() > 1 {
            body.push(b',');
        }
        body.extend(to_json(&item?));
    }
    body.push(b']');
    let changes = Vec::new();
    Ok(Outcome { body, changes })
}
