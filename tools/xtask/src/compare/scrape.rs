//! What a scrape costs clients: steady on a Millrace whose `/metrics` is read every second, and on
//! one whose is not. Then again, with so many idle partitions and groups that the page is full.

use std::io;
use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::messages::FindCoordinatorRequest;
use millrace_client::NewTopic;

use super::Args;
use super::choice::{Choice, Suite};
use super::field::{Broker, Field, Kind, Spec, Starter};
use super::paired::Pairing;
use super::sheet::Target::AtMost;
use super::sheet::{Column, Sheet};
use crate::overload::requests::commit;

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Each has a group of its own, which has committed in all its partitions.
const IDLE_TOPICS: usize = 1000;
const PARTITIONS_EACH: i32 = 10;
const COORDINATOR_TRIES: usize = 100;

/// The scrapes during one turn.
#[derive(Clone, Copy, Default)]
pub struct Scrapes {
    pub slowest: Duration,
    pub page_bytes: u64,
}

pub fn run(
    args: &Args,
    starter: &Starter,
    deadline: Instant,
    sheets: &mut Vec<Sheet>,
) -> Result<()> {
    // The second half also has its topics to make.
    let half_way = Instant::now() + deadline.saturating_duration_since(Instant::now()) * 2 / 5;
    for (case, topics, deadline) in [
        ("", 0, half_way),
        (", 10,000 partitions", IDLE_TOPICS, deadline),
    ] {
        let mut brokers = Vec::new();
        for placement in args.placements() {
            for (is_scraped, state) in [(false, "off"), (true, "on")] {
                let spec = Spec::new(format!("{}-{state}-{topics}", Choice::Scrape), 1);
                let broker = starter.start(Kind::Millrace, &spec, starter.cpu(placement))?;
                fill(&broker, topics)?;
                brokers.push(Broker {
                    is_scraped,
                    ..broker
                });
            }
        }
        let pairing = Pairing {
            suite: Suite::Monitoring,
            columns: [Column::Case("Unwatched"), Column::Case("Scraped")],
            ratio: ("p99 over the unwatched one's", Some(AtMost(1.1))),
            case,
        };
        let mut field = Field::of(brokers, starter);
        let outcome = pairing.measure(args, &field, deadline, sheets);
        field.explain(outcome)?;
    }
    Ok(())
}

fn fill(broker: &Broker, topics: usize) -> Result<()> {
    let mut client = broker.client()?;
    let mut connection = client.open(&broker.servers[0].address().to_string())?;
    for name in (0..topics).map(|number| format!("quiet-{number}")) {
        client.create_topic(&NewTopic {
            name: name.clone(),
            partitions: Some(PARTITIONS_EACH),
            ..NewTopic::default()
        })?;
        let find = FindCoordinatorRequest::default().with_key(name.clone().into());
        let request = commit(name.clone(), &name, 0..PARTITIONS_EACH);
        for tries in 1.. {
            connection.call_at(3, &find)?;
            let code = connection.call_at(8, &request)?.topics[0].partitions[0].error_code;
            if code == 0 {
                break;
            }
            ensure!(tries < COORDINATOR_TRIES, "{name} cannot commit: {code}");
        }
    }
    broker.settle()
}

/// Reads `/metrics` as `work` starts, and then every second until it ends.
pub fn during<T>(http: SocketAddr, work: impl FnOnce() -> T) -> Result<(T, Scrapes)> {
    let config = ureq::Agent::config_builder().timeout_global(Some(TIMEOUT));
    let agent = config.proxy(None).max_redirects(0).build().new_agent();
    let (working, ended) = mpsc::channel::<()>();
    let scraper = thread::spawn(move || -> Result<Scrapes> {
        let mut scrapes = Scrapes::default();
        loop {
            let started = Instant::now();
            let page = agent.get(format!("http://{http}/metrics")).call()?;
            scrapes.page_bytes = io::copy(&mut page.into_body().as_reader(), &mut io::sink())?;
            scrapes.slowest = scrapes.slowest.max(started.elapsed());
            let pause = INTERVAL.saturating_sub(started.elapsed());
            if ended.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return Ok(scrapes);
            }
        }
    });
    let outcome = work();
    drop(working);
    Ok((outcome, scraper.join().expect("it does not panic")?))
}
