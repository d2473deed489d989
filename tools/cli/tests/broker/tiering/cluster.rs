//! Tiered partitions with several replicas.

use super::*;

#[test]
fn a_wiped_replica_copies_only_the_local_tail_and_then_leads_with_the_whole_log() {
    let (store, values) = (Store::new(), large(42));
    let mut cluster = store.cluster();
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &BY_SIZE);
    cluster.write(&topic, 0, &values[..30]);
    topic.until_mark(&cluster[1], LOCAL_START, 24);
    cluster.kill(1);
    cluster.wipe(1);
    cluster.write(&topic, 0, &values[30..34]);
    cluster.restart(&[1]);
    cluster.settle();
    cluster.until_balanced("t");
    assert!(cluster[1].stored_bytes("partitions") < 4 << 20);
    assert_eq!(topic.mark(&cluster[1], 0), (0, 1, 1));

    // Its segments end elsewhere than the first leader's did.
    cluster.write(&topic, 0, &values[34..]);
    eventually("it to upload", || {
        (topic.mark(&cluster[1], LOCAL_START).0 > 30).then_some(())
    });
    for node in cluster.running() {
        eventually("every record", || {
            (topic.values_from(node, 0).ok()? == values).then_some(())
        });
        eventually("the files to go", || {
            (node.stored_bytes("partitions") < 4 << 20).then_some(())
        });
        until_healthy(node);
    }
}
