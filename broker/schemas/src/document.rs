//! A JSON document that keeps the order of its members and the digits of its numbers, which
//! `serde_json::Value` does only with features that would change it for every other crate.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess};

use crate::Error;
use crate::limits::{MAX_JSON_VALUES, MAX_NESTING, check_depth};

#[derive(Clone, Debug)]
pub(crate) enum Doc {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Doc>),
    Object(Object),
}

/// Members with distinct names.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    members: Vec<(String, Doc)>,
    by_name: Vec<usize>,
}

impl Object {
    /// Of members with one name, the last counts.
    pub fn new(members: Vec<(String, Doc)>) -> Self {
        let mut by_name: Vec<usize> = (0..members.len()).collect();
        by_name.sort_by_key(|&at| &members[at].0);
        let mut replaced = vec![false; members.len()];
        for pair in by_name.windows(2) {
            replaced[pair[0]] = members[pair[0]].0 == members[pair[1]].0;
        }
        if !replaced.contains(&true) {
            return Object { members, by_name };
        }
        let kept = members
            .into_iter()
            .zip(replaced)
            .filter(|(_, replaced)| !replaced);
        Object::new(kept.map(|(member, _)| member).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Doc> {
        let found = self
            .by_name
            .binary_search_by_key(&name, |&at| &self.members[at].0);
        Some(&self.members[self.by_name[found.ok()?]].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Doc)> {
        self.members
            .iter()
            .map(|(name, value)| (name.as_str(), value))
    }

    fn sorted(&self) -> impl Iterator<Item = (&str, &Doc)> {
        self.by_name
            .iter()
            .map(|&at| (self.members[at].0.as_str(), &self.members[at].1))
    }
}

impl Doc {
    pub fn parse(text: &str) -> Result<Doc, Error> {
        let text = text.trim_start_matches('\u{feff}');
        let mut numbers = Vec::new();
        let (mut depth, mut values) = (0_usize, 1);
        for token in tokens(text) {
            match token.as_bytes()[0] {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                b'-' | b'0'..=b'9' => numbers.push(token),
                _ => {}
            }
            check_depth(depth, MAX_NESTING)?;
            values += usize::from(matches!(token, "[" | "{" | ","));
            if values > MAX_JSON_VALUES {
                return Err(Error::Limit(format!(
                    "it has over {MAX_JSON_VALUES} JSON values"
                )));
            }
        }
        let mut parser = serde_json::Deserializer::from_str(text);
        let doc = Reader(&mut numbers.into_iter()).deserialize(&mut parser);
        let doc = doc.and_then(|doc| parser.end().map(|()| doc));
        doc.map_err(|error| Error::invalid(format_args!("it is not JSON: {error}")))
    }

    pub fn get(&self, name: &str) -> Option<&Doc> {
        match self {
            Doc::Object(object) => object.get(name),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Doc::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn number<T: std::str::FromStr>(&self) -> Option<T> {
        match self {
            Doc::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// A list's items. Anything else has none.
    pub fn items(&self) -> &[Doc] {
        match self {
            Doc::List(items) => items,
            _ => &[],
        }
    }

    /// An object's members. Anything else has none.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Doc)> {
        let object = if let Doc::Object(object) = self {
            Some(object)
        } else {
            None
        };
        object.into_iter().flat_map(Object::iter)
    }

    /// The same document with every object's members in the order of their names.
    pub fn sorted(&self) -> Doc {
        match self {
            Doc::List(items) => Doc::List(items.iter().map(Doc::sorted).collect()),
            Doc::Object(object) => {
                let members = object
                    .sorted()
                    .map(|(name, doc)| (name.to_owned(), doc.sorted()));
                Doc::Object(Object::new(members.collect()))
            }
            other => other.clone(),
        }
    }
}

impl From<&str> for Doc {
    fn from(text: &str) -> Self {
        Doc::Text(text.to_owned())
    }
}

/// JSON with no spaces.
impl fmt::Display for Doc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |at: usize| if at == 0 { "" } else { "," };
        match self {
            Doc::Null => f.write_str("null"),
            Doc::Bool(value) => write!(f, "{value}"),
            Doc::Number(digits) => f.write_str(digits),
            Doc::Text(text) => f.write_str(&quoted(text)),
            Doc::List(items) => {
                f.write_str("[")?;
                for (at, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(at))?;
                }
                f.write_str("]")
            }
            Doc::Object(object) => {
                f.write_str("{")?;
                for (at, (name, value)) in object.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(at), quoted(name))?;
                }
                f.write_str("}")
            }
        }
    }
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The strings, words, numbers and marks of a JSON text, without the space between them.
pub(crate) fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let in_word = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        let length = match text.chars().next()? {
            '"' => string_length(text).unwrap_or(text.len()),
            first if in_word(first) => text.find(|c| !in_word(c)).unwrap_or(text.len()),
            mark => mark.len_utf8(),
        };
        let token;
        (token, text) = text.split_at(length);
        Some(token)
    })
}

/// The length of the string that `text` starts with, quotes included, if it ends on its line.
pub(crate) fn string_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    let (_, quote) = bytes.next()?;
    loop {
        match bytes.next()? {
            (at, byte) if byte == quote => return Some(at + 1),
            (_, b'\n') => return None,
            (_, b'\\') => _ = bytes.next().filter(|(_, byte)| *byte != b'\n')?,
            _ => {}
        }
    }
}

/// `text` with spaces in place of its `//` and `/* */` comments, so that lines and columns stay.
pub(crate) fn without_comments(mut text: &str) -> String {
    text = text.trim_start_matches('\u{feff}');
    let mut kept = String::with_capacity(text.len());
    while let Some(start) = text.find(['"', '\'', '/']) {
        kept.push_str(&text[..start]);
        text = &text[start..];
        let line = || text.find(['\n', '\r']).unwrap_or(text.len());
        let (length, is_comment) = match text.as_bytes() {
            [b'/', b'/', ..] => (line(), true),
            // One that never ends is left for the parser to refuse.
            [b'/', b'*', ..] => text[2..]
                .find("*/")
                .map_or((text.len(), false), |at| (at + 4, true)),
            [b'/', ..] => (1, false),
            _ => (string_length(text).unwrap_or_else(line), false),
        };
        let blank = |c| if is_comment && c != '\n' { ' ' } else { c };
        kept.extend(text[..length].chars().map(blank));
        text = &text[length..];
    }
    kept + text
}

/// Builds a [`Doc`], and takes each number's digits from the text's own.
struct Reader<'a, 't>(&'a mut std::vec::IntoIter<&'t str>);

impl Reader<'_, '_> {
    fn number<E: de::Error>(self) -> Result<Doc, E> {
        let digits = self.0.next().ok_or_else(|| E::custom("invalid number"))?;
        Ok(Doc::Number(digits.to_owned()))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_, '_> {
    type Value = Doc;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Doc, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Reader<'_, '_> {
    type Value = Doc;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Doc, E> {
        Ok(Doc::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Doc, E> {
        Ok(Doc::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Doc, E> {
        self.number()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Doc, E> {
        self.number()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Doc, E> {
        self.number()
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Doc, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Doc, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(Reader(self.0))? {
            items.push(item);
        }
        Ok(Doc::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Doc, A::Error> {
        let mut members = Vec::new();
        while let Some(name) = object.next_key()? {
            members.push((name, object.next_value_seed(Reader(self.0))?));
        }
        Ok(Doc::Object(Object::new(members)))
    }
}
