//! A fake disk, a model of what it must hold, and runs of a node on it.

mod model;
mod node;
pub mod workload;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;

use futures::FutureExt;
use futures::executor::LocalPool;
use futures::future::{Either, select, select_all};
use futures::task::LocalSpawnExt;
use millrace_proto::{ClusterId, NodeId, PartitionId, TopicId};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{Identity, Limits, StorageError};
use uuid::Uuid;

use model::{History, Version};
pub use node::Node;
pub use workload::Step;

pub const ROOT: &str = "/data";
pub const IDENTITY: Identity = Identity {
    incarnation: 7,
    founder: true,
    cluster: ClusterId(Uuid::from_u128(7)),
    node: NodeId(1),
};

pub fn partition(log: usize) -> PartitionId {
    PartitionId {
        topic: TopicId(Uuid::from_u128(42)),
        index: log as i32,
    }
}

/// What outlives a run. Clones share it.
#[derive(Clone)]
pub struct Rig {
    pub disk: FakeDisk,
    pub limits: Limits,
    pub segment_bytes: u64,
    model: Rc<[RefCell<History>]>,
    numbers: Rc<Cell<u64>>,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        Self::with_logs(seed, workload::LOGS)
    }

    pub fn with_logs(seed: u64, count: usize) -> Self {
        let absent = |_| RefCell::new(History::new(Version::default(), 0));
        Self {
            disk: FakeDisk::new(seed).with_dir(ROOT),
            limits: Limits::tiny(),
            segment_bytes: 24 << 10,
            model: (0..count).map(absent).collect(),
            numbers: Rc::default(),
        }
    }

    /// For tokens, terms, replica ids and salts.
    fn next_number(&self) -> u64 {
        self.numbers.replace(self.numbers.get() + 1) + 1
    }

    /// Starts a node, checks what it recovered, and runs `work`. The process dies at the moment
    /// that `work` ends or a store fails. None if the power went first.
    pub fn run<T: 'static>(
        &self,
        shards: usize,
        work: impl AsyncFnOnce(&Node) -> Result<T, StorageError> + 'static,
    ) -> Option<Result<T, StorageError>> {
        let mut pool = LocalPool::new();
        let (rig, spawner) = (self.clone(), pool.spawner());
        let life = async move {
            let node = Node::open(rig, shards, spawner).await?;
            let failed = select_all(node.stores.iter().map(|store| store.failed().boxed_local()));
            let work = pin!(async {
                node.check_recovery().await?;
                work(&node).await
            });
            match select(failed, work).await {
                Either::Left(((error, ..), _)) => Err(error),
                Either::Right((outcome, _)) => outcome,
            }
        };
        let outcome = Rc::new(RefCell::new(None));
        let slot = outcome.clone();
        let life = life.map(move |result| drop(slot.replace(Some(result))));
        pool.spawner().spawn_local(life).unwrap();
        while outcome.borrow().is_none() && pool.try_run_one() {}
        let outcome = outcome.take();
        assert!(
            outcome.is_some() || self.disk.is_powered_off(),
            "storage is stuck"
        );
        outcome
    }

    /// Runs the steps, and stops cleanly with all of them durable.
    pub fn fill(&self, shards: usize, steps: Vec<Step>) {
        let work = async move |node: &Node| {
            node.run(&steps).await?;
            node.run(&[Step::Settle]).await?;
            node.seal().await
        };
        self.run(shards, work).unwrap().unwrap();
        self.disk.restart();
    }

    /// Recovers, and reads every log in every way.
    pub fn check(&self, shards: usize) -> Result<Vec<millrace_storage::Stats>, StorageError> {
        let reads: Vec<_> = (0..self.model.len()).map(Step::Read).collect();
        let work = async move |node: &Node| node.run(&reads).await.map(|()| node.stats());
        let outcome = self.run(shards, work).unwrap();
        self.disk.restart();
        outcome
    }
}

/// Names the case in hand if a check fails.
pub struct Case(pub String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the case: {}", self.0);
        }
    }
}
