//! Following leaders: what a session does with the scout's answer.
//!
//! A lost connection or a retriable refusal holds back only the partitions that it touched, and
//! sends the scout out. Its answer moves the partitions that have new leaders, reopens connections,
//! and lets everything try again. A try that fails sends the scout out once more.

use mio::Token;

use crate::consumer::{Consumer, shares};
use crate::link::Link;
use crate::producer::Producer;
use crate::scout::Leaders;
use crate::session::FIRST_CONSUMER;
use crate::{Error, Result, Session};

impl Session {
    pub(crate) fn follow(&mut self, leaders: Leaders) -> Result<()> {
        for (partition, address) in leaders {
            if partition >= self.routes.len() {
                return Err(Error::Malformed("it lists a partition that does not exist"));
            }
            let leader = self.leader_number(address);
            self.reroute(partition, leader);
        }
        for leader in 0..self.leaders.len() {
            let led = (0..).zip(&self.routes).filter(|(_, to)| to.0 == leader);
            let led: Vec<u32> = led.map(|(partition, _)| partition).collect();
            if !led.is_empty() {
                self.resume_producers(leader)?;
            }
            self.resume_consumers(leader, &led)?;
        }
        Ok(())
    }

    /// A broker that has not led before gets its producers and consumers, not yet connected.
    fn leader_number(&mut self, address: String) -> usize {
        if let Some(number) = self.leaders.iter().position(|each| *each == address) {
            return number;
        }
        let workload = &self.shared.workload;
        let partitions: Vec<u32> = (0..workload.partitions as u32).collect();
        for (number, &identity) in (0..).zip(&self.identities) {
            let link = Link::down(&address);
            self.producers
                .push(Producer::new(link, number, identity, &partitions));
        }
        let consumer = |(group, share)| Consumer::new(Link::down(&address), group, share);
        self.consumers
            .extend(shares(workload, &[]).into_iter().map(consumer));
        self.leaders.push(address);
        self.leaders.len() - 1
    }

    fn reroute(&mut self, partition: usize, leader: usize) {
        let (old, queue) = std::mem::replace(&mut self.routes[partition], (leader, partition));
        let count = self.identities.len();
        for number in (0..count).filter(|_| old != leader) {
            let pair = [old * count + number, leader * count + number];
            let pair = self.producers.get_disjoint_mut(pair);
            let [from, to] = pair.expect("each leader has its own producers");
            from.hand_over(queue, to);
        }
    }

    fn resume_producers(&mut self, leader: usize) -> Result<()> {
        let count = self.identities.len();
        for number in leader * count..(leader + 1) * count {
            let producer = &mut self.producers[number];
            producer.release();
            self.stirred.push(number);
            if !producer.link.is_up() {
                let outcome =
                    producer
                        .link
                        .reopen(&self.security, self.poll.registry(), Token(number));
                self.survive(number, outcome)?;
            }
        }
        Ok(())
    }

    /// A consumer whose share has changed starts afresh, so that it need not wait for its fetch.
    fn resume_consumers(&mut self, leader: usize, led: &[u32]) -> Result<()> {
        let shares = shares(&self.shared.workload, led);
        for (number, (group, share)) in (leader * shares.len()..).zip(shares) {
            let (consumer, token) = (&mut self.consumers[number], FIRST_CONSUMER + number);
            if consumer.link.is_up() && consumer.partitions() == share {
                continue;
            }
            *consumer = Consumer::new(Link::down(&self.leaders[leader]), group, share);
            if !consumer.partitions().is_empty() {
                let mut outcome =
                    consumer
                        .link
                        .reopen(&self.security, self.poll.registry(), Token(token));
                if self.consuming {
                    outcome = outcome.and_then(|()| consumer.fetch(&self.shared));
                }
                self.survive(token, outcome)?;
            }
        }
        Ok(())
    }

    /// Takes the outcome of work on a connection. If it can be tried again, the connection is closed
    /// until the scout's answer.
    pub(crate) fn survive(&mut self, token: usize, outcome: Result<()>) -> Result<()> {
        let (error, scout) = match (outcome, &mut self.scout) {
            (Err(error), Some(scout)) if error.is_retriable() => (error, scout),
            (outcome, _) => return outcome,
        };
        scout.ask();
        let consumer = token.checked_sub(FIRST_CONSUMER);
        let link = match consumer {
            Some(number) => &self.consumers[number].link,
            None => &self.producers[token].link,
        };
        // A try to reconnect that fails is not another lost connection.
        if link.established {
            crate::error::count(&error, &mut self.shared.tally.errors);
        }
        match consumer {
            Some(number) => self.consumers[number].link.close(),
            None => self.producers[token].disconnect(),
        }
        Ok(())
    }
}
