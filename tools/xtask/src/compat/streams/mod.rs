//! A Kafka Streams application with `exactly_once_v2` on three nodes, while it and each of them are
//! killed. Its input never pauses, and its output must be exact.

mod shop;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_client::{Client, Edge, NewTopic};
use millrace_proto::Offset;
use millrace_proto::batch::split;
use tempfile::TempDir;

use super::Tally;
use super::suites::compile_java;
use crate::kafka::LIGHT_JVM;
use crate::process::{self, Process};
use crate::server::{self, Server};
use crate::workspace;
use shop::{PAID, PARTITION_COUNT, Shop, TOPICS, TOTALS};

/// A failover, a session's timeout and a transaction's, several times over.
const PATIENCE: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Nearly every kill falls inside a transaction.
const MOST_TRIES: usize = 5;
const STORES: [&str; 3] = ["unpaid-this-join-store", "unpaid-other-join-store", "sums"];

pub fn run(servers: &mut [Server], tally: &mut Tally) -> Result<()> {
    let brokers = Vec::from_iter(servers.iter().map(|each| each.address().to_string()));
    let mut client = Client::connect(&brokers, PATIENCE)?;
    for topic in TOPICS {
        client.create_topic(&NewTopic {
            name: topic.to_owned(),
            partitions: Some(PARTITION_COUNT),
            replicas: Some(3),
            ..NewTopic::default()
        })?;
    }
    let mut shop = Shop::open(Client::connect(&brokers, PATIENCE)?)?;
    let mut trial = Trial {
        application: Application::start(&brokers.join(","))?,
        paid: Reader::new(&brokers, PAID)?,
        totals: Reader::new(&brokers, TOTALS)?,
        client,
    };
    let (payment_count, closing) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let trading = scope.spawn(|| shop.trade(&payment_count, &closing));
        let outcome = trial.strike(servers, &Input(&payment_count, &trading));
        closing.store(true, Ordering::Relaxed);
        let traded = trading.join().expect("the shop does not panic");
        traded.context("cannot write the input").and(outcome)
    })?;
    trial.drain(payment_count.into_inner())?;

    let read = |topic| read_committed(&brokers.join(","), topic);
    tally.check("the join", shop.check_paid(&read(PAID)?));
    tally.check("the windowed totals", shop.check_totals(&read(TOTALS)?));
    tally.check("the restored stores", trial.application.check_restored());
    Ok(())
}

/// How many payments have been written, and the thread that writes them.
struct Input<'a>(&'a AtomicUsize, &'a ScopedJoinHandle<'a, Result<()>>);

struct Trial {
    application: Application,
    paid: Reader,
    totals: Reader,
    client: Client,
}

impl Trial {
    fn strike(&mut self, servers: &mut [Server], input: &Input) -> Result<()> {
        self.catch_up(input).context("at the start")?;
        for (id, server) in (1..).zip(servers.iter_mut()) {
            self.await_transaction()?;
            server.kill()?;
            (self.catch_up(input)).with_context(|| format!("without node {id}"))?;
            server.kill_and_restart()?;
            self.await_replicas()?;
        }
        // With its state, it has the same transactional id, and fences the one that was killed.
        self.kill_in_transaction(input, |_| Ok(()))
            .context("after a kill of the application")?;
        // Without, its old transaction must time out, on a coordinator that may be new.
        let mut nodes = servers.iter_mut();
        self.kill_in_transaction(input, |application| {
            application.wipe()?;
            nodes.next().map_or(Ok(()), Server::kill_and_restart)
        })
        .context("after a kill of the application and a node, and the loss of its state")
    }

    /// Kills and restarts the application, until that has left aborted records in its output.
    fn kill_in_transaction(
        &mut self,
        input: &Input,
        mut meanwhile: impl FnMut(&mut Application) -> Result<()>,
    ) -> Result<()> {
        let before = self.paid.aborted_count;
        for _ in 0..MOST_TRIES {
            self.await_transaction()?;
            self.application.process.kill()?;
            meanwhile(&mut self.application)?;
            self.application.restart()?;
            self.catch_up(input)?;
            if self.paid.aborted_count > before {
                return Ok(());
            }
        }
        anyhow::bail!("{MOST_TRIES} kills aborted no transaction")
    }

    /// Waits until the output has passed a payment that is yet to be written.
    fn catch_up(&mut self, Input(payment_count, trading): &Input) -> Result<()> {
        let written = payment_count.load(Ordering::Relaxed);
        self.until("the application catches up", |trial| {
            ensure!(!trading.is_finished(), "the input has stopped");
            Ok(trial.paid.count()?.min(trial.totals.count()?) > written)
        })
    }

