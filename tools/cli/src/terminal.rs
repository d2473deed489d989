//! Keeps other people's text from driving a terminal.

use std::borrow::Cow;
use std::fmt::Write;

/// A control character, or one that turns the text after it round.
fn is_dangerous(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace(text: &str, kept: &str, escape: fn(&mut String, char)) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_dangerous(c) && !kept.contains(c) {
            true => escape(&mut safe, c),
            false => safe.push(c),
        }
    }
    safe
}

/// With every control character escaped, so it stays on its line.
pub fn line(text: &str) -> String {
    replace(text, "", |out, c| out.extend(c.escape_default()))
}

/// As [`line`], but it keeps newlines and tabs.
pub fn lines(text: &str) -> String {
    replace(text, "\n\t", |out, c| out.extend(c.escape_default()))
}

/// The same JSON value. Serde escapes only the characters below the space.
pub fn json(text: &str) -> Cow<'_, str> {
    match text.bytes().all(|byte| byte < 0x7f) {
        true => text.into(),
        false => replace(text, "\n", |out, c| _ = write!(out, "\\u{:04x}", c as u32)).into(),
    }
}

/// As [`lines`], with `\xNN` for each byte that is not UTF-8.
pub fn bytes(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    String::from_iter(
        chunks.map(|each| format!("{}{}", lines(each.valid()), each.invalid().escape_ascii())),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_obey_is_escaped() {
        let text = "é\t\n\r\x1b[2J\u{9b}\u{202e}\x7f";
        assert_eq!(line(text), r"é\t\n\r\u{1b}[2J\u{9b}\u{202e}\u{7f}");
        assert_eq!(bytes(b"a\n\xff\x07\x9b"), "a\n\\xff\\u{7}\\x9b");
        let quoted = serde_json::to_string(text).unwrap();
        let safe = json(&quoted);
        assert!(!safe.contains(is_dangerous), "{safe:?}");
        assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), text);
    }
}
