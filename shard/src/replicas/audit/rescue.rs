//! Moving a tiered partition's local start past its holes, so that those are read from the store.

use std::ops::Range;

use millrace_proto::stored::remote::Segment;
use millrace_proto::stored::replica::TierChange;
use millrace_proto::stored::replica::command::Kind;
use millrace_proto::{Entry, Offset, Term};
use millrace_storage::Stored;
use millrace_storage::offline::Place;

use super::Findings;
use crate::replicas::state::{State, command};

#[derive(Debug)]
pub struct Rescue {
    /// The end of the last lost offsets that had been uploaded.
    pub local_start: Offset,
    /// What the store must have, as all below that leaves the disk.
    pub segments: Vec<Segment>,
    pub is_accepted: bool,
    entry: Stored,
}

impl Rescue {
    /// For a log whose next entry goes `at` that place, in that term.
    pub(super) fn plan(
        state: &State,
        lost: &[Range<Offset>],
        (at, term): (Place, Term),
    ) -> Option<Self> {
        let uploaded = state.tier.end()?;
        let local_start = lost
            .iter()
            .rfind(|hole| hole.start < uploaded)?
            .end
            .min(uploaded);
        let segments = state.tier.from(state.local_start());
        let segments = segments.take_while(|segment| segment.offsets().start < local_start);
        let change = TierChange {
            serial: state.tier.serial + 1,
            local_start: local_start.0,
            ..TierChange::default()
        };
        let entry = Entry {
            index: at.index,
            term,
            payload: command(Kind::Tier(change)),
        };
        Some(Self {
            local_start,
            segments: segments.cloned().collect(),
            is_accepted: false,
            entry: Stored {
                offset: at.offset,
                entry,
            },
        })
    }
}

impl Findings {
    /// Makes the rescue a part of the mending, if there is one.
    pub fn accept_rescue(&mut self) {
        let Some(rescue) = &mut self.rescue else {
            return;
        };
        rescue.is_accepted = true;
        self.lost.retain_mut(|hole| {
            hole.start = hole.start.max(rescue.local_start);
            !hole.is_empty()
        });
        (self.entries).insert(rescue.entry.entry.index, rescue.entry.clone());
    }
}
