//! What a stranger sends to log in, and the key set that checks tokens. An input is a byte that
//! chooses the reader, and its message.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use millrace_broker::security::login::jwks::{KeySet, MAX_KEYS};
use millrace_broker::security::login::jwt::{self, Bearer, Rules};
use millrace_broker::security::login::keys::{Hash, Keys, MIN_ITERATIONS};
use millrace_broker::security::login::{MAX_NAME_BYTES, MAX_PASSWORD_BYTES, oauth, plain, scram};
use millrace_proto::Timestamp;
use ring::signature::{Ed25519KeyPair, KeyPair};
use ring::{digest, hmac};
use serde_json::{Value, json};

use crate::{Target, input, meter};

pub const TARGET: Target = Target {
    seeds,
    check,
    reshape: |_, _| None,
};

/// By an input's first byte.
const CHECKS: [fn(&[u8]) -> bool; 6] = [
    check_plain,
    |bytes| check_scram(bytes, Hash::Sha256),
    |bytes| check_scram(bytes, Hash::Sha512),
    check_bearer,
    check_claims,
    check_key_set,
];
/// A JSON object of one member takes a map's whole node.
const BYTES_PER_BYTE: usize = 256;
const SPARE_BYTES: usize = 64 << 10;
const SALTED_PASSWORD: &[u8] = b"salted";
const NONCE: &str = "server";
const NOW_SECONDS: i64 = 1000;
const SKEW_SECONDS: i64 = 30;
const HEADER: &str = r#"{"alg":"EdDSA","kid":"ed"}"#;
const CLAIMS: &str = r#"{"sub":"ann","iss":"us","aud":["x","broker"],"nbf":900,"exp":2000}"#;

static SIGNER: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).expect("any seed will do"));
static KEYS: LazyLock<KeySet> =
    LazyLock::new(|| KeySet::parse(key_set().as_bytes()).expect("it is a key set"));
static TOKEN: LazyLock<String> = LazyLock::new(|| sign(HEADER.as_bytes(), CLAIMS.as_bytes()));

/// Nobody has the private half of any but the first.
fn key_set() -> String {
    let text = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let keys = json!({ "keys": [
        { "kid": "ed", "kty": "OKP", "crv": "Ed25519", "x": text(SIGNER.public_key().as_ref()) },
        { "kid": "ec", "kty": "EC", "crv": "P-256", "x": text(&[1; 32]), "y": text(&[2; 32]) },
        { "kid": "rsa", "kty": "RSA", "use": "sig", "key_ops": ["verify"], "alg": "RS256",
          "n": text(&[0xab; 256]), "e": "AQAB" },
    ]});
    keys.to_string()
}

fn sign(header: &[u8], claims: &[u8]) -> String {
    let signed = [header, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".");
    let signature = BASE64_URL_SAFE_NO_PAD.encode(SIGNER.sign(signed.as_bytes()));
    format!("{signed}.{signature}")
}

