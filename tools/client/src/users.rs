//! SCRAM users. A password is salted here, and never sent.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};

use crate::scram::random_bytes;
use crate::{Client, Error, Result, Scram};

#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    /// Each mechanism that it has a password for, with the iterations of its salting.
    pub credentials: Vec<(Scram, i32)>,
}

impl Client {
    /// Every user, by name.
    pub fn users(&mut self) -> Result<Vec<User>> {
        let mut users = self.describe_users(None)?;
        users.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(users)
    }

    /// One user. If there is none, the error's code is `ResourceNotFound`.
    pub fn user(&mut self, name: &str) -> Result<User> {
        let found = self.describe_users(Some(name))?.pop();
        found.ok_or_else(|| Error::Unanswered(user_subject(name)))
    }

    /// Creates or replaces a user's password for one mechanism, as Kafka takes no more at once.
    pub fn set_password(
        &mut self,
        name: &str,
        password: &str,
        scram: Scram,
        iterations: u16,
    ) -> Result<()> {
        let salt = random_bytes();
        let salted = scram.salted_password(password, &salt, iterations.into());
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(name.to_owned().into())
            .with_mechanism(scram as i8)
            .with_iterations(iterations.into())
            .with_salt(salt.to_vec().into())
            .with_salted_password(salted.into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
        self.alter_user(name, &request)
    }

    pub fn delete_password(&mut self, name: &str, scram: Scram) -> Result<()> {
        let deletion = ScramCredentialDeletion::default()
            .with_name(name.to_owned().into())
            .with_mechanism(scram as i8);
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        self.alter_user(name, &request)
    }

    fn alter_user(&mut self, name: &str, request: &AlterUserScramCredentialsRequest) -> Result<()> {
        self.retry(|client| {
            let result = client.call_any(i16::MAX, request)?.results.pop();
            let result = result.ok_or_else(|| Error::Unanswered(user_subject(name)))?;
            let message = result.error_message.as_deref();
            Error::check(result.error_code, message, || user_subject(name))
        })
    }

    fn describe_users(&mut self, name: Option<&str>) -> Result<Vec<User>> {
        let wanted = name.map(|name| vec![UserName::default().with_name(name.to_owned().into())]);
        let request = DescribeUserScramCredentialsRequest::default().with_users(wanted);
        self.retry(|client| {
            let reply = client.call_any(i16::MAX, &request)?;
            let message = reply.error_message.as_deref();
            Error::check(reply.error_code, message, || "the users".to_owned())?;
            let users = reply.results.iter().map(|result| {
                let message = result.error_message.as_deref();
                Error::check(result.error_code, message, || user_subject(&result.user))?;
                let credentials = Scram::ALL.into_iter().filter_map(|scram| {
                    let mut infos = result.credential_infos.iter();
                    let info = infos.find(|info| info.mechanism == scram as i8)?;
                    Some((scram, info.iterations))
                });
                Ok(User {
                    name: result.user.to_string(),
                    credentials: credentials.collect(),
                })
            });
            users.collect()
        })
    }
}

fn user_subject(name: &str) -> String {
    format!("user {name:?}")
}
