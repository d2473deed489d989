//! What compaction would change in a log that others have written to, and the records that prevent it.
//!
//! A record that lost its id to an earlier one would win once that is gone. And a context's highest
//! id would be given again once no record has it.

use std::collections::{BTreeMap, BTreeSet};

use super::replay::ENTRY_BYTES;
use super::{Filter, Id, Slot, State};
use crate::coordination::Text;
use crate::registry::name::context_of;
use crate::registry::record::{Change, Key};

/// Of each kind, in one batch.
const MAX_REPAIRS: usize = 100;

#[derive(Clone, Default)]
pub(super) struct Hazards {
    /// The versions whose last record was passed over, with the id if that was another schema's.
    unusable: BTreeMap<Slot, Option<i32>>,
    /// The latter, by id.
    rivals: BTreeSet<(Id, Slot)>,
    /// Those of them that a record of the winner may no longer precede.
    exposed: BTreeSet<Slot>,
    /// What each context's record of its highest id says.
    recorded_ids: BTreeMap<String, i32>,
    /// The contexts whose highest id is neither there nor in a version.
    unrecorded: BTreeSet<String>,
}

impl Hazards {
    fn rivals_of(&self, id: Id) -> impl Iterator<Item = &Slot> {
        let from = self.rivals.range((id.clone(), (Text::from(""), 0))..);
        (from.take_while(move |(each, _)| *each == id)).map(|(_, slot)| slot)
    }

    /// For when a record that has this id is replaced.
    pub fn expose_rivals(&mut self, id: Id) {
        let rivals = Vec::from_iter(self.rivals_of(id).cloned());
        self.exposed.extend(rivals);
    }
}

fn tombstone((subject, number): &Slot) -> Change {
    Change::removal(Key::Schema(subject.to_string(), *number))
}

impl State {
    pub fn needs_repair(&self) -> bool {
        !self.hazards.exposed.is_empty() || !self.hazards.unrecorded.is_empty()
    }

    /// The records that must go before these changes, in their batch.
    pub fn repairs(&self, changes: &[Change]) -> Vec<Change> {
        let hazards = &self.hazards;
        let replaced = changes.iter().filter_map(|change| match &change.key {
            Key::Schema(subject, number) => self.version(subject, *number),
            _ => None,
        });
        let rivals = replaced.flat_map(|version| hazards.rivals_of(version.key()));
        let losers = BTreeSet::from_iter(rivals.chain(hazards.exposed.iter().take(MAX_REPAIRS)));
        (hazards.unrecorded.iter().take(MAX_REPAIRS))
            .map(|context| Change::highest_id(context, self.highest_id(context)))
            .chain(losers.into_iter().map(tombstone))
            .collect()
    }

    /// The subject's highest version that has a record, even one that was passed over, or 0.
    pub fn last_number(&self, subject: &str) -> i32 {
        let all = (Text::from(subject), 0)..=(Text::from(subject), i32::MAX);
        let unusable = self.hazards.unusable.range(all).next_back();
        let usable = self.latest(subject, Filter::All).map_or(0, |it| it.number);
        usable.max(unusable.map_or(0, |((_, number), _)| *number))
    }

    /// An empty state that gives none of this one's ids, for a log that is read anew.
    pub fn successor(&self) -> Self {
        let mut new = Self::default();
        for (context, id) in &self.highest_ids {
            new.raise_id(context, *id);
        }
        new
    }

    pub(super) fn note_unusable(&mut self, slot: Slot, lost_id: Option<i32>) {
        self.bytes += ENTRY_BYTES + slot.0.len();
        let rival = lost_id.map(|id| ((context_of(&slot.0).into(), id), slot.clone()));
        self.hazards.rivals.extend(rival);
        self.hazards.unusable.insert(slot, lost_id);
    }

    pub(super) fn forget_unusable(&mut self, slot: &Slot) {
        let Some(lost_id) = self.hazards.unusable.remove(slot) else {
            return;
        };
        self.bytes -= ENTRY_BYTES + slot.0.len();
        if let Some(id) = lost_id {
            let rival = ((context_of(&slot.0).into(), id), slot.clone());
            self.hazards.rivals.remove(&rival);
            self.hazards.exposed.remove(slot);
        }
    }

    /// For the record of a context's highest id, or its tombstone.
    pub(super) fn note_recorded_id(&mut self, context: &str, id: Option<i32>) {
        self.hazards.recorded_ids.remove(context);
        if let Some(id) = id {
            self.hazards.recorded_ids.insert(context.to_owned(), id);
            self.raise_id(context, id);
        }
        self.review_highest_id(context);
    }

    pub(super) fn review_highest_id(&mut self, context: &str) {
        let highest = self.highest_id(context);
        let recorded = self.hazards.recorded_ids.get(context).copied();
        if highest > recorded.unwrap_or(0) && self.users(context, highest).next().is_none() {
            self.hazards.unrecorded.insert(context.to_owned());
        } else {
            self.hazards.unrecorded.remove(context);
        }
    }
}
