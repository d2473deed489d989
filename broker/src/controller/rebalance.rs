//! The moves that the cluster makes by itself, a few at a time.
//!
//! It empties nodes that are being decommissioned, gives new nodes their share, and brings the
//! offsets topic up to its replication factor. Each of the first two ends by evening out the
//! preferred leaders. Otherwise replicas stay where they were put.

use std::collections::{BTreeMap, BTreeSet};

use millrace_proto::stored::metadata::{NodeRemoval, record::Change};
use millrace_proto::{NodeId, PartitionId};

use super::command::Rebalance;
use super::machine::{Command, Decision, Machine};
use super::placement::Placer;
use crate::config::Config;
use crate::metadata::records::placed;
use crate::metadata::{
    Image, Load, Node, NodeState, OFFSETS_TOPIC, Partition, SCHEMAS_TOPIC, TRANSACTIONS_TOPIC,
    Topic,
};

/// Partitions on the move at once, not counting rebuilds and moves that wait for a node.
const MAX_MOVES: usize = 64;

impl Command for Rebalance {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        Ok((
            rebalancing(&machine.image, &machine.live, &machine.config),
            (),
        ))
    }
}

/// The next step, of the most urgent kind that has one.
pub(crate) fn rebalancing(image: &Image, live: &BTreeSet<NodeId>, config: &Config) -> Vec<Change> {
    let moves = image
        .moving()
        .filter(|(_, p)| is_under_way(p, live))
        .count();
    let planner = Planner {
        image,
        live,
        room: MAX_MOVES.saturating_sub(moves),
    };
    let in_state = |state| image.nodes().filter(move |node| node.state == state);
    let draining = in_state(NodeState::Draining).map(|node| planner.drain(node.id));
    let offsets = std::iter::once_with(|| planner.widen_internal(config));
    let filling = in_state(NodeState::Filling).map(|node| planner.fill(node));
    let mut steps = draining.chain(offsets).chain(filling);
    steps.find(|step| !step.is_empty()).unwrap_or_default()
}

fn is_under_way(partition: &Partition, live: &BTreeSet<NodeId>) -> bool {
    let Some(moving) = &partition.moving else {
        return false;
    };
    let mut newcomers = partition.nodes().filter(|node| !moving.from.contains(node));
    let live_count = moving.from.iter().filter(|n| live.contains(n)).count();
    !partition.is_rebuilding()
        && live_count > moving.from.len() / 2
        && newcomers.all(|node| live.contains(&node))
}

struct Planner<'a> {
    image: &'a Image,
    live: &'a BTreeSet<NodeId>,
    room: usize,
}

