//! PLAIN's one message, as in RFC 4616.

use super::{Fault, MAX_PASSWORD_BYTES, is_name};

pub(super) const BAD_NAME: Fault = Fault("the user name is empty, too long or not printable");
pub(super) const OTHER_USER: Fault = Fault("the authorization id is not the user name");

pub struct Message<'a> {
    pub user: &'a str,
    pub password: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn new(user: &'a [u8], password: &'a [u8]) -> Result<Self, Fault> {
        let user = str::from_utf8(user).ok().filter(|user| is_name(user));
        let user = user.ok_or(BAD_NAME)?;
        // HMAC pads its key with zeros, so a password with a NUL after it would pass too.
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) || password.contains(&0) {
            return Err(Fault("the password is empty, too long or has a NUL"));
        }
        Ok(Self { user, password })
    }
}

pub fn parse(bytes: &[u8]) -> Result<Message<'_>, Fault> {
    let mut fields = bytes.splitn(3, |&byte| byte == 0);
    let (Some(acts_as), Some(user), Some(password)) = (fields.next(), fields.next(), fields.next())
    else {
        return Err(Fault("the message does not have three fields"));
    };
    if !acts_as.is_empty() && acts_as != user {
        return Err(OTHER_USER);
    }
    Message::new(user, password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_names_one_user_and_a_password() {
        for good in ["\0zoë\0pass word", "zoë\0zoë\0pass word"] {
            let message = parse(good.as_bytes()).unwrap();
            assert_eq!((message.user, message.password), ("zoë", &b"pass word"[..]));
        }
        let long_name = format!("\0{}\0p", "n".repeat(256));
        let long_password = format!("\0a\0{}", "p".repeat(1025));
        let bad = [
            "", "a\0p", "\0\0p", "\0a\0", "\0a\0p\0", "b\0a\0p", "\0a\n\0p",
        ];
        for bad in bad.into_iter().chain([&*long_name, &*long_password]) {
            assert!(parse(bad.as_bytes()).is_err(), "{bad:?}");
        }
    }
}
