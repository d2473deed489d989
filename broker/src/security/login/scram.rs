//! The server's side of SCRAM, as in RFC 5802, with no channel binding.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::keys::{Keys, xor};
use super::plain::{BAD_NAME, OTHER_USER};
use super::{Fault, is_name};

/// The first message is kept until the last comes. The longest name fits twice, escaped.
pub const MAX_FIRST_BYTES: usize = 2048;
pub(super) const WRONG_PASSWORD: Fault = Fault("the password is wrong");
const NOT_TEXT: Fault = Fault("the message is not UTF-8");

pub struct ClientFirst<'a> {
    pub user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

pub fn parse_first(bytes: &[u8]) -> Result<ClientFirst<'_>, Fault> {
    if bytes.len() > MAX_FIRST_BYTES {
        return Err(Fault("the first message is too long"));
    }
    let text = str::from_utf8(bytes).map_err(|_| NOT_TEXT)?;
    let (acts_as, bare) = split_header(text)?;
    let mut fields = bare.split(',');
    let mut field = |name: &str| fields.next()?.strip_prefix(name);
    let (Some(user), Some(nonce)) = (field("n="), field("r=")) else {
        return Err(Fault("the first message lacks a user name or a nonce"));
    };
    let user = unescape(user)?;
    if acts_as.is_some_and(|other| other != user) {
        return Err(OTHER_USER);
    }
    if nonce.is_empty() || !nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Fault("the nonce is empty or not printable"));
    }
    if fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
        return Err(Fault("there are no delegation tokens"));
    }
    Ok(ClientFirst {
        user,
        header: &text[..text.len() - bare.len()],
        bare,
        nonce,
    })
}

/// The authorization id in a GS2 header, and what follows the header.
pub(super) fn split_header(text: &str) -> Result<(Option<String>, &str), Fault> {
    let mut parts = text.splitn(3, ',');
    let bad = Fault("the message has no GS2 header, or asks for channel binding");
    let (Some("n" | "y"), Some(acts_as), Some(rest)) = (parts.next(), parts.next(), parts.next())
    else {
        return Err(bad);
    };
    match acts_as {
        "" => Ok((None, rest)),
        _ => Ok((
            Some(unescape(acts_as.strip_prefix("a=").ok_or(bad)?)?),
            rest,
        )),
    }
}

fn unescape(escaped: &str) -> Result<String, Fault> {
    let mut parts = escaped.split('=');
    let mut name = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(2) {
            Some(("2C", rest)) => name.extend([",", rest]),
            Some(("3D", rest)) => name.extend(["=", rest]),
            _ => return Err(Fault("the user name has a bare =")),
        }
    }
    is_name(&name).then_some(name).ok_or(BAD_NAME)
}

/// An exchange that waits for the client's proof.
pub struct Server {
    keys: Arc<Keys>,
    binding: String,
    nonce: String,
    /// The first message of each side.
    transcript: String,
}

impl Server {
    /// Also gives the challenge. `own_nonce` must be new, secret and printable, with no comma.
    pub fn new(first: &ClientFirst<'_>, keys: Arc<Keys>, own_nonce: &str) -> (Self, String) {
        let nonce = format!("{}{own_nonce}", first.nonce);
        let salt = BASE64_STANDARD.encode(&keys.salt);
        let challenge = format!("r={nonce},s={salt},i={}", keys.iterations);
        let server = Self {
            keys,
            binding: BASE64_STANDARD.encode(first.header),
            nonce,
            transcript: format!("{},{challenge}", first.bare),
        };
        (server, challenge)
    }

    /// Checks the client's last message, and gives the server's.
    pub fn finish(self, bytes: &[u8]) -> Result<String, Fault> {
        let text = str::from_utf8(bytes).map_err(|_| NOT_TEXT)?;
        let no_proof = Fault("the last message has no proof in base64");
        let (unproved, proof) = text.rsplit_once(",p=").ok_or(no_proof)?;
        let mut client_key = BASE64_STANDARD.decode(proof).map_err(|_| no_proof)?;
        let mut fields = unproved.split(',');
        let mut field = |name: &str| fields.next()?.strip_prefix(name);
        // Kafka does not check it, so a client may send that of `n,,` whatever its header was.
        if !field("c=").is_some_and(|binding| binding == self.binding || binding == "biws") {
            return Err(Fault("the last message does not repeat the GS2 header"));
        }
        // librdkafka before 2.6.1 puts its own nonce in front again.
        if !field("r=").is_some_and(|nonce| nonce.ends_with(&self.nonce)) {
            return Err(Fault("the last message has another nonce"));
        }
        let (keys, signed) = (&self.keys, format!("{},{unproved}", self.transcript));
        let sign = |key: &[u8]| keys.hash.sign(key, signed.as_bytes());
        xor(&mut client_key, sign(&keys.stored_key).as_ref());
        if !keys.has_client_key(&client_key) {
            return Err(WRONG_PASSWORD);
        }
        let signature = BASE64_STANDARD.encode(sign(&keys.server_key));
        Ok(format!("v={signature}"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::keys::Hash;
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn rfc_7677(password: &str, last: &str) -> Result<String, Fault> {
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let keys = Keys::from_password(Hash::Sha256, &salt, password.as_bytes());
        let first = parse_first(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let (server, challenge) = Server::new(&first, keys.into(), &NONCE[20..]);
        assert_eq!(
            challenge,
            format!("r={NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")
        );
        server.finish(last.as_bytes())
    }

    #[test]
    fn the_exchange_of_rfc_7677_passes_with_its_password_only() {
        let last = format!("c=biws,r={NONCE},p={PROOF}");
        assert_eq!(
            rfc_7677("pencil", &last).unwrap(),
            "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
        );
        assert_eq!(rfc_7677("pen", &last), Err(WRONG_PASSWORD));
    }

    #[test]
    fn a_changed_last_message_fails() {
        for (last, words) in [
            (format!("c=eSws,r={NONCE},p={PROOF}"), "GS2 header"),
            (format!("c=biws,r={NONCE}x,p={PROOF}"), "another nonce"),
            (format!("c=biws,r=x{NONCE},p={PROOF}"), "is wrong"),
            (format!("c=biws,r={NONCE},p="), "is wrong"),
            (format!("c=biws,r={NONCE},p=!"), "no proof"),
            (format!("c=biws,r={NONCE}"), "no proof"),
        ] {
            let fault = rfc_7677("pencil", &last).unwrap_err();
            assert!(fault.0.contains(words), "{last}: {fault}");
        }
    }

    #[test]
    fn a_first_message_names_one_user() {
        for (first, user) in [
            ("y,,n=zoë,r=1,other=x", Some("zoë")),
            ("n,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=1", Some("a,b=2C")),
            ("n,a=b,n=a,r=1", None),
            ("n,,n=a=b,r=1", None),
            ("n,,n=a=€,r=1", None),
            ("n,,n=,r=1", None),
            ("n,,n=a,r=", None),
            ("n,,m=x,n=a,r=1", None),
            ("n,,n=a,r=1,tokenauth=true", None),
            ("p=tls-unique,,n=a,r=1", None),
            (&format!("n,,n=a,r={}", "1".repeat(MAX_FIRST_BYTES)), None),
        ] {
            let parsed = parse_first(first.as_bytes()).ok();
            assert_eq!(parsed.map(|first| first.user).as_deref(), user, "{first}");
        }
    }
}