impl Planner<'_> {
    fn drain(&self, node: NodeId) -> Vec<Change> {
        let image = self.image;
        if image.load(node) == Load::default() {
            let quorum = image.quorum().expect("a node is in the metadata group");
            let others: Vec<_> = quorum.nodes().filter(|&other| other != node).collect();
            let evened = self.even_leaders();
            return match quorum.replica_on(node) {
                _ if !evened.is_empty() => evened,
                _ if others.len() < quorum.replicas.len() => {
                    vec![placed(PartitionId::METADATA, &quorum.moved_to(&others))]
                }
                Some(_) => Vec::new(),
                None => vec![Change::NodeRemoval(NodeRemoval { id: node.0 })],
            };
        }
        let mut placer = Placer::new(image, self.live);
        let replace = |(id, partition): (PartitionId, &Partition)| {
            let mut nodes: Vec<_> = partition.nodes().collect();
            let place = nodes.iter().position(|&held| held == node)?;
            nodes.remove(place);
            let heir = placer.pick(&nodes, place == 0);
            let heir = heir.filter(|heir| self.live.contains(heir))?;
            // No leader hands over to a node in maintenance, so that move could not end.
            if nodes.is_empty() && image.is_in_maintenance(heir) {
                return None;
            }
            nodes.insert(place, heir);
            let moved = partition.moved_to(&nodes);
            (moved.is_rebuilding() || is_under_way(&moved, self.live)).then(|| placed(id, &moved))
        };
        image
            .partitions()
            .filter_map(replace)
            .take(self.room)
            .collect()
    }

    fn widen_internal(&self, config: &Config) -> Vec<Change> {
        // An operator's own reassignment stands, unless the cluster has just grown.
        if self
            .image
            .nodes()
            .all(|node| node.state != NodeState::Filling)
        {
            return Vec::new();
        }
        let mut placer = Placer::new(self.image, self.live);
        let widen = |((id, partition), factor): ((PartitionId, &Partition), usize)| {
            let mut nodes: Vec<_> = partition.nodes().collect();
            while nodes.len() < factor
                && let Some(node) = placer.pick(&nodes, false).filter(|n| self.live.contains(n))
            {
                nodes.push(node);
            }
            // Two replicas would be lost with either node.
            let is_better = nodes.len() > partition.replicas.len() && nodes.len() >= factor.min(3);
            is_better.then(|| placed(id, &partition.moved_to(&nodes)))
        };
        let internal = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, SCHEMAS_TOPIC]
            .into_iter()
            .filter_map(|name| {
                let factor = config.internal_topic(name)?.replication_factor as usize;
                Some(
                    self.image
                        .topic(name)?
                        .partitions_by_id()
                        .zip(std::iter::repeat(factor)),
                )
            });
        internal.flatten().filter_map(widen).collect()
    }

    fn fill(&self, node: &Node) -> Vec<Change> {
        let image = self.image;
        if !self.live.contains(&node.id) || node.is_in_maintenance || self.room == 0 {
            return Vec::new();
        }
        let mut loads: BTreeMap<_, _> = image.nodes().map(|n| (n.id, image.load(n.id))).collect();
        let mut changes = Vec::new();
        for topic in image.topics() {
            self.fill_from(topic, node.id, &mut loads, &mut changes);
        }
        if !changes.is_empty() || image.moving().any(|(_, p)| is_under_way(p, self.live)) {
            return changes;
        }
        changes = self.even_leaders();
        if changes.is_empty() {
            let filled = Node {
                state: NodeState::Active,
                ..node.clone()
            };
            changes.push(Change::Node((&filled).into()));
        }
        changes
    }

    /// Reorders replicas until no preferred leader has two partitions more than a fellow replica.
    /// That copies nothing, so it needs no room.
    fn even_leaders(&self) -> Vec<Change> {
        let image = self.image;
        let led = |node: &Node| (node.id, image.load(node.id).preferred);
        let mut led: BTreeMap<_, _> = image.nodes().map(led).collect();
        let reorder = |(id, partition): (PartitionId, &Partition)| {
            let mut nodes: Vec<_> = partition.nodes().collect();
            let place = (0..nodes.len()).min_by_key(|&at| led[&nodes[at]])?;
            let is_free = partition.moving.is_none() && nodes.iter().all(|n| self.live.contains(n));
            if !is_free || led[&nodes[0]] <= led[&nodes[place]] + 1 {
                return None;
            }
            *led.get_mut(&nodes[0])? -= 1;
            *led.get_mut(&nodes[place])? += 1;
            nodes.swap(0, place);
            Some(placed(id, &partition.moved_to(&nodes)))
        };
        let reorders = image.partitions().filter_map(reorder);
        reorders.take(MAX_MOVES).collect()
    }

    /// Takes replicas from nodes that have more than `new`, both of this topic and in all.
    fn fill_from(
        &self,
        topic: &Topic,
        new: NodeId,
        loads: &mut BTreeMap<NodeId, Load>,
        changes: &mut Vec<Change>,
    ) {
        let mut shares = BTreeMap::from([(new, 0)]);
        for node in topic.partitions.iter().flat_map(Partition::nodes) {
            *shares.entry(node).or_default() += 1;
        }
        for (id, partition) in topic.partitions_by_id() {
            let is_free = partition.moving.is_none() && partition.replica_on(new).is_none();
            let mut nodes: Vec<_> = partition.nodes().collect();
            if changes.len() >= self.room
                || !is_free
                || !nodes.iter().all(|n| self.live.contains(n))
            {
                continue;
            }
            let wants_lead = loads[&nodes[0]].preferred > loads[&new].preferred + 1;
            let can_give = |&(place, donor): &(usize, NodeId)| {
                let mut after = nodes.clone();
                after[place] = new;
                loads[&donor].replicas > loads[&new].replicas + 1
                    && shares[&donor] > shares[&new]
                    && self.rack_count(&after) >= self.rack_count(&nodes)
            };
            let donors = nodes.iter().copied().enumerate().filter(can_give);
            let Some((place, donor)) = donors.max_by_key(|(_, donor)| loads[donor].replicas) else {
                continue;
            };
            nodes[place] = new;
            let old_first = partition.replicas[0].node();
            // Leadership is balanced by the order, whichever replica is the one to go.
            let first = (0..nodes.len()).min_by_key(|&at| {
                let node = nodes[at];
                (
                    (node == new) != wants_lead,
                    node != old_first,
                    loads[&node].preferred,
                )
            });
            nodes.swap(0, first.expect("it has replicas"));
            for (node, step) in [(donor, -1), (new, 1)] {
                let load = loads.get_mut(&node).expect("it is a node");
                load.replicas = load.replicas.strict_add_signed(step);
                shares.insert(node, usize::strict_add_signed(shares[&node], step));
            }
            loads.entry(old_first).or_default().preferred -= 1;
            loads.entry(nodes[0]).or_default().preferred += 1;
            changes.push(placed(id, &partition.moved_to(&nodes)));
        }
    }

    /// A node with no rack counts as one of its own.
    fn rack_count(&self, nodes: &[NodeId]) -> usize {
        let rack = |&id: &NodeId| self.image.node(id).and_then(|n| n.rack.as_ref()).ok_or(id);
        nodes.iter().map(rack).collect::<BTreeSet<_>>().len()
    }
}
