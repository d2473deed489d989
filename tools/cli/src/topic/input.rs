//! Cuts a stream of bytes into records. No byte is changed or dropped, but the delimiters.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};

/// Bounds the memory that input with no delimiter takes. Brokers accept about 1 MB by default.
const MAX_RECORD_BYTES: usize = 64 << 20;
const BUFFER_BYTES: usize = 1 << 20;

pub struct Input<R> {
    reader: BufReader<R>,
    /// Empty if the whole input is one record.
    delimiter: Vec<u8>,
    record: Vec<u8>,
    count: u64,
}

impl<R: Read> Input<R> {
    pub fn new(reader: R, delimiter: &[u8]) -> Self {
        Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, reader),
            delimiter: delimiter.to_vec(),
            record: Vec::new(),
            count: 0,
        }
    }

    /// The next record and its number, from 1. The last one needs no delimiter after it.
    pub fn next_record(&mut self) -> Result<Option<(u64, &[u8])>> {
        self.record.clear();
        self.count += 1;
        loop {
            let room = MAX_RECORD_BYTES + self.delimiter.len() + 1 - self.record.len();
            let mut reader = (&mut self.reader).take(room as u64);
            let read = match self.delimiter.last() {
                Some(&last) => reader.read_until(last, &mut self.record),
                None => reader.read_to_end(&mut self.record),
            };
            let at_end = read.context("cannot read standard input")? == 0;
            let whole_input = self.delimiter.is_empty();
            if at_end && self.record.is_empty() && (self.count > 1 || !whole_input) {
                return Ok(None);
            }
            if at_end || self.record.ends_with(&self.delimiter) {
                let delimiter_bytes = if at_end { 0 } else { self.delimiter.len() };
                let record = &self.record[..self.record.len() - delimiter_bytes];
                ensure!(
                    record.len() <= MAX_RECORD_BYTES,
                    "record {} is over {} MiB; is --delimiter right?",
                    self.count,
                    MAX_RECORD_BYTES >> 20
                );
                return Ok(Some((self.count, record)));
            }
        }
    }

    /// Whether the next record may have to be waited for.
    pub fn would_wait(&self) -> bool {
        self.delimiter.is_empty() || find(self.reader.buffer(), &self.delimiter).is_none()
    }
}

pub fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    let matches = |window: &[u8]| window[0] == wanted[0] && window == wanted;
    bytes.windows(wanted.len()).position(matches)
}

/// A warning for a first line that shows text with more in it than its author sees.
pub fn surprise(first_line: &[u8]) -> Option<&'static str> {
    match first_line {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some(
            "the input looks like UTF-16, whose lines will be cut wrongly; `iconv` converts it",
        ),
        [0xef, 0xbb, 0xbf, ..] => Some("the input's byte order mark is kept in the first record"),
        [start @ .., _] if start.contains(&b'\r') => {
            Some(r"a CR alone does not end a record; --delimiter '\r' makes it do so")
        }
        [.., b'\r'] => Some(r"each line's CR is kept in its record; --delimiter '\r\n' drops it"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(input: impl Read, delimiter: &str) -> Result<Vec<String>> {
        let mut input = Input::new(input, delimiter.as_bytes());
        let mut records = Vec::new();
        while let Some((_, record)) = input.next_record()? {
            records.push(String::from_utf8(record.to_vec())?);
        }
        Ok(records)
    }

    #[test]
    fn only_whole_delimiters_are_taken_out() {
        let cases: [(&str, &str, &[&str]); 7] = [
            ("", "\n", &[]),
            ("\n", "\n", &[""]),
            ("a\n\nb", "\n", &["a", "", "b"]),
            ("a\r\nb\r\n", "\n", &["a\r", "b\r"]),
            ("a\nb\r\nc\n", "\r\n", &["a\nb", "c\n"]),
            ("a\nb\n", "", &["a\nb\n"]),
            ("", "", &[""]),
        ];
        for (input, delimiter, expected) in cases {
            assert_eq!(
                records(input.as_bytes(), delimiter).unwrap(),
                expected,
                "{input:?}"
            );
        }
    }

    #[test]
    fn a_warning_names_the_delimiter_that_the_input_has() {
        assert!(surprise(b"a\r").unwrap().contains(r"--delimiter '\r\n'"));
        for line in [&b"a\rb\r"[..], b"a\rb"] {
            assert!(surprise(line).unwrap().contains(r"--delimiter '\r'"));
        }
        assert_eq!(surprise(b"a"), None);
    }

    #[test]
    fn endless_input_with_no_delimiter_is_refused() {
        for delimiter in ["\n", ""] {
            let error = records(std::io::repeat(b'x'), delimiter).unwrap_err();
            assert_eq!(
                error.to_string(),
                "record 1 is over 64 MiB; is --delimiter right?"
            );
        }
    }
}
