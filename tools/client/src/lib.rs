//! A small blocking client for any Kafka broker.
//!
//! A [`Connection`] sends typed requests to one broker and judges nothing in the replies. A
//! [`Client`] stands on it: it finds leaders, turns error codes into errors, and retries what Kafka
//! calls retriable until a deadline. Both take a [`Security`], for TLS and SASL. There is no group
//! membership.

mod acls;
mod admin;
mod client;
mod commits;
mod connection;
mod diagnose;
mod error;
mod fetch;
mod groups;
mod login;
mod metadata;
mod moves;
mod produce;
mod quotas;
mod scram;
mod security;
mod settings;
mod stream;
mod tls;
mod transactions;
mod users;

pub use acls::Acl;
pub use admin::NewTopic;
pub use client::Client;
pub use commits::Commits;
pub use connection::{Connection, Sent, TLS_ALERT, decode_response, encode_request};
pub use error::{Error, Pem, Result};
pub use fetch::{Edge, Fetched};
pub use groups::{Group, ListedGroup, Member};
pub use login::{Login, Progress};
pub use metadata::{Partition, Topic, broker_address, host_and_port};
pub use millrace_proto::batch::AbortFilter as Aborted;
pub use moves::Move;
pub use produce::Producer;
pub use quotas::{Entity, Quota, Rate, Who};
pub use scram::Scram;
pub use security::{Sasl, Security};
pub use settings::{Scope, Setting, Source};
pub use stream::Stream;
pub use transactions::{
    Coordinator, Listed, Open, Transaction, transaction_subject, transactional_id,
};
pub use users::User;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

/// A topic's name as requests hold it.
pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}
