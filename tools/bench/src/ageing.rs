//! The ageing workload: a turn during which the broker cleans up old data, and a quiet one before it.
//!
//! The old data is written beforehand, to topics that keep everything. In the ageing turn a second
//! thread releases those topics one pair after another, by changing their settings. In the quiet
//! turn it makes as many changes that release nothing. So the turns differ in the clean-up alone.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, IncrementalAlterConfigsRequest};
use millrace_client::{Client, Connection, Edge, NewTopic, topic_name};
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::{Offset, Timestamp};
use serde::Serialize;

use crate::session::create_topic;
use crate::{Endpoint, Error, Length, Pace, Result, Session, Turn, Workload};

/// What a broker needs to notice a released topic at once. By default it looks every 5 minutes.
pub const AGEING_SETTINGS: [(&str, &str); 2] = [
    ("log.retention.check.interval.ms", "100"),
    ("log.cleaner.backoff.ms", "100"),
];

/// The time from one release to the next, unless that would make more than `MAX_RELEASES`.
const RELEASE_INTERVAL: Duration = Duration::from_millis(500);
/// Keeps the old data under 1.5 GiB.
const MAX_RELEASES: u32 = 20;
const VALUE_BYTES: usize = 1 << 10;
const BATCH_RECORDS: usize = 500;
/// How often each key is written, so that compaction has a part to copy as well as to drop.
const WRITES_PER_KEY: usize = 4;
/// Less than this is no evidence of clean-up: a size also changes as a broker lays out its files.
const NOTICEABLE_BYTES: u64 = 1 << 20;
const TOPIC_RESOURCE: i8 = 2;

/// What is to become of a topic of old data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Deleted,
    Compacted,
}

impl Fate {
    /// The MiB of the topic, and of each of its segments.
    fn sizes_mib(self) -> (usize, usize) {
        match self {
            Self::Deleted => (64, 32),
            Self::Compacted => (8, 1),
        }
    }

    fn release(self) -> (&'static str, &'static str) {
        match self {
            Self::Deleted => ("retention.ms", "1"),
            Self::Compacted => ("cleanup.policy", "compact"),
        }
    }

    /// As much of a change to the metadata, with no effect on the log.
    fn pretence(self) -> (&'static str, &'static str) {
        ("retention.bytes", "1000000000000")
    }
}

/// A topic of old data, with one partition.
struct Pile {
    topic: String,
    fate: Fate,
}

/// The old data for one pair of turns. Dropping it deletes its topics.
pub struct OldData {
    client: Client,
    /// In the order of their release, two at a time.
    piles: Vec<Pile>,
    duration: Duration,
}

/// What the broker freed between the start and the end of a turn, by DescribeLogDirs.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Freed {
    /// From topics whose log start advanced.
    pub deleted_bytes: u64,
    /// From topics whose log start stayed.
    pub compacted_bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Aged {
    pub quiet: Turn,
    #[serde(skip)]
    pub ageing: Turn,
    /// The ageing turn's p99 over the quiet one's.
    pub p99_ratio: f64,
    #[serde(flatten)]
    pub freed: Freed,
}

impl OldData {
    pub fn write(endpoint: &Endpoint, workload: &Workload) -> Result<Self> {
        let duration = workload.duration()?;
        let mut old = Self {
            client: endpoint.connect()?,
            piles: Vec::new(),
            duration,
        };
        let releases = (duration.div_duration_f64(RELEASE_INTERVAL) as u32).clamp(1, MAX_RELEASES);
        for fate in (0..releases).flat_map(|_| [Fate::Deleted, Fate::Compacted]) {
            endpoint.check_interrupt()?;
            old.add(fate, workload.replicas)?;
        }
        Ok(old)
    }

    fn add(&mut self, fate: Fate, replicas: Option<i16>) -> Result<()> {
        let topic = format!("millrace-bench-old-{:08x}", fastrand::u32(..));
        let (mib, segment_mib) = fate.sizes_mib();
        let settings = [
            ("cleanup.policy", "delete"),
            ("retention.ms", "-1"),
            ("retention.bytes", "-1"),
            ("segment.bytes", &(segment_mib << 20).to_string()),
            // Or Kafka would remove the files a minute after the turn.
            ("file.delete.delay.ms", "0"),
        ];
        create_topic(
            &mut self.client,
            &NewTopic {
                name: topic.clone(),
                partitions: Some(1),
                replicas,
                settings: settings.map(|(k, v)| (k.to_owned(), v.to_owned())).into(),
            },
        )?;
        self.piles.push(Pile {
            topic: topic.clone(),
            fate,
        });

        let now = Timestamp(
            SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_millis() as i64,
        );
        let records = (mib << 20) / VALUE_BYTES;
        let mut values = vec![0; BATCH_RECORDS * VALUE_BYTES];
        let (mut builder, mut random) =
            (BatchBuilder::new(Codec::None), fastrand::Rng::with_seed(0));
        random.fill(&mut values);
        for _ in 0..records.div_ceil(BATCH_RECORDS) {
            for value in values.chunks(VALUE_BYTES) {
                let key = random.usize(..records / WRITES_PER_KEY).to_be_bytes();
                builder.push(now, Some(&key), Some(value), &[]);
            }
            self.client
                .produce(&topic, [(0, builder.finish())].into())?;
        }
        Ok(())
    }

