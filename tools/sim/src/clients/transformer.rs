//! Consume, transform, produce. Each transaction reads from its member's partitions, writes one
//! output for each input, writes to other partitions too, and commits its offsets.
//!
//! It always writes to the topic of outputs, which keeps everything, so that the checker can tell
//! how a transaction in doubt has ended.

use std::collections::BTreeMap;

use millrace_history::{Partition, Source};

use super::admin::OUTPUTS;
use super::client::Client;
use super::group::{Group, Member, Tenure};
use super::reading::{self, Isolation, START};
use super::transaction::Transactor;
use crate::scene::Phase;

const MAX_INPUTS: usize = 8;
const FETCH_BYTES: i32 = 8 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mishap {
    Abort,
    /// It aborts, with a write still on its way.
    Stray,
    /// It may take longer than its timeout and its session.
    Dawdle,
    /// A successor takes its transactional id, and then it goes on as a zombie.
    Freeze,
    Die,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    Begun,
    Written,
    Staged,
}

struct Transformer {
    member: Member,
    producer: Transactor,
    /// The committed offsets that it knows.
    positions: BTreeMap<Partition, i64>,
    /// What befalls this transaction.
    mishap: Option<(Mishap, Moment)>,
}

/// What one transaction has read.
#[derive(Default)]
struct Inputs {
    generation: i32,
    sources: Vec<Source>,
    offsets: BTreeMap<Partition, i64>,
}

pub async fn run(mut client: Client, group: Group, id: &'static str) {
    client.wait_for_a_topic().await;
    let longest_rest_ms = client.draw(&[300, 800, 800]);
    let mut this = Transformer {
        producer: Transactor::new(&mut client, id),
        member: Member::new(client, group),
        positions: BTreeMap::new(),
        mishap: None,
    };
    let mut has_finished = false;
    while !(has_finished && this.member.is_group_finished()) {
        let is_ready = (this.producer.initialize(&mut this.member.client).await).is_some();
        for gained in this.member.keep_up().await {
            this.positions.remove(&gained);
        }
        let phase = this.member.client.scene.phase();
        if is_ready {
            this.mishap = draw_mishap(&mut this.member.client).filter(|_| phase == Phase::Faults);
            has_finished |= this.transact().await && phase >= Phase::LastWrites;
        }
        if this.producer.is_zombie() {
            return;
        }
        let client = &mut this.member.client;
        let rest_ms = client.draw(&[1, longest_rest_ms, longest_rest_ms]);
        client.rest(if is_ready { rest_ms } else { 100 }).await;
        if phase == Phase::Faults && client.rng.u8(..25) == 0 {
            this.member.leave().await;
        }
    }
    this.member.leave().await;
    if this.member.client.rng.u8(..3) == 0 {
        this.leave_one_open().await;
    }
}

fn draw_mishap(client: &mut Client) -> Option<(Mishap, Moment)> {
    let mishap = match client.rng.u8(..40) {
        0..16 if client.scene.bait.strays_often => Mishap::Stray,
        0..5 => Mishap::Abort,
        5..7 => Mishap::Stray,
        7..9 => Mishap::Dawdle,
        9..11 => Mishap::Freeze,
        11 => Mishap::Die,
        _ => return None,
    };
    let moments = [
        Moment::Begun,
        Moment::Written,
        Moment::Staged,
        Moment::Staged,
    ];
    Some((mishap, client.draw(&moments)))
}

/// The successor may come at once, or after the transaction has timed out.
fn start_successor(client: &mut Client, group: Group, id: &'static str) {
    let successor = client.fork(format!("{id}-{}", client.scene.new_number()));
    successor.spawn(Phase::LastWrites, async move |mut client| {
        let longest_ms = client.draw(&[2, 2, 2, 2000]);
        client.rest(longest_ms).await;
        run(client, group, id).await;
    });
}

impl Transformer {
    /// True if it is known to have committed.
    async fn transact(&mut self) -> bool {
        let phase = self.member.client.scene.phase();
        let inputs = self.poll().await.unwrap_or_default();
        let commits = self.prepare(&inputs).await.is_some();
        if !self.producer.end(&mut self.member.client, commits).await {
            self.positions.clear();
            return false;
        }
        let count = inputs.sources.len() as u64;
        self.member.client.scene.count("inputs transformed", count);
        if !inputs.offsets.is_empty() && phase >= Phase::LastWrites {
            self.member.finish_group();
        }
        self.positions.extend(inputs.offsets);
        true
    }

