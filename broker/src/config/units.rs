//! Sizes and times with units, such as `1GiB` and `7d`, for settings that Kafka takes as bare numbers.
//!
//! A setting's name says what it counts. Only the operator's values get here: what clients send
//! through the admin APIs is read as Kafka reads it.

use std::time::Duration;

use super::memory::parse_size;

const TIME_UNITS: [(&str, &str, Duration); 5] = [
    ("-us", "microseconds", Duration::from_micros(1)),
    (".ms", "milliseconds", Duration::from_millis(1)),
    (".seconds", "seconds", Duration::from_secs(1)),
    (".minutes", "minutes", Duration::from_mins(1)),
    (".hours", "hours", Duration::from_hours(1)),
];
/// The names of sizes and rates that do not say "bytes".
const SIZE_ENDINGS: [&str; 3] = [".buffer.size", ".receive.size", ".throttled.rate"];

/// The value in the setting's own unit. One that has no unit stays as it is.
pub fn bare(key: &str, value: &str) -> Result<String, String> {
    let text = value.trim();
    let has_unit =
        text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(char::is_alphabetic);
    let time_unit = TIME_UNITS.iter().find(|(ending, ..)| key.ends_with(ending));
    let is_size = key.contains(".bytes") || SIZE_ENDINGS.iter().any(|end| key.ends_with(end));
    match time_unit {
        Some(&(_, name, unit)) if has_unit => {
            let time = parse_time(text)?.as_nanos();
            match time % unit.as_nanos() {
                0 => Ok((time / unit.as_nanos()).to_string()),
                _ => Err(format!("it must be a whole number of {name}")),
            }
        }
        None if has_unit && is_size => Ok(parse_size(text)?.to_string()),
        _ => Ok(value.to_owned()),
    }
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err("M may be minutes or months; write min, or a number of days such as 30d");
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| "it must be a whole number, or a time such as 500ms, 30s, 5min, 12h or 7d")
}
