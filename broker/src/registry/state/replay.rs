//! Applies one record. Any producer with the right may have written it, so nothing is assumed.

use std::sync::{Arc, OnceLock};

use md5::{Digest, Md5};
use serde::Deserialize;

use super::{Filter, Id, Slot, State, Stored, Version};
use crate::registry::content::{Content, Link, json_bytes};
use crate::registry::name::{context_of, qualify};
use crate::registry::record::{DeleteSubjectValue, HighestIdValue, Key, ModeValue, SchemaValue};
use crate::registry::settings::Settings;

/// A place in a few trees, and the nodes of a small one.
const ENTRY_BYTES: usize = 512;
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
                self.apply(decoded, value)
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
            (Key::Schema(subject, number), Some(value)) => {
                self.put_version((subject.into(), number), parse(value)?)?;
            }
            (Key::Schema(subject, number), None) => self.remove_version(&(subject.into(), number)),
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
            (Key::HighestId(context), Some(value)) => {
                let HighestIdValue { id } = parse(value)?;
                self.raise_id(&context, id);
            }
            (Key::DeleteSubject(_) | Key::ClearSubject(_) | Key::HighestId(_), None)
            | (Key::Noop, _) => {}
        }
        Ok(())
    }

    fn raise_id(&mut self, context: &str, id: i32) {
        let highest = self.highest_id(context).max(id);
        let had = self
            .highest_ids
            .insert(context.to_owned(), highest)
            .is_some();
        self.count((had, true), ENTRY_BYTES + context.len());
    }

    fn put_version(&mut self, slot: Slot, value: SchemaValue<Content>) -> Result<(), String> {
        let (context, id) = (context_of(&slot.0), value.id);
        if id < 0 {
            return Err(format!("its id is {id}"));
        }
        let stored = match self.users(context, id).find(|user| user.slot() != slot) {
            Some(user) if *user.content() == value.content => user.stored.clone(),
            Some(_) => return Err(format!("its id {id} belongs to another schema")),
            None => Arc::new(Stored {
                guid: value.content.guid(),
                content: value.content,
                canonical: OnceLock::new(),
            }),
        };
        self.raise_id(context, id);
        self.remove_version(&slot);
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
    }
}

impl Version {
    fn key(&self) -> Id {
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
