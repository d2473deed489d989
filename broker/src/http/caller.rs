//! Who sent a request: by its Authorization header, or else by its certificate.

use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Request, StatusCode};
use millrace_shard::env::Env;

use super::reply::{Failure, Reply};
use crate::Broker;
use crate::config::{Config, TlsConfig};
use crate::security::Principal;
use crate::security::login::{Denial, check_password, check_token, plain};

/// `tls` is the port's, and `certified` the certificate's principal or anonymous. A refusal is logged.
pub(crate) async fn identify<E: Env>(
    broker: &Broker<E>,
    tls: Option<&TlsConfig>,
    (certified, peer): (Principal, SocketAddr),
    request: &Request<()>,
) -> Option<Principal> {
    let header = request.headers().get(AUTHORIZATION);
    let (config, is_stranger) = (&broker.config, certified == Principal::anonymous());
    let asks = config.authenticates_on(tls);
    let outcome = match header {
        _ if !asks && !config.access.is_enforced => return Some(certified),
        Some(header) => check(broker, header).await,
        // With ACLs and no authentication, those of User:ANONYMOUS count, as on the listeners.
        None if !is_stranger || !asks => return Some(certified),
        None => Err(Denial::unnamed("it has no credentials")),
    };
    let denial = match outcome {
        Ok(principal) => return Some(principal),
        Err(denial) => denial,
    };
    let (now, who) = (broker.env.now(), denial.claimed.unwrap_or(certified));
    (broker.refusal_log).record(now, "an HTTP request", (&who, peer), denial.reason);
    if header.is_some() {
        let delay = config.login.failure_delay;
        broker.env.sleep_until(now + delay).await;
    }
    None
}

async fn check<E: Env>(broker: &Broker<E>, header: &HeaderValue) -> Result<Principal, Denial> {
    let text = header.to_str().unwrap_or_default();
    let (scheme, value) = text.split_once(' ').unwrap_or_default();
    if scheme.eq_ignore_ascii_case("bearer") {
        let bearer = check_token(broker, value.trim()).await?;
        return Ok(Principal::user(&bearer.user));
    }
    let pair = BASE64_STANDARD.decode(value.trim()).unwrap_or_default();
    match pair.iter().position(|&byte| byte == b':') {
        Some(colon) if scheme.eq_ignore_ascii_case("basic") => {
            let message = plain::Message::new(&pair[..colon], &pair[colon + 1..]);
            check_password(broker, message.map_err(Denial::unnamed)?).await
        }
        _ => Err(Denial::unnamed("its Authorization is not Basic or Bearer")),
    }
}

/// The reply to one whom [`identify`] refused, with the body that `render` gives it.
pub(crate) fn unauthorized<E: Env>(
    broker: &Broker<E>,
    request: &Request<()>,
    render: impl FnOnce(Failure) -> Reply,
) -> Reply {
    let message = "this needs a valid user and password, token or client certificate";
    let reply = render(Failure::new(StatusCode::UNAUTHORIZED, message));
    // A challenge would make the browser put its own dialog over the console's form.
    if request.headers().contains_key("x-requested-with") {
        return reply;
    }
    challenges(&broker.config).fold(reply, |reply, challenge| {
        reply.with_header(WWW_AUTHENTICATE, challenge)
    })
}

/// The values of WWW-Authenticate.
fn challenges(config: &Config) -> impl Iterator<Item = HeaderValue> {
    let basic = r#"Basic realm="millrace", charset="UTF-8""#;
    let bearer = (config.login.jwks.url.is_some()).then_some(r#"Bearer realm="millrace""#);
    [basic]
        .into_iter()
        .chain(bearer)
        .map(HeaderValue::from_static)
}
