//! Checking a signed token, as in RFC 7519. No claim is read before the signature has passed.
//!
//! jsonwebtoken checks only the signature, as it would check the claims by the machine's clock.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::Algorithm::{self, HS256, HS384, HS512};
use millrace_proto::Timestamp;
use serde_json::Value;

use super::is_name;
use super::jwks::KeySet;

/// What a token must claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    pub subject_claim: String,
    pub skew: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bearer {
    pub user: String,
    pub expiry: Timestamp,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the JWKS has no key for the token's kid and alg")]
    UnknownKey,
    #[error("the token {0}")]
    Invalid(&'static str),
    /// The issuer did give it to this user.
    #[error("the token {reason}")]
    Unacceptable { user: String, reason: &'static str },
}

pub fn verify(
    token: &str,
    keys: &KeySet,
    rules: &Rules,
    now: Timestamp,
) -> Result<Bearer, TokenError> {
    let claims = signed_claims(token, keys)?;
    let user = claims[&rules.subject_claim].as_str();
    let user = user.filter(|user| is_name(user)).map(str::to_owned);
    let user = user.ok_or(TokenError::Invalid(
        "has no user name in the claim of sasl.oauthbearer.sub.claim.name",
    ))?;
    match check_claims(&claims, rules, now) {
        Ok(expiry) => Ok(Bearer { user, expiry }),
        Err(reason) => Err(TokenError::Unacceptable { user, reason }),
    }
}

fn signed_claims(token: &str, keys: &KeySet) -> Result<Value, TokenError> {
    use TokenError::Invalid;
    const MALFORMED: TokenError = Invalid("is not a JWT");
    let (signed, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
    let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
    let header = object(header).ok_or(MALFORMED)?;
    let algorithm = (header["alg"].as_str())
        .and_then(|name| name.parse::<Algorithm>().ok())
        .filter(|algorithm| !matches!(algorithm, HS256 | HS384 | HS512))
        .ok_or(Invalid("is not signed by an algorithm that is allowed"))?;
    if !header["crit"].is_null() {
        return Err(Invalid("has a critical extension"));
    }
    let id = header["kid"].as_str();
    let mut fitting = keys.0.iter().filter(|key| {
        key.algorithms.contains(&algorithm) && (id.is_none() || key.id.as_deref() == id)
    });
    let key = fitting.next().ok_or(TokenError::UnknownKey)?;
    if id.is_none() && fitting.next().is_some() {
        return Err(Invalid("has no kid, and the JWKS has several keys"));
    }
    match jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key.public, algorithm) {
        Ok(true) => object(claims).ok_or(MALFORMED),
        _ => Err(Invalid("has a wrong signature")),
    }
}

fn object(part: &str) -> Option<Value> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(part).ok()?;
    serde_json::from_slice(&json).ok().filter(Value::is_object)
}

/// Gives the expiry.
fn check_claims(claims: &Value, rules: &Rules, now: Timestamp) -> Result<Timestamp, &'static str> {
    let time = |claim: &Value| Some(Timestamp((claim.as_f64()? * 1000.0) as i64));
    let skew_ms = rules.skew.as_millis() as i64;
    let expiry = time(&claims["exp"]).ok_or("has no exp")?;
    if now.ms_since(expiry) >= skew_ms {
        return Err("has expired");
    }
    let start = &claims["nbf"];
    if !start.is_null() && time(start).is_none_or(|start| start.ms_since(now) > skew_ms) {
        return Err("is not valid yet");
    }
    if (rules.issuer.as_ref()).is_some_and(|issuer| claims["iss"] != *issuer) {
        return Err("is not from sasl.oauthbearer.expected.issuer");
    }
    let is_ours = |audience: &Value| rules.audiences.iter().any(|ours| audience == ours);
    let is_for_us = match &claims["aud"] {
        Value::Null => rules.audiences.is_empty(),
        Value::Array(audiences) => audiences.iter().any(is_ours),
        audience => is_ours(audience),
    };
    (is_for_us.then_some(expiry)).ok_or("is not for sasl.oauthbearer.expected.audience")
}

#[cfg(test)]
mod tests;
