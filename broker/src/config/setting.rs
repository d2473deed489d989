//! What a row of the settings table is, and how a value is checked against it.
//!
//! Values are text, as they are in Kafka's protocol. A value that has passed [`Setting::check`] is
//! in canonical form, so everything after this file may parse it without a check.

use std::collections::BTreeSet;

/// The longest value. Every topic's settings stay in memory, and only a list of replicas nears it.
pub const MAX_VALUE_BYTES: usize = 4096;

/// A setting, under Kafka's name for it.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// Its name on a broker. For a topic setting, this sets the default of every topic.
    pub broker_name: Option<&'static str>,
    pub topic_name: Option<&'static str>,
    pub kind: Kind,
    /// Empty for a number that has none.
    pub default: &'static str,
    /// The broker settings that count while this one is not set, first to last, each with what its
    /// unit is worth in this one's.
    pub fallbacks: &'static [(&'static str, i64)],
    /// Whether a client may change it on a running broker.
    pub is_live: bool,
    pub text: &'static str,
    /// Why it has no effect, if it has none. It is still checked, kept and reported.
    pub no_effect: Option<&'static str>,
}

/// A type, with the values that it allows.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Boolean,
    /// Kafka's 16-bit integer, from a minimum.
    Short(i64),
    /// Kafka's 32-bit integer, from a minimum to a maximum.
    Int(i64, i64),
    /// Kafka's 64-bit integer, from a minimum.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    /// Kafka's floating-point number, from a minimum.
    Real(f64),
    OneOf(&'static [&'static str]),
    /// Any of these, with commas between.
    ListOf(&'static [&'static str]),
    /// Any text, such as a path. Whatever reads it checks it at start-up.
    Text,
    /// A list of such, with commas between.
    Texts,
    /// `partition:broker` pairs with commas between, or `*`.
    Replicas,
}

impl Setting {
    /// The canonical form of `value`, or what a value must be.
    pub fn check(&self, value: &str) -> Result<String, String> {
        self.check_within(value, MAX_VALUE_BYTES)
    }

    pub fn check_within(&self, value: &str, max_bytes: usize) -> Result<String, String> {
        if value.len() > max_bytes {
            return Err(format!("it must be at most {max_bytes} bytes long"));
        }
        self.kind
            .canonical(value.trim())
            .ok_or_else(|| format!("it must be {}", self.kind.allowed()))
    }

    /// The default under its broker's name. As in Kafka, one that falls back on others has none.
    pub fn broker_default(&self) -> Option<&'static str> {
        Some(self.default).filter(|default| !default.is_empty() && self.fallbacks.is_empty())
    }

    /// Its text, and why it has no effect if it has none.
    pub fn documentation(&self) -> String {
        match self.no_effect {
            Some(reason) => format!("{} No effect: {reason}.", self.text),
            None => self.text.to_owned(),
        }
    }
}

impl Kind {
    fn canonical(self, value: &str) -> Option<String> {
        let number = |min: i64, max: i64| {
            let number: i64 = value.parse().ok()?;
            (min..=max).contains(&number).then(|| number.to_string())
        };
        let real = |min: f64, max: f64| {
            let number: f64 = value.parse().ok()?;
            (min..=max)
                .contains(&number)
                .then(|| as_java_prints(number))
        };
        match self {
            Self::Boolean => {
                let value = value.to_ascii_lowercase();
                value.parse::<bool>().is_ok().then_some(value)
            }
            Self::Short(min) => number(min, i16::MAX.into()),
            Self::Int(min, max) => number(min, max),
            Self::Long(min) => number(min, i64::MAX),
            Self::Ratio => real(0.0, 1.0),
            Self::Real(min) => real(min, f64::MAX),
            Self::OneOf(choices) => choices.contains(&value).then(|| value.to_owned()),
            Self::ListOf(choices) => {
                let mut seen = BTreeSet::new();
                let once = items(value).filter(|item| seen.insert(*item));
                list(once, |item| choices.contains(&item))
            }
            Self::Text => Some(value.to_owned()),
            Self::Texts => list(items(value), |item| !item.is_empty()),
            Self::Replicas if value == "*" => Some(value.to_owned()),
            Self::Replicas => list(items(value), |item| {
                let is_pair = item.split_once(':').is_some_and(|(partition, broker)| {
                    partition.parse::<u32>().is_ok() && broker.parse::<u32>().is_ok()
                });
                is_pair || item.is_empty()
            }),
        }
    }

    /// The values that it allows, in words.
    pub fn allowed(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Short(min) => format!("a whole number from {min} to {}", i16::MAX),
            Self::Int(min, max) => format!("a whole number from {min} to {max}"),
            Self::Long(min) => format!("a 64-bit whole number from {min}"),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::Real(min) => format!("a number from {min}"),
            Self::OneOf(choices) => format!("one of {}", choices.join(", ")),
            Self::ListOf(choices) => format!("a list of {}", choices.join(", ")),
            Self::Text => "text".to_owned(),
            Self::Texts => "a list, with commas between".to_owned(),
            Self::Replicas => "a list of partition:broker pairs, or *".to_owned(),
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::ListOf(_) | Self::Texts | Self::Replicas)
    }

    /// Its number in DescribeConfigs.
    pub fn code(self) -> i8 {
        match self {
            Self::Boolean => 1,
            Self::OneOf(_) | Self::Text => 2,
            Self::Int(..) => 3,
            Self::Short(_) => 4,
            Self::Long(_) => 5,
            Self::Ratio | Self::Real(_) => 6,
            Self::ListOf(_) | Self::Texts | Self::Replicas => 7,
        }
    }
}

/// A list's items. The empty text has none.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let has_items = !list.is_empty();
    list.split(',').filter(move |_| has_items).map(str::trim)
}

fn list<'a>(
    items: impl Iterator<Item = &'a str>,
    allowed: impl Fn(&str) -> bool,
) -> Option<String> {
    let items: Vec<_> = items.collect();
    (items.iter().all(|item| allowed(item))).then(|| items.join(","))
}

/// Tools compare what they set with what they read back, and expect Kafka's form.
fn as_java_prints(number: f64) -> String {
    if number == 0.0 || (1e-3..1e7).contains(&number) {
        return format!("{number:?}");
    }
    match format!("{number:E}") {
        text if text.contains('.') => text,
        text => text.replace('E', ".0E"),
    }
}

/// The name that an unknown one is most like.
pub fn nearest<T: AsRef<str>>(unknown: &str, names: impl Iterator<Item = T>) -> T {
    // The comparison is quadratic, and a client chooses the length.
    let unknown: String = unknown.chars().take(64).collect();
    let likeness = |name: &T| {
        let name = name.as_ref();
        strsim::normalized_damerau_levenshtein(&unknown, name)
            + strsim::sorensen_dice(&unknown, name)
    };
    names
        .map(|name| (likeness(&name), name))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("the table has rows")
        .1
}
