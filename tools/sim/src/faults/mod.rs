//! The faults. A seed draws some kinds, and inflicts them at random, so that they overlap.

mod aim;
mod strike;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use millrace_proto::Instant;
use millrace_shard::env::fake::{Link, Sim};

use crate::PROGRESS_BOUND;
use crate::cluster::{Cluster, host};
use crate::restore::Remains;
use crate::scene::Scene;

const FAULTY_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    CleanStop,
    PowerLoss,
    PowerLossEverywhere,
    SlowDisk,
    SlowLink,
    Pause,
    ClockJump,
    BrokenConnections,
    Partition,
    OneWayPartition,
    FlippedBits,
    Wipe,
    FullDisk,
    Join,
    Decommission,
    StoreDown,
    SlowStore,
    FlakyStore,
    LyingStore,
}
use Fault::*;

const OF_ANY_NODE: [Fault; 9] = [
    Crash,
    CleanStop,
    PowerLoss,
    PowerLossEverywhere,
    SlowDisk,
    SlowLink,
    Pause,
    ClockJump,
    BrokenConnections,
];
const OF_A_CLUSTER: [Fault; 7] = [
    Partition,
    OneWayPartition,
    FlippedBits,
    Wipe,
    FullDisk,
    Join,
    Decommission,
];

const OF_A_STORE: [Fault; 4] = [StoreDown, SlowStore, FlakyStore, LyingStore];

/// What ends a fault. Numbers are indexes of nodes.
#[derive(Clone, Debug)]
enum Remedy {
    Start(usize),
    /// Starts it, after flipping bits anywhere on its disk if it had stopped cleanly.
    DamageAndStart(usize),
    Resume(usize),
    QuickenDisk(usize),
    FreeSpace(usize),
    Mend(Vec<(IpAddr, IpAddr)>),
    MendStore,
}

pub struct Faults<'a> {
    sim: &'a Sim,
    scene: &'a Rc<Scene>,
    rng: Rng,
    kinds: Vec<Fault>,
    /// The share of faults that are aimed at a step of a transaction.
    aimed_share: f64,
    end: Instant,
    /// The number keeps equal times apart.
    remedies: BTreeMap<(Instant, u64), Remedy>,
    usual_disk_latency: Duration,
    last_destruction: Option<Instant>,
    damaged_node: Option<usize>,
}

impl<'a> Faults<'a> {
    pub fn new(sim: &'a Sim, scene: &'a Rc<Scene>, mut rng: Rng) -> Self {
        let mut kinds = OF_ANY_NODE.to_vec();
        if scene.node_count > 1 {
            kinds.extend(OF_A_CLUSTER);
        }
        if scene.has_tiers {
            kinds.extend(OF_A_STORE);
        }
        rng.shuffle(&mut kinds);
        kinds.truncate(rng.usize(1..=kinds.len()));
        let disk_latency = Duration::from_micros(rng.u64(..2000));
        let may_aim = scene.has_transactions && scene.bait.faults.is_none();
        Self {
            sim,
            scene,
            aimed_share: [0.0, 0.3, 0.7][rng.usize(..3) * usize::from(may_aim)],
            kinds: scene.bait.faults.map_or(kinds, Vec::from),
            end: sim.now() + FAULTY_TIME,
            remedies: BTreeMap::new(),
            usual_disk_latency: scene.bait.disk_latency.unwrap_or(disk_latency),
            last_destruction: None,
            damaged_node: None,
            rng,
        }
    }

