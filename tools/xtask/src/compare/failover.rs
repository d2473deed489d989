//! Failover: the replicated load runs while a node is killed, and while each is restarted in turn.
//!
//! The load runs on this thread and the faults on another. Each turn has a new topic, so that it
//! begins with its leaders spread over the nodes, which Kafka restores only after minutes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use millrace_bench::{Length, Session, Turn};
use millrace_client::{Client, Partition};

use super::field::{Broker, Field, Kind, Placement};
use super::host::{self, Ticks};
use super::plan::Plan;
use super::sheet::{CPU, Figure, MEMORY, Sheet, Target};
use super::turn::{MAX_STEAL_PERCENT, await_deletion, checked, least_robbed};

const ROUNDS: u16 = 3;
const KILL: Figure = (
    "Longest pause after a kill, ms",
    Some(Target::AtMost(2_000.0)),
);
const ROLL: Figure = (
    "Longest pause in a rolling restart, ms",
    Some(Target::AtMost(250.0)),
);
/// Load with no fault, before the first and after each.
const CALM: Duration = Duration::from_secs(1);
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// Longer than the faults' own timeouts allow, so that it is they that end a turn.
const LONGEST_TURN: Length = Length::Time(Duration::from_secs(3_600));

#[derive(Clone, Copy)]
enum Fault {
    /// Of the node at this place.
    Kill(usize),
    RollingRestart,
}

struct Sample {
    turn: Turn,
    steal_percent: f64,
    costs: Costs,
}

/// What the nodes have used, over all their processes. A process's counts end with it.
struct Costs {
    cpu_seconds: f64,
    /// By node.
    peak_bytes: Vec<u64>,
}

impl Costs {
    fn begin(broker: &Broker) -> Result<Self> {
        broker.each(host::reset_peak_memory)?;
        Ok(Self {
            cpu_seconds: -broker.total(host::cpu_seconds)?,
            peak_bytes: vec![0; broker.servers.len()],
        })
    }

    /// Adds a node's process, once, when it or the turn is about to end.
    fn add(&mut self, broker: &Broker, place: usize) -> Result<()> {
        let pid = broker.servers[place].pid();
        self.cpu_seconds += host::cpu_seconds(pid)?;
        self.peak_bytes[place] = host::peak_memory_bytes(pid)?.max(self.peak_bytes[place]);
        Ok(())
    }
}

/// Runs the rounds, or as many as end by `deadline`, and one at least. No target names Kafka, whose
/// recovery is slow, so it has the first round alone, and Kafka-fsync none beside it.
pub fn run(
    field: &mut Field,
    plan: &Plan,
    rounds: Option<u16>,
    deadline: Instant,
    sheets: &mut Vec<Sheet>,
) -> Result<()> {
    let sheet = Sheet::add(sheets, "", plan.standard);
    let mut entrants = field.entrants();
    entrants.retain(|each| each.placement == Placement::Unpinned);
    if entrants.iter().any(|each| each.kind == Kind::Kafka) {
        entrants.retain(|each| each.kind != Kind::KafkaFsync);
    }
    let planned = rounds.unwrap_or(ROUNDS);
    let (mut repeated, mut robbed) = (0, 0);
    for round in 0..planned {
        let started = Instant::now();
        let share = deadline.saturating_duration_since(started) / u32::from(planned - round);
        let (turn_share, mut repeat_until) = (share / (2 * entrants.len() as u32), started);
        for &entrant in &entrants {
            field.seat(entrant)?;
            let broker = &mut field.brokers[entrant.broker];
            let kill = Fault::Kill(usize::from(round) % broker.servers.len());
            let mut used = Vec::new();
            for (figure, fault) in [(KILL, kill), (ROLL, Fault::RollingRestart)] {
                repeat_until += turn_share;
                let sample = || {
                    let sample = sample(broker, plan, fault);
                    sample.with_context(|| format!("failover on {}", entrant.kind))
                };
                let (
                    Sample {
                        turn,
                        steal_percent,
                        costs,
                    },
                    repeats,
                ) = least_robbed(sample, |each| each.steal_percent, |_| false, repeat_until)?;
                repeated += u32::from(repeats > 0);
                robbed += u32::from(steal_percent > MAX_STEAL_PERCENT);
                sheet.record(figure, entrant.kind, turn.longest_pause_us as f64 / 1e3);
                used.push((
                    costs.cpu_seconds * 1e6 / turn.records as f64,
                    costs.peak_bytes,
                ));
            }
            for (cpu_us, peak_bytes) in used {
                sheet.record(CPU, entrant.kind, cpu_us);
                sheet.record(MEMORY, entrant.kind, host::mib(peak_bytes.iter().sum()));
            }
        }
        entrants.retain(|each| each.kind == Kind::Millrace);
        sheet.note = format!(
            "No record was lost, repeated or corrupt. Rounds: {} of {planned}, of which Kafka runs only in the first. \
             The costs are sums over the nodes, and include their restarts. {repeated} turns were \
             repeated for steal, and {robbed} count although steal stayed over 2%.",
            round + 1
        );
        if entrants.is_empty() || Instant::now() > deadline {
            break;
        }
    }
    Ok(())
}

