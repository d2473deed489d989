//! Holds a transaction's first write to a partition until its coordinator has vouched for it.
//!
//! The producer's later writes to that partition line up behind it, so they keep their order.
//! Other producers and other partitions do not wait.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::rc::Rc;

use futures::channel::oneshot;
use futures::future::Either;
use kafka_protocol::ResponseError;
use millrace_proto::peer::{Vouch, call::Step};
use millrace_proto::{PartitionId, ProducerId};
use millrace_shard::env::{Env, Lane};
use millrace_shard::replicas::{Admission, PartitionError, Stamp};

use super::calls::call;
use super::host;
use super::rules::{Request, Writer};
use crate::Broker;
use crate::coordination::{Text, partition_of};
use crate::metadata::TRANSACTIONS_TOPIC;

/// A voucher is void if the leader has forgotten stamps, or changed, since it was asked for.
const MAX_VOUCHERS: usize = 3;

/// The transaction that a write says it is part of.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub id: Text,
    pub writer: Writer,
    /// The write adds its partition, as it does where each transaction has its own epoch.
    pub adds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Partition(PartitionError),
    /// The coordinator's answer, which is final.
    Refused(ResponseError),
    /// The transaction before has not ended yet.
    Ending,
    NoCoordinator,
}

impl From<ResponseError> for Denial {
    fn from(error: ResponseError) -> Self {
        match error {
            ResponseError::ConcurrentTransactions => Self::Ending,
            ResponseError::ProducerFenced => Self::Refused(ResponseError::InvalidProducerEpoch),
            _ if error.is_retriable() => Self::NoCoordinator,
            _ => Self::Refused(error),
        }
    }
}

type Then<E> = Box<dyn FnOnce(&Rc<Broker<E>>, Result<(), Denial>)>;
type Line<E> = VecDeque<(Claim, Then<E>)>;

/// A line exists for as long as its task does.
pub(crate) struct Gates<E: Env>(RefCell<BTreeMap<(PartitionId, ProducerId), Line<E>>>);

impl<E: Env> Default for Gates<E> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

/// Runs on the partition's shard. It calls `then` at the moment that the partition admits the claim,
/// or when it is denied, whether or not the result is polled.
pub(crate) fn pass<E: Env, F: Future + 'static, T>(
    broker: &Rc<Broker<E>>,
    id: PartitionId,
    claim: Claim,
    then: T,
) -> impl Future<Output = F::Output> + use<E, F, T>
where
    T: FnOnce(&Rc<Broker<E>>, Result<(), Denial>) -> F + 'static,
{
    let Writer { producer, epoch } = claim.writer;
    if !broker.gates.0.borrow().contains_key(&(id, producer)) {
        match broker.replicas.admit(id, (producer, epoch), None) {
            Ok(Admission::Admitted) => return Either::Left(then(broker, Ok(()))),
            Err(error) => return Either::Left(then(broker, Err(Denial::Partition(error)))),
            Ok(Admission::Unverified(_) | Admission::Ended) => {
                (broker.env).spawn(Lane::Client, serve_line(broker.clone(), id, producer));
            }
        }
    }
    let (sender, started) = oneshot::channel();
    let then: Then<E> = Box::new(move |broker, verdict| _ = sender.send(then(broker, verdict)));
    let mut lines = broker.gates.0.borrow_mut();
    (lines.entry((id, producer)).or_default()).push_back((claim, then));
    Either::Right(async move {
        match started.await {
            Ok(future) => future.await,
            // The shard is stopping.
            Err(oneshot::Canceled) => pending().await,
        }
    })
}

async fn serve_line<E: Env>(broker: Rc<Broker<E>>, id: PartitionId, producer: ProducerId) {
    let (lines, key) = (&broker.gates.0, (id, producer));
    let next = || lines.borrow_mut().get_mut(&key)?.pop_front();
    let mut failure = None;
    while let Some((claim, then)) = next() {
        let verdict = match failure {
            // These would wait as long again, and must not get in ahead of the first one's resend.
            Some(denial @ (Denial::Ending | Denial::NoCoordinator)) => Err(denial),
            _ => verify(&broker, id, &claim).await,
        };
        failure = verdict.err();
        then(&broker, verdict);
    }
    lines.borrow_mut().remove(&key);
}

async fn verify<E: Env>(broker: &Broker<E>, id: PartitionId, claim: &Claim) -> Result<(), Denial> {
    let writer = (claim.writer.producer, claim.writer.epoch);
    let admit = |voucher| (broker.replicas.admit(id, writer, voucher)).map_err(Denial::Partition);
    let mut admission = admit(None)?;
    for _ in 0..MAX_VOUCHERS {
        let Admission::Unverified(round) = admission else {
            break;
        };
        let coordinator = partition_of(&broker.image(), TRANSACTIONS_TOPIC, &claim.id)?;
        let vouch = Vouch {
            transactional_id: claim.id.to_string(),
            partition: Some(id.store()),
            adds: claim.adds,
        };
        let stamp = call(broker, coordinator, claim.writer, Step::Vouch(vouch)).await?;
        admission = admit(Some((round, stamp)))?;
    }
    match admission {
        Admission::Admitted => Ok(()),
        Admission::Ended => Err(Denial::Refused(ResponseError::TransactionAbortable)),
        // This node may still be asking a coordinator that has been replaced.
        Admission::Unverified(_) => Err(Denial::NoCoordinator),
    }
}

/// The coordinator's side, on the shard of its partition.
pub(super) async fn vouch<E: Env>(
    broker: &Broker<E>,
    coordinator: PartitionId,
    writer: Writer,
    vouch: Vouch,
) -> Result<Stamp, ResponseError> {
    // It must know the very partition, or it could take that for deleted when the marker is due.
    let named = |id: PartitionId| {
        let image = broker.image();
        let topic = image.topic_by_id(id.topic)?;
        (topic.partition_id(id.index)).map(|_| (topic.name.as_str().into(), id.index))
    };
    let partition = vouch.partition.as_ref().and_then(PartitionId::load);
    let partition = (partition.and_then(named)).ok_or(ResponseError::UnknownTopicOrPartition)?;
    let request = match vouch.adds {
        true => Request::Add {
            writer,
            partitions: vec![partition],
            bumps: true,
        },
        false => Request::Verify { writer, partition },
    };
    let granted = host::run(broker, coordinator, vouch.transactional_id.into(), request);
    Ok(granted.await?.stamp)
}
