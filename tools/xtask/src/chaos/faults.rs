//! The faults. A seed gives their order, victims and lengths, and most of them may overlap.
//!
//! Data is destroyed on one node at a time, and only while every replica is in sync. A flipped bit
//! may lie unread for ever, so after one, only that node's data is destroyed, until it is wiped.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use rustix::process::Signal;

use super::cluster::Cluster;
use super::node::State;
use super::site::{CLIENTS, Host, NODES, Need, Site};
use super::{BOUND, damage, now, say};

/// The nodes do not show a loss until they have noticed it.
const NOTICING_TIME: Duration = Duration::from_secs(3);
const LONGEST_GAP_MS: u64 = 3000;
/// Some faults are over before anyone notices, and others outlast every timeout.
const LONGEST_LENGTHS_MS: [u64; 4] = [300, 2000, 4000, 7000];
const MAX_SHARDS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// SIGKILL
    Kill,
    /// SIGSTOP
    Pause,
    /// SIGTERM
    Stop,
    /// SIGKILL, and an empty data directory
    Wipe,
    /// Flipped bits: in segments and indexes, or in any file after SIGTERM
    Flip,
    /// A node is cut off from some nodes, and perhaps from the clients
    Partition,
    /// The same, in one direction
    OneWay,
    /// Power loss on one node
    Power,
    /// Power loss on all nodes at once
    PowerAll,
    /// All data directories are emptied at once, to show that a run can fail
    WipeAll,
}
use Fault::*;

impl Fault {
    pub fn need(self) -> Option<Need> {
        match self {
            Partition | OneWay => Some(Need::Links),
            Power | PowerAll => Some(Need::Disks),
            _ => None,
        }
    }

