//! Refuses settings that would lock everyone out, and reads what logins are checked against.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::jwks;
use crate::config::Config;
use crate::security::login::{MAX_PASSWORD_BYTES, Mechanism};

/// An error is one line, with the cause and the fix.
pub(super) fn prepare(config: &mut Config) -> Result<(), String> {
    check(config)?;
    let login = &mut config.login;
    if let Some(path) = &login.password_file {
        // With room for a mark before it and line ends after it.
        let password = read_file(path, 2 * MAX_PASSWORD_BYTES).and_then(|text| password(&text));
        let password = password
            .map_err(|reason| format!("cannot use --superuser-password-file {path:?}: {reason}"))?;
        login.secrets.superuser_password = Some(password);
    }
    if let Some(url) = &login.jwks.url {
        login.secrets.key_ring = Some(jwks::follow(url, &login.jwks)?);
    }
    Ok(())
}

fn check(config: &Config) -> Result<(), &'static str> {
    let login = &config.login;
    let (has_superuser, has_jwks) = (login.superuser.is_some(), login.jwks.url.is_some());
    let is_https = (login.jwks.url.as_ref()).is_some_and(|url| url.starts_with("https://"));
    let with_sasl = Vec::from_iter(config.listeners.iter().filter(|each| each.has_sasl));
    let offers = || with_sasl.iter().map(|each| &each.mechanisms);
    let offers_tokens =
        (offers().chain([&login.mechanisms])).any(|offer| offer.contains(&Mechanism::OAuthBearer));
    let (has_sasl, has_only_sasl) = (
        !with_sasl.is_empty(),
        with_sasl.len() == config.listeners.len(),
    );
    let access = &config.access;
    let has_administrator = !access.superusers.is_empty() || access.allows_if_no_acl;
    // Users may have been made at an earlier start, or on another node.
    let may_have_users = !config.seeds.is_empty()
        || fs::read_dir(&config.data_dir).is_ok_and(|mut entries| entries.next().is_some());
    let faults = [
        (
            has_superuser != login.password_file.is_some(),
            "give --superuser and --superuser-password-file together",
        ),
        (
            (has_superuser || has_jwks) && !config.authenticates() && !access.is_enforced,
            "a superuser or a JWKS is given, but no client has to log in; add --sasl",
        ),
        (
            offers_tokens && !has_jwks,
            "sasl.enabled.mechanisms has OAUTHBEARER, which needs sasl.oauthbearer.jwks.endpoint.url",
        ),
        (
            has_jwks && !offers_tokens,
            "sasl.oauthbearer.jwks.endpoint.url is set, but sasl.enabled.mechanisms lacks OAUTHBEARER",
        ),
        (
            login.jwks.truststore.is_some() && !is_https,
            "sasl.oauthbearer.jwks.truststore.location is set, but sasl.oauthbearer.jwks.endpoint.url is not https",
        ),
        (
            has_jwks && login.tokens.subject_claim.is_empty(),
            "sasl.oauthbearer.sub.claim.name is empty, so no token could name a user",
        ),
        (
            offers().any(Vec::is_empty),
            "sasl.enabled.mechanisms is empty, so nobody could log in",
        ),
        (
            has_sasl && login.failure_delay >= login.timeout,
            "connection.failed.authentication.delay.ms must be below connection.authentication.timeout.ms",
        ),
        (
            has_only_sasl && !has_superuser && !has_jwks && !may_have_users,
            "there are no users yet, so nobody could log in; give --superuser NAME and --superuser-password-file FILE",
        ),
        (
            login.sasl && !has_administrator,
            "nobody could administer this node; give --superuser NAME and --superuser-password-file FILE, or set super.users",
        ),
    ];
    let first = faults.into_iter().find(|(is_so, _)| *is_so);
    first.map_or(Ok(()), |(_, message)| Err(message))
}

pub(super) fn read_file(path: &Path, max_bytes: usize) -> Result<Vec<u8>, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    read_within(file, max_bytes)
}

pub(super) fn read_within(source: impl Read, max_bytes: usize) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    match source.take(max_bytes as u64 + 1).read_to_end(&mut content) {
        Ok(length) if length > max_bytes => Err(format!("it is over {max_bytes} bytes long")),
        Ok(_) => Ok(content),
        Err(error) => Err(error.to_string()),
    }
}

/// What an editor adds is dropped. What may or may not be meant is refused, and never quoted.
fn password(content: &[u8]) -> Result<String, String> {
    let text = millrace_proto::text::decode(content)?;
    let line = millrace_proto::text::trim_lines(&text);
    let reason = match line {
        "" => "it is empty".to_owned(),
        _ if line.contains(['\r', '\n']) => "it has more than one line".to_owned(),
        _ if line.trim() != line => "it starts or ends with white space; remove that".to_owned(),
        _ if line.contains(char::is_control) => "it has a control character".to_owned(),
        _ if line.len() > MAX_PASSWORD_BYTES => {
            format!("the password is over {MAX_PASSWORD_BYTES} bytes long")
        }
        _ => return Ok(line.to_owned()),
    };
    Err(reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_one_line_of_its_file() {
        for content in ["sé same", "sé same\n", "\u{feff}sé same\r\n\r\n"] {
            assert_eq!(password(content.as_bytes()).unwrap(), "sé same");
        }
        assert_eq!(password(b"\xff\xfe\xe9\0\r\0\n\0").unwrap(), "é");
        for (content, words) in [
            (&b"\xef\xbb\xbf\r\n"[..], "empty"),
            (b"a\nb\n", "more than one line"),
            (b"a \r\n", "white space"),
            (b"a\x1a", "control"),
            (b"caf\xe9", "UTF-8"),
            (b"a\0b\0", "UTF-8"),
            (&[b'a'; 1025], "over 1024"),
        ] {
            let reason = password(content).unwrap_err();
            assert!(reason.contains(words), "{reason}");
        }
    }
}