/// One turn. It leaves every node up and in sync.
fn sample(broker: &mut Broker, plan: &Plan, fault: Fault) -> Result<Sample> {
    let (endpoint, pace) = (broker.endpoint(), plan.workload.pace);
    let mut session = Session::open(&endpoint, &plan.workload)?;
    let topic = session.topic().to_owned();
    checked(session.turn(pace, Length::Time(CALM))?)?;
    await_in_sync(broker, &topic)?;
    broker.settle()?;

    let (before, mut costs) = (Ticks::now()?, Costs::begin(broker)?);
    let turn = thread::scope(|scope| {
        let faults = scope.spawn(|| inflict(broker, &topic, fault, &mut costs));
        let turn = session.load_until(pace, LONGEST_TURN, || faults.is_finished());
        faults.join().expect("the faults do not panic")?;
        checked(turn?.check()?)
    })?;
    let steal_percent = Ticks::now()?.steal_percent_since(before);
    ensure!(
        turn.unsent == 0,
        "writes had not resumed when the turn ended"
    );
    for place in 0..broker.servers.len() {
        if !matches!(fault, Fault::Kill(killed) if killed == place) {
            costs.add(broker, place)?;
        }
    }

    if let Fault::Kill(place) = fault {
        broker.servers[place].kill_and_restart()?;
        await_in_sync(broker, &topic)?;
    }
    session.close()?;
    await_deletion(broker)?;
    Ok(Sample {
        turn,
        steal_percent,
        costs,
    })
}

fn inflict(broker: &mut Broker, topic: &str, fault: Fault, costs: &mut Costs) -> Result<()> {
    thread::sleep(CALM);
    match fault {
        Fault::Kill(place) => {
            let address = broker.servers[place].address().to_string();
            let leaders = broker.client()?.leaders(topic)?;
            ensure!(
                leaders.contains_key(&address),
                "the node to kill leads nothing"
            );
            costs.add(broker, place)?;
            broker.servers[place].kill()?;
            let mut client = broker.client()?;
            wait_for("new leaders", || {
                Ok(!client.leaders(topic)?.contains_key(&address))
            })?;
            thread::sleep(CALM);
        }
        Fault::RollingRestart => {
            for place in 0..broker.servers.len() {
                costs.add(broker, place)?;
                broker.servers[place].stop()?;
                broker.servers[place].kill_and_restart()?;
                await_in_sync(broker, topic)?;
                thread::sleep(CALM);
            }
        }
    }
    Ok(())
}

/// Waits until every node says that every replica of the topic is in sync.
fn await_in_sync(broker: &Broker, topic: &str) -> Result<()> {
    let endpoint = broker.endpoint();
    endpoint.brokers.iter().try_for_each(|address| {
        let mut client = Client::connect(&[address], endpoint.timeout)?;
        wait_for("every replica in sync", || {
            let mut topics = client.topics()?.into_iter();
            Ok(topics.any(|each| each.name == topic && each.partitions.iter().all(is_whole)))
        })
    })
}

pub fn is_whole(partition: &Partition) -> bool {
    partition.leader.is_some() && partition.in_sync.len() == partition.replicas.len()
}

pub fn wait_for(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        if started.elapsed() > RECOVERY_TIMEOUT {
            bail!("the cluster did not have {what} within {RECOVERY_TIMEOUT:?}");
        }
        thread::sleep(LOOK_INTERVAL);
    }
    Ok(())
}