    fn await_transaction(&mut self) -> Result<()> {
        self.until("a transaction is open", |trial| {
            let ends = trial.client.offsets(PAID, Edge::End)?;
            let stable = trial.paid.client.offsets(PAID, Edge::End)?;
            Ok(ends.iter().any(|(index, end)| stable[index] < *end))
        })
    }

    fn await_replicas(&mut self) -> Result<()> {
        self.until("every replica is in sync", |trial| {
            let topics = trial.client.topics()?;
            let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
            Ok(partitions.all(|each| each.in_sync.len() == each.replicas.len()))
        })
    }

    /// Waits for all the output, and for any that follows it.
    fn drain(&mut self, payment_count: usize) -> Result<()> {
        self.until("all is processed and committed", |trial| {
            let mut is_done = true;
            for reader in [&mut trial.paid, &mut trial.totals] {
                is_done &= reader.count()? >= payment_count
                    && reader.positions == trial.client.offsets(reader.topic, Edge::End)?;
            }
            Ok(is_done)
        })
    }

    fn until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let started = Instant::now();
        while !holds(self)? {
            let log = &self.application.log;
            let tail = || format!("{} ends:\n{}", log.display(), process::tail(log, 30));
            let is_running = self.application.process.is_running();
            ensure!(is_running, "the application exited; {}", tail());
            let has_time = started.elapsed() < PATIENCE;
            ensure!(has_time, "gave up waiting until {what}; {}", tail());
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

/// `tests/java/src/StreamsApplication.java`
struct Application {
    // Declared first, so that it ends before its directory is deleted.
    process: Process,
    command: Command,
    dir: TempDir,
    log: PathBuf,
    /// The log's length when the state was last wiped.
    wiped_at: usize,
}

impl Application {
    fn start(brokers: &str) -> Result<Self> {
        let (compiled, libraries) = compile_java()?;
        let dir = server::new_data_dir()?;
        let mut command = Command::new("java");
        (command.args(LIGHT_JVM))
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
            // RocksDB unpacks its library there, and a kill leaves it behind.
            .arg(format!("-Djava.io.tmpdir={}", dir.path().display()))
            .args(["-cp", &format!("{}:{libraries}", compiled.display())])
            .args(["StreamsApplication", brokers])
            .arg(dir.path().join("state"));
        let log = workspace::scratch_dir("logs")?.join("compat-streams.log");
        fs::write(&log, "")?;
        Ok(Self {
            process: Process::spawn_logged(&mut command, &log)?,
            command,
            dir,
            log,
            wiped_at: 0,
        })
    }

    fn restart(&mut self) -> Result<()> {
        self.process = Process::spawn_logged(&mut self.command, &self.log)?;
        Ok(())
    }

    fn wipe(&mut self) -> Result<()> {
        self.wiped_at = fs::read(&self.log)?.len();
        Ok(fs::remove_dir_all(self.dir.path().join("state"))?)
    }

    fn check_restored(&self) -> Result<()> {
        let log = fs::read(&self.log)?;
        let log = String::from_utf8_lossy(&log[self.wiped_at..]);
        for store in STORES {
            let is_restored = log.contains(&format!("restored {store} from"));
            ensure!(is_restored, "{store} read nothing from its changelog");
        }
        Ok(())
    }
}

/// Follows a topic's committed records, to tell how far the application is.
struct Reader {
    client: Client,
    topic: &'static str,
    positions: BTreeMap<i32, Offset>,
    count: usize,
    /// Batches.
    aborted_count: usize,
}

impl Reader {
    fn new(brokers: &[String], topic: &'static str) -> Result<Self> {
        let mut client = Client::connect(brokers, PATIENCE)?;
        client.read_committed();
        Ok(Self {
            client,
            topic,
            positions: (0..PARTITION_COUNT)
                .map(|index| (index, Offset(0)))
                .collect(),
            count: 0,
            aborted_count: 0,
        })
    }

    fn count(&mut self) -> Result<usize> {
        for mut fetched in (self.client).fetch(self.topic, &self.positions, Duration::ZERO)? {
            for batch in split(fetched.record_set) {
                let batch = batch?;
                let next = batch.base_offset() + batch.offset_count();
                self.positions.insert(fetched.partition, next);
                match fetched.aborted.hides(&batch) {
                    false => self.count += batch.record_count() as usize,
                    true => self.aborted_count += usize::from(!batch.is_control()),
                }
            }
        }
        Ok(self.count)
    }
}

/// A line for each record, as its key, a space and its value. The verdict rests on librdkafka.
fn read_committed(brokers: &str, topic: &str) -> Result<String> {
    let mut kcat = Command::new("kcat");
    kcat.args(["-C", "-e", "-q", "-K", " ", "-b", brokers, "-t", topic]);
    kcat.args(["-X", "isolation.level=read_committed"]);
    Ok(String::from_utf8(process::output(&mut kcat, PATIENCE)?)?)
}
