//! Clients that behave: each writes a record, reads it back, and rests. Any error is a failure.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_client::Connection;
use millrace_proto::batch::CHECKED_FROM;

use super::MAX_ROUND;
use super::requests::{VERSION, batch, fetch, produce};
use super::stage::Stage;

const REST: Duration = Duration::from_millis(50);

pub struct Witness {
    pub topic: &'static str,
    name: &'static str,
    record_bytes: usize,
    reconnects: bool,
}

/// A request of each size that the node treats differently.
pub const WITNESSES: [Witness; 3] = [
    Witness {
        topic: "tiny",
        name: "100 B on a new connection",
        record_bytes: 100,
        reconnects: true,
    },
    Witness {
        topic: "small",
        name: "16 KB",
        record_bytes: 16_000,
        reconnects: false,
    },
    Witness {
        topic: "large",
        name: "900 KB",
        record_bytes: 900_000,
        reconnects: false,
    },
];

pub struct Testimony {
    pub name: &'static str,
    /// Those that began while the crowd was there.
    pub rounds: usize,
    pub longest: Duration,
}

impl Witness {
    /// Makes a first round trip.
    pub fn arrive(&self, stage: &Stage) -> Result<Connection> {
        let mut connection = stage.connect_within(2 * MAX_ROUND)?;
        self.round_trip(&mut connection)?;
        Ok(connection)
    }

    pub fn watch(
        &self,
        (stage, mut connection): (&Stage, Connection),
        is_over: &AtomicBool,
    ) -> Result<Testimony> {
        let (name, mut rounds, mut longest) = (self.name, 0, Duration::ZERO);
        while !is_over.load(Ordering::Relaxed) {
            let began = Instant::now();
            let round = match self.reconnects {
                true => self.arrive(stage).map(drop),
                false => self.round_trip(&mut connection),
            };
            round.with_context(|| format!("the witness with {name}"))?;
            (rounds, longest) = (rounds + 1, longest.max(began.elapsed()));
            thread::sleep(REST);
        }
        Ok(Testimony {
            name,
            rounds,
            longest,
        })
    }

    fn round_trip(&self, connection: &mut Connection) -> Result<()> {
        let written = batch(&vec![fastrand::u8(..); self.record_bytes], None);
        let reply = connection.call_at(VERSION, &produce(self.topic, 0..1, &written))?;
        let stored = &reply.responses[0].partition_responses[0];
        ensure!(
            stored.error_code == 0,
            "a write got the error {}",
            stored.error_code
        );
        let (request, began) = (fetch(self.topic, 0..1, stored.base_offset), Instant::now());
        while began.elapsed() < 2 * MAX_ROUND {
            let reply = connection.call_at(VERSION, &request)?;
            let read = &reply.responses[0].partitions[0];
            ensure!(
                read.error_code == 0,
                "a read got the error {}",
                read.error_code
            );
            if let Some(records) = read.records.as_ref().filter(|records| !records.is_empty()) {
                let is_same = records[CHECKED_FROM..] == written.bytes()[CHECKED_FROM..];
                ensure!(is_same, "it read another record than it wrote");
                return Ok(());
            }
        }
        anyhow::bail!("its fetches came back empty")
    }
}
