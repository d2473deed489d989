//! What the records of `_schemas` add up to. Only `replay` changes it, with `repairs`.

mod repairs;
mod replay;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use uuid::Uuid;

use self::repairs::Hazards;
use super::Held;
use super::content::Content;
use super::name::{GLOBAL_CONTEXT, context_of, qualify};
use super::record::Key;
use super::settings::{Mode, Settings};
use crate::coordination::Text;

/// A subject and a version.
type Slot = (Text, i32);
/// A context and an id.
type Id = (Text, i32);

/// A copy shares the schemas' texts.
#[derive(Clone, Default)]
pub(super) struct State {
    /// None is empty.
    subjects: BTreeMap<Text, BTreeMap<i32, Version>>,
    /// Nor is any of these. All the versions of one have the same `Stored`.
    users: BTreeMap<Id, BTreeSet<Slot>>,
    guids: BTreeSet<(Uuid, Id)>,
    /// What is referenced, and by what.
    links: BTreeSet<(Slot, Slot)>,
    /// Of all that each context has ever had.
    highest_ids: BTreeMap<String, i32>,
    pub configs: BTreeMap<String, Arc<Settings>>,
    pub modes: BTreeMap<String, Mode>,
    /// Besides the default one.
    pub contexts: BTreeSet<String>,
    /// The keys that another writer has spelt its own way, which compaction takes for other keys.
    spellings: BTreeSet<(Key, Vec<u8>)>,
    /// The hashes of the keys whose last record could not be used.
    skipped: BTreeSet<[u8; 16]>,
    hazards: Hazards,
    /// About what all this takes.
    pub bytes: usize,
}

#[derive(Clone)]
pub(super) struct Version {
    pub subject: Text,
    pub number: i32,
    pub id: i32,
    pub is_deleted: bool,
    pub stored: Arc<Stored>,
}

pub(super) struct Stored {
    pub content: Content,
    pub guid: Uuid,
    /// A hash of the canonical text, once that is known. An imported text may differ from it.
    pub canonical: OnceLock<Vec<u8>>,
    /// A hash of the first other text that a caller was found to mean it by.
    pub posted: OnceLock<Vec<u8>>,
}

/// Which versions count, by whether they are soft-deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filter {
    Live,
    Deleted,
    All,
}

impl Filter {
    pub fn takes(self, version: &Version) -> bool {
        self == Self::All || version.is_deleted == (self == Self::Deleted)
    }
}

impl Version {
    pub fn content(&self) -> &Content {
        &self.stored.content
    }

    pub fn context(&self) -> &str {
        context_of(&self.subject)
    }

    pub fn slot(&self) -> Slot {
        (self.subject.clone(), self.number)
    }
}

impl State {
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.subjects.keys().map(|subject| &**subject)
    }

    /// The oldest first.
    pub fn versions<'a>(
        &'a self,
        subject: &str,
        filter: Filter,
    ) -> impl DoubleEndedIterator<Item = &'a Version> + use<'a> {
        let all = self.subjects.get(subject).into_iter();
        (all.flat_map(BTreeMap::values)).filter(move |version| filter.takes(version))
    }

    pub fn has_subject(&self, subject: &str, filter: Filter) -> bool {
        self.latest(subject, filter).is_some()
    }

    pub fn latest(&self, subject: &str, filter: Filter) -> Option<&Version> {
        self.versions(subject, filter).next_back()
    }

    /// Even if it is soft-deleted.
    pub fn version(&self, subject: &str, number: i32) -> Option<&Version> {
        self.subjects.get(subject)?.get(&number)
    }

    fn at(&self, (subject, number): &Slot) -> &Version {
        &self.subjects[subject][number]
    }

    /// The versions that have this id.
    pub fn users<'a>(
        &'a self,
        context: &str,
        id: i32,
    ) -> impl Iterator<Item = &'a Version> + use<'a> {
        let slots = self.users.get(&(context.into(), id));
        slots.into_iter().flatten().map(|slot| self.at(slot))
    }

    /// The contexts and ids that have this GUID.
    pub fn ids_of(&self, guid: Uuid) -> impl Iterator<Item = (&str, i32)> {
        let from = self.guids.range((guid, (Text::from(""), i32::MIN))..);
        (from.take_while(move |(each, _)| *each == guid))
            .map(|(_, (context, id))| (&**context, *id))
    }

    /// The versions that reference this one directly.
    pub fn referrers<'a>(
        &'a self,
        target: &Version,
    ) -> impl Iterator<Item = &'a Version> + use<'a> {
        let target = target.slot();
        let from = (self.links).range((target.clone(), (Text::from(""), i32::MIN))..);
        (from.take_while(move |(each, _)| *each == target)).map(|(_, source)| self.at(source))
    }

    pub fn highest_id(&self, context: &str) -> i32 {
        self.highest_ids.get(context).copied().unwrap_or(0)
    }

    /// Each field from the nearest scope that has it.
    pub fn settings(&self, subject: &str) -> Settings {
        let configs = scopes(subject)
            .into_iter()
            .filter_map(|scope| self.configs.get(&scope));
        configs.fold(Settings::default(), |upper, lower| upper.or(lower))
    }

    pub fn mode(&self, subject: &str) -> Mode {
        let modes = scopes(subject).map(|scope| self.modes.get(&scope).copied());
        match modes.contains(&Some(Mode::ReadonlyOverride)) {
            true => Mode::ReadonlyOverride,
            false => modes.into_iter().flatten().next().unwrap_or_default(),
        }
    }

    /// The other spellings of a key, which a change to it has to remove.
    pub fn spellings<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a [u8]> {
        let from = self.spellings.range((key.clone(), Vec::new())..);
        (from.take_while(move |(each, _)| each == key)).map(|(_, bytes)| bytes.as_slice())
    }

    pub fn held(&self, is_trimmed: bool) -> Held {
        Held {
            subjects: self.subjects.len(),
            schemas: self.users.len(),
            skipped: self.skipped.len(),
            bytes: self.bytes,
            is_trimmed,
        }
    }
}

/// Where a subject's config and mode may come from, the nearest first.
fn scopes(subject: &str) -> [String; 4] {
    let whole = |context| qualify(context, "");
    let own = subject.to_owned();
    [
        own,
        whole(context_of(subject)),
        String::new(),
        whole(GLOBAL_CONTEXT),
    ]
}
