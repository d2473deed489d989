//! The JSON that a payload decodes to. Every value writes something, so its limit also bounds the work.

use std::fmt::{Display, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost_types::Timestamp;

use crate::Error;
use crate::document::quoted;
use crate::limits::{MAX_VALUE_DEPTH, check_depth};

pub(crate) struct Output {
    text: String,
    max_bytes: usize,
    depth: usize,
}

impl Output {
    pub fn new(max_bytes: usize) -> Self {
        Output {
            text: String::new(),
            max_bytes,
            depth: 0,
        }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// Writes what is JSON already.
    pub fn raw(&mut self, json: impl Display) -> Result<(), Error> {
        _ = write!(self.text, "{json}");
        if self.text.len() > self.max_bytes {
            return Err(Error::Limit(format!(
                "its JSON is over {} bytes long",
                self.max_bytes
            )));
        }
        Ok(())
    }

    pub fn open(&mut self, bracket: char) -> Result<(), Error> {
        self.depth += 1;
        check_depth(self.depth, MAX_VALUE_DEPTH)?;
        self.raw(bracket)
    }

    pub fn close(&mut self, bracket: char) -> Result<(), Error> {
        self.depth -= 1;
        self.raw(bracket)
    }

    /// Starts an item of the open list.
    pub fn item(&mut self) -> Result<(), Error> {
        self.raw(if self.text.ends_with(['[', '{']) {
            ""
        } else {
            ","
        })
    }

    /// Starts a member of the open object.
    pub fn member(&mut self, name: &str) -> Result<(), Error> {
        self.item()?;
        self.string(name)?;
        self.raw(':')
    }

    pub fn string(&mut self, text: &str) -> Result<(), Error> {
        self.raw(quoted(text))
    }

    pub fn base64(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.string(&BASE64_STANDARD.encode(bytes))
    }

    /// JSON has no numbers that are not finite, so those are Protobuf's strings for them.
    pub fn float<F: Into<f64> + Copy + std::fmt::Debug>(&mut self, value: F) -> Result<(), Error> {
        match value.into() {
            f64::INFINITY => self.string("Infinity"),
            f64::NEG_INFINITY => self.string("-Infinity"),
            other if other.is_nan() => self.string("NaN"),
            _ => self.raw(format_args!("{value:?}")),
        }
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|_| Error::payload("a string is not UTF-8"))
}

/// A time since 1970 in RFC 3339, if it is in the years 1 to 9999.
pub(crate) fn instant(seconds: i64, nanos: i64) -> Option<String> {
    let valid = (-62_135_596_800..253_402_300_800).contains(&seconds)
        && (0..1_000_000_000).contains(&nanos);
    valid.then(|| {
        Timestamp {
            seconds,
            nanos: nanos as i32,
        }
        .to_string()
    })
}

/// A big-endian integer in two's complement, divided by ten to the `scale`, if it has up to 128 bits.
pub(crate) fn decimal(bytes: &[u8], scale: u8) -> Option<String> {
    let sign = i128::from(*bytes.first()? as i8 >> 7);
    let shifted = |sum: i128, &byte: &u8| Some(sum.checked_mul(256)? | i128::from(byte));
    let unscaled = bytes.iter().try_fold(sign, shifted)?;
    let scale = usize::from(scale);
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let minus = if unscaled < 0 { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    Some([minus, whole, point, fraction].concat())
}
