//! OAUTHBEARER's first message, as in RFC 7628. Its extensions are passed over.

use super::Fault;
use super::scram::split_header;

/// The challenge after a bad token. As in Kafka, it does not say what was wrong.
pub(super) const REFUSAL: &str = r#"{"status":"invalid_token"}"#;

pub struct Message<'a> {
    pub acts_as: Option<String>,
    pub token: &'a str,
}

pub fn parse(bytes: &[u8]) -> Result<Message<'_>, Fault> {
    let text = str::from_utf8(bytes).map_err(|_| Fault("the message is not UTF-8"))?;
    let (acts_as, rest) = split_header(text)?;
    let pairs = (rest.strip_prefix('\x01')).and_then(|rest| rest.strip_suffix("\x01\x01"));
    let pairs = pairs.ok_or(Fault("the message lacks its separators"))?;
    let mut values = (pairs.split('\x01')).filter_map(|pair| pair.strip_prefix("auth="));
    match (
        values.next().and_then(|auth| auth.split_once(' ')),
        values.next(),
    ) {
        (Some((scheme, token)), None) if scheme.eq_ignore_ascii_case("bearer") => Ok(Message {
            acts_as,
            token: token.trim_ascii(),
        }),
        _ => Err(Fault("the message does not have one bearer token")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_one_bearer_token() {
        let message = parse(b"n,a=ann,\x01host=h\x01auth=bearer  a.b.c\x01x=y\x01\x01").unwrap();
        assert_eq!(message.acts_as.as_deref(), Some("ann"));
        assert_eq!(message.token, "a.b.c");
        for bad in [
            "\x01",
            "n,,\x01\x01",
            "n,,\x01auth=Bearer t\x01",
            "n,,\x01auth=Basic t\x01\x01",
            "n,,\x01auth=Bearer t\x01auth=Bearer u\x01\x01",
        ] {
            assert!(parse(bad.as_bytes()).is_err(), "{bad:?}");
        }
    }
}
