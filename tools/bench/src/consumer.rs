//! One consumer's connection to one leader: a long poll within an incremental fetch session.
//!
//! A request lists only the partitions that moved, so idle ones cost nothing. If the broker grants
//! no session or forgets it, the next request lists them all.

use bytes::{Buf, BufMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use millrace_client::Client;
use millrace_proto::{Offset, ProducerId};

use crate::clock::now_ns;
use crate::link::{Link, put_string, skip_string, take};
use crate::session::Shared;
use crate::{Error, Result, Workload};

/// Has sessions and every codec. Kafka has had it since 2.1.
const FETCH_VERSION: i16 = 10;
/// The Java client's `fetch.max.wait.ms` and `max.partition.fetch.bytes`.
const WAIT_MS: i32 = 500;
const PARTITION_BYTES: i32 = 1 << 20;
const REPLY_BYTES: i32 = 16 << 20;

pub struct Consumer {
    pub link: Link,
    /// The number of its ledger.
    group: usize,
    partitions: Vec<u32>,
    session: FetchSession,
    awaiting_reply: bool,
}

#[derive(Default)]
struct FetchSession {
    /// Zero when there is none.
    id: i32,
    epoch: i32,
    moved: Vec<u32>,
}

impl Consumer {
    pub fn open(
        address: &str,
        client: &Client,
        group: usize,
        partitions: Vec<u32>,
    ) -> Result<Self> {
        let link = Link::open::<FetchRequest>(address, FETCH_VERSION, client)?;
        Ok(Self::new(link, group, partitions))
    }

    pub fn new(link: Link, group: usize, partitions: Vec<u32>) -> Self {
        Self {
            link,
            group,
            partitions,
            session: FetchSession::default(),
            awaiting_reply: false,
        }
    }

    pub fn partitions(&self) -> &[u32] {
        &self.partitions
    }

    /// Sends a fetch, unless one is out.
    pub fn fetch(&mut self, shared: &Shared) -> Result<()> {
        if !self.link.is_up() || std::mem::replace(&mut self.awaiting_reply, true) {
            return Ok(());
        }
        self.link.begin::<FetchRequest>(FETCH_VERSION);
        let out = &mut self.link.outbox.own;
        out.put_i32(-1); // not a replica
        out.put_i32(WAIT_MS);
        out.put_i32(1); // least bytes
        out.put_i32(REPLY_BYTES);
        out.put_i8(shared.workload.transactions.is_some().into()); // 1 reads committed
        out.put_i32(self.session.id);
        out.put_i32(self.session.epoch);
        let listed = match self.session.id {
            0 => &self.partitions,
            _ => &self.session.moved,
        };
        out.put_i32(i32::from(!listed.is_empty()));
        if !listed.is_empty() {
            put_string(out, &shared.topic);
            out.put_i32(listed.len() as i32);
        }
        for &partition in listed {
            out.put_u32(partition);
            out.put_i32(-1); // any leader epoch
            out.put_i64(shared.ledgers[self.group].position(partition));
            out.put_i64(-1); // a follower's log start
            out.put_i32(PARTITION_BYTES);
        }
        out.put_i32(0); // nothing to forget
        self.session.moved.clear();
        self.link.send(&[])
    }

    /// Checks the records that have arrived.
    pub fn receive(&mut self, shared: &mut Shared) -> Result<()> {
        self.link.receive(|reply| {
            self.awaiting_reply = false;
            self.session.read_reply(reply, self.group, shared)
        })
    }
}

/// For each of a leader's consumers: its group's number, and its share of the partitions `led`.
pub fn shares(workload: &Workload, led: &[u32]) -> Vec<(usize, Vec<u32>)> {
    let mut shares = vec![Vec::new(); workload.consumers];
    for &partition in led {
        shares[partition as usize % workload.consumers].push(partition);
    }
    let of_group = |group| shares.iter().map(move |share| (group, share.clone()));
    (0..workload.readers()).flat_map(of_group).collect()
}

impl FetchSession {
    fn read_reply(&mut self, mut reply: &[u8], group: usize, shared: &mut Shared) -> Result<()> {
        let now_ns = now_ns();
        take(&mut reply, 4)?; // throttle time
        let code = reply.try_get_i16()?;
        if code == ResponseError::FetchSessionIdNotFound.code() {
            *self = Self::default();
            return Ok(());
        }
        millrace_client::Error::check(code, None, || "a fetch".to_owned())?;
        self.id = reply.try_get_i32()?;
        self.epoch = match self.id {
            0 => 0,
            _ => self.epoch.checked_add(1).unwrap_or(1),
        };
        // One partition's refusal does not keep the others' records waiting.
        let mut outcome = Ok(());
        for _ in 0..reply.try_get_i32()? {
            skip_string(&mut reply)?;
            for _ in 0..reply.try_get_i32()? {
                let partition = reply.try_get_u32()?;
                if partition as usize >= shared.workload.partitions {
                    return Err(Error::Malformed("it lists a partition that does not exist"));
                }
                outcome = outcome.and(shared.check(reply.try_get_i16()?, partition));
                take(&mut reply, 24)?; // high watermark, last stable offset and log start
                let aborted_count = reply.try_get_i32()?.max(0) as usize;
                let aborted = take(&mut reply, 16 * aborted_count)?.chunks(16);
                let aborted = aborted.map(|mut each| {
                    let producer = ProducerId(each.get_i64());
                    (Offset(each.get_i64()), producer)
                });
                let size = reply.try_get_i32()?.max(0) as usize;
                let record_set = take(&mut reply, size)?;
                let (ledger, pool, tally) =
                    (&mut shared.ledgers[group], &shared.pool, &mut shared.tally);
                let before = ledger.position(partition);
                ledger.check(pool, partition, record_set, aborted.collect(), |arrival| {
                    tally.arrive(arrival, now_ns)
                })?;
                if ledger.position(partition) != before {
                    self.moved.push(partition);
                }
            }
        }
        outcome
    }
}
