//! Brokers with SASL and ACLs, for the files that say `secured`, and the steps that set ACLs.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use millrace_client::{Client, Sasl, Scram, Security};
use serde_json::{Value, json};

use super::side::PATIENCE;
use crate::server::Options;
use crate::workspace;

const SUPERUSER: &str = "admin";
const USERS: [&str; 2] = ["alice", "bob"];
/// A connection whose name starts with this does not log in.
const STRANGER: &str = "stranger";

/// In the order of their numbers, which start at 2.
const RESOURCE_TYPES: &str = "Topic Group Cluster TransactionalId";
const OPERATIONS: &str = "All Read Write Create Delete Alter Describe ClusterAction DescribeConfigs \
    AlterConfigs IdempotentWrite";

fn password(user: &str) -> String {
    format!("{user}-secret")
}

/// Its client listener keeps its name. The broker reaches its own controller as `ANONYMOUS`.
pub fn for_kafka(options: Options) -> Options {
    const PACKAGE: &str = "org.apache.kafka.common.security";
    let secret = password(SUPERUSER);
    let plain = format!(
        "{PACKAGE}.plain.PlainLoginModule required username=\"{SUPERUSER}\" \
         password=\"{secret}\" user_{SUPERUSER}=\"{secret}\";"
    );
    let scram = format!("{PACKAGE}.scram.ScramLoginModule required;");
    let jaas = |mechanism: &str| format!("listener.name.plaintext.{mechanism}.sasl.jaas.config");
    options
        .set(
            "listener.security.protocol.map",
            "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        )
        .set("inter.broker.listener.name", "PLAINTEXT")
        .set("sasl.mechanism.inter.broker.protocol", "PLAIN")
        .set(
            "sasl.enabled.mechanisms",
            "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        )
        .set(&jaas("plain"), &plain)
        .set(&jaas("scram-sha-256"), &scram)
        .set(&jaas("scram-sha-512"), &scram)
        .set(
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        )
        .set("super.users", &format!("User:{SUPERUSER};User:ANONYMOUS"))
}

pub fn for_millrace(mut options: Options) -> Result<Options> {
    let file = workspace::scratch_dir("conform")?.join("superuser.password");
    fs::write(&file, password(SUPERUSER))?;
    let file = file.display().to_string();
    let flags = [
        "--sasl",
        "--superuser",
        SUPERUSER,
        "--superuser-password-file",
        &file,
    ];
    options.flags.extend(flags.map(str::to_owned));
    Ok(options)
}

pub fn add_users(address: SocketAddr) -> Result<()> {
    let mut client = Client::connect_with(&[address.to_string()], PATIENCE, &security(SUPERUSER))?;
    for user in USERS {
        client.set_password(user, &password(user), Scram::ALL[0], 4096)?;
    }
    Ok(())
}

/// A connection logs in as the user that its name starts with, or else as the superuser.
pub fn security(connection: &str) -> Security {
    let sasl = match USERS.iter().find(|user| connection.starts_with(**user)) {
        None if connection.starts_with(STRANGER) => return Security::default(),
        None => Sasl::Plain {
            user: SUPERUSER.to_owned(),
            password: password(SUPERUSER),
        },
        Some(user) => Sasl::Scram256 {
            user: (*user).to_owned(),
            password: password(user),
        },
    };
    Security::default().with_sasl(sasl)
}

/// The CreateAcls for `USER OPERATION,... TYPE NAME...`. A name such as `a*` is a prefix.
pub fn creations(allows: bool, line: &str) -> Result<Value> {
    let words = Vec::from_iter(line.split(' '));
    let [user, operations, kind, names @ ..] = &words[..] else {
        bail!("expected a user, operations, a type of resource and its names");
    };
    let code = |choices: &str, word: &str| {
        let place = choices.split(' ').position(|choice| choice == word);
        place
            .map(|place| place + 2)
            .with_context(|| format!("{word} is none of {choices}"))
    };
    let mut creations = Vec::new();
    for name in if names.is_empty() {
        &["kafka-cluster"][..]
    } else {
        names
    } {
        let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
        for operation in operations.split(',') {
            creations.push(json!({
                "ResourceType": code(RESOURCE_TYPES, kind)?,
                "ResourceName": prefix.unwrap_or(name),
                "ResourcePatternType": if prefix.is_some() { 4 } else { 3 },
                "Principal": format!("User:{user}"),
                "Host": "*",
                "Operation": code(OPERATIONS, operation)?,
                "PermissionType": if allows { 3 } else { 2 },
            }));
        }
    }
    Ok(json!({"Creations": creations}))
}
