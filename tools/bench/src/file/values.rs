//! A file's values by key and type, and the line that each is on.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::ValueEnum;
use toml::de::{DeTable, DeValue};

use super::KEYS;
use crate::validate::{invalid, require};
use crate::workload::word;
use crate::{Error, Pace, Result};

/// A message shows this much of what the file says.
const QUOTED_CHARS: usize = 60;
/// A key that is less like any of ours than this gets no suggestion.
const LEAST_LIKENESS: f64 = 0.7;
/// Kafka's clients' words for our keys.
const OTHER_NAMES: [(&str, &str); 5] = [
    ("compression", "codec"),
    ("compression.type", "codec"),
    ("replication-factor", "replicas"),
    ("throughput", "rate"),
    ("message-size", "record-size"),
];

#[derive(Debug)]
pub struct Mistake {
    pub line: Option<usize>,
    pub problem: String,
}

impl Mistake {
    pub fn at(text: impl AsRef<[u8]>, offset: usize, problem: String) -> Self {
        let before = text.as_ref().iter().take(offset);
        let line = Some(1 + before.filter(|&&byte| byte == b'\n').count());
        Self { line, problem }
    }
}

pub struct Values<'a> {
    text: &'a str,
    table: DeTable<'a>,
    pub topic_settings: BTreeMap<String, String>,
}

impl<'a> Values<'a> {
    /// Checks the syntax, and that every key is known.
    pub fn parse(text: &'a str) -> std::result::Result<Self, Mistake> {
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let mut mistake =
                Mistake::at(text, offset, error.message().replace(char::is_control, " "));
            if let Some(line) = mistake.line.and_then(|line| text.lines().nth(line - 1)) {
                mistake.problem += &format!(", in `{}`", quote(line));
            }
            mistake
        })?;
        let (table, mut topic_settings) = (table.into_inner(), BTreeMap::new());
        for (key, value) in &table {
            let mistake = |problem| Err(Mistake::at(text, key.span().start, problem));
            match (&**key.get_ref(), value.get_ref()) {
                ("topic", DeValue::Table(settings)) => {
                    flatten(text, "", settings, &mut topic_settings)?
                }
                ("topic", _) => {
                    return mistake("topic must be a table of the topic's settings".to_owned());
                }
                (key, _) if !KEYS.contains(&key) => return mistake(unknown(key)),
                _ => {}
            }
        }
        Ok(Self {
            text,
            table,
            topic_settings,
        })
    }

    /// Gives a refusal the line of its key.
    pub fn locate(&self, error: &Error) -> Mistake {
        let problem = error.to_string();
        match error {
            Error::Invalid { key, .. } if let Some(value) = self.table.get(*key) => {
                Mistake::at(self.text, value.span().start, problem)
            }
            _ => Mistake {
                line: None,
                problem,
            },
        }
    }

    /// Refuses `key` unless it would have an effect.
    pub fn only_if(&self, has_effect: bool, key: &'static str, problem: &str) -> Result<()> {
        require(has_effect || !self.table.contains_key(key), key, problem)
    }

    fn get<'s, T>(
        &'s self,
        key: &'static str,
        wanted: &str,
        convert: impl FnOnce(&'s DeValue<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        assert!(KEYS.contains(&key), "{key} is not listed");
        let converted = self.table.get(key).map(|value| {
            let given = quote(&self.text[value.span()]);
            convert(value.get_ref())
                .ok_or_else(|| invalid(key, &format!("must be {wanted}, not {given}")))
        });
        converted.transpose()
    }

    pub fn text(&self, key: &'static str) -> Result<Option<&str>> {
        self.get(key, "text in quotes", DeValue::as_str)
    }

    pub fn switch(&self, key: &'static str) -> Result<Option<bool>> {
        self.get(key, "true or false", DeValue::as_bool)
    }

    pub fn count(&self, key: &'static str) -> Result<Option<usize>> {
        self.get(key, "a whole number such as 4", whole)
    }

    pub fn number(&self, key: &'static str) -> Result<Option<f64>> {
        self.get(key, "a number such as 1.5", |value| match value {
            DeValue::Float(number) => number.as_str().parse().ok(),
            _ => whole::<u32>(value).map(f64::from),
        })
    }

    pub fn size(&self, key: &'static str) -> Result<Option<usize>> {
        self.get(key, "a size such as 100 or \"16KiB\"", size)
    }

    /// The two ends of a range, which one size is both of.
    pub fn sizes(&self, key: &'static str) -> Result<Option<(usize, usize)>> {
        let wanted = "a size such as 100 or \"16KiB\", or a range such as [100, \"2KiB\"]";
        self.get(key, wanted, |value| {
            match value.as_array().map(|list| &list[..]) {
                Some([least, most]) => size(least.get_ref()).zip(size(most.get_ref())),
                _ => size(value).map(|size| (size, size)),
            }
        })
    }

    pub fn time(&self, key: &'static str) -> Result<Option<Duration>> {
        self.get(
            key,
            "a time such as \"5ms\" or \"30s\"",
            |value| match value {
                DeValue::String(text) => humantime::parse_duration(text).ok(),
                _ => (whole(value) == Some(0)).then_some(Duration::ZERO),
            },
        )
    }

    pub fn pace(&self, key: &'static str) -> Result<Option<Pace>> {
        self.get(
            key,
            "a whole number of records a second, or \"max\"",
            |value| match value.as_str() {
                Some("max") => Some(Pace::FullSpeed),
                _ => whole(value).map(Pace::Rate),
            },
        )
    }

    pub fn choice<T: ValueEnum>(&self, key: &'static str) -> Result<Option<T>> {
        let words = T::value_variants()
            .iter()
            .map(|each| format!("{:?}", word(each.clone())));
        let wanted = format!("one of {}", Vec::from_iter(words).join(", "));
        self.get(key, &wanted, |value| match value {
            DeValue::Integer(number) => T::from_str(number.as_str(), false).ok(),
            _ => T::from_str(value.as_str()?, true).ok(),
        })
    }
}

