//! A disaster at some moment of the faults: all that is left is the remote store as it was then.
//!
//! Once the run is over, a new cluster restores the topics from that copy. It must have all that had
//! left the disks by then, and the history checker judges what is read there with the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use millrace_broker::tiering::{self, Restore, RestoreError};
use millrace_history::{Event, FinalLog, Partition, Read};
use millrace_shard::env::fake::Sim;
use millrace_shard::env::{Env, Lane};

use crate::bait::Bait;
use crate::cluster::{Cluster, Node};
use crate::scene::{Phase, Scene};
use crate::store::Store;
use crate::{PROGRESS_BOUND, clients};

pub struct Remains {
    store: Store,
    /// Each partition that had records in the store alone, with the end of those.
    owed: BTreeMap<Partition, i64>,
}

impl Remains {
    /// None if nothing has left a disk. A store that has lied may rightly fail a restore.
    pub fn take(sim: &Sim, scene: &Scene, cluster: &Cluster) -> Option<Self> {
        let mut owed = BTreeMap::new();
        let mut partitions = scene.partitions();
        partitions.retain(|each| !scene.switchable_topics.borrow().contains(&each.topic));
        for broker in cluster.nodes.iter().flat_map(Node::brokers) {
            let (image, replicas) = (broker.image(), &broker.replicas);
            let evicted_end = |partition: &Partition| {
                let topic = image.topic(&partition.topic)?;
                let (id, _) = topic.partitions_by_id().nth(partition.index as usize)?;
                let (local_start, _) = replicas.tier_marks(id).ok()?;
                (local_start > replicas.committed(id).ok()?.start).then_some(local_start.0)
            };
            for partition in &partitions {
                if let Some(end) = evicted_end(partition) {
                    let known = owed.entry(partition.clone()).or_default();
                    *known = end.max(*known);
                }
            }
        }
        (!owed.is_empty() && !scene.store.has_lied.get()).then(|| Self {
            store: scene.store.copy(sim.now(), &topics_of(&owed)),
            owed,
        })
    }

    /// Adds what the new cluster serves to the history of the `old` one, which ended with `old_sim`.
    pub fn restore(self, old_sim: &Sim, old: &Scene, mut rng: Rng) -> Result<(), String> {
        let sim = Sim::new(rng.u64(..));
        let mut scene = Scene::new([1, 3][rng.usize(..2)], Bait::default());
        (scene.has_tiers, scene.store) = (true, self.store);
        let scene = Rc::new(scene);
        let mut cluster = Cluster::start(&sim, &scene, rng.fork(), None);
        cluster.wait_for_each(PROGRESS_BOUND, Node::is_serving, "does not serve")?;
        for topic in topics_of(&self.owed) {
            restore_topic(&mut cluster, &scene, topic, &mut rng)?;
        }
        // Its leaders are learning of their segments just now.
        if rng.bool() {
            cluster.run_until(Duration::from_millis(rng.u64(..50)), || false)?;
            let index = rng.usize(..cluster.nodes.len());
            cluster.cut_power(index);
            cluster.restart(index);
        }
        clients::start_audit(&sim, &scene, rng.fork());
        scene.enter(Phase::Audit);
        if !cluster.run_until(PROGRESS_BOUND, || scene.is_phase_over())? {
            return Err("the restored topics cannot be read".into());
        }
        crate::rest::wait(&mut cluster, &scene.store)?;
        cluster.kill_all();

        let history = scene.take_findings().0.into_iter().map(|each| each.event);
        let mut epochs = BTreeMap::new();
        for event in history {
            match event {
                Event::Leader {
                    partition, epoch, ..
                } => _ = epochs.entry(partition).or_insert(epoch),
                Event::Final(log) => {
                    let start = old.final_starts.borrow()[&log.partition];
                    let end = self.owed.get(&log.partition).copied().unwrap_or_default();
                    check(&log, start..end, epochs[&log.partition])?;
                    old.count("records restored", log.records.len() as u64);
                    let read = Read {
                        partition: log.partition,
                        from: log.log_start,
                        records: log.records,
                        next: Some(log.high_watermark),
                        committed_only: true,
                    };
                    old.record("heir", old_sim.now()..old_sim.now(), Event::Read(read));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn topics_of(owed: &BTreeMap<Partition, i64>) -> BTreeSet<&str> {
    owed.keys().map(|each| each.topic.as_str()).collect()
}

fn check(log: &FinalLog, owed: Range<i64>, epoch: i32) -> Result<(), String> {
    let (partition, found) = (&log.partition, log.log_start..log.high_watermark);
    if found.start > owed.start || found.end < owed.end {
        return Err(format!(
            "{partition} has offsets {found:?}, and {owed:?} had left the disks"
        ));
    }
    match log.records.last().and_then(|last| last.epoch) {
        Some(stored) if stored >= epoch => Err(format!(
            "{partition} is led in epoch {epoch}, and has records of epoch {stored}"
        )),
        _ => Ok(()),
    }
}

/// Asks a node until it has worked, as its operator would.
fn restore_topic(
    cluster: &mut Cluster,
    scene: &Rc<Scene>,
    topic: &str,
    rng: &mut Rng,
) -> Result<(), String> {
    let mut brokers = cluster.nodes[rng.usize(..cluster.nodes.len())].brokers();
    brokers.sort_by_key(|broker| broker.mesh.id().0);
    let (home, name, shared) = (brokers.swap_remove(0), topic.to_owned(), scene.clone());
    home.env.clone().spawn(Lane::Client, async move {
        let forever = ["retention.ms", "retention.bytes"].map(|name| (name.into(), "-1".into()));
        while home.image().topic(&name).is_none() {
            let asked = Restore {
                name: name.clone(),
                id: None,
                replication_factor: Some(shared.node_count as i16),
                configs: forever.clone().into(),
                dry_run: false,
            };
            match tiering::restore(&home, asked).await {
                Ok(_) | Err(RestoreError::Refused(_)) => {}
                Err(error) => return shared.complain(format!("{name} is not restored: {error}")),
            }
            let pause = Duration::from_millis(1 + home.env.random() % 20);
            home.env.sleep_until(home.env.now() + pause).await;
        }
        let count = home.image().topic(&name).map(|it| it.partitions.len());
        let created = Event::Created {
            topic: name,
            partitions: count.expect("it was just seen") as i32,
        };
        shared.record("operator", home.env.now()..home.env.now(), created);
    });
    let count = scene.partition_count();
    match cluster.run_until(PROGRESS_BOUND, || scene.partition_count() > count)? {
        true => Ok(()),
        false => Err(format!("the restore of {topic} is refused for ever")),
    }
}
