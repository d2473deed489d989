//! The text of a file that a person has saved.

/// UTF-8, or UTF-16 after its byte order mark, as Windows' tools write it. The mark is dropped.
pub fn decode(content: &[u8]) -> Result<String, String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(content);
    // UTF-16 without a mark passes for UTF-8 with zeros.
    let is_bad = |c| c == '\0' || (has_errors && c == char::REPLACEMENT_CHARACTER);
    match text.split('\n').position(|line| line.contains(is_bad)) {
        Some(at) => Err(format!(
            "line {} is not UTF-8 text; save it as UTF-8",
            at + 1
        )),
        None => Ok(text.trim_start_matches('\u{feff}').to_owned()),
    }
}

/// Without the blank lines around it, and its last line's end. A line's own spaces stay.
pub fn trim_lines(text: &str) -> &str {
    let is_end = ['\r', '\n'];
    let (first, last) = (text.len() - text.trim_start().len(), text.trim_end().len());
    let start = text[..first].rfind(is_end).map_or(0, |at| at + 1);
    let end = text[last..].find(is_end).map_or(text.len(), |at| last + at);
    if first < last { &text[start..end] } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_lines_go_and_spaces_in_the_line_stay() {
        let trimmed = [" \r\n a b \r\n\t\n", "a", " \n", "a\nb\n"].map(trim_lines);
        assert_eq!(trimmed, [" a b ", "a", "", "a\nb"]);
    }

    #[test]
    fn a_mark_names_the_encoding_and_other_bytes_are_refused_by_line() {
        for content in [
            &b"\xc3\xa9\n"[..],
            b"\xef\xbb\xbf\xc3\xa9\n",
            b"\xff\xfe\xe9\0\n\0",
            b"\xfe\xff\0\xe9\0\n",
        ] {
            assert_eq!(decode(content).unwrap(), "é\n");
        }
        for content in [&b"a\n\xe9"[..], b"a\n\0b\0"] {
            assert!(
                decode(content)
                    .unwrap_err()
                    .starts_with("line 2 is not UTF-8")
            );
        }
    }
}
