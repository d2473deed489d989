//! Runs the coordinators of one shard: loads each when its partition's replica starts to lead, and
//! drops it when that epoch ends.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use millrace_proto::{LeaderEpoch, PartitionId};
use millrace_shard::env::{Env, Lane, Owned};
use millrace_shard::replicas::PartitionError;
use millrace_shard::sync::Notify;

use super::LoadError;
use crate::Broker;
use crate::controller::{self, Refresh};
use crate::metadata::{Image, Topic};

/// The controller refuses at once while its queue is full.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// A kind of coordinator, with the I/O around it.
pub(crate) trait Hosted: Sized + 'static {
    const TOPIC: &'static str;

    fn tenures<E: Env>(broker: &Broker<E>) -> &Tenures<Self>;

    async fn load<E: Env>(
        broker: &Rc<Broker<E>>,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Self, LoadError>;

    /// Ends only if a write fails.
    async fn serve<E: Env>(self: Rc<Self>, broker: &Rc<Broker<E>>) -> PartitionError;
}

pub(crate) struct Tenures<H> {
    slots: RefCell<BTreeMap<PartitionId, Tenure<H>>>,
    loaded: Notify,
}

/// A coordinator for one leader epoch. Dropping it ends its task, and tells its waiters so.
struct Tenure<H> {
    epoch: LeaderEpoch,
    slot: Slot<H>,
    _task: Owned,
}

enum Slot<H> {
    Loading,
    Serving(Rc<H>),
    /// Its log cannot be read or written.
    Failed,
}

/// Call it as soon as the shard has the `new` image.
pub(crate) fn image_changed<H: Hosted, E: Env>(broker: &Rc<Broker<E>>, new: &Image) {
    let partitions = new.topic(H::TOPIC).into_iter();
    for (id, _) in partitions.flat_map(Topic::partitions_by_id) {
        leader_changed::<H, E>(broker, id);
    }
}

/// Call it when this shard's replica of any partition may have started or stopped leading.
pub(crate) fn leader_changed<H: Hosted, E: Env>(broker: &Rc<Broker<E>>, id: PartitionId) {
    let image = broker.image();
    if image.topic(H::TOPIC).is_none_or(|t| t.id != id.topic) {
        return;
    }
    let epoch = broker.replicas.position(id, None).ok().map(|p| p.epoch);
    let tenures = H::tenures(broker);
    let mut slots = tenures.slots.borrow_mut();
    if slots.get(&id).map(|tenure| tenure.epoch) == epoch {
        return;
    }
    slots.remove(&id);
    if let Some(epoch) = epoch {
        let task = take_over::<H, E>(broker.clone(), id, epoch);
        let tenure = Tenure {
            epoch,
            slot: Slot::Loading,
            _task: Owned::spawn(&broker.env, Lane::Client, task),
        };
        slots.insert(id, tenure);
    }
    tenures.loaded.notify();
}

async fn take_over<H: Hosted, E: Env>(broker: Rc<Broker<E>>, id: PartitionId, epoch: LeaderEpoch) {
    // The last coordinator may have known topics that this node does not yet, and they would pass
    // for deleted ones.
    while controller::submit_one(&broker, Refresh).await.is_err() {
        let env = &broker.env;
        env.sleep_until(env.now() + REFRESH_PAUSE).await;
    }
    let (tenures, topic, partition) = (H::tenures(&broker), H::TOPIC, id.index);
    match H::load(&broker, id, epoch).await {
        Ok(host) => {
            let host = Rc::new(host);
            tenures.set(id, Slot::Serving(host.clone()));
            let error = host.serve(&broker).await;
            tracing::debug!(topic, partition, ?error, "a coordinator has stopped");
        }
        Err(error) if broker.replicas.position(id, Some(epoch)).is_ok() => {
            tracing::error!(topic, partition, %error, "the partition has no coordinator");
        }
        Err(_) => {}
    }
    tenures.set(id, Slot::Failed);
}

impl<H> Default for Tenures<H> {
    fn default() -> Self {
        Self {
            slots: RefCell::default(),
            loaded: Notify::new(),
        }
    }
}

impl<H> Tenures<H> {
    fn set(&self, id: PartitionId, slot: Slot<H>) {
        if let Some(tenure) = self.slots.borrow_mut().get_mut(&id) {
            tenure.slot = slot;
        }
        self.loaded.notify();
    }

    pub fn host(&self, id: PartitionId) -> Result<Rc<H>, ResponseError> {
        let slots = self.slots.borrow();
        let tenure = slots.get(&id).ok_or(ResponseError::NotCoordinator)?;
        tenure.slot.host()
    }

    pub fn hosts(&self) -> Vec<Result<Rc<H>, ResponseError>> {
        let slots = self.slots.borrow();
        slots.values().map(|tenure| tenure.slot.host()).collect()
    }

    /// Waits until the partition's load has ended, one way or the other.
    pub async fn until_loaded(&self, id: PartitionId) {
        while (self.slots.borrow().get(&id)).is_some_and(|t| matches!(t.slot, Slot::Loading)) {
            self.loaded.notified().await;
        }
    }
}

impl<H> Slot<H> {
    fn host(&self) -> Result<Rc<H>, ResponseError> {
        match self {
            Self::Loading => Err(ResponseError::CoordinatorLoadInProgress),
            Self::Serving(host) => Ok(host.clone()),
            Self::Failed => Err(ResponseError::CoordinatorNotAvailable),
        }
    }
}