    pub fn why_impossible(self, site: &Site) -> Option<&str> {
        match self.need()? {
            Need::Links => site.why_no_links.as_deref(),
            Need::Disks => site.why_no_disks.as_deref(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// What ends a fault. A `usize` is the index of a node.
enum Remedy {
    Start { index: usize, shards: u32 },
    Resume(usize),
    Mend { number: u32, from: Host, to: Host },
}

/// What was done.
#[derive(Default)]
pub struct Record {
    pub counts: BTreeMap<Fault, usize>,
    /// When some fault was in force.
    pub spans: Vec<Range<Duration>>,
}

pub struct Faults<'a, 'b> {
    cluster: &'a mut Cluster<'b>,
    record: &'a mut Record,
    /// Each with when it is due.
    remedies: Vec<(Duration, Remedy)>,
    cut_count: u32,
}

impl<'a, 'b> Faults<'a, 'b> {
    pub fn new(cluster: &'a mut Cluster<'b>, record: &'a mut Record) -> Self {
        Self {
            cluster,
            record,
            remedies: Vec::new(),
            cut_count: 0,
        }
    }

    /// Returns with every fault remedied, and every node started.
    pub fn inflict(mut self, kinds: &[Fault], seed: u64, time: Duration) -> Result<()> {
        let (mut rng, end) = (Rng::with_seed(seed), now() + time);
        // Dealt like cards, so that a short run meets every kind.
        let mut deck = Vec::new();
        loop {
            let gap = Duration::from_millis(rng.u64(..LONGEST_GAP_MS));
            self.run_until(end.min(now() + gap))?;
            if now() >= end {
                return self.heal();
            }
            if deck.is_empty() {
                deck = kinds.to_vec();
                rng.shuffle(&mut deck);
            }
            // What a fault draws depends on timing, which must not change the later ones.
            self.strike(deck.remove(0), &mut rng.fork())?;
        }
    }

    fn strike(&mut self, fault: Fault, rng: &mut Rng) -> Result<()> {
        let drawn = rng.usize(..NODES.len());
        let longest_ms = LONGEST_LENGTHS_MS[rng.usize(..LONGEST_LENGTHS_MS.len())];
        let length = Duration::from_millis(rng.u64(..longest_ms));
        let index = self.find_victim(fault, drawn)?;
        let (began, due) = (now(), now() + length);
        match fault {
            PowerAll | WipeAll => say(format_args!("{fault}")),
            _ => say(format_args!("{fault}: node {}", NODES[index])),
        }
        *self.record.counts.entry(fault).or_default() += 1;
        self.record.spans.push(began..due);

        let (node, all) = (&mut self.cluster.nodes[index], 0..NODES.len());
        match fault {
            Kill => node.kill()?,
            Stop => node.ask_to_stop(),
            Wipe => node.wipe()?,
            WipeAll => (self.cluster.nodes.iter_mut()).try_for_each(|node| node.wipe())?,
            Pause => {
                node.signal(Signal::STOP, State::Paused);
                self.remedies.push((due, Remedy::Resume(index)));
            }
            Flip => self.flip_bits(index, rng)?,
            Partition | OneWay => self.cut_links(fault, NODES[index], due, rng)?,
            Power => self.cut_power(index..index + 1)?,
            PowerAll => self.cut_power(all.clone())?,
        }
        for index in all {
            let state = self.cluster.nodes[index].state;
            let is_its_start =
                |remedy: &_| matches!(remedy, Remedy::Start { index: i, .. } if *i == index);
            let is_due = self.remedies.iter().any(|(_, remedy)| is_its_start(remedy));
            if matches!(state, State::Down | State::Stopping { .. }) && !is_due {
                let shards = rng.u32(1..=MAX_SHARDS);
                self.remedies.push((due, Remedy::Start { index, shards }));
            }
        }
        Ok(())
    }

    /// The node that was drawn or the next that will do, once there is one.
    fn find_victim(&mut self, fault: Fault, drawn: usize) -> Result<usize> {
        if matches!(fault, Wipe | Flip | WipeAll) {
            self.heal()?;
            while (self.cluster.nodes.iter()).any(|node| node.started.elapsed() < NOTICING_TIME) {
                self.tick()?;
            }
            self.cluster.wait_until_whole()?;
            let mut nodes = self.cluster.nodes.iter();
            return Ok(nodes.position(|n| n.has_flipped_bits).unwrap_or(drawn));
        }
        let deadline = now() + BOUND;
        loop {
            for index in (drawn..).take(NODES.len()).map(|i| i % NODES.len()) {
                let node = &self.cluster.nodes[index];
                let will_do = match fault {
                    Kill | Power => node.state != State::Down,
                    Pause => node.state == State::Running,
                    Stop => node.state == State::Running && node.has_been_ready()?,
                    _ => true,
                };
                if will_do {
                    return Ok(index);
                }
            }
            ensure!(now() < deadline, "no node became ready within {BOUND:?}");
            self.tick()?;
        }
    }

    /// Damage to a journal's last write cannot be told from a torn write, unless the node stopped
    /// cleanly. So otherwise it spares all but the partitions' own files.
    fn flip_bits(&mut self, index: usize, rng: &mut Rng) -> Result<()> {
        let data_dir = self.cluster.site.data_dir(NODES[index]);
        let mut dir = data_dir.join("partitions");
        if rng.bool() || !dir.exists() {
            self.cluster.nodes[index].ask_to_stop();
            let is_down = |cluster: &Cluster| cluster.nodes[index].state == State::Down;
            (self.cluster).wait_until("the node stops", 2 * BOUND, is_down)?;
            dir.clone_from(&data_dir);
        } else {
            // It has no remedy, and so no length.
            self.record.spans.pop();
        }
        for _ in 0..rng.u8(1..=8) {
            if let Some((path, position)) = damage::flip_a_bit(&dir, rng)? {
                let file = path.strip_prefix(&data_dir)?.display();
                say(format_args!("  byte {position} of {file}"));
                self.cluster.nodes[index].has_flipped_bits = true;
            }
        }
        Ok(())
    }

    /// From all the other nodes or one of them, and at times from the clients.
    fn cut_links(&mut self, fault: Fault, at: Host, due: Duration, rng: &mut Rng) -> Result<()> {
        let mut others = Vec::from_iter(NODES.into_iter().filter(|other| *other != at));
        if rng.u8(..3) == 0 {
            rng.shuffle(&mut others);
            others.truncate(1);
        }
        others.extend((rng.u8(..3) == 0).then_some(CLIENTS));
        let is_outward = rng.bool();
        for other in others {
            let outward = (is_outward || fault == Partition).then_some((at, other));
            let inward = (!is_outward || fault == Partition).then_some((other, at));
            for (from, to) in outward.into_iter().chain(inward) {
                self.cut_count += 1;
                let number = self.cut_count;
                self.cluster.site.cut(number, from, to)?;
                say(format_args!("  cut {from} -> {to}"));
                self.remedies.push((due, Remedy::Mend { number, from, to }));
            }
        }
        Ok(())
    }

    /// The nodes freeze first, so that none sees its disk or another node fail.
    fn cut_power(&mut self, indexes: Range<usize>) -> Result<()> {
        let (site, nodes) = (self.cluster.site, &mut self.cluster.nodes[indexes]);
        for node in nodes.iter_mut() {
            node.signal(Signal::STOP, node.state);
        }
        nodes.iter().try_for_each(|node| site.cut_power(node.id))?;
        nodes.iter_mut().try_for_each(|node| node.kill())?;
        (nodes.iter()).try_for_each(|node| site.restore_power(node.id))
    }

    /// Lets the faults that are in force run their course.
    fn heal(&mut self) -> Result<()> {
        while !self.remedies.is_empty() {
            self.tick()?;
        }
        Ok(())
    }

    fn run_until(&mut self, end: Duration) -> Result<()> {
        while now() < end {
            self.tick()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        self.cluster.tick()?;
        for (due, remedy) in std::mem::take(&mut self.remedies) {
            if due > now() || !self.apply(&remedy)? {
                self.remedies.push((due, remedy));
            }
        }
        Ok(())
    }

    /// False if it is too early.
    fn apply(&mut self, remedy: &Remedy) -> Result<bool> {
        match *remedy {
            Remedy::Start { index, shards } => {
                let node = &mut self.cluster.nodes[index];
                if node.state != State::Down {
                    return Ok(false);
                }
                say(format_args!("  start node {}, --shards {shards}", node.id));
                node.shards = shards;
                node.start()?;
            }
            Remedy::Resume(index) => {
                let node = &mut self.cluster.nodes[index];
                if node.state == State::Paused {
                    say(format_args!("  resume node {}", node.id));
                    node.signal(Signal::CONT, State::Running);
                }
            }
            Remedy::Mend { number, from, to } => {
                self.cluster.site.mend(number, to)?;
                say(format_args!("  mend {from} -> {to}"));
            }
        }
        Ok(true)
    }
}