fn whole<T: TryFrom<i64>>(value: &DeValue) -> Option<T> {
    let number = value.as_integer()?;
    i64::from_str_radix(number.as_str(), number.radix())
        .ok()?
        .try_into()
        .ok()
}

fn size(value: &DeValue) -> Option<usize> {
    match value {
        DeValue::String(text) => parse_size::parse_size(text.as_bytes())
            .ok()?
            .try_into()
            .ok(),
        _ => whole(value),
    }
}

/// To TOML, a setting's name with dots and no quotes is a path through tables.
fn flatten(
    text: &str,
    prefix: &str,
    table: &DeTable,
    settings: &mut BTreeMap<String, String>,
) -> std::result::Result<(), Mistake> {
    for (key, value) in table {
        let name = format!("{prefix}{}", key.get_ref());
        let mistake = |problem| {
            Mistake::at(
                text,
                key.span().start,
                format!("{} {problem}", quote(&name)),
            )
        };
        let setting = match value.get_ref() {
            _ if KEYS.contains(&&*name) && !value.get_ref().is_table() => {
                return Err(mistake("is no setting of a topic: move it above [topic]"));
            }
            DeValue::Table(inner) => {
                flatten(text, &format!("{name}."), inner, settings)?;
                continue;
            }
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Boolean(switch) => Some(switch.to_string()),
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            other => whole::<i64>(other).map(|number| number.to_string()),
        };
        let setting = setting.ok_or_else(|| mistake("must be text, a number, true or false"))?;
        if settings.insert(name.clone(), setting).is_some() {
            return Err(mistake("is given twice"));
        }
    }
    Ok(())
}

fn unknown(key: &str) -> String {
    let key = quote(key);
    let lower = key.to_lowercase();
    let names = KEYS.iter().map(|&name| (name, name)).chain(OTHER_NAMES);
    let rated = names.map(|(name, ours)| (strsim::jaro(&lower, name), ours));
    match rated.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, ours)) if likeness >= LEAST_LIKENESS => {
            format!("unknown key `{key}`; did you mean `{ours}`?")
        }
        _ => format!("unknown key `{key}`; the keys are {}", KEYS.join(", ")),
    }
}

/// Part of the file, made fit for one line of a terminal.
fn quote(text: &str) -> String {
    String::from_iter(text.chars().take(QUOTED_CHARS)).replace(char::is_control, " ")
}
