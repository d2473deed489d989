//! Consumers with no group, which follow every partition from its start, and ListOffsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use millrace_history::{Event, Marks, Partition};
use millrace_proto::Instant;

use super::client::Client;
use super::reading::{END, Fetched, Isolation, OutOfRange, START, cursor, list_offset};
use super::view::Route;
use super::{by_topic, text, topic_name};
use crate::cluster::rack;
use crate::scene::Phase;

/// After this, a transaction that holds up the last reads is left for the checker to report.
const HANGING_TIME: Duration = Duration::from_secs(10);

/// What a node's fetch session has been told: each partition's offset and epoch.
type Asked = BTreeMap<Partition, (i64, i32)>;

#[derive(Default)]
struct Session {
    id: i32,
    epoch: i32,
    asked: Asked,
}

struct Fetcher {
    client: Client,
    version: i16,
    partition_bytes: i32,
    isolation: Isolation,
    /// By node. `None` if it uses no sessions.
    sessions: Option<BTreeMap<i32, Session>>,
    /// The node in its rack, from which it reads whatever has a replica there.
    nearest: Option<i32>,
    positions: BTreeMap<Partition, i64>,
    hanging: BTreeSet<Partition>,
}

pub async fn run(mut client: Client, uses_sessions: bool) {
    client.wait_for_a_topic().await;
    let node_count = client.scene.node_count as i32;
    let has_rack = node_count > 1 && client.rng.u8(..3) == 0;
    let mut fetcher = Fetcher {
        version: client.draw(&[11, 12, 16]),
        partition_bytes: client.draw(&[4 << 10, 1 << 20]),
        isolation: draw_isolation(&mut client),
        sessions: uses_sessions.then(BTreeMap::new),
        nearest: has_rack.then(|| client.rng.i32(1..=node_count)),
        positions: BTreeMap::new(),
        hanging: BTreeSet::new(),
        client,
    };
    // One that lags reads from segments.
    let longest_rest_ms = fetcher.client.draw(&[100, 400, 2000]);
    let mut deadline = None;
    while !fetcher.is_finished() {
        fetcher.poll().await;
        let (now, phase) = (fetcher.client.now(), fetcher.client.scene.phase());
        if fetcher.isolation == Isolation::Committed
            && phase >= Phase::LastReads
            && now > *deadline.get_or_insert(now + HANGING_TIME)
        {
            fetcher.give_up_hanging().await;
        }
        let is_healed = phase > Phase::Faults;
        (fetcher
            .client
            .rest(if is_healed { 100 } else { longest_rest_ms }))
        .await;
    }
}

fn draw_isolation(client: &mut Client) -> Isolation {
    client.draw(&[Isolation::Uncommitted, Isolation::Committed])
}

impl Fetcher {
    fn position(&self, partition: &Partition) -> i64 {
        self.positions.get(partition).copied().unwrap_or(0)
    }

    fn is_finished(&self) -> bool {
        let scene = &self.client.scene;
        let is_read = |p: &Partition| {
            self.position(p) >= scene.acknowledged_end(p) || self.hanging.contains(p)
        };
        scene.phase() >= Phase::LastReads && scene.partitions().iter().all(is_read)
    }

    fn source(&self, route: &Route) -> i32 {
        let nearest = self.nearest.filter(|id| route.replicas.contains(id));
        nearest.unwrap_or(route.leader)
    }

    /// Fetches from one node all that is to be read there.
    async fn poll(&mut self) -> Option<()> {
        let mut routes = self.client.routes().await;
        // At the end it does not wait on nodes that have nothing more for it.
        let scene = &self.client.scene;
        let is_due =
            |p| scene.phase() < Phase::LastReads || self.position(p) < scene.acknowledged_end(p);
        let due = routes.iter().filter(|(partition, _)| is_due(partition));
        let due = Vec::from_iter(due.map(|(_, route)| route));
        let chosen = self.client.rng.choice(due)?;
        let node = self.source(chosen);
        routes.retain(|_, route| self.source(route) == node);
        let Some(to) = self.client.view.nodes.get(&node).cloned() else {
            self.client.doubt_view();
            return None;
        };
        let ask = |(p, route): (&Partition, &Route)| (p.clone(), (self.position(p), route.epoch));
        let asked = Asked::from_iter(routes.iter().map(ask));

        // It is put back only if the fetch succeeds.
        let session = self.sessions.as_mut();
        let session = session.map(|sessions| sessions.remove(&node).unwrap_or_default());
        let request = self.request(node, &asked, session.as_ref());
        let began = self.client.now();
        let reply = self.client.call(&to, self.version, request).await?;
        self.client.check("Fetch", reply.error_code, &[]).ok()?;
        if let (Some(sessions), Some(old), 1..) = (&mut self.sessions, session, reply.session_id) {
            (self.client.scene).count("incremental fetches", (old.epoch > 0).into());
            let (id, epoch) = (reply.session_id, old.epoch + 1);
            sessions.insert(node, Session { id, epoch, asked });
        }
        for topic in reply.responses {
            for data in topic.partitions {
                let view = &self.client.view;
                let partition = view.find(&topic.topic, topic.topic_id, data.partition_index);
                match partition.and_then(|partition| routes.remove_entry(&partition)) {
                    Some((partition, route)) => self.take(began, partition, &route, data).await,
                    None => (self.client).complain("a Fetch gives a partition unasked, or twice"),
                }
            }
        }
        Some(())
    }

