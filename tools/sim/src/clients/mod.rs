//! The clients. Each is one task with its own connections and its own, often stale, view of the
//! cluster. They know the seeds' addresses, and learn the rest as Kafka's clients do.

mod admin;
mod audit;
mod client;
mod connection;
mod coordinator;
mod fetcher;
mod group;
mod member;
mod producer;
mod reading;
mod records;
mod sender;
mod squatter;
mod transaction;
mod transformer;
mod view;

use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use millrace_history::{Partition, Protocol};
use millrace_shard::env::fake::Sim;
use millrace_storage::disk::FakeDisk;

use crate::scene::{Phase, Scene};
use client::Client;
pub use connection::Connection;
use group::Group;
pub use group::SESSION_TIMEOUT_MS;
use view::Address;

/// Two, so that a partition can leave some clients with each side.
pub const CLIENT_HOSTS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(10, 0, 1, 1)),
    IpAddr::V4(Ipv4Addr::new(10, 0, 1, 2)),
];
/// No fault touches its links.
const OPERATOR_HOST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 2, 1));
const TRANSACTIONAL_IDS: [&str; 3] = ["transformer-a", "transformer-b", "transformer-c"];

pub fn start(sim: &Sim, scene: &Rc<Scene>, mut rng: Rng) {
    let envs = CLIENT_HOSTS.map(|host| sim.process_on(host, FakeDisk::new(0)));
    let mut own_rng = rng.fork();
    let mut client = |name: String| {
        let env = envs[own_rng.usize(..envs.len())].clone();
        Client::new(name, env, scene.clone(), own_rng.fork())
    };
    client("admin".into()).spawn(Phase::LastAdmin, admin::run);
    if scene.bait.deletes_topics || rng.u8(..3) == 0 {
        client("squatter".into()).spawn(Phase::LastAdmin, squatter::run);
    }
    // A seed with transactions has fewer other clients, and so takes no longer.
    let (transformers, others) = match scene.has_transactions {
        true => ([1, 1, 2, 2, 2, 3][rng.usize(..6)], 0),
        false => (0, 1),
    };
    for number in 0..rng.usize(1..=1 + others) {
        client(format!("idempotent-{number}")).spawn(Phase::LastWrites, |c| producer::run(c, true));
    }
    client("plain".into()).spawn(Phase::LastWrites, |client| producer::run(client, false));
    for (name, uses_sessions) in [("fetcher", false), ("session-fetcher", true)] {
        client(name.into()).spawn(Phase::LastReads, |c| fetcher::run(c, uses_sessions));
    }
    client("offset-lister".into()).spawn(Phase::LastWrites, fetcher::list_offsets_often);
    let mut groups = vec![
        draw_group(&mut rng, "group-a", &admin::TOPICS),
        draw_group(&mut rng, "group-b", &admin::TOPICS),
    ];
    for number in 0..rng.usize(1..=2 + others) {
        let group = groups[usize::from(number == 2 && rng.bool())];
        client(format!("member-{number}")).spawn(Phase::LastWrites, |c| member::run(c, group));
    }
    let ids = &TRANSACTIONAL_IDS[..transformers];
    let group = draw_group(&mut rng, "transformers", &admin::TOPICS[1..]);
    groups.extend(scene.has_transactions.then_some(group));
    for &id in ids {
        client(id.into()).spawn(Phase::LastWrites, |c| transformer::run(c, group, id));
    }
    client("auditor".into()).spawn(Phase::Audit, |c| audit::run(c, groups, ids));
}

/// For a cluster that has no other client.
pub fn start_audit(sim: &Sim, scene: &Rc<Scene>, rng: Rng) {
    let env = sim.process_on(OPERATOR_HOST, FakeDisk::new(0));
    let auditor = Client::new("auditor".into(), env, scene.clone(), rng);
    auditor.spawn(Phase::Audit, |c| audit::run(c, Vec::new(), &[]));
}

fn draw_group(rng: &mut Rng, name: &'static str, topics: &'static [&'static str]) -> Group {
    let protocols = [Protocol::Classic, Protocol::Incremental, Protocol::Mixed];
    Group {
        name,
        protocol: protocols[rng.usize(..protocols.len())],
        topics,
    }
}

/// Whether each of these nodes says at once that every partition has three replicas or more, all
/// of them in sync.
pub fn is_all_in_sync(sim: &Sim, scene: &Rc<Scene>, rng: Rng, nodes: Vec<i32>) -> bool {
    let env = sim.process_on(OPERATOR_HOST, FakeDisk::new(0));
    let mut client = Client::new("operator".into(), env.clone(), scene.clone(), rng);
    let ask = async move {
        for id in nodes {
            let reply = client.metadata_from(&Address::of_node(id)).await;
            if !reply.is_some_and(|reply| view::is_in_sync(&reply, 3)) {
                return false;
            }
        }
        true
    };
    let answer = sim.block_on(&env, Duration::from_millis(100), ask);
    sim.kill(&env);
    answer == Some(true)
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn topic_name(partition: &Partition) -> TopicName {
    TopicName(text(&partition.topic))
}

/// Puts the items of each topic together, as requests hold them. They must come in order.
fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a Partition, T)>,
) -> Vec<(&'a Partition, Vec<T>)> {
    let mut topics = Vec::<(&Partition, Vec<T>)>::new();
    for (partition, item) in items {
        match topics.last_mut() {
            Some((first, items)) if first.topic == partition.topic => items.push(item),
            _ => topics.push((partition, vec![item])),
        }
    }
    topics
}
