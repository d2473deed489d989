//! What OAUTHBEARER asks of a token.

use super::*;

const REFUSAL: &str = r#"{"status":"invalid_token"}"#;

#[test]
fn a_token_passes_only_with_our_key_audience_and_issuer_and_in_its_time() {
    let issuer = Issuer::new();
    let broker = (launch_trusting(&issuer))
        .set("sasl.oauthbearer.expected.audience", "millrace,kafka")
        .set("sasl.oauthbearer.expected.issuer", "us")
        .set("sasl.oauthbearer.sub.claim.name", "email")
        .start();
    let time = |seconds| claims("", seconds)["exp"].clone();
    let good = json!({ "email": "ann@a", "exp": time(600), "aud": ["x", "kafka"], "iss": "us" });
    assert_eq!(log_in(&broker, bearer(issuer.token(&good))), Ok(()));
    let with = |claim: &str, value: Value| {
        let mut claims = good.clone();
        claims[claim] = value;
        issuer.token(&claims)
    };
    let (genuine, other) = (issuer.token(&good), with("email", json!(SUPERUSER)));
    let (signed, _) = other.rsplit_once('.').unwrap();
    let forged = format!("{signed}.{}", genuine.rsplit_once('.').unwrap().1);
    let (ann, nobody) = ("\"User:ann@a\"", "\"User:ANONYMOUS\"");
    for (token, principal, reason) in [
        (with("exp", time(-31)), ann, "has expired"),
        (with("exp", Value::Null), ann, "has no exp"),
        (with("nbf", time(600)), ann, "is not valid yet"),
        (with("aud", json!("other")), ann, "expected.audience"),
        (with("iss", json!("them")), ann, "expected.issuer"),
        (with("email", json!("a\nb")), nobody, "has no user name"),
        (Issuer::new().token(&good), nobody, "has no key"),
        (forged, nobody, "wrong signature"),
        ("eyJhbGciOiJub25lIn0.e30.".to_owned(), nobody, "algorithm"),
        ("opaque".to_owned(), nobody, "is not a JWT"),
    ] {
        assert_eq!(log_in(&broker, bearer(token)).unwrap_err(), REFUSAL);
        until_logged(&broker, &["OAUTHBEARER", principal, reason]);
    }
}

#[test]
fn a_token_gives_the_rights_of_its_own_user_only() {
    let issuer = Issuer::new();
    let broker = launch_trusting(&issuer).start();
    let token = |user| issuer.token(&claims(user, 600));
    let users = |user| {
        let security = broker.security().clone().with_sasl(bearer(token(user)));
        broker.client_with(&security).users().map_err(|e| e.code())
    };
    assert_eq!(users(SUPERUSER).unwrap().len(), 1);
    let refusal = users("ann").unwrap_err();
    assert_eq!(refusal, Some(ResponseError::ClusterAuthorizationFailed));
    let first = format!("n,a=admin,\x01auth=Bearer {}\x01\x01", token("ann"));
    let reply = begin(&mut stranger(&broker), "OAUTHBEARER", &first);
    let failed = ResponseError::SaslAuthenticationFailed;
    assert_eq!(reply.error_code, failed.code());
}

#[test]
fn a_refused_token_cannot_be_followed_by_a_good_one() {
    let issuer = Issuer::new();
    let broker = launch_trusting(&issuer).start();
    let first = |token: &str| format!("n,,\x01auth=Bearer {token}\x01\x01");
    let mut connection = stranger(&broker);
    let reply = begin(&mut connection, "OAUTHBEARER", &first("bad"));
    assert_eq!((reply.error_code, reply.auth_bytes), (0, REFUSAL.into()));
    let good = first(&issuer.token(&claims("ann", 600)));
    let reply = connection.call(&message(&good)).unwrap();
    let failed = ResponseError::SaslAuthenticationFailed;
    assert_eq!(reply.error_code, failed.code());
}