    /// Nothing but its timeout ends this one.
    async fn leave_one_open(&mut self) -> Option<()> {
        self.producer.initialize(&mut self.member.client).await?;
        self.mishap = None;
        self.prepare(&Inputs::default()).await;
        self.producer.abandon();
        self.producer.end(&mut self.member.client, false).await;
        Some(())
    }

    async fn poll(&mut self) -> Option<Inputs> {
        let Tenure {
            generation,
            mut owned,
        } = self.member.tenure.clone()?;
        self.member.client.rng.shuffle(&mut owned);
        owned.truncate(2);
        owned.sort();
        let mut unknown = owned.clone();
        unknown.retain(|partition| !self.positions.contains_key(partition));
        if !unknown.is_empty() {
            let fetched = self.member.fetch_offsets(&unknown).await?;
            self.positions.extend(fetched);
        }
        let mut inputs = Inputs {
            generation,
            ..Inputs::default()
        };
        for partition in owned {
            self.read(partition, &mut inputs).await;
        }
        Some(inputs)
    }

    async fn read(&mut self, partition: Partition, inputs: &mut Inputs) -> Option<()> {
        let (client, from) = (&mut self.member.client, *self.positions.get(&partition)?);
        let route = client.routes().await.remove(&partition)?;
        let follower = *client.rng.choice(&route.replicas)?;
        let node = client.draw(&[route.leader, route.leader, follower]);
        let began = client.now();
        let fetch = reading::fetch_committed(client, &partition, &route, node, from, FETCH_BYTES);
        let next = match fetch.await? {
            Ok(fetched) => {
                let mut offsets = fetched.records.iter().map(|record| record.offset);
                let taken = offsets.by_ref().take(MAX_INPUTS);
                inputs.sources.extend(taken.map(|offset| Source {
                    partition: partition.clone(),
                    offset,
                }));
                let next = offsets.next().unwrap_or(fetched.next);
                fetched.record(client, began, &partition);
                next
            }
            Err(reading::OutOfRange) => {
                let isolation = Isolation::Committed;
                let start = reading::list_offset(client, &partition, &route, START, isolation);
                start.await?.max(from)
            }
        };
        inputs.offsets.insert(partition, next);
        Some(())
    }

    /// Does all but end the transaction.
    async fn prepare(&mut self, inputs: &Inputs) -> Option<()> {
        self.producer.begin(&self.member.client);
        self.befall(Moment::Begun).await?;
        self.make_batches(&inputs.sources);
        let client = &mut self.member.client;
        match self.mishap {
            Some((Mishap::Stray, _)) => self.producer.write_astray(client).await?,
            _ => self.producer.write(client).await?,
        }
        self.befall(Moment::Written).await?;
        if !inputs.offsets.is_empty() {
            let (member, generation) = (&mut self.member, inputs.generation);
            (self.producer.stage(member, generation, &inputs.offsets)).await?;
            // A fault that is aimed here must come before EndTxn.
            self.member.client.rest(10).await;
        }
        self.befall(Moment::Staged).await
    }

    fn make_batches(&mut self, sources: &[Source]) {
        let (client, sender) = (&mut self.member.client, &mut self.producer.sender);
        let all = client.scene.partitions();
        let outputs = Vec::from_iter(all.iter().filter(|p| p.topic == OUTPUTS));
        let (first, second) = sources.split_at(client.rng.usize(..=sources.len()));
        for share in [first]
            .into_iter()
            .chain((!second.is_empty()).then_some(second))
        {
            let partition = client.draw(&outputs).clone();
            sender.make_batch(client, partition, share, None);
        }
        for _ in 0..client.rng.u8(..=2) {
            let partition = all[client.rng.usize(..all.len())].clone();
            sender.make_batch(client, partition, &[], None);
        }
    }

    /// `None` if the transaction is not to commit.
    async fn befall(&mut self, moment: Moment) -> Option<()> {
        let Some((mishap, _)) = self.mishap.filter(|(_, due)| *due == moment) else {
            return Some(());
        };
        let (client, producer) = (&mut self.member.client, &mut self.producer);
        if matches!(mishap, Mishap::Freeze | Mishap::Die) {
            producer.become_zombie();
            start_successor(client, self.member.group, producer.id());
        }
        let longest_ms = match mishap {
            Mishap::Abort => return None,
            Mishap::Stray => return Some(()),
            Mishap::Dawdle => producer.timeout().as_millis() as u64 + 1000,
            Mishap::Freeze => client.draw(&[20, 300, 3000]),
            Mishap::Die => {
                producer.abandon();
                return None;
            }
        };
        client.rest(longest_ms).await;
        Some(())
    }
}
