//! A set of public keys that sign tokens, as in RFC 7517.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::Algorithm::{
    self, ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512,
};
use jsonwebtoken::DecodingKey;
use serde_json::Value;

pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_KEYS: usize = 256;

#[derive(Default)]
pub struct KeySet(pub(super) Vec<Key>);

pub(super) struct Key {
    pub id: Option<String>,
    /// The key decides these, never a token. None of them has a shared secret.
    pub algorithms: Vec<Algorithm>,
    pub public: DecodingKey,
}

impl KeySet {
    /// Keys for other uses or of other kinds are passed over, so the set may be empty.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = millrace_proto::text::decode(bytes)?;
        let document: Value =
            serde_json::from_str(&text).map_err(|error| format!("it is not JSON: {error}"))?;
        match document["keys"].as_array() {
            Some(keys) if keys.len() > MAX_KEYS => Err(format!("it has over {MAX_KEYS} keys")),
            Some(keys) => Ok(Self(keys.iter().filter_map(Key::parse).collect())),
            None if document["jwks_uri"].is_string() => {
                Err("it is an OpenID configuration; give the URL in its jwks_uri".to_owned())
            }
            None => Err("it has no array called \"keys\"".to_owned()),
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl Key {
    fn parse(key: &Value) -> Option<Self> {
        let may_verify = |operations: &Vec<Value>| operations.iter().any(|each| each == "verify");
        if key["use"].as_str().is_some_and(|purpose| purpose != "sig")
            || !key["key_ops"].as_array().is_none_or(may_verify)
        {
            return None;
        }
        let field = |name: &str| Some(key[name].as_str()?.trim_end_matches('='));
        // Some issuers write a zero in front, as Java's BigInteger does, which ring refuses.
        let number = |name: &str| {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(field(name)?).ok()?;
            Some(Vec::from_iter(bytes.into_iter().skip_while(|&b| b == 0)))
        };
        let point = || DecodingKey::from_ec_components(field("x")?, field("y")?).ok();
        let (mut algorithms, public) = match (key["kty"].as_str()?, key["crv"].as_str()) {
            ("RSA", _) => {
                let modulus = number("n").filter(|n| (256..=1024).contains(&n.len()))?;
                let public = DecodingKey::from_rsa_raw_components(&modulus, &number("e")?);
                (vec![RS256, RS384, RS512, PS256, PS384, PS512], public)
            }
            ("EC", Some("P-256")) => (vec![ES256], point()?),
            ("EC", Some("P-384")) => (vec![ES384], point()?),
            ("OKP", Some("Ed25519")) => {
                let public = DecodingKey::from_ed_components(field("x")?).ok()?;
                (vec![EdDSA], public)
            }
            _ => return None,
        };
        if let Some(name) = key["alg"].as_str() {
            let only: Algorithm = name.parse().ok()?;
            algorithms.retain(|&algorithm| algorithm == only);
        }
        (!algorithms.is_empty()).then(|| Self {
            id: key["kid"].as_str().map(str::to_owned),
            algorithms,
            public,
        })
    }
}
