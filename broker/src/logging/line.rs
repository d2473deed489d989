//! An event as one line, in text or JSON, whatever its message and its fields hold.

use std::fmt::{self, Debug, Write};
use std::time::SystemTime;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::name_of;

/// A group's id may have 32 KiB.
const MAX_VALUE_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    Plain,
    Coloured,
    Json,
}

pub(super) struct Line {
    level: Level,
    message: String,
    fields: Vec<(&'static str, Item)>,
}

enum Item {
    /// A number or a truth value.
    Bare(Value),
    /// What `Debug` or `Display` wrote, which may be a string in quotes.
    Written(String),
}

/// Whether it could end a line, or make a terminal do something or turn the text round.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn escaped(text: &str, style: Style) -> String {
    let mut safe = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        match (is_unprintable(c), style) {
            (false, _) => safe.push(c),
            (true, Style::Json) => _ = write!(safe, "\\u{:04x}", u32::from(c)),
            (true, _) => safe.extend(c.escape_default()),
        }
    }
    safe
}

/// Takes text up to the limit, and then stops whoever writes.
struct Cut(String);

impl Write for Cut {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.floor_char_boundary(MAX_VALUE_BYTES - self.0.len());
        self.0.push_str(&text[..fits]);
        (fits == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

fn written(value: &dyn Debug) -> String {
    let mut cut = Cut(String::new());
    if write!(cut, "{value:?}").is_err() {
        let is_quoted = cut.0.starts_with('"');
        cut.0.push_str(if is_quoted { "…\"" } else { "…" });
    }
    cut.0
}

impl Line {
    pub fn new(level: Level, message: &str) -> Self {
        Self {
            level,
            message: message.to_owned(),
            fields: Vec::new(),
        }
    }

    pub fn of(event: &Event<'_>) -> Self {
        let mut line = Self::new(*event.metadata().level(), "");
        event.record(&mut line);
        line
    }

    /// Adds a field, unless the count is 0.
    pub fn counting(mut self, name: &'static str, count: u64) -> Self {
        let field = (name, Item::Bare(count.into()));
        self.fields.extend((count > 0).then_some(field));
        self
    }

    /// With the time, and its line feed.
    pub fn render(&self, style: Style) -> String {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        let level = self.level;
        match style {
            Style::Plain => format!("{time} {level:>5} {}\n", escaped(&self.text(), style)),
            Style::Coloured => {
                let (colour, text) = (colour_of(level), escaped(&self.text(), style));
                format!("\x1b[2m{time}\x1b[0m \x1b[{colour}m{level:>5}\x1b[0m {text}\n")
            }
            Style::Json => {
                let (level, rest) = (name_of(level), escaped(&self.json(), style));
                format!("{{\"time\":\"{time}\",\"level\":\"{level}\",{rest}}}\n")
            }
        }
    }

    fn text(&self) -> String {
        let mut text = self.message.clone();
        for (name, item) in &self.fields {
            _ = match item {
                Item::Bare(value) => write!(text, " {name}={value}"),
                Item::Written(value) => write!(text, " {name}={value}"),
            };
        }
        text
    }

    fn json(&self) -> String {
        let mut text = format!("\"message\":{}", Value::from(&*self.message));
        for (name, item) in &self.fields {
            let value = match item {
                Item::Bare(value) => value.clone(),
                // Rust's quoting is JSON's, but for a few escapes. With those it stays as it is.
                Item::Written(value) => {
                    Value::String(serde_json::from_str(value).unwrap_or_else(|_| value.clone()))
                }
            };
            _ = write!(text, ",{}:{value}", Value::from(*name));
        }
        text
    }
}

fn colour_of(level: Level) -> u8 {
    match level {
        Level::ERROR => 31,
        Level::WARN => 33,
        Level::INFO => 32,
        _ => 34,
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.message = written(value),
            name => self.fields.push((name, Item::Written(written(value)))),
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), Item::Bare(value.into())));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), Item::Bare(value.into())));
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.record_u64(field, value.try_into().unwrap_or(u64::MAX));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), Item::Bare(value.into())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\n2030-01-01T00:00:00Z ERROR b\r\x1b[2J\u{85}\u{2028}\u{202e}\"\\é";

    fn hostile(style: Style) -> String {
        let mut line = Line::new(Level::WARN, HOSTILE);
        let unquoted = written(&format_args!("{HOSTILE}"));
        line.fields.push(("raw", Item::Written(unquoted)));
        line.fields.push(("id", Item::Written(written(&"g \"1\""))));
        let text = line.counting("n", 3).counting("none", 0).render(style);
        let text = text.strip_suffix('\n').unwrap();
        assert!(!text.contains(is_unprintable), "{text:?}");
        text.to_owned()
    }

    #[test]
    fn text_escapes_what_its_callers_did_not() {
        let shown = r#"a\n2030-01-01T00:00:00Z ERROR b\r\u{1b}[2J\u{85}\u{2028}\u{202e}"\é"#;
        let expected = format!(r#" WARN {shown} raw={shown} id="g \"1\"" n=3"#);
        assert_eq!(hostile(Style::Plain).split_once(' ').unwrap().1, expected);
    }

    #[test]
    fn json_gives_back_the_same_text() {
        let mut line: Value = serde_json::from_str(&hostile(Style::Json)).unwrap();
        let time = line.as_object_mut().unwrap().remove("time").unwrap();
        assert!(humantime::parse_rfc3339(time.as_str().unwrap()).is_ok());
        let expected = serde_json::json!({
            "level": "warn", "message": HOSTILE, "raw": HOSTILE, "id": "g \"1\"", "n": 3,
        });
        assert_eq!(line, expected);
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        let cut = written(&"é".repeat(5000));
        assert_eq!(cut, format!("\"{}…\"", "é".repeat(1023)));
    }
}
