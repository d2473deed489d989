//! Carries out a transaction coordinator's effects, and holds its answers until they may be given.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{Either, select};
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use millrace_proto::{LeaderEpoch, PartitionId};
use millrace_shard::env::{Env, timeout};
use millrace_shard::replicas::PartitionError;
use millrace_shard::sync::Notify;

use super::coordinator::{Coordinator, Granted, Settings};
use super::markers::deliver;
use super::rules::{Refusal, Request};
use crate::coordination::{self, Appends, Event, Hosted, LoadError, Now, Share, Tenures, Text};
use crate::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::{Broker, controller};

/// How long a request waits for its coordinator to load, and for the markers of the transaction
/// before. Both mostly take a millisecond, and a client that is turned away backs off for 20 or more.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// The coordinators of this shard's partitions of `__transaction_state`.
pub(crate) type Transactions = Tenures<Host>;

pub(crate) struct Host {
    pub(super) coordinator: RefCell<Coordinator>,
    appends: Appends,
    share: Share,
    /// A write has committed, a transaction is complete, or the tenure is over.
    progress: Notify,
    is_over: Cell<bool>,
}

/// Tells the waiters, however the task ends.
struct Serving<'a>(&'a Host);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.is_over.set(true);
        self.0.progress.notify();
    }
}

/// Call it as soon as the shard has the `new` image.
pub(crate) fn image_changed<E: Env>(broker: &Rc<Broker<E>>, new: &Image) {
    coordination::image_changed::<Host, E>(broker, new);
}

/// Call it when this shard's replica of any partition may have started or stopped leading.
pub(crate) fn leader_changed<E: Env>(broker: &Rc<Broker<E>>, id: PartitionId) {
    coordination::leader_changed::<Host, E>(broker, id);
}

impl Hosted for Host {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn tenures<E: Env>(broker: &Broker<E>) -> &Transactions {
        &broker.transactions
    }

    async fn load<E: Env>(
        broker: &Rc<Broker<E>>,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Self, LoadError> {
        let stored = coordination::load(broker, id).await?;
        let settings = Settings {
            max_timeout: broker.config.transaction_max_timeout,
            id_expiry: broker.config.transactional_id_expiry,
        };
        let coordinator = Coordinator::new(settings, epoch, stored, Now::of(&broker.env));
        Ok(Self {
            coordinator: RefCell::new(coordinator),
            appends: Appends::new(id, epoch),
            share: broker.clients.transaction_room.share(),
            progress: Notify::new(),
            is_over: Cell::new(false),
        })
    }

    async fn serve<E: Env>(self: Rc<Self>, broker: &Rc<Broker<E>>) -> PartitionError {
        let (_serving, env) = (Serving(&self), &broker.env);
        let mut deliveries = FuturesUnordered::new();
        loop {
            let deadline = {
                let (mut coordinator, now) = (self.coordinator.borrow_mut(), Now::of(env));
                coordinator.handle_deadline(now);
                self.share.set(coordinator.footprint());
                while let Some(batch) = coordinator.poll_write(now.wall) {
                    self.appends.propose(broker, batch);
                }
                while let Some(ending) = coordinator.poll_ending() {
                    deliveries.push(deliver(broker, ending));
                }
                coordinator.next_deadline()
            };
            let delivered = poll_fn(|cx| match deliveries.poll_next_unpin(cx) {
                Poll::Ready(Some(id)) => Poll::Ready(id),
                Poll::Ready(None) | Poll::Pending => Poll::Pending,
            });
            match select(delivered, pin!(self.appends.next(env, deadline))).await {
                Either::Left((id, _)) => {
                    (self.coordinator.borrow_mut()).handle_marked(Now::of(env), &id);
                    self.progress.notify();
                }
                Either::Right((Ok(Event::Committed), _)) => {
                    self.coordinator.borrow_mut().handle_committed();
                    self.progress.notify();
                }
                Either::Right((Ok(Event::Woken), _)) => {}
                Either::Right((Err(error), _)) => return error,
            }
            env.yield_if_needed().await;
        }
    }
}

impl Host {
    pub(super) async fn until(
        &self,
        is_met: impl Fn(&Coordinator) -> bool,
    ) -> Result<(), ResponseError> {
        while !is_met(&self.coordinator.borrow()) {
            if self.is_over.get() {
                return Err(ResponseError::NotCoordinator);
            }
            self.progress.notified().await;
        }
        Ok(())
    }
}

/// Runs a request on the shard of its coordinator's partition.
pub(super) async fn run<E: Env>(
    broker: &Broker<E>,
    partition: PartitionId,
    id: Text,
    request: Request,
) -> Result<Granted, ResponseError> {
    let (env, deadline) = (&broker.env, broker.env.now() + PATIENCE);
    timeout(env, deadline, broker.transactions.until_loaded(partition)).await;
    let mut unused_id = None;
    loop {
        let host = broker.transactions.host(partition)?;
        let (result, ticket) = {
            let mut coordinator = host.coordinator.borrow_mut();
            coordinator.free = broker.clients.transaction_room.free();
            let handled = coordinator.handle(Now::of(env), &id, &request, unused_id);
            host.share.set(coordinator.footprint());
            handled
        };
        host.appends.wake();
        let result = match result {
            Ok(granted) => Ok(granted),
            Err(Refusal::Error(error)) => Err(error),
            Err(Refusal::NeedsId) => {
                let new = controller::new_producer_id(broker).await;
                // Clients ask again after this one.
                unused_id = Some(new.map_err(|_| ResponseError::CoordinatorLoadInProgress)?);
                continue;
            }
            Err(Refusal::Ending) => {
                let ended = host.until(|c| !c.get(&id).0.is_some_and(|t| t.is_ending()));
                let ended = timeout(env, deadline, ended).await;
                ended.unwrap_or(Err(ResponseError::ConcurrentTransactions))?;
                continue;
            }
        };
        host.until(|c| c.has_committed(ticket)).await?;
        return result;
    }
}
