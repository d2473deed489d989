//! A shard's requests to the store: counted, checked, and watched for failure and silence.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_proto::Instant;
use millrace_storage::remote::{
    Asked, Entry, Objects, Owner, PartitionFolder, Record, RemoteError, Summed, TopicFolder, open,
    seal,
};
use slab::Slab;

use crate::budget::Budget;
use crate::env::{Env, PlantedBug};

/// Each holds a connection, or a thread.
const MAX_REQUESTS: usize = 24;
/// A request that takes longer is reported.
const SLOW: Duration = Duration::from_secs(10);
/// No topic has this name, so its folder is empty.
const PROBE: &str = "=health-check";

/// Since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub requests: u64,
    pub failures: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

pub struct Bucket<E: Env> {
    env: E,
    objects: Option<Rc<dyn Objects>>,
    places: Budget,
    counts: Cell<Counts>,
    /// When each request that is under way began.
    began: RefCell<Slab<Instant>>,
    /// Why the last one failed, if it did.
    failure: RefCell<Option<String>>,
}

/// Ends a request's entry, also if it is dropped.
struct UnderWay<'a>(&'a RefCell<Slab<Instant>>, usize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().remove(self.1);
    }
}

impl<E: Env> Bucket<E> {
    pub(super) fn new(env: E, objects: Option<Rc<dyn Objects>>) -> Self {
        Self {
            env,
            objects,
            places: Budget::new(MAX_REQUESTS),
            counts: Cell::default(),
            began: RefCell::default(),
            failure: RefCell::default(),
        }
    }

    pub fn is_given(&self) -> bool {
        self.objects.is_some()
    }

    pub fn counts(&self) -> Counts {
        self.counts.get()
    }

    /// What is wrong with the store as a whole.
    pub fn outage(&self) -> Option<String> {
        let oldest = self.began.borrow().iter().map(|(_, at)| *at).min();
        let waited = oldest.map(|began| self.env.now().since(began));
        let silence = (waited.filter(|waited| *waited >= SLOW))
            .map(|waited| format!("a request has had no answer for {} s", waited.as_secs()));
        self.failure.borrow().clone().or(silence)
    }

    fn count(&self, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.counts.get();
        change(&mut counts);
        self.counts.set(counts);
    }

    async fn ask<T>(&self, ask: impl FnOnce(&dyn Objects) -> Asked<T>) -> Result<T, RemoteError> {
        let none = || RemoteError::Failed("this node was started without --remote-store".into());
        let objects = self.objects.as_deref().ok_or_else(none)?;
        let _place = self.places.acquire(1).await;
        let key = self.began.borrow_mut().insert(self.env.now());
        let _under_way = UnderWay(&self.began, key);
        let answer = ask(objects).await;
        let failure = match &answer {
            Err(RemoteError::Failed(cause)) => Some(cause.clone()),
            _ => None,
        };
        self.count(|counts| {
            counts.requests += 1;
            counts.failures += u64::from(failure.is_some());
        });
        match (self.failure.replace(failure.clone()), failure) {
            (None, Some(cause)) => tracing::warn!("the remote store fails: {cause}"),
            (Some(_), None) => tracing::info!("the remote store answers again"),
            _ => {}
        }
        answer
    }

    /// Finds out whether the store answers, for [`Self::outage`].
    pub async fn probe(&self) {
        _ = self.folders(PROBE).await;
    }

    pub async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, RemoteError> {
        let bytes = self.ask(|objects| objects.get(name, range)).await?;
        self.count(|counts| counts.received_bytes += bytes.len() as u64);
        Ok(bytes)
    }

    pub async fn get_run(
        &self,
        name: &str,
        start: u64,
        lengths: Vec<usize>,
    ) -> Result<Vec<Summed>, RemoteError> {
        let run = self
            .ask(|objects| objects.get_run(name, start, lengths))
            .await?;
        let bytes: usize = run.iter().map(|each| each.bytes.len()).sum();
        self.count(|counts| counts.received_bytes += bytes as u64);
        Ok(run)
    }

    pub async fn folders(&self, folder: &str) -> Result<Vec<String>, RemoteError> {
        self.ask(|objects| objects.folders(folder)).await
    }

    pub async fn remove(&self, folder: &str) -> Result<(), RemoteError> {
        self.ask(|objects| objects.remove(folder)).await
    }

    /// Writes an object, and reads it back.
    pub async fn put(&self, name: &str, pieces: Vec<Bytes>) -> Result<(), RemoteError> {
        let size = pieces.iter().map(Bytes::len).sum::<usize>() as u64;
        self.ask(|objects| objects.put(name, pieces.clone()))
            .await?;
        self.count(|counts| counts.sent_bytes += size);
        if self.env.has_bug(PlantedBug::TrustUploads) {
            return Ok(());
        }
        let stored = self.get(name, Some(0..size)).await?;
        let mut rest = &stored[..];
        for piece in &pieces {
            let changed = || RemoteError::damaged(name, "it does not read back as it was written");
            rest = rest.strip_prefix(&piece[..]).ok_or_else(changed)?;
            self.env.yield_if_needed().await;
        }
        Ok(())
    }

    pub async fn put_record(&self, name: &str, record: &impl Record) -> Result<(), RemoteError> {
        self.put(name, vec![seal(record)]).await
    }

    /// None if there is no such object.
    pub async fn record<R: Record>(&self, name: &str) -> Result<Option<R>, RemoteError> {
        match self.get(name, None).await {
            Err(RemoteError::Missing(_)) => Ok(None),
            read => open(name, &read?).map(Some),
        }
    }

    /// In order, so the last has the topic now.
    pub async fn owners(&self, of: &TopicFolder) -> Result<Vec<Owner>, RemoteError> {
        let names = self.folders(&of.owners()).await?;
        let mut owners = Vec::from_iter(names.iter().filter_map(|name| Owner::parse(name)));
        owners.sort_unstable();
        Ok(owners)
    }

    /// The folders that leaders have made in a partition's, in order.
    pub async fn entries(&self, folder: &PartitionFolder) -> Result<Vec<Entry>, RemoteError> {
        let mut entries = Vec::new();
        for name in self.folders(folder.path()).await? {
            entries.extend(Entry::parse(&name));
            self.env.yield_if_needed().await;
        }
        entries.sort_unstable();
        Ok(entries)
    }
}
