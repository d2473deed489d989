//! The configuration file: TOML, read into pairs of a key and a text, each with its line.

use millrace_proto::text;
use regex::Regex;
use toml::de::{DeTable, DeValue, Error};

pub(super) struct Pair {
    pub key: String,
    pub value: String,
    pub line: usize,
}

/// In the order of the file. Settings stand at the top level or under `[set]`.
pub(super) fn parse(content: &[u8]) -> Result<Vec<Pair>, String> {
    let text = text::decode(content)?;
    // To TOML, `max.connections` and `max.connections.per.ip` make one name a number and a table.
    let dotted = Regex::new(r"(?m)^([ \t]*)([\w-]+(?:\.[\w-]+)+)([ \t]*=)").expect("it is valid");
    let quoted = dotted.replace_all(&text, "$1\"$2\"$3");
    let (text, table) = match DeTable::parse(&text) {
        Ok(table) => (&*text, table),
        Err(_) => match DeTable::parse(&quoted) {
            Ok(table) => (&*quoted, table),
            Err(error) => return Err(explain(&quoted, &error)),
        },
    };
    let mut pairs = Vec::new();
    flatten(text, "", table.get_ref(), &mut pairs)?;
    pairs.sort_by(|a, b| (&a.key, a.line).cmp(&(&b.key, b.line)));
    if let Some([first, again]) = pairs.array_windows().find(|[a, b]| a.key == b.key) {
        let (key, lines) = (&first.key, (first.line, again.line));
        return Err(format!(
            "it sets {key:?} twice, on lines {} and {}",
            lines.0, lines.1
        ));
    }
    pairs.sort_by_key(|pair| pair.line);
    Ok(pairs)
}

fn line_at(text: &str, byte: usize) -> usize {
    1 + text.bytes().take(byte).filter(|&b| b == b'\n').count()
}

fn explain(text: &str, error: &Error) -> String {
    let number = line_at(text, error.span().map_or(0, |span| span.start));
    let line = text.split('\n').nth(number - 1).unwrap_or_default();
    // Text from a web page or a word processor looks right, so the character is named.
    let is_lookalike =
        |c: &char| (!c.is_ascii() && c.is_whitespace()) || "\u{200b}\u{feff}“”‘’".contains(*c);
    let value = line
        .split_once('=')
        .map(|(_, value)| value.split(" #").next().unwrap_or(value).trim());
    let is_bare =
        |value: &&str| !value.contains(['"', '\'', '[', '{']) && DeValue::parse(value).is_err();
    let hint = match (line.chars().find(is_lookalike), value.filter(is_bare)) {
        (Some(c), _) => format!(
            "; it has U+{:04X}, which is not a plain space or quote",
            u32::from(c)
        ),
        (None, Some(value)) => format!("; put the value in quotes, as {value:?}"),
        (None, None) if value.is_none() && line.contains(": ") => "; write KEY = VALUE".to_owned(),
        (None, None) => String::new(),
    };
    let reason = error.message().replace(char::is_control, " ");
    format!("line {number} is not TOML: {reason}{hint}")
}

/// TOML reads `num.partitions = 3` as a table in a table, so this joins the keys again.
fn flatten(text: &str, prefix: &str, table: &DeTable, pairs: &mut Vec<Pair>) -> Result<(), String> {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        match value.get_ref() {
            DeValue::Table(table) if key == "set" => flatten(text, "", table, pairs)?,
            DeValue::Table(table) => flatten(text, &format!("{key}."), table, pairs)?,
            value => {
                let line = line_at(text, name.span().start);
                let value = as_text(value).ok_or_else(|| {
                    format!("{key:?} on line {line} must be text, a number, true, false or a list of those")
                })?;
                let key = key.strip_prefix("set.").unwrap_or(&key).to_owned();
                pairs.push(Pair { key, value, line });
            }
        }
    }
    Ok(())
}

fn as_text(value: &DeValue) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .ok()?
            .to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(switch) => switch.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(items) => {
            let items = items.iter().map(|item| as_text(item.get_ref()));
            items.collect::<Option<Vec<_>>>()?.join(",")
        }
        DeValue::Table(_) => return None,
    })
}