    /// Runs the two turns, and fails unless there was clean-up of both kinds in the second alone.
    pub fn measure(&mut self, session: &mut Session, pace: Pace) -> Result<Aged> {
        let (quiet, freed) = self.turn(session, pace, Fate::pretence)?;
        if freed.deleted_bytes.max(freed.compacted_bytes) >= NOTICEABLE_BYTES {
            return Err(Error::NotQuiet);
        }
        let (ageing, freed) = self.turn(session, pace, Fate::release)?;
        for (what, bytes) in [
            ("deleted", freed.deleted_bytes),
            ("compacted", freed.compacted_bytes),
        ] {
            if bytes < NOTICEABLE_BYTES {
                return Err(Error::NoCleanUp(what));
            }
        }
        Ok(Aged {
            p99_ratio: ageing.p99_us() as f64 / quiet.p99_us() as f64,
            quiet,
            ageing,
            freed,
        })
    }

    fn turn(
        &mut self,
        session: &mut Session,
        pace: Pace,
        change: fn(Fate) -> (&'static str, &'static str),
    ) -> Result<(Turn, Freed)> {
        let before = self.survey()?;
        let mut admin = connect_to_leader(&mut self.client, &self.piles[0].topic)?;
        let (pairs, length) = (self.piles.chunks(2), Length::Time(self.duration));
        let interval = self.duration / pairs.len() as u32;
        let unchecked = thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let started = Instant::now();
            let changes = scope.spawn(move || {
                for (number, pair) in (0..).zip(pairs) {
                    let wait = (interval * number).saturating_sub(started.elapsed());
                    if ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                        break;
                    }
                    alter(&mut admin, pair, change)?;
                }
                Ok::<_, Error>(())
            });
            let unchecked = session.load(pace, length);
            drop(running);
            changes.join().expect("the changes do not panic")?;
            unchecked
        })?;
        let after = self.survey()?;
        let mut freed = Freed::default();
        for (pile, (before, after)) in self.piles.iter().zip(before.into_iter().zip(after)) {
            let bytes = before.bytes.saturating_sub(after.bytes);
            match (pile.fate, after.log_start > before.log_start) {
                (Fate::Deleted, true) => freed.deleted_bytes += bytes,
                (Fate::Compacted, false) => freed.compacted_bytes += bytes,
                _ => {}
            }
        }
        Ok((unchecked.check()?, freed))
    }

    fn survey(&mut self) -> Result<Vec<Extent>> {
        let extent = |pile: &Pile| {
            let mut leader = connect_to_leader(&mut self.client, &pile.topic)?;
            Ok(Extent {
                bytes: stored_bytes(&mut leader, &pile.topic)?,
                log_start: self.client.offsets(&pile.topic, Edge::Start)?[&0],
            })
        };
        self.piles.iter().map(extent).collect()
    }

    pub fn topics(&self) -> Vec<&str> {
        self.piles.iter().map(|pile| &pile.topic[..]).collect()
    }

    /// Deletes the topics.
    pub fn close(mut self) -> Result<()> {
        self.delete_topics()
    }

    fn delete_topics(&mut self) -> Result<()> {
        let mut piles = std::mem::take(&mut self.piles).into_iter();
        Ok(piles.try_for_each(|pile| self.client.delete_topic(&pile.topic))?)
    }
}

impl Drop for OldData {
    fn drop(&mut self) {
        // Only a failed run gets here with topics, and its own error is the one to report.
        let _ = self.delete_topics();
    }
}

struct Extent {
    bytes: u64,
    log_start: Offset,
}

fn connect_to_leader(client: &mut Client, topic: &str) -> Result<Connection> {
    let leader = client.leaders(topic)?.into_keys().next();
    let leader = leader.ok_or(Error::Malformed("a topic has no partition"))?;
    Ok(client.open(&leader)?)
}

fn stored_bytes(leader: &mut Connection, topic: &str) -> Result<u64> {
    let wanted = DescribableLogDirTopic::default()
        .with_topic(topic_name(topic))
        .with_partitions(vec![0]);
    let reply = leader.call(&DescribeLogDirsRequest::default().with_topics(Some(vec![wanted])))?;
    let topics = reply.results.iter().flat_map(|dir| &dir.topics);
    let mut partitions = topics.flat_map(|topic| &topic.partitions);
    let bytes = partitions
        .next()
        .and_then(|p| p.partition_size.try_into().ok());
    bytes.ok_or(Error::Malformed(
        "DescribeLogDirs has no size for a partition",
    ))
}

fn alter(
    admin: &mut Connection,
    piles: &[Pile],
    change: fn(Fate) -> (&'static str, &'static str),
) -> Result<()> {
    let resources = piles.iter().map(|pile| {
        let (name, value) = change(pile.fate);
        let setting = AlterableConfig::default()
            .with_name(name.into())
            .with_value(Some(value.into()));
        AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic_name(&pile.topic).0)
            .with_configs(vec![setting])
    });
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
    for result in admin.call(&request)?.responses {
        let subject = || format!("the settings of topic {:?}", result.resource_name.as_str());
        millrace_client::Error::check(result.error_code, result.error_message.as_deref(), subject)?;
    }
    Ok(())
}
