//! DescribeUserScramCredentials, v0: the mechanisms and iterations of users, and never their keys.
//!
//! No names mean every user. The node's superuser is among them.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as Described,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;

use super::{Call, admin};
use crate::Broker;
use crate::security::login::MAX_USERS;
use crate::security::login::keys::{Hash, MIN_ITERATIONS};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
    let asked = request.users.unwrap_or_default();
    if asked.len() > MAX_USERS {
        let message = format!("A request may name at most {MAX_USERS} users.");
        return response
            .with_error_code(ResponseError::PolicyViolation.code())
            .with_error_message(Some(message.into()));
    }
    let users = broker.image().credentials.clone();
    let superuser = broker.config.login.superuser.as_deref();
    let mut names = Vec::from_iter(asked.into_iter().map(|user| user.name));
    if names.is_empty() {
        let all = BTreeSet::from_iter(users.by_name.keys().map(|name| &**name).chain(superuser));
        names.extend(all.into_iter().map(|name| StrBytes::from(name.to_owned())));
    }
    let (names, repeated) = admin::split_duplicates(names, StrBytes::clone);
    let describe = |name: StrBytes| {
        let infos = match users.by_name.get(name.as_str()) {
            _ if superuser == Some(name.as_str()) => {
                Vec::from(Hash::ALL.map(|hash| info(hash, MIN_ITERATIONS)))
            }
            Some(own) => (own.iter().flatten())
                .map(|keys| info(keys.hash, keys.iterations))
                .collect(),
            None => {
                let message = "Attempt to describe a user credential that does not exist";
                return refused(name, ResponseError::ResourceNotFound, message);
            }
        };
        (Described::default().with_user(name))
            .with_error_message(None)
            .with_credential_infos(infos)
    };
    let repeated = repeated.into_iter().map(|name| {
        let message =
            "Cannot describe SCRAM credentials for the same user twice in a single request";
        refused(name, ResponseError::DuplicateResource, message)
    });
    response.with_results(names.into_iter().map(describe).chain(repeated).collect())
}

fn info(hash: Hash, iterations: u32) -> CredentialInfo {
    CredentialInfo::default()
        .with_mechanism(hash.code())
        .with_iterations(iterations as i32)
}

fn refused(user: StrBytes, error: ResponseError, message: &'static str) -> Described {
    Described::default()
        .with_user(user)
        .with_error_code(error.code())
        .with_error_message(Some(message.into()))
}
