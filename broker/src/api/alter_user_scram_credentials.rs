//! AlterUserScramCredentials, v0: sets and removes users' passwords, which the client has salted.
//!
//! As in Kafka, a request may name a user once, even for two mechanisms.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError::{
    DuplicateResource, PolicyViolation, UnacceptableCredential, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult as Altered;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;

use super::{Call, admin};
use crate::Broker;
use crate::controller::Refusal;
use crate::security::login::keys::{Hash, Keys, MAX_ITERATIONS, MAX_SALT_BYTES, MIN_ITERATIONS};
use crate::security::login::{AlterCredential, MAX_NAME_BYTES, is_name};

/// The controller decides a request without a pause.
const MAX_ENTRIES: usize = 1000;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let is_too_long = request.deletions.len() + request.upsertions.len() > MAX_ENTRIES;
    let deletions = (request.deletions.iter()).map(|it| (&it.name, it.mechanism, None));
    let upsertions = (request.upsertions.iter()).map(|it| (&it.name, it.mechanism, Some(it)));
    let mut by_user = BTreeMap::<&StrBytes, Result<AlterCredential, Refusal>>::new();
    for (user, mechanism, upsertion) in deletions.chain(upsertions) {
        let outcome = match by_user.get(user) {
            Some(Err(_)) => continue,
            Some(Ok(_)) => Err(Refusal::new(
                DuplicateResource,
                "A user credential cannot be altered twice in the same request",
            )),
            None if is_too_long => Err(Refusal::new(
                PolicyViolation,
                format!("A request may have at most {MAX_ENTRIES} entries."),
            )),
            None if broker.config.login.superuser.as_deref() == Some(user.as_str()) => {
                let message = "The superuser's password is in --superuser-password-file.";
                Err(Refusal::new(PolicyViolation, message))
            }
            None => command(user, mechanism, upsertion),
        };
        by_user.insert(user, outcome);
        broker.env.yield_if_needed().await;
    }
    let (mut results, mut commands, mut submitted) = (Vec::new(), Vec::new(), Vec::new());
    for (user, outcome) in by_user {
        match outcome {
            Ok(command) => {
                commands.push(command);
                submitted.push(user);
            }
            Err(refusal) => results.push(result(user, Some(refusal))),
        }
    }
    let outcomes = admin::submit(&broker, commands, admin::deadline(&broker, 0)).await;
    let outcomes = submitted.into_iter().zip(outcomes);
    results.extend(outcomes.map(|(user, outcome)| result(user, outcome.err())));
    AlterUserScramCredentialsResponse::default().with_results(results)
}

fn command(
    user: &str,
    mechanism: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<AlterCredential, Refusal> {
    if user.is_empty() {
        return Err(unacceptable("Username must not be empty"));
    }
    if !is_name(user) {
        return Err(unacceptable(format!(
            "Username must be at most {MAX_NAME_BYTES} bytes long, with no control character"
        )));
    }
    let hash = Hash::from_code(mechanism.into())
        .ok_or_else(|| Refusal::new(UnsupportedSaslMechanism, "Unknown SCRAM mechanism"))?;
    let keys = upsertion.map(|given| keys(hash, given)).transpose()?;
    Ok(AlterCredential::new(user, hash, keys))
}

fn keys(hash: Hash, given: &ScramCredentialUpsertion) -> Result<Keys, Refusal> {
    let iterations = match u32::try_from(given.iterations) {
        Ok(count @ MIN_ITERATIONS..=MAX_ITERATIONS) => count,
        Ok(MIN_ITERATIONS..) => return Err(unacceptable("Too many iterations")),
        _ => return Err(unacceptable("Too few iterations")),
    };
    if !(1..=MAX_SALT_BYTES).contains(&given.salt.len()) {
        let message = format!("The salt must be 1 to {MAX_SALT_BYTES} bytes long");
        return Err(unacceptable(message));
    }
    let (salted, length) = (&given.salted_password, hash.output_bytes());
    if salted.len() != length {
        let message = format!("The salted password must be {length} bytes long");
        return Err(unacceptable(message));
    }
    Ok(Keys::from_salted(hash, &given.salt, iterations, salted))
}

fn unacceptable(message: impl Into<String>) -> Refusal {
    Refusal::new(UnacceptableCredential, message)
}

fn result(user: &StrBytes, refusal: Option<Refusal>) -> Altered {
    Altered::default()
        .with_user(user.clone())
        .with_error_code(refusal.as_ref().map_or(0, |refusal| refusal.error.code()))
        .with_error_message(refusal.map(|refusal| refusal.message.into()))
}
