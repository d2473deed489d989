use serde_json::json;

use super::*;

const NOW: Timestamp = Timestamp(1_000_000);

/// A JWKS, and a token for each algorithm that OpenSSL signed. The private keys were not kept.
fn samples() -> Value {
    serde_json::from_str(include_str!("samples.json")).unwrap()
}

fn rules() -> Rules {
    Rules {
        audiences: vec![],
        issuer: None,
        subject_claim: "sub".to_owned(),
        skew: Duration::from_secs(30),
    }
}

fn check(token: &str, jwks: &Value) -> Result<Bearer, TokenError> {
    let keys = KeySet::parse(jwks.to_string().as_bytes()).unwrap();
    verify(token, &keys, &rules(), NOW)
}

fn with_part(token: &str, index: usize, part: Value) -> String {
    let part = BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let mut parts = Vec::from_iter(token.split('.'));
    parts[index] = &part;
    parts.join(".")
}

#[test]
fn every_algorithm_passes_until_a_claim_is_changed() {
    let samples = samples();
    let tokens = samples["tokens"].as_object().unwrap();
    assert_eq!(tokens.len(), 9);
    for (algorithm, token) in tokens {
        let token = token.as_str().unwrap();
        let (user, expiry) = ("ann".to_owned(), Timestamp(2_000_000));
        let bearer = Bearer { user, expiry };
        assert_eq!(check(token, &samples), Ok(bearer), "{algorithm}");
        let changed = with_part(token, 1, json!({"sub": "root", "exp": 2000}));
        let wrong = TokenError::Invalid("has a wrong signature");
        assert_eq!(check(&changed, &samples), Err(wrong), "{algorithm}");
    }
}

#[test]
fn a_token_cannot_choose_how_its_key_is_used() {
    let samples = samples();
    let token = samples["tokens"]["RS256"].as_str().unwrap();
    for (header, words) in [
        (json!({"alg": "none", "kid": "rsa"}), "algorithm"),
        (json!({"alg": "HS256", "kid": "rsa"}), "algorithm"),
        (json!({"kid": "rsa"}), "algorithm"),
        (json!({"alg": "ES256", "kid": "rsa"}), "no key"),
        (json!({"alg": "RS256", "kid": "other"}), "no key"),
        (json!({"alg": "RS256", "crit": ["b64"]}), "critical"),
        (json!([]), "not a JWT"),
    ] {
        let error = check(&with_part(token, 0, header), &samples).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_key_is_used_only_as_its_set_says() {
    let samples = samples();
    let token = samples["tokens"]["RS256"].as_str().unwrap();
    let modulus = samples["keys"][0]["n"].as_str().unwrap();
    for (field, value, passes) in [
        ("use", json!("sig"), true),
        ("n", json!(format!("AAAA{modulus}==")), true),
        ("n", json!(modulus[..172]), false),
        ("use", json!("enc"), false),
        ("key_ops", json!(["encrypt"]), false),
        ("alg", json!("PS256"), false),
        ("kty", json!("oct"), false),
    ] {
        let mut jwks = samples.clone();
        jwks["keys"][0][field] = value;
        let expected = (!passes).then_some(TokenError::UnknownKey);
        assert_eq!(check(token, &jwks).err(), expected, "{field}");
    }
}

#[test]
fn claims_are_held_to_the_rules() {
    let strict = Rules {
        audiences: vec!["a".to_owned(), "b".to_owned()],
        issuer: Some("us".to_owned()),
        ..rules()
    };
    let good = json!({"exp": 2000, "iss": "us", "aud": "b"});
    for (claim, value, passes) in [
        ("exp", json!(970.5), true),
        ("exp", json!(970), false),
        ("exp", json!(1e300), true),
        ("exp", json!("2000"), false),
        ("exp", Value::Null, false),
        ("nbf", json!(1030), true),
        ("nbf", json!(1031), false),
        ("nbf", json!("0"), false),
        ("iss", json!("them"), false),
        ("iss", Value::Null, false),
        ("aud", json!(["c", "a"]), true),
        ("aud", json!(["c"]), false),
        ("aud", Value::Null, false),
    ] {
        let mut claims = good.clone();
        claims[claim] = value;
        let outcome = check_claims(&claims, &strict, NOW);
        assert_eq!(outcome.is_ok(), passes, "{claims}");
    }
    assert!(check_claims(&good, &rules(), NOW).is_err());
}
