//! The remote store that all nodes share, and what can go wrong with it.
//!
//! A request takes effect at a time of its own, whether or not its node is still there to hear.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt};
use millrace_proto::Instant;
use millrace_shard::env::Env;
use millrace_shard::env::fake::FakeEnv;
use millrace_storage::remote::{Asked, Objects, RemoteError, Summed};

use crate::scene::Scene;

const USUAL_DELAY: Duration = Duration::from_millis(8);
/// By how much a request that has failed may yet take effect.
const LATEST: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mood {
    Down,
    /// Requests take up to this long.
    Slow(Duration),
    /// Half of the requests fail, and most of those take effect anyway.
    Flaky,
    /// It says yes to writes that it drops, cuts short or changes, and changes what is read.
    Lying,
}

enum Change {
    Put(String, Bytes),
    Remove(String),
}

#[derive(Default)]
pub struct Store {
    /// Each with when it was written.
    objects: RefCell<BTreeMap<String, (Bytes, Instant)>>,
    /// When each folder was first removed.
    removed_at: RefCell<BTreeMap<String, Instant>>,
    pub has_lied: Cell<bool>,
    /// The number keeps equal times apart.
    coming: RefCell<BTreeMap<(Instant, u64), Change>>,
    /// Towards each node with which it is not sound.
    pub moods: RefCell<BTreeMap<i32, Mood>>,
}

impl Store {
    /// Carries out the changes that are due.
    pub fn settle(&self, now: Instant) {
        let (mut objects, mut coming) = (self.objects.borrow_mut(), self.coming.borrow_mut());
        while let Some(due) = coming.first_entry().filter(|next| next.key().0 <= now) {
            match due.remove_entry() {
                ((at, _), Change::Put(name, bytes)) => _ = objects.insert(name, (bytes, at)),
                ((at, _), Change::Remove(folder)) => {
                    objects.retain(|name, _| !name.starts_with(&folder));
                    self.removed_at.borrow_mut().entry(folder).or_insert(at);
                }
            }
        }
    }

    /// With the objects that it has now of these topics, and no request under way.
    pub fn copy(&self, now: Instant, topics: &BTreeSet<&str>) -> Self {
        self.settle(now);
        let mut objects = self.objects.borrow().clone();
        objects.retain(|name, _| {
            name.split_once('/')
                .is_some_and(|(topic, _)| topics.contains(topic))
        });
        Self {
            objects: objects.into(),
            ..Self::default()
        }
    }

    /// An object of a topic whose folder is none of the `wanted`. One is excused if it was written
    /// more than `grace` after that folder was first removed.
    pub fn stray(&self, wanted: &BTreeSet<String>, grace: Duration) -> Option<String> {
        let (objects, removed_at) = (self.objects.borrow(), self.removed_at.borrow());
        let mut all = objects.iter().filter_map(|(name, (_, written_at))| {
            let (end, _) = name.match_indices('/').nth(1)?;
            let is_late =
                (removed_at.get(&name[..=end])).is_some_and(|&at| *written_at > at + grace);
            (!wanted.contains(&name[..end]) && !is_late).then_some(name)
        });
        all.next().cloned()
    }

    pub fn object(&self, name: &str) -> Option<Bytes> {
        Some(self.objects.borrow().get(name)?.0.clone())
    }

    pub fn folders(&self, folder: &str) -> BTreeSet<String> {
        let (prefix, objects) = (format!("{folder}/"), self.objects.borrow());
        let under =
            (objects.range(prefix.clone()..)).map_while(|(name, _)| name.strip_prefix(&prefix));
        under
            .filter_map(|rest| Some(rest.split_once('/')?.0.to_owned()))
            .collect()
    }
}

/// One shard's way to the store.
#[derive(Clone)]
pub struct Access {
    pub env: FakeEnv,
    pub node: i32,
    pub scene: Rc<Scene>,
}

impl Access {
    fn mood(&self) -> Option<Mood> {
        self.scene.store.moods.borrow().get(&self.node).copied()
    }

    fn below(&self, end: u64) -> u64 {
        self.env.random() % end.max(1)
    }

    fn lies(&self) -> bool {
        let lies = self.mood() == Some(Mood::Lying) && self.below(3) == 0;
        self.scene.store.has_lied.update(|before| before || lies);
        self.scene.count("lies of the remote store", lies.into());
        lies
    }

