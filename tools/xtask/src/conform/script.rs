//! The language of the `.cases` files, which `docs/conformance.md` describes.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::schema::Versions;
use super::secured;

const DEFAULT_CONNECTION: &str = "main";

#[derive(Default)]
pub struct Script {
    pub settings: Settings,
    pub cases: Vec<Case>,
}

/// What the brokers are started with.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Settings {
    pub both: BTreeMap<String, String>,
    pub kafka: BTreeMap<String, String>,
    /// Whether they have SASL and ACLs.
    pub is_secured: bool,
}

pub struct Case {
    pub title: String,
    /// The case is repeated until each of these APIs has been used at each of its versions.
    pub each: Vec<String>,
    /// With their line numbers.
    pub steps: Vec<(usize, Step)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// It is the client id too.
    pub connection: String,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Send(Request, Then),
    /// Compares the outcome of the oldest request that was left waiting.
    Reply,
    Close,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub api: String,
    pub pick: Pick,
    pub body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pick {
    /// That of the case's round, or else the newest.
    Current,
    /// Whether it is advertised or not.
    Exactly(i16),
    /// Each in turn, of those that are advertised.
    Each(Versions),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Then {
    Compare,
    /// Kafka's reply must hold this, or the case does not test what it was written for.
    Expect(Value),
    /// Each broker is asked again until its reply holds this.
    Until(Value),
    LeaveWaiting,
}

impl Script {
    pub fn parse(text: &str) -> Result<Self> {
        let mut script = Self::default();
        for (number, line) in logical_lines(text) {
            (script.add(number, &line)).with_context(|| format!("line {number}"))?;
        }
        Ok(script)
    }

    fn add(&mut self, number: usize, line: &str) -> Result<()> {
        match (word(line), self.cases.last_mut()) {
            (("case", title), _) => self.cases.push(Case {
                title: title.to_owned(),
                each: Vec::new(),
                steps: Vec::new(),
            }),
            ((whom @ ("both" | "kafka"), setting), None) => {
                let (key, value) = setting.split_once('=').context("expected KEY=VALUE")?;
                let settings = match whom {
                    "both" => &mut self.settings.both,
                    _ => &mut self.settings.kafka,
                };
                settings.insert(key.to_owned(), value.to_owned());
            }
            (("secured", ""), None) => self.settings.is_secured = true,
            (_, None) => bail!("expected `case`, `both`, `kafka` or `secured`"),
            (("each", apis), Some(case)) => case.each.extend(apis.split(' ').map(str::to_owned)),
            (_, Some(case)) => case.steps.push((number, Step::parse(line)?)),
        }
        Ok(())
    }
}

/// Without comments, and with each indented line joined to the one before.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        match (line.trim(), lines.last_mut()) {
            (rest, _) if rest.is_empty() || rest.starts_with('#') => {}
            (rest, Some((_, last))) if line.starts_with(' ') => *last += &format!(" {rest}"),
            (rest, _) => lines.push((number, rest.to_owned())),
        }
    }
    lines
}

fn word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

impl Step {
    pub fn parse(line: &str) -> Result<Self> {
        let (first, rest) = word(line);
        let (connection, line) = match first.strip_suffix(':') {
            Some(connection) => (connection, rest),
            None => (DEFAULT_CONNECTION, line),
        };
        let action = match word(line) {
            ("reply", "") => Action::Reply,
            ("close", "") => Action::Close,
            ("topic", rest) => new_topic(rest)?,
            (verb @ ("allow" | "deny"), rest) => {
                set_up("CreateAcls", secured::creations(verb == "allow", rest)?)
            }
            (api, rest) => send(api, rest)?,
        };
        let connection = connection.to_owned();
        Ok(Self { connection, action })
    }
}

fn send(api: &str, rest: &str) -> Result<Action> {
    let (api, pick) = match api.split_once('/') {
        None => (api, Pick::Current),
        Some((api, "*")) => (api, Pick::Each(Versions::between(0, i16::MAX))),
        Some((api, versions)) => match versions.parse() {
            Ok(version) => (api, Pick::Exactly(version)),
            Err(_) => (api, Pick::Each(versions.to_owned().try_into()?)),
        },
    };
    let (body, then) = if let Some(body) = rest.strip_suffix(" &") {
        (body, Then::LeaveWaiting)
    } else if let Some((body, pattern)) = rest.rsplit_once(" until ") {
        (body, Then::Until(json5::from_str(pattern)?))
    } else if let Some((body, pattern)) = rest.rsplit_once(" expect ") {
        (body, Then::Expect(json5::from_str(pattern)?))
    } else {
        (rest, Then::Compare)
    };
    let (api, body) = (api.to_owned(), json5::from_str(body)?);
    Ok(Action::Send(Request { api, pick, body }, then))
}

/// `topic NAME PARTITIONS KEY=VALUE...`
fn new_topic(line: &str) -> Result<Action> {
    let words = Vec::from_iter(line.split(' '));
    let [name, partitions, settings @ ..] = &words[..] else {
        bail!("expected a name and a count of partitions");
    };
    let settings = settings.iter().map(|setting| {
        let (name, value) = setting.split_once('=').context("expected KEY=VALUE")?;
        Ok(json!({"Name": name, "Value": value}))
    });
    let topic = json!({
        "Name": name,
        "NumPartitions": partitions.parse::<i32>()?,
        "Configs": settings.collect::<Result<Value>>()?,
    });
    Ok(set_up("CreateTopics", json!({"Topics": [topic]})))
}

/// A request that must succeed.
fn set_up(api: &str, body: Value) -> Action {
    let request = Request {
        api: api.to_owned(),
        pick: Pick::Current,
        body,
    };
    Action::Send(request, Then::Expect(json!({"ErrorCode": 0})))
}

/// The line of a step that is sent at one version.
pub struct Line<'a>(pub &'a Step, pub Option<i16>);

impl fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(Step { connection, action }, version) = self;
        if connection != DEFAULT_CONNECTION {
            write!(out, "{connection}: ")?;
        }
        let (Request { api, body, .. }, then) = match action {
            Action::Send(request, then) => (request, then),
            Action::Reply => return write!(out, "reply"),
            Action::Close => return write!(out, "close"),
        };
        match version {
            Some(version) => write!(out, "{api}/{version} {body}")?,
            None => write!(out, "{api} {body}")?,
        }
        match then {
            Then::Compare => Ok(()),
            Then::Expect(pattern) => write!(out, " expect {pattern}"),
            Then::Until(pattern) => write!(out, " until {pattern}"),
            Then::LeaveWaiting => write!(out, " &"),
        }
    }
}
