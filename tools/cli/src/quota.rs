//! `millrace quota`: the byte rates of users and client ids, on any Kafka broker.

use anyhow::{Result, ensure};
use clap::ArgGroup;
use millrace_client::{Entity, Quota, Rate, Who};
use serde_json::{Value, json};

use crate::confirm::Confirm;
use crate::remote::{Remote, cell, conclude, parse_text, table};

/// The protocol's rates are floating-point numbers, which are exact up to this.
const MAX_RATE: u64 = 1 << 53;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Set one rate or both, for a user, a client id or the two together
    #[command(group(ArgGroup::new("rates").required(true).multiple(true)))]
    Set {
        #[command(flatten)]
        subject: Subject,
        /// The bytes a second that it may produce to each node, such as 10MiB
        #[arg(long, group = "rates", value_name = "SIZE", value_parser = parse_rate)]
        producer_byte_rate: Option<u64>,
        /// The bytes a second that it may fetch from each node
        #[arg(long, group = "rates", value_name = "SIZE", value_parser = parse_rate)]
        consumer_byte_rate: Option<u64>,
    },
    /// List the quotas
    List,
    /// Remove both rates, or one
    Delete {
        #[command(flatten)]
        subject: Subject,
        /// Remove only this rate
        #[arg(long)]
        producer_byte_rate: bool,
        /// Remove only this rate
        #[arg(long)]
        consumer_byte_rate: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Subject {
    /// The user that the quota is for
    #[arg(long, value_name = "NAME", value_parser = parse_text)]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    /// The client id that the quota is for
    #[arg(long, value_name = "ID", value_parser = parse_text)]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
}

impl Subject {
    fn entity(&self) -> Entity {
        let who = |name: &Option<String>, is_default: bool| {
            (name.clone().map(Who::Named)).or(is_default.then_some(Who::Default))
        };
        Entity {
            user: who(&self.user, self.default_user),
            client_id: who(&self.client_id, self.default_client_id),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let remote = &args.remote;
    conclude(match &args.command {
        Command::Set {
            subject,
            producer_byte_rate: producer,
            consumer_byte_rate: consumer,
        } => set(remote, subject.entity(), *producer, *consumer),
        Command::List => list(remote),
        Command::Delete {
            subject,
            producer_byte_rate: producer,
            consumer_byte_rate: consumer,
            confirm,
        } => {
            let are_both = producer == consumer;
            let entity = subject.entity();
            delete(
                remote,
                entity,
                are_both || *producer,
                are_both || *consumer,
                confirm,
            )
        }
    })
}

fn set(
    remote: &Remote,
    entity: Entity,
    producer: Option<u64>,
    consumer: Option<u64>,
) -> Result<()> {
    let quota = Quota {
        entity,
        producer,
        consumer,
    };
    let changes = Vec::from_iter(rates(&quota).map(|(rate, value)| (rate, Some(value))));
    remote.connect()?.alter_quota(&quota.entity, &changes)?;
    remote.print(&json!({ "set": summary(&quota) }), || {
        format!("Set {}", in_words(&quota))
    })
}

fn list(remote: &Remote) -> Result<()> {
    let quotas = remote.connect()?.quotas()?;
    let who = |who: &Option<Who>| match who {
        None => "-".to_owned(),
        Some(Who::Default) => "<default>".to_owned(),
        Some(Who::Named(name)) if name == "<default>" => format!("{name:?}"),
        Some(Who::Named(name)) => cell(name),
    };
    let row = |quota: &Quota| {
        let rate = |rate: Option<u64>| rate.map_or("-".to_owned(), size);
        let Entity { user, client_id } = &quota.entity;
        vec![
            who(user),
            who(client_id),
            rate(quota.producer),
            rate(quota.consumer),
        ]
    };
    let header = [
        "USER",
        "CLIENT-ID",
        "PRODUCER-BYTE-RATE",
        "CONSUMER-BYTE-RATE",
    ];
    remote.print(&Value::from_iter(quotas.iter().map(summary)), || {
        table(&header, quotas.iter().map(row))
    })
}

fn delete(
    remote: &Remote,
    entity: Entity,
    of_producer: bool,
    of_consumer: bool,
    confirm: &Confirm,
) -> Result<()> {
    let mut client = remote.connect()?;
    let quotas = client.quotas()?;
    let found = quotas.iter().find(|quota| quota.entity == entity);
    let gone = Quota {
        producer: found.and_then(|quota| quota.producer.filter(|_| of_producer)),
        consumer: found.and_then(|quota| quota.consumer.filter(|_| of_consumer)),
        entity,
    };
    let changes = Vec::from_iter(rates(&gone).map(|(rate, _)| (rate, None)));
    ensure!(
        !changes.is_empty(),
        "{} has no such quota; see `millrace quota list`",
        gone.entity
    );
    confirm.ask(&format!("delete {}", in_words(&gone)))?;
    client.alter_quota(&gone.entity, &changes)?;
    remote.print(&json!({ "deleted": summary(&gone) }), || {
        format!("Deleted {}", in_words(&gone))
    })
}

fn rates(quota: &Quota) -> impl Iterator<Item = (Rate, u64)> {
    let both = [
        (Rate::Producer, quota.producer),
        (Rate::Consumer, quota.consumer),
    ];
    (both.into_iter()).filter_map(|(rate, value)| Some((rate, value?)))
}

fn in_words(quota: &Quota) -> String {
    let rates = rates(quota).map(|(rate, value)| format!("{}={}", rate.key(), size(value)));
    format!(
        "{} for {}",
        Vec::from_iter(rates).join(" and "),
        quota.entity
    )
}

fn summary(quota: &Quota) -> Value {
    let name = |who: &Option<Who>| match who {
        Some(Who::Named(name)) => json!(name),
        _ => Value::Null,
    };
    let Entity { user, client_id } = &quota.entity;
    json!({
        "user": name(user),
        "default_user": *user == Some(Who::Default),
        "client_id": name(client_id),
        "default_client_id": *client_id == Some(Who::Default),
        "producer_byte_rate": quota.producer,
        "consumer_byte_rate": quota.consumer,
    })
}

/// Exact, and as the flags take it.
fn size(bytes: u64) -> String {
    let mut units = [("GiB", 30), ("MiB", 20), ("KiB", 10)].into_iter();
    match units.find(|&(_, shift)| bytes > 0 && bytes.trailing_zeros() >= shift) {
        Some((unit, shift)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

fn parse_rate(text: &str) -> Result<u64, &'static str> {
    let rate = parse_size::parse_size(text.trim_end_matches("/s")).ok();
    rate.filter(|rate| (1..=MAX_RATE).contains(rate))
        .ok_or("give bytes a second, from 1 to 8PiB, such as 10MiB")
}
