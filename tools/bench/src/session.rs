//! A workload's topic and connections, which outlive its turns.
//!
//! The topic is new, so every partition starts at offset 0 and holds only this session's records.
//! Leaders are found once. After an error a session is good only for dropping, which deletes the
//! topic if the broker still answers.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use millrace_client::{Client, NewTopic};
use mio::{Events, Poll, Token};

use crate::clock::Alarm;
use crate::consumer::Consumer;
use crate::ledger::Ledger;
use crate::payload::Pool;
use crate::producer::{Producer, Run};
use crate::tally::Tally;
use crate::{Error, Result, Workload};

/// Producers' tokens are their places in the list, and consumers' follow them.
const ALARM: Token = Token(usize::MAX);
const EVENTS_AT_ONCE: usize = 1_024;

/// The cluster to load.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub brokers: Vec<String>,
    /// How long the broker may leave us without progress.
    pub timeout: Duration,
    /// Set it, from a signal for example, to end the turn with [`Error::Interrupted`].
    pub interrupt: Arc<AtomicBool>,
}

/// What all the connections of a session work on.
pub(crate) struct Shared {
    pub workload: Workload,
    pub topic: String,
    pub pool: Pool,
    pub ledger: Ledger,
    pub tally: Tally,
}

impl Shared {
    /// Turns a partition's error code into a result.
    pub fn check(&self, code: i16, partition: u32) -> Result<()> {
        let subject = || format!("partition {partition} of topic {:?}", self.topic);
        Ok(millrace_client::Error::check(code, None, subject)?)
    }
}

pub struct Session {
    pub(crate) shared: Shared,
    pub(crate) timeout: Duration,
    pub(crate) alarm: Alarm,
    /// By producer, then by leader.
    pub(crate) producers: Vec<Producer>,
    /// The producers that may have become able to send. One may be listed twice.
    pub(crate) stirred: Vec<usize>,
    pub(crate) random: fastrand::Rng,
    consumers: Vec<Consumer>,
    /// Whether a consumer fetches again when it has its reply.
    consuming: bool,
    /// For each partition, its leader's number and its queue's.
    routes: Vec<(usize, usize)>,
    poll: Poll,
    events: Events,
    interrupt: Arc<AtomicBool>,
    /// `None` once the topic is deleted.
    client: Option<Client>,
}

impl Session {
    /// Creates a topic with a name of its own, and connects to its leaders.
    pub fn open(endpoint: &Endpoint, workload: &Workload) -> Result<Self> {
        workload.validate()?;
        let poll = Poll::new()?;
        let alarm = Alarm::new(poll.registry(), ALARM)?;
        let mut client = Client::connect(&endpoint.brokers, endpoint.timeout)?;
        let topic = client.create_topic(&NewTopic {
            name: format!("millrace-bench-{}-{:08x}", workload.name, fastrand::u32(..)),
            partitions: Some(workload.partitions as i32),
            replicas: workload.replicas,
            settings: Vec::new(),
        })?;
        let mut session = Self {
            shared: Shared {
                workload: workload.clone(),
                topic: topic.name,
                pool: Pool::new(workload.record_bytes),
                ledger: Ledger::new(workload),
                tally: Tally::new(workload.consume),
            },
            timeout: endpoint.timeout,
            alarm,
            producers: Vec::new(),
            stirred: Vec::new(),
            random: fastrand::Rng::with_seed(0),
            consumers: Vec::new(),
            consuming: false,
            routes: vec![(0, 0); workload.partitions],
            poll,
            events: Events::with_capacity(EVENTS_AT_ONCE),
            interrupt: Arc::clone(&endpoint.interrupt),
            client: Some(client),
        };
        session.connect()?;
        Ok(session)
    }

    fn connect(&mut self) -> Result<()> {
        let client = self.client.as_mut().expect("the session is open");
        let workload = &self.shared.workload;
        let leaders = client.leaders(&self.shared.topic)?.into_iter();
        let leaders: Vec<(String, Vec<u32>)> = leaders
            .map(|(address, led)| (address, led.into_iter().map(i32::unsigned_abs).collect()))
            .collect();
        if leaders.iter().map(|(_, led)| led.len()).sum::<usize>() != workload.partitions {
            return Err(Error::Malformed(
                "the new topic has another number of partitions",
            ));
        }
        for number in 0..workload.producers as u16 {
            let identity = client.new_producer()?;
            for (address, led) in &leaders {
                let producer = Producer::open(address, self.timeout, number, identity, led)?;
                self.producers.push(producer);
            }
        }
        for (leader, (address, led)) in leaders.iter().enumerate() {
            for (queue, &partition) in led.iter().enumerate() {
                self.routes[partition as usize] = (leader, queue);
            }
            for share in led.chunks(led.len().div_ceil(workload.consumers)) {
                self.consumers
                    .push(Consumer::open(address, self.timeout, share.to_vec())?);
            }
        }
        let producers = self.producers.iter_mut().map(|each| &mut each.link);
        let consumers = self.consumers.iter_mut().map(|each| &mut each.link);
        for (token, link) in producers.chain(consumers).enumerate() {
            link.register(self.poll.registry(), Token(token))?;
        }
        Ok(())
    }

    /// Disconnects, and deletes the topic.
    pub fn close(mut self) -> Result<()> {
        self.delete_topic()
    }

    fn delete_topic(&mut self) -> Result<()> {
        self.producers.clear();
        self.consumers.clear();
        match self.client.take() {
            Some(mut client) => Ok(client.delete_topic(&self.shared.topic)?),
            None => Ok(()),
        }
    }

    pub(crate) fn enqueue(&mut self, producer: usize, partition: usize, run: Run) {
        let (leader, queue) = self.routes[partition];
        let leader_count = self.producers.len() / self.shared.workload.producers;
        let number = producer * leader_count + leader;
        if !self.producers[number].has_records() {
            self.stirred.push(number);
        }
        self.producers[number].enqueue(queue, run);
        self.shared.tally.queued += run.count as u64;
    }

    /// Starts or stops the consumers. A fetch that is out when they stop is answered in its time.
    pub(crate) fn set_consuming(&mut self, consuming: bool) -> Result<()> {
        self.consuming = consuming;
        if consuming {
            for consumer in &mut self.consumers {
                consumer.fetch(&self.shared)?;
            }
        }
        Ok(())
    }

    /// Waits for the sockets or the alarm, and takes in what came.
    pub(crate) fn wait(&mut self, longest: Option<Duration>) -> Result<()> {
        match self.poll.poll(&mut self.events, longest) {
            Err(cause) if cause.kind() != ErrorKind::Interrupted => return Err(cause.into()),
            _ if self.interrupt.load(Ordering::Relaxed) => return Err(Error::Interrupted),
            _ => {}
        }
        let shared = &mut self.shared;
        for event in self.events.iter().filter(|event| event.token() != ALARM) {
            let number = event.token().0;
            let link = if let Some(number) = number.checked_sub(self.producers.len()) {
                let consumer = &mut self.consumers[number];
                consumer.receive(shared)?;
                if self.consuming {
                    consumer.fetch(shared)?;
                }
                &mut consumer.link
            } else {
                let producer = &mut self.producers[number];
                if event.is_readable() {
                    producer.receive(shared)?;
                }
                self.stirred.push(number);
                &mut producer.link
            };
            if event.is_read_closed() {
                return Err(link.closed());
            }
            link.flush(shared.pool.bytes())?;
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Only a failed run gets here with a topic, and its own error is the one to report.
        let _ = self.delete_topic();
    }
}