    /// Returns with every fault remedied, and every node started. It gives what a disaster at some
    /// moment would have left.
    pub fn inflict(mut self, cluster: &mut Cluster) -> Result<Option<Remains>, String> {
        for node in &cluster.nodes {
            (self.sim).set_disk_latency(host(node.id), self.usual_disk_latency);
        }
        // One run in eight has faults while the cluster forms.
        let mut next_fault = self.within(100);
        if self.rng.u8(..8) > 0 {
            cluster.run_until(FAULTY_TIME, || self.scene.has_partitions())?;
            (next_fault, self.end) = (self.within(1000), self.sim.now() + FAULTY_TIME);
        }
        let longest_gap_ms = self.rng.u64(300..4000);
        let (disaster, mut remains) = (self.within(FAULTY_TIME.as_millis() as u64), None);
        while self.sim.now() < self.end {
            let next_remedy = self.remedies.keys().next().map_or(self.end, |key| key.0);
            let next = next_fault.min(next_remedy).min(self.end);
            cluster.run_until(next.since(self.sim.now()), || false)?;
            if remains.is_none() && next >= disaster {
                remains = Remains::take(self.sim, self.scene, cluster);
            }
            if next == next_fault {
                let fault = self.kinds[self.rng.usize(..self.kinds.len())];
                let index = self.rng.usize(..cluster.nodes.len());
                match self.rng.f64() < self.aimed_share {
                    true => self.aim(cluster)?,
                    false => self.strike(cluster, fault, index)?,
                }
                next_fault = self.within(longest_gap_ms);
            } else if next < self.end
                && let Some((_, remedy)) = self.remedies.pop_first()
            {
                self.apply(cluster, remedy)?;
            }
        }
        self.heal(cluster).map(|()| remains)
    }

    fn heal(mut self, cluster: &mut Cluster) -> Result<(), String> {
        for remedy in std::mem::take(&mut self.remedies).into_values() {
            self.apply(cluster, remedy)?;
        }
        cluster.wait_for_each(PROGRESS_BOUND, |node| !node.is_stopping(), "does not stop")?;
        for index in 0..cluster.nodes.len() {
            self.apply(cluster, Remedy::Start(index))?;
        }
        Ok(())
    }

    fn within(&mut self, longest_ms: u64) -> Instant {
        self.sim.now() + Duration::from_micros(self.rng.u64(..longest_ms * 1000))
    }

    /// Some faults are over before anyone notices, and others outlast every timeout.
    fn later(&mut self, remedy: Remedy) {
        let longest_ms = [50, 500, 2000, 4000][self.rng.usize(..4)];
        let end = match self.scene.bait.fault_ms.clone() {
            Some(range) => self.sim.now() + Duration::from_millis(self.rng.u64(range)),
            None => self.within(longest_ms),
        };
        let key = (end, self.scene.new_number());
        self.remedies.insert(key, remedy);
    }

    fn apply(&mut self, cluster: &mut Cluster, remedy: Remedy) -> Result<(), String> {
        tracing::info!(?remedy, "a remedy");
        match remedy {
            Remedy::Start(index) | Remedy::DamageAndStart(index) => {
                let node = &mut cluster.nodes[index];
                if node.is_stopping() {
                    self.later(remedy);
                } else if !node.is_running() && !node.is_retired {
                    if matches!(remedy, Remedy::DamageAndStart(_)) {
                        self.flip_bits(node);
                    }
                    cluster.restart(index);
                    return self.perhaps_strike_recovery(cluster, index);
                }
            }
            Remedy::Resume(index) => self.sim.resume(&cluster.nodes[index].env),
            Remedy::QuickenDisk(index) => {
                let at = host(cluster.nodes[index].id);
                self.sim.set_disk_latency(at, self.usual_disk_latency);
            }
            Remedy::FreeSpace(index) => {
                cluster.nodes[index].disk.set_capacity(None);
                cluster.nodes[index].is_disk_full = false;
                return self.apply(cluster, Remedy::Start(index));
            }
            Remedy::MendStore => self.scene.store.moods.borrow_mut().clear(),
            Remedy::Mend(links) => {
                for (from, to) in links {
                    self.sim.set_link(from, to, Link::Sound);
                }
            }
        }
        Ok(())
    }

    fn perhaps_strike_recovery(
        &mut self,
        cluster: &mut Cluster,
        index: usize,
    ) -> Result<(), String> {
        let fault = [Crash, PowerLoss][self.rng.usize(..2)];
        if self.sim.now() < self.end && self.kinds.contains(&fault) && self.rng.u8(..4) == 0 {
            return self.strike(cluster, fault, index);
        }
        Ok(())
    }
}
