//! What each crowd does. A scenario also checks that its load was real.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::ValueEnum;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, FindCoordinatorRequest, InitProducerIdRequest, MetadataRequest,
    TransactionalId,
};
use millrace_client::Edge;
use millrace_proto::ProducerId;
use rustix::process::Signal;

use super::Outcome;
use super::crowd::{Crowd, Habit};
use super::requests::{VERSION, batch, commit, fetch, frames, produce};
use super::stage::{BULK, BULK_PARTITIONS, BULK_RECORDS, Stage};
use crate::millrace::Millrace;

const CONNECTIONS: usize = 5000;
const WIDE: &str = "wide";
const WIDE_PARTITIONS: i32 = 5000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// 5,000 connections that make one request
    IdleConnections,
    /// 5,000 connections that stop in the middle of a request of 30 KB, 1 MB or 30 MB
    HalfSent,
    /// 2,304 producers that never wait for an answer
    FastProducers,
    /// 320 consumers of old records that never read their sockets
    DeafConsumers,
    /// 64 consumers of 5,000 partitions each, and 16 clients that never read their metadata
    WideFetches,
    /// Fast producers while one node of three is stopped, and its catching up
    StalledFollower,
    /// Ever new producer ids, groups and transactional ids
    ManyIds,
}

impl Scenario {
    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("none is hidden");
        value.get_name().to_owned()
    }

    pub(super) fn play(self, millrace: &Millrace, time: Duration, tls: bool) -> Result<Outcome> {
        let node_count = if self == Self::StalledFollower { 3 } else { 1 };
        let mut stage = Stage::new(millrace, &self.name(), node_count, tls)?;
        if self == Self::WideFetches {
            stage.create(WIDE, WIDE_PARTITIONS)?;
            stage.write(WIDE, 0..WIDE_PARTITIONS, 2500)?;
        }
        let load = match self {
            Self::IdleConnections => idle_connections,
            Self::HalfSent => half_sent,
            Self::FastProducers => fast_producers,
            Self::DeafConsumers => deaf_consumers,
            Self::WideFetches => wide_fetches,
            Self::StalledFollower => stalled_follower,
            Self::ManyIds => many_ids,
        };
        stage.measure(|stage, crowd| load(stage, crowd, time))
    }
}

fn idle_connections(stage: &Stage, crowd: &mut Crowd, time: Duration) -> Result<()> {
    let hello = frames(0, [ApiVersionsRequest::default()])?;
    let mut connection = stage.connect()?;
    connection.write_bytes(&hello)?;
    let reply_bytes = 4 + connection.read_frame()?.len();
    crowd.add(CONNECTIONS, stage.address(), Habit::Once, &hello)?;
    crowd.run_for(time);
    let are_served = crowd.closed() == 0 && crowd.received_bytes == CONNECTIONS * reply_bytes;
    ensure!(are_served, "not every connection was answered and kept");
    Ok(())
}

fn write_of(index: i32, record_bytes: usize) -> Result<Bytes> {
    let (index, batch) = (index % BULK_PARTITIONS, batch(&vec![2; record_bytes], None));
    frames(VERSION, [produce(BULK, index..index + 1, &batch)])
}

fn half_sent(stage: &Stage, crowd: &mut Crowd, time: Duration) -> Result<()> {
    let start =
        |record_bytes, sent_bytes| write_of(0, record_bytes).map(|all| all.slice(..sent_bytes));
    let (small, large) = (start(30_000, 29_000)?, start(1_000_000, 100_000)?);
    let huge = start(30_000_000, 29_000_000)?;
    crowd.add(10, stage.address(), Habit::Once, &huge)?;
    crowd.run_for(time / 8);
    while crowd.joined < CONNECTIONS {
        crowd.add(1, stage.address(), Habit::Once, &small)?;
        crowd.add(1, stage.address(), Habit::Once, &large)?;
    }
    crowd.run_for(time);
    crowd.run_until("a client to be cut off", || stage.has_logged("too slow"))
}

/// Each size takes its own way to the disk.
fn flood(stage: &Stage, crowd: &mut Crowd, kinds: &[(i32, usize)], time: Duration) -> Result<()> {
    for &(count, record_bytes) in kinds {
        for index in 0..BULK_PARTITIONS.min(count) {
            let script = write_of(index, record_bytes)?;
            let copies = (count / BULK_PARTITIONS).max(1) as usize;
            crowd.add(copies, stage.address(), Habit::Floods, &script)?;
        }
    }
    crowd.run_for(time);
    let ends = stage.client()?.offsets(BULK, Edge::End)?;
    ensure!(
        ends.values().any(|end| end.0 > BULK_RECORDS),
        "nothing was stored"
    );
    ensure!(
        crowd.closed() == 0,
        "producers that kept sending were cut off"
    );
    Ok(())
}

