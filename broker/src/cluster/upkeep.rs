//! Shard 0's rounds: it checks the shards and the disk, and brings what it finds to the controller.
//!
//! Each round starts from how things are, so a command that failed is simply due again.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, join3};
use millrace_proto::{NodeId, PartitionId, ReplicaId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{Health, Room, Standing};
use millrace_storage::disk::Disk;

use crate::Broker;
use crate::controller::{self, Arrive, Rebalance, Rebuild, RegisterNode, TakeSnapshot, submit_one};
use crate::metadata::MAX_VOTERS;

const ROUND: Duration = Duration::from_millis(100);
/// A node that runs alone has less to look for.
const LONE_ROUND: Duration = Duration::from_millis(500);
const SPACE_ROUND: Duration = Duration::from_millis(500);
/// Clients' writes are refused below this, which leaves room to flush what has been acknowledged,
/// to commit offsets and to delete a topic.
pub(crate) const RESERVED_BYTES: u64 = 64 << 20;
/// Followers go on down to this, so that a cluster whose disks fill together can still delete.
const LAST_BYTES: u64 = 32 << 20;

pub(crate) async fn keep_up<E: Env>(home: &Rc<Broker<E>>) -> Infallible {
    let round = if home.cluster.has_peers() {
        ROUND
    } else {
        LONE_ROUND
    };
    let pause = |period| home.env.sleep_until(home.env.now().next_round(period));
    let (room, found) = (Cell::new(Room::Ample), RefCell::new(Health::default()));
    // They run apart, so that a stalled disk or a controller with no leader stops no beat.
    let space = async {
        loop {
            check_space(home, &room).await;
            pause(SPACE_ROUND).await;
        }
    };
    let shards = async {
        loop {
            let health = check_shards(home, room.get()).await;
            found.replace(health);
            pause(round).await;
        }
    };
    let chores = async {
        let mut last_planned = None;
        loop {
            pause(round).await;
            let health = found.take();
            rebuild(home, health.damaged).await;
            if !home.follower.is_reconciled() {
                continue;
            }
            register_nodes(home).await;
            end_moves(home, health.arrived).await;
            if home.replicas.position(PartitionId::METADATA, None).is_ok() {
                let (image, live) = (home.image(), controller::live_nodes(home));
                let basis = Some((image.offset, live.clone()));
                if last_planned == basis {
                } else if controller::rebalancing(&image, &live, &home.config).is_empty() {
                    last_planned = basis;
                } else {
                    _ = submit_one(home, Rebalance).await;
                }
                compact_metadata(home).await;
            }
        }
    };
    join3::<_, _, _>(space, shards, chores).await.0
}

async fn check_space<E: Env>(home: &Broker<E>, room: &Cell<Room>) {
    // A disk that cannot say is found out by the writes.
    let Ok(free_bytes) = home.env.disk().free_bytes(&home.config.data_dir).await else {
        return;
    };
    let now = match free_bytes {
        ..LAST_BYTES => Room::Exhausted,
        LAST_BYTES..RESERVED_BYTES => Room::Reserve,
        _ => Room::Ample,
    };
    match (room.replace(now) != Room::Ample, now != Room::Ample) {
        (false, true) => tracing::error!(
            free_bytes,
            "the disk is full, so writes are refused; free {} MiB on it, or delete topics or records",
            RESERVED_BYTES >> 20
        ),
        (true, false) => tracing::info!(free_bytes, "the disk has space again"),
        _ => {}
    }
}

async fn check_shards<E: Env>(home: &Broker<E>, room: Room) -> Health {
    let check = move |broker: &Rc<Broker<E>>| ready(broker.replicas.check_health(room));
    let mut all = Health::default();
    for health in join_all(home.shards().map(|shard| home.mesh.call(shard, check))).await {
        all.is_full |= health.is_full;
        all.is_stalled |= health.is_stalled;
        all.damaged.extend(health.damaged);
        all.arrived.extend(health.arrived);
    }
    let roster = &home.cluster.roster;
    let trouble = match all.is_full {
        true => Some(Standing::Full),
        false => all.is_stalled.then_some(Standing::Unfit),
    };
    if roster.checked.replace((home.env.now(), trouble)).1 != trouble {
        roster.stir();
    }
    roster.damaged_replicas.set(all.damaged.len());
    // Other nodes judge and ask for that one, as this node's image and controller need it.
    let is_due = |&&(id, _): &&(PartitionId, _)| id == PartitionId::METADATA;
    (roster.damaged_metadata).set(all.damaged.iter().find(is_due).map(|(_, replica)| *replica));
    all
}

/// Whether the group has another leader, and a majority in sync without that replica.
fn can_spare<E: Env>(home: &Broker<E>, (id, replica): (PartitionId, ReplicaId)) -> bool {
    let spared = replica.node();
    let Some(leader) = (home.metadata.leader(id)).filter(|leader| leader.node != spared) else {
        return false;
    };
    let others = leader
        .in_sync
        .iter()
        .filter(|&&node| node != spared)
        .count();
    let voters = (home.image().partition(id)).map_or(usize::MAX, |p| match id {
        PartitionId::METADATA => p.replicas.len().min(MAX_VOTERS),
        _ => p.replicas.len(),
    });
    others > voters / 2
}

async fn rebuild<E: Env>(home: &Broker<E>, mut damaged: Vec<(PartitionId, ReplicaId)>) {
    damaged.retain(|&(id, _)| id != PartitionId::METADATA);
    let heard = home.cluster.roster.heard(home.env.now()).into_iter();
    let asked = heard.map(|(_, beat)| ReplicaId(beat.damaged_metadata_replica));
    damaged.extend(asked.map(|replica| (PartitionId::METADATA, replica)));
    let image = home.image();
    damaged
        .retain(|&each| controller::may_rebuild(&image, each).is_some() && can_spare(home, each));
    for (id, replica) in &damaged {
        tracing::warn!(partition = %id, node = %replica.node(), "rebuilding a damaged replica from its peers");
    }
    if !damaged.is_empty() {
        _ = submit_one(home, Rebuild(damaged)).await;
    }
}

/// Registers the live nodes that are new or wiped. They cannot, as they have no metadata yet.
async fn register_nodes<E: Env>(home: &Broker<E>) {
    let image = home.image();
    for (node, beat) in home.cluster.roster.heard(home.env.now()) {
        let (id, known): (NodeId, _) = (node.id, image.node(node.id));
        let is_due = known.is_none_or(|k| k.incarnation != node.incarnation && k.peer == node.peer);
        if is_due && beat.hears_you && !image.retired.contains(&node.incarnation) {
            let replaces = known.map(|known| known.incarnation);
            match submit_one(home, RegisterNode { node, replaces }).await {
                Ok(()) if replaces.is_some() => {
                    tracing::warn!(node = %id, "a node has lost its data, and is rebuilt from its peers");
                }
                Ok(()) => tracing::info!(node = %id, "a node has joined"),
                Err(refusal) => tracing::warn!(node = %id, "cannot register a node: {refusal}"),
            }
            home.cluster.roster.changed.notify();
        }
    }
}

async fn end_moves<E: Env>(home: &Broker<E>, mut arrived: Vec<(PartitionId, u32)>) {
    let image = home.image();
    arrived.retain(|&arrival| controller::has_arrived(&image, arrival).is_some());
    if !arrived.is_empty() {
        _ = submit_one(home, Arrive(arrived)).await;
    }
}

async fn compact_metadata<E: Env>(home: &Broker<E>) {
    let (id, last) = (PartitionId::METADATA, home.follower.last_snapshot());
    if last.later_bytes >= home.config.metadata_bytes_between_snapshots.max(last.bytes) {
        _ = submit_one(home, TakeSnapshot).await;
    } else if (home.replicas.committed(id)).is_ok_and(|committed| committed.start < last.offset) {
        _ = home.replicas.trim(id, Some(last.offset)).await;
    }
}
