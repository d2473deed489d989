//! The backup and restore of docs/operations.md: every node's directory, from one full stop.

use std::path::Path;
use std::process::Command;

use super::Cluster;
use super::requests::numbered;

fn tar(verb: &str, archive: &Path, data_dir: &Path) {
    let mut tar = Command::new("tar");
    tar.arg("-C").arg(data_dir).arg(verb).arg(archive).arg(".");
    assert!(tar.status().unwrap().success());
}

#[test]
fn a_whole_cluster_goes_back_to_the_copy_from_a_full_stop() {
    let backups = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let archive = |id: i32| backups.path().join(format!("{id}.tar"));
    let mut cluster = Cluster::start();
    let topic = cluster.topic("t", 3);
    let values = [numbered(5, 200_000), numbered(5, 100)].concat();
    (0..3).for_each(|index| cluster.write(&topic, index, &values));

    (1..=3).for_each(|id| cluster.stop(id));
    (1..=3).for_each(|id| tar("-cf", &archive(id), &cluster[id].data_dir()));
    cluster.restart(&[1, 2, 3]);
    (0..3).for_each(|index| cluster.write(&topic, index, &["forgotten".into()]));
    cluster.topic("forgotten", 1);

    for id in 1..=3 {
        cluster.kill(id);
        cluster.wipe(id);
        std::fs::create_dir(cluster[id].data_dir()).unwrap();
        tar("-xf", &archive(id), &cluster[id].data_dir());
    }
    cluster.restart(&[1, 2, 3]);
    cluster.settle();
    assert_eq!(cluster.status()["partitions"], 3);
    for index in 0..3 {
        cluster.write(&topic, index, &["new".into()]);
        cluster.until_held((&topic, index), 0, &[&values[..], &["new".into()]].concat());
    }
}
