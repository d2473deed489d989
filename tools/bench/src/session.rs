//! A workload's topic and connections, which outlive its turns.
//!
//! The topic is new, so every partition starts at offset 0 and holds only this session's records.
//! Leaders are found once, unless the workload follows them. After an error a session is good only
//! for dropping, which deletes the topic if the broker still answers.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError::TopicAlreadyExists;
use millrace_client::{Client, NewTopic, Producer as Identity, Security};
use millrace_proto::ProducerId;
use mio::event::Event;
use mio::{Events, Poll, Token};

use crate::clock::Alarm;
use crate::consumer::{Consumer, shares};
use crate::groups::Groups;
use crate::ledger::Ledger;
use crate::link::Link;
use crate::payload::Pool;
use crate::producer::{Producer, Run};
use crate::scout::Scout;
use crate::tally::Tally;
use crate::transactor::Transactor;
use crate::{Error, Result, Workload};

/// Producers' tokens are their places in the list, and consumers' count from here.
pub(crate) const FIRST_CONSUMER: usize = 1 << 30;
/// Then come the transactors' connections: the first of each, the second of each, and so on.
pub(crate) const FIRST_TRANSACTOR: usize = 1 << 31;
/// For the alarm and the scout, which only wake the poll.
const WAKE: Token = Token(usize::MAX);
const NO_IDENTITY: Identity = Identity {
    id: ProducerId(-1),
    epoch: -1,
};
const EVENTS_AT_ONCE: usize = 1_024;

/// The cluster to load.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub brokers: Vec<String>,
    pub security: Security,
    /// How long the broker may leave us without progress.
    pub timeout: Duration,
    /// Set it, from a signal for example, to end the turn with [`Error::Interrupted`].
    pub interrupt: Arc<AtomicBool>,
}

impl Endpoint {
    pub fn connect(&self) -> Result<Client> {
        Ok(Client::connect_with(
            &self.brokers,
            self.timeout,
            &self.security,
        )?)
    }

    pub(crate) fn check_interrupt(&self) -> Result<()> {
        match self.interrupt.load(Ordering::Relaxed) {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }
}

/// What all the connections of a session work on.
pub(crate) struct Shared {
    pub workload: Workload,
    pub topic: String,
    pub pool: Pool,
    /// One for each group, or one for consumers that have none.
    pub ledgers: Vec<Ledger>,
    pub tally: Tally,
}

impl Shared {
    pub fn new(workload: &Workload, topic: String) -> Self {
        Self {
            workload: workload.clone(),
            topic,
            pool: Pool::new(workload),
            ledgers: (0..workload.readers())
                .map(|_| Ledger::new(workload))
                .collect(),
            tally: Tally::new(workload.consume),
        }
    }

