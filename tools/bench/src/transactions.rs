//! A turn of transactions: they come due by the schedule, and the producers take them in turn.

use std::time::Duration;

use kafka_protocol::messages::EndTxnRequest;
use mio::Token;

use crate::clock::now_ns;
use crate::link::Link;
use crate::schedule::{Schedule, place};
use crate::session::FIRST_TRANSACTOR;
use crate::transactor::{COORDINATOR, Order, Protocol, Transactor};
use crate::turn::{GRACE_NS, MAX_BACKLOG_RECORDS};
use crate::{Result, Session, Transactions};

/// The Java client's `transaction.timeout.ms`.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

impl Session {
    pub(crate) fn open_transactors(&mut self) -> Result<()> {
        let client = self.client.as_mut().expect("the session is open");
        let protocol = Protocol::new(client.has_epoch_per_transaction()?);
        let count = self.shared.workload.producers;
        for number in 0..count {
            let id = format!("{}-{number}", self.shared.topic);
            let identity = client.transactional_producer(&id, TRANSACTION_TIMEOUT)?;
            let coordinator = client.coordinator(&id)?.address;
            let mut links = protocol.connect(&coordinator, &self.leaders, client)?;
            for (place, link) in links.iter_mut().enumerate() {
                link.register(self.poll.registry(), token(number, place, count))?;
            }
            let transactor = Transactor::new(number as u16, &id, identity, protocol, links);
            self.transactors.push(transactor);
        }
        Ok(())
    }

    pub(crate) fn transact(
        &mut self,
        shape: Transactions,
        mut schedule: Schedule,
        is_over: impl Fn() -> bool,
    ) -> Result<()> {
        self.shared.tally.transacted.epoch_per_transaction = self.transactors[0].protocol.bumps;
        let (mut idle_ns, mut overflowed) = (now_ns(), false);
        loop {
            let now_ns = now_ns();
            if self.shared.tally.backlog() == 0 {
                idle_ns = now_ns;
            }
            if is_over() {
                schedule.end();
            }
            if now_ns > schedule.last_due_ns().saturating_add(GRACE_NS) {
                self.give_up_transactions(&mut schedule, now_ns);
            }
            while self.shared.tally.backlog() < MAX_BACKLOG_RECORDS
                && let Some((first, run)) = schedule.take_together(now_ns, shape.records)
            {
                if !overflowed {
                    self.shared.tally.notice(run, now_ns);
                }
                let (count, number) = (self.transactors.len(), first as usize / shape.records);
                let (round, producer) = (number / count, number % count);
                // Producers abort in different rounds.
                let aborts = (shape.abort_every).is_some_and(|n| (round + producer) % n == n - 1);
                let order = Order { run, round, aborts };
                self.transactors[producer].orders.push_back(order);
                self.shared.tally.queued += run.count as u64;
                self.stirred.push(producer);
            }
            let full = self.shared.tally.backlog() >= MAX_BACKLOG_RECORDS;
            overflowed |= full;
            self.drive_transactors(shape, now_ns)?;
            let next_due_ns = schedule.next_due_ns();
            if next_due_ns.is_none() && self.shared.tally.backlog() == 0 {
                return Ok(());
            }
            self.expect_acks_since(idle_ns, now_ns)?;
            let retries = self.lingering.iter().map(|&(at_ns, _)| at_ns);
            self.wait_until(retries.chain(next_due_ns.filter(|_| !full)).min(), now_ns)?;
        }
    }

    /// Has each transactor that may have something to send do so. One that backs off lingers.
    fn drive_transactors(&mut self, shape: Transactions, now_ns: u64) -> Result<()> {
        self.lingering.retain(|&(at_ns, number)| {
            self.stirred.extend((at_ns <= now_ns).then_some(number));
            at_ns > now_ns
        });
        while let Some(number) = self.stirred.pop() {
            let transactor = &mut self.transactors[number];
            if let Some(at_ns) = transactor.backs_off_until(now_ns) {
                self.lingering.push_back((at_ns, number));
                continue;
            }
            if let Some(order) = transactor.next_order() {
                let (workload, keys) = (&self.shared.workload, self.shared.pool.keys.as_ref());
                let places = Vec::from_iter((0..order.run.count).map(|nth| {
                    // Each goes where this producer's next record would, outside a transaction.
                    let record = (order.round * shape.records + nth) * workload.producers + number;
                    let (_, partition) = place(workload, keys, record as u64, &mut self.random);
                    (partition as u32, self.routes[partition].0)
                }));
                transactor.begin(order, places, &self.shared);
            }
            if transactor.take_lost_coordinator() {
                self.find_coordinator(number)?;
            }
            self.transactors[number].send(&mut self.shared)?;
        }
        Ok(())
    }

    /// This blocks the generator, which shows as its lateness.
    fn find_coordinator(&mut self, number: usize) -> Result<()> {
        let client = self.client.as_mut().expect("the session is open");
        let token = token(number, COORDINATOR, self.transactors.len());
        let transactor = &mut self.transactors[number];
        let address = client.coordinator(&transactor.id)?.address;
        let mut link = Link::open::<EndTxnRequest>(&address, transactor.protocol.end, client)?;
        link.register(self.poll.registry(), token)?;
        transactor.links[COORDINATOR] = link;
        Ok(())
    }

    fn give_up_transactions(&mut self, schedule: &mut Schedule, now_ns: u64) {
        let tally = &mut self.shared.tally;
        for order in (self.transactors.iter_mut()).flat_map(|each| each.orders.drain(..)) {
            tally.queued -= order.run.count as u64;
            tally.give_up(order.run, now_ns);
        }
        schedule
            .abandon()
            .for_each(|run| tally.give_up(run, now_ns));
    }
}

fn token(transactor: usize, link: usize, transactor_count: usize) -> Token {
    Token(FIRST_TRANSACTOR + link * transactor_count + transactor)
}