fn fast_producers(stage: &Stage, crowd: &mut Crowd, time: Duration) -> Result<()> {
    flood(
        stage,
        crowd,
        &[(64, 1_000_000), (192, 100_000), (2048, 30_000)],
        time,
    )
}

fn deaf_consumers(stage: &Stage, crowd: &mut Crowd, time: Duration) -> Result<()> {
    for number in 0..256 {
        let first = number % (BULK_PARTITIONS - 8);
        let offsets = (0..BULK_RECORDS).map(|step| (i64::from(number) + 7 * step) % BULK_RECORDS);
        let script = frames(VERSION, offsets.map(|at| fetch(BULK, first..first + 8, at)))?;
        crowd.add(1, stage.address(), Habit::Deaf, &script)?;
    }
    // These take one record from each of many reads.
    for number in 0..64 {
        let sips = (0..BULK_RECORDS).map(|step| {
            let mut request = fetch(
                BULK,
                0..BULK_PARTITIONS,
                (number + 31 * step) % BULK_RECORDS,
            );
            for partition in &mut request.topics[0].partitions {
                partition.partition_max_bytes = 24 << 10;
            }
            request
        });
        crowd.add(1, stage.address(), Habit::Deaf, &frames(VERSION, sips)?)?;
    }
    crowd.run_for(time);
    crowd.run_until("a client to be cut off", || stage.has_logged("too slow"))
}

fn wide_fetches(stage: &Stage, crowd: &mut Crowd, time: Duration) -> Result<()> {
    // Those at the end wait for records. All ask for a session.
    for offset in [0, 1] {
        let request = fetch(WIDE, 0..WIDE_PARTITIONS, offset).with_session_epoch(0);
        crowd.add(
            32,
            stage.address(),
            Habit::Floods,
            &frames(VERSION, [request])?,
        )?;
    }
    let everything = frames(VERSION, [MetadataRequest::default().with_topics(None)])?;
    crowd.add(16, stage.address(), Habit::Deaf, &everything)?;
    crowd.run_for(time);
    ensure!(
        crowd.received_bytes > 10 << 20,
        "the consumers were hardly served"
    );
    Ok(())
}

fn stalled_follower(stage: &Stage, crowd: &mut Crowd, time: Duration) -> Result<()> {
    stage.nodes[2].signal(Signal::STOP);
    let flooded = flood(stage, crowd, &[(16, 1_000_000), (64, 30_000)], time);
    stage.nodes[2].signal(Signal::CONT);
    flooded?;
    let partitions = stage.client()?.topic(BULK)?.partitions;
    ensure!(
        partitions.iter().any(|one| one.in_sync.len() == 2),
        "the follower did not fall behind"
    );
    stage.until_in_sync(BULK)
}

fn many_ids(stage: &Stage, crowd: &mut Crowd, time: Duration) -> Result<()> {
    // Each makes its coordinators' topic.
    for key_type in [0, 1] {
        let find = FindCoordinatorRequest::default().with_key_type(key_type);
        stage.connect()?.call_at(3, &find.with_key("any".into()))?;
    }
    let all = 0..BULK_PARTITIONS;
    let numbers = |client: i64| (0..400).map(move |number| client * 1000 + number);
    for client in 0..8 {
        let groups = numbers(client).map(|n| commit(format!("group-{n}"), BULK, all.clone()));
        let transactions = numbers(client).map(|number| {
            InitProducerIdRequest::default()
                .with_transactional_id(Some(TransactionalId(format!("{number:020000}").into())))
                .with_transaction_timeout_ms(60_000)
        });
        crowd.add(1, stage.address(), Habit::Once, &frames(8, groups)?)?;
        crowd.add(1, stage.address(), Habit::Once, &frames(4, transactions)?)?;
    }
    crowd.run_until("a group to be refused", || {
        stage.has_logged("refused a new group")
    })?;
    crowd.run_until("an id to be refused", || {
        stage.has_logged("refused a transaction")
    })?;
    // These come last, as they leave the others little of the node's time.
    for client in 0..8 {
        let write = |id| produce(BULK, all.clone(), &batch(b"", Some(ProducerId(id))));
        crowd.add(
            1,
            stage.address(),
            Habit::Once,
            &frames(VERSION, numbers(client).map(write))?,
        )?;
    }
    crowd.run_for(time);
    crowd.run_until("a producer to be refused", || {
        let newcomer = batch(b"", Some(ProducerId(fastrand::i64(1 << 32..))));
        let reply = stage
            .connect()?
            .call_at(VERSION, &produce(BULK, all.clone(), &newcomer))?;
        let mut results = reply.responses[0].partition_responses.iter();
        Ok(results.all(|result| result.error_code == ResponseError::PolicyViolation.code()))
    })
}
