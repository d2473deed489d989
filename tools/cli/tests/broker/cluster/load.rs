//! An idempotent librdkafka producer that writes 0, 1, 2 and so on to each partition of a topic.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::Cluster;
use crate::harness::records::Topic;
use crate::harness::{PATIENCE, eventually};

/// The most that a partition has unacknowledged.
const WINDOW: usize = 20;
const PACE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Progress {
    /// For each partition.
    acknowledged: Vec<AtomicUsize>,
    faults: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

impl Progress {
    fn least(&self) -> usize {
        let counts = self.acknowledged.iter().map(|count| count.load(SeqCst));
        counts.min().unwrap()
    }
}

struct Reports(Arc<Progress>);

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(sent) => _ = self.0.acknowledged[sent.partition() as usize].fetch_add(1, SeqCst),
            Err((error, _)) => self.0.faults.lock().unwrap().push(error.to_string()),
        }
    }
}

pub struct Load {
    topic: Topic,
    progress: Arc<Progress>,
    /// Gives the count that each partition was sent.
    thread: Option<JoinHandle<usize>>,
}

impl Load {
    /// Returns when every partition is taking writes. The topic must be empty.
    pub fn start(cluster: &Cluster, topic: &Topic) -> Self {
        let partitions = cluster.placement(&topic.name).len();
        let progress = Arc::new(Progress {
            acknowledged: (0..partitions).map(|_| 0.into()).collect(),
            ..Progress::default()
        });
        let config = cluster.rdkafka_config(&[("enable.idempotence", "true")]);
        let producer = config.create_with_context(Reports(progress.clone()));
        let (producer, name) = (producer.unwrap(), topic.name.clone());
        let load = Self {
            topic: topic.clone(),
            progress,
            thread: Some(thread::spawn(move || produce(&producer, &name))),
        };
        load.advance();
        load
    }

    /// Waits until every partition has acknowledged a record that is sent after this call.
    #[track_caller]
    pub fn advance(&self) {
        let goal = self.progress.least() + WINDOW + 1;
        eventually("writes to be acknowledged", || {
            assert_eq!(*self.progress.faults.lock().unwrap(), [""; 0]);
            (self.progress.least() >= goal).then_some(())
        });
    }

    /// Checks that every record was acknowledged, and that each running replica has it once and
    /// in order. Gives the values of one partition.
    #[track_caller]
    pub fn finish(mut self, cluster: &Cluster) -> Vec<Bytes> {
        self.advance();
        self.progress.is_over.store(true, SeqCst);
        let count = self.thread.take().unwrap().join().unwrap();
        assert_eq!(self.progress.least(), count);
        let values = Vec::from_iter((0..count).map(|number| number.to_string().into()));
        for index in 0..self.progress.acknowledged.len() {
            cluster.until_held((&self.topic, index as i32), 0, &values);
        }
        values
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.is_over.store(true, SeqCst);
    }
}

fn produce(producer: &BaseProducer<Reports>, topic: &str) -> usize {
    let (progress, mut count) = (&producer.context().0, 0);
    while !progress.is_over.load(SeqCst) {
        while count < progress.least() + WINDOW {
            let value = count.to_string();
            for index in 0..progress.acknowledged.len() {
                let record = BaseRecord::<(), _>::to(topic).partition(index as i32);
                producer.send(record.payload(&value)).unwrap();
            }
            count += 1;
        }
        producer.poll(PACE);
    }
    producer.flush(PATIENCE).unwrap();
    count
}