    /// Turns a partition's error code into a result.
    pub fn check(&self, code: i16, partition: u32) -> Result<()> {
        let subject = || format!("partition {partition} of topic {:?}", self.topic);
        Ok(millrace_client::Error::check(code, None, subject)?)
    }
}

pub struct Session {
    pub(crate) shared: Shared,
    pub(crate) timeout: Duration,
    pub(crate) security: Security,
    pub(crate) alarm: Alarm,
    /// The addresses of the brokers that have led, by their numbers.
    pub(crate) leaders: Vec<String>,
    pub(crate) identities: Vec<Identity>,
    /// `None` unless the workload follows leaders.
    pub(crate) scout: Option<Scout>,
    /// By leader, then by producer.
    pub(crate) producers: Vec<Producer>,
    /// In place of the producers, if the workload has transactions.
    pub(crate) transactors: Vec<Transactor>,
    /// The producers that may have become able to send. One may be listed twice.
    pub(crate) stirred: Vec<usize>,
    /// When each lingering producer is to send, in order, with its place in the list.
    pub(crate) lingering: VecDeque<(u64, usize)>,
    pub(crate) groups: Groups,
    pub(crate) random: fastrand::Rng,
    pub(crate) consumers: Vec<Consumer>,
    /// Whether a consumer fetches again when it has its reply.
    pub(crate) consuming: bool,
    /// For each partition, its leader's number and its queue's.
    pub(crate) routes: Vec<(usize, usize)>,
    pub(crate) poll: Poll,
    events: Option<Events>,
    pub(crate) interrupt: Arc<AtomicBool>,
    /// `None` once the topic is deleted.
    pub(crate) client: Option<Client>,
}

impl Session {
    /// Creates a topic with a name of its own, and connects to its leaders.
    pub fn open(endpoint: &Endpoint, workload: &Workload) -> Result<Self> {
        workload.validate()?;
        let poll = Poll::new()?;
        let alarm = Alarm::new(poll.registry(), WAKE)?;
        let mut client = endpoint.connect()?;
        let name = workload
            .name
            .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let topic = NewTopic {
            name: format!("millrace-bench-{name}-{:08x}", fastrand::u32(..)),
            partitions: Some(workload.partitions as i32),
            replicas: workload.replicas,
            settings: workload.topic_settings.clone().into_iter().collect(),
        };
        create_topic(&mut client, &topic)?;
        let mut session = Self {
            shared: Shared::new(workload, topic.name),
            timeout: endpoint.timeout,
            security: endpoint.security.clone(),
            alarm,
            leaders: Vec::new(),
            identities: Vec::new(),
            scout: None,
            producers: Vec::new(),
            transactors: Vec::new(),
            stirred: Vec::new(),
            lingering: VecDeque::new(),
            groups: Groups::default(),
            random: fastrand::Rng::with_seed(0),
            consumers: Vec::new(),
            consuming: false,
            routes: vec![(0, 0); workload.partitions],
            poll,
            events: None,
            interrupt: Arc::clone(&endpoint.interrupt),
            client: Some(client),
        };
        session.connect(&endpoint.brokers)?;
        if workload.transactions.is_some() {
            session.open_transactors()?;
        }
        let brokers = [&endpoint.brokers[..], &session.leaders].concat();
        session
            .groups
            .form(endpoint, &brokers, &mut session.shared)?;
        Ok(session)
    }

    fn connect(&mut self, seeds: &[String]) -> Result<()> {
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
        for _ in (0..workload.producers).filter(|_| workload.transactions.is_none()) {
            self.identities.push(match workload.idempotent {
                true => client.new_producer()?,
                false => NO_IDENTITY,
            });
        }
        // To follow leaders, every connection has a queue for every partition.
        let all: Vec<u32> = (0..workload.partitions as u32).collect();
        for (leader, (address, led)) in leaders.into_iter().enumerate() {
            let queued = if workload.follow { &all } else { &led };
            for (number, &identity) in (0..).zip(&self.identities) {
                let producer = Producer::open(&address, client, number, identity, queued)?;
                self.producers.push(producer);
            }
            for (place, &partition) in led.iter().enumerate() {
                let partition = partition as usize;
                self.routes[partition] = (leader, if workload.follow { partition } else { place });
            }
            for (group, share) in shares(workload, &led) {
                self.consumers.push(match share.is_empty() {
                    false => Consumer::open(&address, client, group, share)?,
                    true => Consumer::new(Link::down(&address), group, share),
                });
            }
            self.leaders.push(address);
        }
        let registry = self.poll.registry();
        let producers = (0..).zip(self.producers.iter_mut().map(|each| &mut each.link));
        let consumers = self.consumers.iter_mut().map(|each| &mut each.link);
        for (token, link) in producers.chain((FIRST_CONSUMER..).zip(consumers)) {
            link.register(registry, Token(token))?;
        }
        if workload.follow {
            let brokers = [&self.leaders[..], seeds].concat();
            let (security, topic) = (self.security.clone(), &self.shared.topic);
            self.scout = Some(Scout::start(brokers, security, topic, registry, WAKE)?);
        }
        Ok(())
    }

    pub fn topic(&self) -> &str {
        &self.shared.topic
    }

    /// The bytes of the whole batches that have been read from the topic, in all turns.
    pub fn batch_bytes(&self) -> u64 {
        self.shared.ledgers[0].batch_bytes
    }

    /// Disconnects, and deletes the groups and the topic.
    pub fn close(mut self) -> Result<()> {
        self.delete_topic()
    }