    fn spoil(&self, bytes: &[u8]) -> Bytes {
        let (mut bytes, at) = (bytes.to_vec(), self.below(bytes.len() as u64) as usize);
        match bytes.get_mut(at).filter(|_| self.below(2) == 0) {
            Some(byte) => *byte ^= 1 << self.below(8),
            None => bytes.truncate(at),
        }
        bytes.into()
    }

    fn ask<T: 'static>(
        &self,
        change: Option<Change>,
        answer: impl FnOnce(&Self) -> Result<T, RemoteError> + 'static,
    ) -> Asked<T> {
        let within =
            |longest: Duration| Duration::from_micros(self.below(longest.as_micros() as u64));
        let (mood, now) = (self.mood(), self.env.now());
        let delay = match mood {
            Some(Mood::Slow(longest)) => within(longest),
            _ => within(USUAL_DELAY),
        };
        let fails = mood == Some(Mood::Down) || (mood == Some(Mood::Flaky) && self.below(2) == 0);
        let is_lost = mood == Some(Mood::Down) || (fails && self.below(4) == 0);
        if let Some(change) = change.filter(|_| !is_lost) {
            let at = now + within(if fails { LATEST } else { delay });
            let key = (at, self.scene.new_number());
            self.scene.store.coming.borrow_mut().insert(key, change);
        }
        let this = self.clone();
        let answer = async move {
            this.env.sleep_until(now + delay).await;
            this.scene.store.settle(this.env.now());
            match fails {
                true => Err(RemoteError::Failed("the store has failed".into())),
                false => answer(&this),
            }
        };
        answer.boxed_local()
    }
}

impl Objects for Access {
    fn put(&self, name: &str, pieces: Vec<Bytes>) -> Asked<()> {
        (self.scene).count("segments uploaded", name.ends_with("/index").into());
        let bytes = match Bytes::from(pieces.concat()) {
            bytes if self.lies() => (self.below(3) > 0).then(|| self.spoil(&bytes)),
            bytes => Some(bytes),
        };
        self.ask(
            bytes.map(|bytes| Change::Put(name.to_owned(), bytes)),
            |_| Ok(()),
        )
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> Asked<Bytes> {
        let is_for_a_reader = name.ends_with("/index") && range.is_none();
        (self.scene).count("remote segments read", is_for_a_reader.into());
        let name = name.to_owned();
        self.ask(None, move |this| {
            let whole = this
                .scene
                .store
                .object(&name)
                .ok_or(RemoteError::Missing(name))?;
            let Range { start, end } = range.unwrap_or(0..u64::MAX);
            let [start, end] = [start, end].map(|at| at.min(whole.len() as u64) as usize);
            Ok(match this.lies() {
                true => this.spoil(&whole[start..end]),
                false => whole.slice(start..end),
            })
        })
    }

    fn get_run(&self, name: &str, start: u64, lengths: Vec<usize>) -> Asked<Vec<Summed>> {
        (self.scene).count("runs of chunks read", (lengths.len() > 1).into());
        let end = start + lengths.iter().sum::<usize>() as u64;
        let split = move |mut rest: Bytes| {
            let take = |length: usize| rest.split_to(length.min(rest.len())).into();
            lengths.into_iter().map(take).collect()
        };
        self.get(name, Some(start..end)).map_ok(split).boxed_local()
    }

    fn folders(&self, folder: &str) -> Asked<Vec<String>> {
        let folder = folder.to_owned();
        self.ask(None, move |this| {
            Ok(Vec::from_iter(this.scene.store.folders(&folder)))
        })
    }

    fn remove(&self, folder: &str) -> Asked<()> {
        let depth = folder.matches('/').count();
        (self.scene).count("deleted topics emptied", (depth == 1).into());
        let is_segment = depth == 3 && !folder.contains("/manifest-");
        let is_litter = is_segment
            && self
                .scene
                .store
                .object(&format!("{folder}/index"))
                .is_none();
        self.scene
            .count("remote segments removed", is_segment.into());
        self.scene
            .count("interrupted uploads collected", is_litter.into());
        self.ask(Some(Change::Remove(format!("{folder}/"))), |_| Ok(()))
    }
}