fn seeds() -> Vec<Vec<u8>> {
    let bearer = format!("n,a=ann,\x01auth=Bearer {}\x01k=v\x01\x01", *TOKEN);
    let seeds: [(u8, &[&str]); 10] = [
        (0, &["\0ann\0secret"]),
        (0, &["ann\0ann\0secret"]),
        (
            1,
            &["n,,n=ann,r=client", "c=biws,r=clientserver", ",p=AAAA"],
        ),
        (
            2,
            &[
                "y,a=a=2C=3D,n=a=2C=3D,r=c,tokenauth=false",
                "c=biws,r=ccserver,x=y",
                ",p=",
            ],
        ),
        (3, &[&bearer]),
        (4, &[HEADER, CLAIMS]),
        (
            4,
            &[
                r#"{"alg":"EdDSA","crit":null}"#,
                r#"{"sub":"b","iss":"us","aud":"broker","exp":1e9}"#,
            ],
        ),
        (4, &[r#"{"alg":"RS256","kid":"rsa"}"#, CLAIMS]),
        (4, &[r#"{"alg":"ES256","kid":"ec"}"#, CLAIMS]),
        (5, &[&key_set()]),
    ];
    let seed = |(reader, parts): (u8, &[&str])| {
        let parts = Vec::from_iter(parts.iter().map(|part| part.as_bytes().to_vec()));
        [vec![reader], input::join(&parts)].concat()
    };
    seeds.map(seed).into()
}

fn check(input: &[u8]) -> bool {
    let Some((&reader, bytes)) = input.split_first() else {
        return false;
    };
    let check = CHECKS[usize::from(reader) % CHECKS.len()];
    meter::within(SPARE_BYTES + BYTES_PER_BYTE * bytes.len(), || check(bytes))
}

/// It goes into logs and ACLs.
fn check_name(user: &str) {
    let is_printable = !user.chars().any(char::is_control);
    assert!(
        is_printable && (1..=MAX_NAME_BYTES).contains(&user.len()),
        "{user:?}"
    );
}

fn check_plain(bytes: &[u8]) -> bool {
    let Ok(plain::Message { user, password }) = plain::parse(bytes) else {
        return false;
    };
    check_name(user);
    assert!((1..=MAX_PASSWORD_BYTES).contains(&password.len()) && !password.contains(&0));
    let written = |acts_as: &str| [acts_as.as_bytes(), user.as_bytes(), password].join(&0);
    assert!(bytes == written("") || bytes == written(user));
    true
}

/// The parts are the first message, the last up to its proof, and a guess at the rest.
fn check_scram(bytes: &[u8], hash: Hash) -> bool {
    let parts = input::parts(bytes);
    let Ok(first) = scram::parse_first(parts[0]) else {
        return false;
    };
    check_name(&first.user);
    let bare = parts[0]
        .splitn(3, |&byte| byte == b',')
        .nth(2)
        .expect("it has a header");
    let escaped = first.user.replace('=', "=3D").replace(',', "=2C");
    assert!(bare.starts_with(format!("n={escaped},r=").as_bytes()));

    let keys = Arc::new(Keys::from_salted(
        hash,
        b"salt",
        MIN_ITERATIONS,
        SALTED_PASSWORD,
    ));
    let start = || scram::Server::new(&first, keys.clone(), NONCE);
    let (server, challenge) = start();
    assert_eq!(
        challenge.split(',').count(),
        3,
        "the client has added a field"
    );
    assert!(
        server.finish(&parts[1..].concat()).is_err(),
        "it passes with no password"
    );

    let unproved = parts.get(1).copied().unwrap_or_default();
    let transcript = [bare, challenge.as_bytes(), unproved].join(&b',');
    let (proof, signature) = prove(hash, &transcript);
    let Ok(last) = start()
        .0
        .finish(&[unproved, b",p=", proof.as_bytes()].concat())
    else {
        return false;
    };
    assert_eq!(last, format!("v={signature}"));
    let nonce = unproved.split(|&byte| byte == b',').nth(1);
    assert!(
        nonce.is_some_and(|nonce| nonce.ends_with(NONCE.as_bytes())),
        "it can be replayed"
    );
    true
}

/// The client's proof, and the signature that it expects.
fn prove(hash: Hash, transcript: &[u8]) -> (String, String) {
    let algorithm = match hash {
        Hash::Sha256 => hmac::HMAC_SHA256,
        Hash::Sha512 => hmac::HMAC_SHA512,
    };
    let mac = |key: &[u8], text: &[u8]| hmac::sign(&hmac::Key::new(algorithm, key), text);
    let client_key = mac(SALTED_PASSWORD, b"Client Key");
    let stored_key = digest::digest(algorithm.digest_algorithm(), client_key.as_ref());
    let mask = mac(stored_key.as_ref(), transcript);
    let proof = Vec::from_iter(
        client_key
            .as_ref()
            .iter()
            .zip(mask.as_ref())
            .map(|(a, b)| a ^ b),
    );
    let signature = mac(mac(SALTED_PASSWORD, b"Server Key").as_ref(), transcript);
    (
        BASE64_STANDARD.encode(proof),
        BASE64_STANDARD.encode(signature),
    )
}

fn verify(token: &str, keys: &KeySet) -> Option<Bearer> {
    let rules = Rules {
        audiences: vec!["broker".into()],
        issuer: Some("us".into()),
        subject_claim: "sub".into(),
        skew: Duration::from_secs(SKEW_SECONDS as u64),
    };
    jwt::verify(token, keys, &rules, Timestamp(1000 * NOW_SECONDS)).ok()
}

fn check_bearer(bytes: &[u8]) -> bool {
    let Ok(message) = oauth::parse(bytes) else {
        return false;
    };
    message.acts_as.as_deref().into_iter().for_each(check_name);
    let is_accepted = verify(message.token, &KEYS).is_some();
    assert_eq!(
        is_accepted,
        message.token == *TOKEN,
        "only the issuer's token passes"
    );
    is_accepted
}

/// The parts are a header and claims, which the issuer signs.
fn check_claims(bytes: &[u8]) -> bool {
    let &[header, claims, ..] = &input::parts(bytes)[..] else {
        return false;
    };
    let Some(bearer) = verify(&sign(header, claims), &KEYS) else {
        return false;
    };
    let [header, claims] = [header, claims]
        .map(|part| serde_json::from_slice::<Value>(part).expect("an accepted token is JSON"));
    check_name(&bearer.user);
    assert!(header["alg"] == "EdDSA" && claims["sub"] == bearer.user && claims["iss"] == "us");
    let audiences = claims["aud"]
        .as_array()
        .map_or(std::slice::from_ref(&claims["aud"]), |all| all);
    assert!(audiences.iter().any(|audience| audience == "broker"));
    let seconds = |name: &str| claims[name].as_f64().map(|time| time as i64);
    assert!(seconds("exp").is_some_and(|end| end >= NOW_SECONDS - SKEW_SECONDS));
    assert!(seconds("nbf").is_none_or(|start| start <= NOW_SECONDS + SKEW_SECONDS));
    true
}

fn check_key_set(bytes: &[u8]) -> bool {
    let Ok(keys) = KeySet::parse(bytes) else {
        return false;
    };
    assert!(keys.count() <= MAX_KEYS);
    for header in [
        r#"{"alg":"RS256"}"#,
        r#"{"alg":"ES256"}"#,
        r#"{"alg":"HS256"}"#,
    ] {
        let token = sign(header.as_bytes(), CLAIMS.as_bytes());
        assert_eq!(
            verify(&token, &keys),
            None,
            "{header} passes with another kind of signature"
        );
    }
    verify(&TOKEN, &keys).is_some()
}