    fn delete_topic(&mut self) -> Result<()> {
        self.producers.clear();
        self.transactors.clear();
        self.consumers.clear();
        let groups = self.groups.delete();
        if let Some(mut client) = self.client.take() {
            client.delete_topic(&self.shared.topic)?;
        }
        groups
    }

    pub(crate) fn enqueue(&mut self, producer: usize, partition: usize, run: Run) {
        let (leader, queue) = self.routes[partition];
        let number = leader * self.identities.len() + producer;
        let (producer, workload) = (&mut self.producers[number], &self.shared.workload);
        let was_idle = !producer.has_records();
        let queued_runs = producer.enqueue(queue, run);
        // As in the Java client, a batch that is full or old enough takes the others with it.
        if workload.linger_us == 0 {
            self.stirred.extend(was_idle.then_some(number));
        } else if queued_runs >= workload.batch_records() {
            producer.lingers_until_ns = 0;
            self.stirred.push(number);
        } else if was_idle {
            producer.lingers_until_ns = run.due_ns + workload.linger_us * 1_000;
            self.lingering
                .push_back((producer.lingers_until_ns, number));
        }
        self.shared.tally.queued += run.count as u64;
    }

    /// Starts or stops the consumers. A fetch that is out when they stop is answered in its time.
    pub(crate) fn set_consuming(&mut self, consuming: bool) -> Result<()> {
        self.consuming = consuming;
        if consuming {
            for number in 0..self.consumers.len() {
                let outcome = self.consumers[number].fetch(&self.shared);
                self.survive(FIRST_CONSUMER + number, outcome)?;
            }
        }
        Ok(())
    }

    /// Waits for the sockets or the alarm, and takes in what came.
    pub(crate) fn wait(&mut self, longest: Option<Duration>) -> Result<()> {
        // The list steps aside, so that a failed connection can change the rest.
        let mut events = self
            .events
            .take()
            .unwrap_or_else(|| Events::with_capacity(EVENTS_AT_ONCE));
        match self.poll.poll(&mut events, longest) {
            Err(cause) if cause.kind() != ErrorKind::Interrupted => return Err(cause.into()),
            _ if self.interrupt.load(Ordering::Relaxed) => return Err(Error::Interrupted),
            _ => {}
        }
        let mut ready = events.iter().filter(|event| event.token() != WAKE);
        let outcome = ready.try_for_each(|event| {
            let outcome = self.attend(event);
            self.survive(event.token().0, outcome)
        });
        self.events = Some(events);
        outcome?;
        match self.scout.as_mut().and_then(Scout::answer) {
            Some(leaders) => self.follow(leaders),
            None => Ok(()),
        }
    }

    fn attend(&mut self, event: &Event) -> Result<()> {
        let (number, shared) = (event.token().0, &mut self.shared);
        if let Some(place) = number.checked_sub(FIRST_TRANSACTOR) {
            let (number, link) = (
                place % self.transactors.len(),
                place / self.transactors.len(),
            );
            self.stirred.push(number);
            return self.transactors[number].attend(link, event, shared);
        }
        let link = if let Some(number) = number.checked_sub(FIRST_CONSUMER) {
            let consumer = &mut self.consumers[number];
            consumer.receive(shared)?;
            if self.consuming {
                consumer.fetch(shared)?;
            }
            &mut consumer.link
        } else {
            let producer = &mut self.producers[number];
            if event.is_readable()
                && producer.receive(shared)?
                && let Some(scout) = &mut self.scout
            {
                scout.ask();
            }
            self.stirred.push(number);
            &mut producer.link
        };
        if event.is_read_closed() {
            return Err(link.closed());
        }
        link.flush(shared.pool.bytes())
    }
}

/// A broker can make a topic and then fail to serve it, so a failure deletes it too.
pub(crate) fn create_topic(client: &mut Client, topic: &NewTopic) -> Result<()> {
    let outcome = client.create_topic(topic);
    if outcome
        .as_ref()
        .is_err_and(|error| error.code() != Some(TopicAlreadyExists))
    {
        let _ = client.delete_topic(&topic.name);
    }
    Ok(outcome.map(drop)?)
}

impl Drop for Session {
    fn drop(&mut self) {
        // Only a failed run gets here with a topic, and its own error is the one to report.
        let _ = self.delete_topic();
    }
}
