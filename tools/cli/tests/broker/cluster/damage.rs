//! A node that has lost data gets it back from its peers.

use std::fs;
use std::path::Path;

use bytes::Bytes;

use super::requests::{held, numbered};
use super::{Cluster, Load};
use crate::harness::eventually;
use crate::harness::records::Topic;

/// Three nodes, of which each leads a partition that has these values.
fn filled() -> (Cluster, Topic, Vec<Bytes>) {
    let cluster = Cluster::start();
    let topic = cluster.topic_on("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    // Each is large enough to go straight to a segment.
    let values = numbered(10, 200_000);
    for index in 0..3 {
        cluster.write(&topic, index, &values);
        cluster.until_held((&topic, index), 0, &values);
    }
    (cluster, topic, values)
}

/// The node must hold everything, and count towards a majority.
fn assert_whole(cluster: &mut Cluster, id: i32, topic: &Topic, values: &[Bytes]) {
    (0..3).for_each(|index| cluster.until_held((topic, index), 0, values));
    cluster.settle();
    cluster.kill(id % 3 + 1);
    cluster.topic("after", 1);
    for index in 0..3 {
        cluster.write(topic, index, &["more".into()]);
        cluster.until_held((topic, index), 0, &[values, &["more".into()]].concat());
    }
}

fn flip_bit(path: &Path, place: impl FnOnce(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let place = place(&bytes);
    bytes[place] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn each_node_in_turn_is_wiped_and_rebuilt_under_load() {
    let mut cluster = Cluster::start();
    let cluster_id = cluster.status()["cluster_id"].clone();
    let load = Load::start(&cluster, &cluster.topic("t", 3));
    for id in 1..=3 {
        cluster.kill(id);
        cluster.wipe(id);
        cluster.restart(&[id]);
        cluster.settle();
        load.advance();
    }
    load.finish(&cluster);
    assert_eq!(cluster.status()["cluster_id"], cluster_id);
}

#[test]
fn a_wiped_first_seed_waits_for_its_cluster_and_founds_no_other() {
    let (mut cluster, topic, values) = filled();
    let cluster_id = cluster.status()["cluster_id"].clone();
    (1..=3).for_each(|id| cluster.kill(id));
    cluster.wipe(1);
    cluster.respawn(1);
    cluster.until_logged(1, "waiting for other nodes");
    assert_eq!(cluster[1].http_status("GET /ready"), 503);
    assert!(!cluster[1].data_dir().join("manifest").exists());
    cluster.restart(&[2, 3]);
    assert_eq!(cluster.status()["cluster_id"], cluster_id);
    assert_whole(&mut cluster, 1, &topic, &values);
}

#[test]
fn a_flipped_bit_in_a_segment_is_never_served_and_is_repaired() {
    let (mut cluster, topic, values) = filled();
    cluster.stop(2);
    // It leads the second of these, and follows in the first.
    for index in 0..2 {
        let dir = format!("partitions/{}-{index}", topic.id.0.simple());
        let files = fs::read_dir(cluster[2].data_dir().join(dir)).unwrap();
        let mut files = files.map(|file| file.unwrap().path());
        let segment = files.find(|path| path.extension().unwrap() == "segment");
        flip_bit(&segment.unwrap(), |bytes| {
            bytes.windows(7).position(|at| at == b"value 5").unwrap()
        });
    }
    cluster.restart(&[2]);
    cluster.until_balanced("t");
    for index in 0..2 {
        eventually("the repair", || {
            let held = held(&cluster[2], (&topic, index), 0).ok()?;
            assert!(values.starts_with(&held));
            (held == values).then_some(())
        });
    }
    cluster.until_logged(2, "rebuilding a damaged replica");
    assert!(!cluster[2].data_dir().join("rebuilt-1").exists());
    assert_whole(&mut cluster, 2, &topic, &values);
}

#[test]
fn after_a_flipped_bit_in_a_checkpoint_the_node_starts_again_beside_its_old_data() {
    let (mut cluster, topic, values) = filled();
    cluster.stop(2);
    let dir = cluster[2].data_dir();
    let checkpoint = dir.join("layout-1/shard-1/checkpoint");
    flip_bit(&checkpoint, |_| 40);
    let damaged = fs::read(&checkpoint).unwrap();
    cluster.restart(&[2]);
    cluster.until_logged(2, "shard-1/checkpoint");
    assert!(dir.join("rebuilt-1/manifest").exists());
    cluster.settle();
    assert!(fs::read(&checkpoint).unwrap() == damaged);

    // What the log says may be deleted.
    cluster.stop(2);
    for old in ["layout-1", "partitions"] {
        fs::remove_dir_all(dir.join(old)).unwrap();
    }
    fs::remove_file(dir.join("manifest")).unwrap();
    cluster.restart(&[2]);
    assert!(!dir.join("rebuilt-2").exists());
    assert_whole(&mut cluster, 2, &topic, &values);
}
