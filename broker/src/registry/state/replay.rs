//! Applies one record. Any producer with the right may have written it, so nothing is assumed.

use std::sync::{Arc, OnceLock};

use md5::{Digest, Md5};
use serde::Deserialize;

use super::{Filter, Id, Slot, State, Stored, Version};
use crate::registry::content::{Content, Link, json_bytes};
use crate::registry::name::{context_of, qualify};
use crate::registry::record::{DeleteSubjectValue, IdValue, Key, ModeValue, SchemaValue};
use crate::registry::settings::Settings;

/// A place in a few trees, and the nodes of a small one.
pub(super) const ENTRY_BYTES: usize = 512;
/// Metadata and rules are many small strings, which take this many times their JSON.
const EXTRA_FACTOR: usize = 16;
/// More are logged, and not counted.
const MAX_SKIPPED: usize = 1000;

fn parse<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T, String> {
    // The cause may quote a whole schema.
    serde_json::from_slice(value)
        .map_err(|cause| format!("its value cannot be read: {:.200}", cause.to_string()))
}

impl State {
    /// An error says why the record was passed over.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        let outcome = match Key::decode(key) {
            Ok(decoded) => {
                self.note_spelling(&decoded, key, value.is_some());
                let outcome = self.apply(decoded.clone(), value);
                // Compaction will leave nothing of the key's earlier record.
                if outcome.is_err() && !matches!(decoded, Key::Schema(..)) {
                    _ = self.apply(decoded, None);
                }
                outcome
            }
            Err(_) if value.is_none() => Ok(()),
            Err(reason) => Err(reason),
        };
        let hash: [u8; 16] = Md5::digest(key).into();
        if outcome.is_ok() {
            self.skipped.remove(&hash);
        } else if self.skipped.len() < MAX_SKIPPED {
            self.skipped.insert(hash);
        }
        outcome
    }

    fn note_spelling(&mut self, key: &Key, bytes: &[u8], has_value: bool) {
        if *key != Key::Noop && key.encode() != bytes {
            let spelling = (key.clone(), bytes.to_vec());
            let had = match has_value {
                true => !self.spellings.insert(spelling),
                false => self.spellings.remove(&spelling),
            };
            self.count((had, has_value), ENTRY_BYTES + 2 * bytes.len());
        }
    }

    /// For something of this size that was or was not there, and now is or is not.
    fn count(&mut self, (before, after): (bool, bool), bytes: usize) {
        self.bytes = self.bytes + usize::from(after) * bytes - usize::from(before) * bytes;
    }

    fn apply(&mut self, key: Key, value: Option<&[u8]>) -> Result<(), String> {
        match (key, value) {
            (Key::Schema(subject, number), value) => {
                let slot = (subject.into(), number);
                self.forget_unusable(&slot);
                self.remove_version(&slot);
                if let Some(value) = value {
                    let value = parse(value).inspect_err(|_| self.reserve(&slot, value))?;
                    self.put_version(slot, value)?;
                }
            }
            (Key::Config(subject), value) => {
                let new: Option<Settings> = value.map(parse).transpose()?;
                let size =
                    |it: &Settings| ENTRY_BYTES + subject.len() + EXTRA_FACTOR * json_bytes(it);
                self.bytes += new.as_ref().map_or(0, size);
                self.bytes -= self.configs.remove(&subject).as_deref().map_or(0, size);
                self.configs.extend(new.map(|new| (subject, Arc::new(new))));
            }
            (Key::Mode(subject), value) => {
                let new: Option<ModeValue> = value.map(parse).transpose()?;
                let had = self.modes.remove(&subject).is_some();
                self.count((had, new.is_some()), ENTRY_BYTES + subject.len());
                self.modes.extend(new.map(|new| (subject, new.mode)));
            }
            (Key::Context(name), value) => {
                let had = self.contexts.remove(&name);
                self.count((had, value.is_some()), ENTRY_BYTES + name.len());
                self.contexts.extend(value.map(|_| name));
            }
            (Key::DeleteSubject(subject), Some(value)) => {
                let DeleteSubjectValue { version } = parse(value)?;
                if let Some(versions) = self.subjects.get_mut(subject.as_str()) {
                    (versions.range_mut(..=version)).for_each(|(_, it)| it.is_deleted = true);
                }
            }
            (Key::ClearSubject(scope), Some(_)) => {
                let is_in =
                    |subject: &&str| *subject == scope || qualify(context_of(subject), "") == scope;
                let deleted = (self.subjects().filter(is_in))
                    .flat_map(|subject| self.versions(subject, Filter::Deleted));
                for slot in Vec::from_iter(deleted.map(Version::slot)) {
                    self.remove_version(&slot);
                }
            }
            (Key::HighestId(context), value) => {
                let new: Option<IdValue> = value.map(parse).transpose()?;
                self.note_recorded_id(&context, new.map(|new| new.id));
            }
            (Key::DeleteSubject(_) | Key::ClearSubject(_), None) | (Key::Noop, _) => {}
        }
        Ok(())
    }

    /// Records elsewhere may name a schema that cannot be read here, so its id and version are taken.
    fn reserve(&mut self, slot: &Slot, value: &[u8]) {
        self.note_unusable(slot.clone(), None);
        if let Ok(IdValue { id: id @ 1.. }) = parse(value) {
            self.raise_id(context_of(&slot.0), id);
        }
    }

    pub(super) fn raise_id(&mut self, context: &str, id: i32) {
        let highest = self.highest_id(context).max(id);
        let had = self
            .highest_ids
            .insert(context.to_owned(), highest)
            .is_some();
        self.count((had, true), ENTRY_BYTES + context.len());
        self.review_highest_id(context);
    }

    fn put_version(&mut self, slot: Slot, value: SchemaValue<Content>) -> Result<(), String> {
        let subject = slot.0.clone();
        let (context, id) = (context_of(&subject), value.id);
        if id < 0 {
            self.note_unusable(slot, None);
            return Err(format!("its id is {id}"));
        }
        let known = self.users(context, id).next().map(|it| it.stored.clone());
        let stored = match known {
            Some(known) if known.content == value.content => known,
            Some(_) => {
                self.note_unusable(slot, Some(id));
                return Err(format!("its id {id} belongs to another schema"));
            }
            None => Arc::new(Stored {
                guid: value.content.guid(),
                content: value.content,
                canonical: OnceLock::new(),
                posted: OnceLock::new(),
            }),
        };
        let version = Version {
            subject: slot.0.clone(),
            number: slot.1,
            id,
            is_deleted: value.deleted,
            stored,
        };
        self.users
            .entry(version.key())
            .or_default()
            .insert(slot.clone());
        if self.guids.insert((version.stored.guid, version.key())) {
            self.bytes += version.stored.size();
        }
        self.links
            .extend(version.targets().map(|target| (target, slot.clone())));
        self.bytes += version.size();
        self.subjects
            .entry(slot.0)
            .or_default()
            .insert(slot.1, version);
        self.raise_id(context, id);
        Ok(())
    }

    fn remove_version(&mut self, slot: &Slot) {
        let Some(versions) = self.subjects.get_mut(&slot.0) else {
            return;
        };
        let Some(version) = versions.remove(&slot.1) else {
            return;
        };
        if versions.is_empty() {
            self.subjects.remove(&slot.0);
        }
        self.bytes -= version.size();
        for target in version.targets() {
            self.links.remove(&(target, slot.clone()));
        }
        let users = self
            .users
            .get_mut(&version.key())
            .expect("a version's id is listed");
        users.remove(slot);
        if users.is_empty() {
            self.users.remove(&version.key());
            self.guids.remove(&(version.stored.guid, version.key()));
            self.bytes -= version.stored.size();
        }
        self.hazards.expose_rivals(version.key());
        self.review_highest_id(version.context());
    }
}

impl Version {
    pub(super) fn key(&self) -> Id {
        (self.context().into(), self.id)
    }

    fn targets(&self) -> impl Iterator<Item = Slot> {
        let target = |link: &Link| (qualify(self.context(), &link.subject).into(), link.version);
        self.content().references.iter().map(target)
    }

    fn size(&self) -> usize {
        let links = self
            .targets()
            .map(|(subject, _)| ENTRY_BYTES / 4 + subject.len());
        ENTRY_BYTES + 2 * self.subject.len() + links.sum::<usize>()
    }
}

impl Stored {
    fn size(&self) -> usize {
        let content = &self.content;
        let links = 2 * json_bytes(&content.references);
        ENTRY_BYTES + content.schema.len() + links + EXTRA_FACTOR * content.extra_bytes()
    }
}