    fn request(&mut self, node: i32, asked: &Asked, session: Option<&Session>) -> FetchRequest {
        let max_wait_ms = self.client.draw(&[0, 200, 500]);
        let (no_session, routes) = (Session::default(), &self.client.view.routes);
        let known = &session.unwrap_or(&no_session).asked;
        let changed = asked.iter().filter(|(p, now)| known.get(p) != Some(now));
        let changed = changed.map(|(partition, &(offset, epoch))| {
            (
                partition,
                cursor(partition, offset, epoch, self.partition_bytes),
            )
        });
        let topics = by_topic(changed).into_iter().map(|(first, partitions)| {
            FetchTopic::default()
                .with_topic(topic_name(first))
                .with_topic_id(routes[first].topic_id)
                .with_partitions(partitions)
        });
        let gone = known.keys().filter(|p| !asked.contains_key(p));
        let gone = by_topic(gone.map(|partition| (partition, partition.index)));
        let gone = gone.into_iter().map(|(first, indexes)| {
            ForgottenTopic::default()
                .with_topic(topic_name(first))
                .with_topic_id(routes[first].topic_id)
                .with_partitions(indexes)
        });
        let rack = self.nearest.filter(|nearest| *nearest == node).map(rack);
        FetchRequest::default()
            .with_max_wait_ms(max_wait_ms)
            .with_min_bytes(1)
            .with_isolation_level(self.isolation as i8)
            .with_max_bytes(self.partition_bytes * 4)
            .with_session_id(session.map_or(0, |session| session.id))
            .with_session_epoch(session.map_or(-1, |session| session.epoch))
            .with_topics(topics.collect())
            .with_forgotten_topics_data(gone.collect())
            .with_rack_id(text(&rack.unwrap_or_default()))
    }

    async fn take(
        &mut self,
        began: Instant,
        partition: Partition,
        route: &Route,
        data: PartitionData,
    ) {
        // With a rack, it may be a follower that answers, whatever the view says.
        let (from, is_leader) = (
            self.position(&partition),
            self.nearest != Some(self.source(route)),
        );
        let client = &mut self.client;
        let fetched = match Fetched::parse(client, &partition, from, self.isolation, data) {
            Some(Ok(fetched)) => fetched,
            Some(Err(OutOfRange)) => return self.skip_deleted(partition, route, is_leader).await,
            None => return,
        };
        let marks = Marks {
            partition: partition.clone(),
            epoch: is_leader.then_some(route.epoch),
            log_start: Some(fetched.log_start),
            last_stable: Some(fetched.last_stable),
            high_watermark: Some(fetched.high_watermark),
        };
        client.record(began, Event::Marks(marks));
        self.positions.insert(partition.clone(), fetched.next);
        fetched.record(client, began, &partition);
    }

    /// Gives up the partitions that it has read as far as their leaders allow.
    async fn give_up_hanging(&mut self) {
        for (partition, route) in self.client.routes().await {
            let end = list_offset(&mut self.client, &partition, &route, END, self.isolation).await;
            if end.is_some_and(|end| end <= self.position(&partition)) {
                self.hanging.insert(partition);
            }
        }
    }

    /// A leader may call a position out of range only if the records there were deleted.
    async fn skip_deleted(&mut self, partition: Partition, route: &Route, is_leader: bool) {
        let from = self.position(&partition);
        match list_offset(&mut self.client, &partition, route, START, self.isolation).await {
            Some(start) if start > from => drop(self.positions.insert(partition, start)),
            Some(start) if is_leader => self.client.complain(format_args!(
                "{partition} starts at {start} and was read up to {from}, which is out of range"
            )),
            _ => {}
        }
    }
}

/// Asks again at once after a failure, so as to catch a new leader early.
pub async fn list_offsets_often(mut client: Client) {
    client.wait_for_a_topic().await;
    while client.scene.phase() < Phase::LastWrites {
        let mut offset = None;
        if let Some((partition, route)) = client.any_route().await {
            let edge = client.draw(&[START, END, END, END]);
            let isolation = draw_isolation(&mut client);
            offset = list_offset(&mut client, &partition, &route, edge, isolation).await;
        }
        let longest_ms = match offset {
            _ if client.scene.bait.watches_marks => 20,
            Some(_) => 600,
            None => 100,
        };
        client.rest(longest_ms).await;
    }
}
