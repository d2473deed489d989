//! The value of `--remote-store`.

use std::path::PathBuf;
use std::str::FromStr;

/// S3's keys have at most 1,024 bytes, and the broker's part of one up to 370.
const MAX_PREFIX_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Bucket { name: String, prefix: String },
    Directory(PathBuf),
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(path) = text.strip_prefix("file://").filter(|p| p.starts_with('/')) {
            return Ok(Self::Directory(path.into()));
        }
        let rest = (text.strip_prefix("s3://"))
            .ok_or("it must be s3://BUCKET/PREFIX, or file:///DIRECTORY with three slashes")?;
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = prefix.strip_suffix('/').unwrap_or(prefix);
        let is_plain = |part: &str| {
            let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-=".contains(c);
            !["", ".", ".."].contains(&part) && part.chars().all(is_legal)
        };
        if !is_plain(name) || name.len() > 255 {
            return Err(
                "a bucket's name must follow s3://; an endpoint and keys go in the AWS_ variables"
                    .into(),
            );
        }
        if prefix.len() > MAX_PREFIX_BYTES
            || !(prefix.is_empty() || prefix.split('/').all(is_plain))
        {
            return Err(format!(
                "its prefix must be up to {MAX_PREFIX_BYTES} ASCII letters, digits, '.', '_', '-' and '=', in parts with one '/' between"
            ));
        }
        let (name, prefix) = (name.to_owned(), prefix.to_owned());
        Ok(Self::Bucket { name, prefix })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_a_bucket_with_any_prefix_or_an_absolute_path() {
        for (text, prefix) in [("s3://b", ""), ("s3://b/", ""), (" s3://b/x/y/", "x/y")] {
            let (name, prefix) = ("b".to_owned(), prefix.to_owned());
            assert_eq!(text.parse(), Ok(Location::Bucket { name, prefix }));
        }
        assert_eq!(
            "file:///a b".parse(),
            Ok(Location::Directory("/a b".into()))
        );
        for bad in [
            "",
            "/a",
            "file://a",
            "s3://",
            "s3://h:9000/b",
            "s3://b//x",
            "s3://b/../x",
            "gs://b",
        ] {
            assert!(bad.parse::<Location>().is_err(), "{bad}");
        }
    }
}
