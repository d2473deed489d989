//! A running node that can open nothing more, as when its machine has run out of descriptors.

use std::time::{Duration, Instant};
use std::{fs, thread};

use millrace_client::Connection;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::smallest;
use crate::cluster::Cluster;
use crate::cluster::requests::numbered;
use crate::harness::records::*;
use crate::harness::{Broker, PATIENCE, eventually};

/// Gives the node no new descriptor until it is dropped.
struct Famine(Pid);

impl Famine {
    fn strike(node: &Broker) -> Self {
        let famine = Self(Pid::from_raw(node.process.id().cast_signed()).unwrap());
        famine.limit(Some(0)).unwrap();
        famine
    }

    fn limit(&self, current: Option<u64>) -> rustix::io::Result<Rlimit> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        prlimit(Some(self.0), Resource::Nofile, Rlimit { current, maximum })
    }
}

impl Drop for Famine {
    fn drop(&mut self) {
        // It fails only if the node has died, which the test finds out.
        _ = self.limit(getrlimit(Resource::Nofile).maximum);
    }
}

fn until_logged(node: &Broker, words: &str) {
    eventually(words, || node.process.log().contains(words).then_some(()));
}

fn cpu_time(node: &Broker) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", node.process.id())).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    let ticks: u64 = fields
        .skip(11)
        .take(2)
        .map(|n| n.parse::<u64>().unwrap())
        .sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

#[test]
fn accepts_segments_and_checkpoints_wait_without_spinning_and_lose_nothing() {
    // More than the journal holds, so the last cannot be acknowledged without a checkpoint.
    const COUNT: i64 = 200;
    let mut broker = smallest(&[]);
    let topic = broker.topic("a", 2, &[]);
    let (journalled, direct) = (batch(vec![1; 100_000]), batch(vec![2; 200_000]));
    let [mut first, mut second, mut bystander] = [(); 3].map(|()| broker.connect());
    topic.append(&mut first, 0, &journalled).unwrap();
    thread::scope(|scope| {
        let famine = Famine::strike(&broker);
        let waiting = [
            scope.spawn(|| {
                for offset in 1..COUNT {
                    assert_eq!(topic.append(&mut first, 0, &journalled), Ok(offset));
                }
            }),
            scope.spawn(|| assert_eq!(topic.append(&mut second, 1, &direct), Ok(0))),
            scope.spawn(|| drop(Connection::open(&broker.address, PATIENCE).unwrap())),
        ];
        until_logged(&broker, "waiting for a file descriptor");
        until_logged(&broker, "cannot accept a connection");
        eventually("the node to rest", || {
            let (before, began) = (cpu_time(&broker), Instant::now());
            thread::sleep(Duration::from_millis(500));
            (cpu_time(&broker) - before < began.elapsed() / 10).then_some(())
        });
        assert!(!topic.read(&mut bystander, 0).is_empty());
        assert!(waiting.iter().all(|client| !client.is_finished()));
        drop(famine);
    });
    assert!(!broker.process.log().contains(" ERROR "));

    broker.kill();
    broker.restart();
    let mut connection = broker.connect();
    assert_eq!(topic.read(&mut connection, 0).len(), COUNT as usize);
    assert_eq!(topic.read(&mut connection, 1).len(), 1);

    // A new process has opened few segments, and a read waits for its file too.
    broker.stop();
    broker.restart();
    let mut connection = broker.connect();
    let famine = Famine::strike(&broker);
    let reply = connection.call(&topic.fetch(&[(1, 0)])).unwrap();
    let partition = &reply.responses[0].partitions[0];
    assert_eq!((partition.error_code, batches(partition).len()), (0, 0));
    drop(famine);
    assert!(values(&topic.read(&mut connection, 1)) == values(&[direct]));
}

#[test]
fn links_to_a_node_that_came_back_are_made_once_there_are_descriptors() {
    let mut cluster = Cluster::start();
    let topic = cluster.topic_on("a", &[&[1, 2, 3]], &[]);
    let records = numbered(20, 100);
    cluster.write(&topic, 0, &records[..10]);
    let mut connection = cluster[1].connect();
    let famine = Famine::strike(&cluster[1]);
    cluster.kill(3);
    cluster.respawn(3);
    until_logged(&cluster[1], "cannot accept a peer");
    for (offset, record) in (10..).zip(&records[10..]) {
        assert_eq!(topic.append(&mut connection, 0, &batch(record)), Ok(offset));
    }
    drop(famine);
    cluster.until_ready();
    cluster.until_held((&topic, 0), 0, &records);
    cluster.settle();
}
