//! What each fault does.
//!
//! Data is destroyed on one node at a time: not again until every node's Metadata shows every ISR
//! full. A flipped bit may lie unread for ever, so after one, no other node's data is destroyed.

use std::net::IpAddr;
use std::time::Duration;

use millrace_proto::{Instant, NodeId};
use millrace_shard::env::fake::Link;
use millrace_shard::env::{Env, Lane};

use super::Fault::{self, *};
use super::{Faults, Remedy};
use crate::clients::{self, CLIENT_HOSTS};
use crate::cluster::{Cluster, Node, host};
use crate::store::Mood;

/// Metadata does not show a loss until the loss has been noticed.
const NOTICING_TIME: Duration = Duration::from_secs(3);
/// A record whose time is an hour ahead of the broker's is refused.
const MAX_CLOCK_ERROR_MS: i64 = 30 * 60 * 1000;

impl Faults<'_> {
    pub(super) fn strike(
        &mut self,
        cluster: &mut Cluster,
        fault: Fault,
        index: usize,
    ) -> Result<(), String> {
        let is_possible = match fault {
            Crash | CleanStop | Pause => cluster.nodes[index].is_running(),
            FlippedBits | Wipe => self.may_destroy(cluster, fault, index),
            Join => cluster.nodes.len() == self.scene.node_count,
            Decommission => cluster.nodes.iter().all(|node| !node.is_leaving),
            _ => true,
        };
        if !is_possible {
            return Ok(());
        }
        if matches!(fault, Crash | PowerLoss | PowerLossEverywhere) {
            self.wait_for_a_write(cluster, index)?;
        }
        self.hit(cluster, fault, index);
        Ok(())
    }

    pub(super) fn hit(&mut self, cluster: &mut Cluster, fault: Fault, index: usize) {
        let (sim, node) = (self.sim, &mut cluster.nodes[index]);
        let at = host(node.id);
        tracing::info!(node = node.id, ?fault, "a fault");
        self.scene.count(&format!("fault {fault:?}"), 1);
        match fault {
            Crash => {
                cluster.kill(index);
                self.later(Remedy::Start(index));
            }
            CleanStop => {
                node.ask_to_stop();
                self.later(Remedy::Start(index));
            }
            PowerLoss => {
                cluster.cut_power(index);
                self.later(Remedy::Start(index));
            }
            PowerLossEverywhere => (0..cluster.nodes.len()).for_each(|index| {
                cluster.cut_power(index);
                self.later(Remedy::Start(index));
            }),
            SlowDisk => {
                sim.set_disk_latency(at, Duration::from_millis(self.rng.u64(5..300)));
                self.later(Remedy::QuickenDisk(index));
            }
            Pause => {
                sim.pause(&node.env);
                self.later(Remedy::Resume(index));
            }
            ClockJump => {
                self.scene.has_a_clock_jumped.set(true);
                sim.set_clock_error(at, self.rng.i64(-MAX_CLOCK_ERROR_MS..MAX_CLOCK_ERROR_MS));
            }
            BrokenConnections => {
                for other in self.draw_others(cluster, at) {
                    sim.break_connections(at, other);
                }
            }
            SlowLink | Partition | OneWayPartition => self.spoil_links(cluster, fault, at),
            FlippedBits if self.rng.bool() => self.flip_bits(node),
            FlippedBits => {
                node.ask_to_stop();
                self.later(Remedy::DamageAndStart(index));
            }
            Wipe => {
                cluster.wipe(index);
                self.later(Remedy::Start(index));
            }
            FullDisk => {
                let capacity = node.disk.bytes_stored() + self.rng.u64(..16 << 10);
                node.disk.set_capacity(Some(capacity));
                node.is_disk_full = true;
                self.later(Remedy::FreeSpace(index));
            }
            Join => cluster.add_node(),
            Decommission => self.decommission(cluster, index),
            StoreDown => self.spoil_store(cluster, index, Mood::Down),
            SlowStore => {
                let longest = Duration::from_millis(self.rng.u64(50..3000));
                self.spoil_store(cluster, index, Mood::Slow(longest));
            }
            FlakyStore => self.spoil_store(cluster, index, Mood::Flaky),
            LyingStore => self.spoil_store(cluster, index, Mood::Lying),
        }
    }

    /// For one node, or for all.
    fn spoil_store(&mut self, cluster: &Cluster, index: usize, mood: Mood) {
        let nodes = match self.rng.bool() {
            true => &cluster.nodes[..],
            false => &cluster.nodes[index..=index],
        };
        let moods = nodes.iter().map(|node| (node.id, mood));
        self.scene.store.moods.borrow_mut().extend(moods);
        self.later(Remedy::MendStore);
    }

    /// Asks any node that serves, if three would be left.
    fn decommission(&mut self, cluster: &mut Cluster, index: usize) {
        let mut brokers = Vec::from_iter(cluster.nodes.iter().flat_map(Node::brokers));
        brokers.retain(|broker| broker.image().nodes().len() > 3);
        if let Some(broker) = self.rng.choice(brokers) {
            let node = &mut cluster.nodes[index];
            node.is_leaving = true;
            let (id, env) = (NodeId(node.id), broker.env.clone());
            env.spawn(
                Lane::Client,
                async move { _ = broker.decommission(id).await },
            );
        }
    }

    /// Mostly, runs on to the middle of one of the node's next changes to its disk.
    fn wait_for_a_write(&mut self, cluster: &mut Cluster, index: usize) -> Result<(), String> {
        if self.rng.u8(..4) > 0 {
            let disk = cluster.nodes[index].disk.clone();
            let most = [2, 8, 40][self.rng.usize(..3)];
            disk.cut_power_after(self.rng.u64(..most));
            let is_cut = cluster.run_until(Duration::from_millis(300), || disk.is_powered_off())?;
            self.scene.count("deaths in mid-write", is_cut.into());
        }
        Ok(())
    }

    /// All the other nodes or one of them, and some of the clients' hosts.
    fn draw_others(&mut self, cluster: &Cluster, at: IpAddr) -> Vec<IpAddr> {
        let hosts = cluster.nodes.iter().map(|node| host(node.id));
        let mut others = Vec::from_iter(hosts.filter(|other| *other != at));
        if self.rng.u8(..3) == 0 {
            self.rng.shuffle(&mut others);
            others.truncate(1);
        }
        let is_alone = others.is_empty();
        others.extend(
            CLIENT_HOSTS
                .iter()
                .filter(|_| is_alone || self.rng.u8(..3) == 0),
        );
        others
    }

    fn spoil_links(&mut self, cluster: &Cluster, fault: Fault, at: IpAddr) {
        let link = match fault {
            SlowLink => Link::Slow(Duration::from_millis(self.rng.u64(5..1500))),
            _ => Link::Cut,
        };
        let is_outward = self.rng.bool();
        let mut spoilt = Vec::new();
        for other in self.draw_others(cluster, at) {
            spoilt.extend((is_outward || fault == Partition).then_some((at, other)));
            spoilt.extend((!is_outward || fault == Partition).then_some((other, at)));
        }
        tracing::info!(?link, ?spoilt, "links change");
        for &(from, to) in &spoilt {
            self.sim.set_link(from, to, link);
        }
        self.later(Remedy::Mend(spoilt));
    }

    fn may_destroy(&mut self, cluster: &Cluster, fault: Fault, index: usize) -> bool {
        let is_noticed = |at: Instant| self.sim.now().since(at) >= NOTICING_TIME;
        let ids = cluster
            .nodes
            .iter()
            .filter(|n| !n.is_retired)
            .map(|node| node.id)
            .collect();
        let may = self.damaged_node.is_none_or(|damaged| damaged == index)
            && self.last_destruction.is_none_or(is_noticed)
            && cluster.nodes_not_serving().is_empty()
            && clients::is_all_in_sync(self.sim, self.scene, self.rng.fork(), ids);
        if may {
            self.last_destruction = Some(self.sim.now());
            self.damaged_node = (fault == FlippedBits).then_some(index);
        }
        may
    }

    /// Damage to a journal's last write cannot be told from a torn write, unless the node stopped
    /// cleanly. So otherwise it spares all but the partitions' own files.
    pub(super) fn flip_bits(&mut self, node: &mut Node) {
        let mut paths = Vec::from_iter(node.disk.files().into_keys());
        paths.retain(|path| {
            let is_a_partitions = path.iter().any(|part| part == "partitions");
            (node.was_stopped_cleanly || is_a_partitions) && node.disk.durable_bytes(path) > 0
        });
        for _ in 0..self.rng.u8(1..4) {
            if let Some(path) = self.rng.choice(&paths) {
                let position = self.rng.u64(..node.disk.durable_bytes(path));
                tracing::info!(node = node.id, ?path, position, "a bit flips");
                node.disk.flip_bit(path, position);
                node.has_flipped_bits = true;
            }
        }
    }
}
