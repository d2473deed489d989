//! Whether a message is one that some replica could have sent.
//!
//! Raft asserts what this checks, and so do the replica and its store. An entry that fails an
//! assertion after it has been written would fail it again at every start.

use millrace_proto::peer::{self, RaftKind};
use millrace_proto::stored::remote::Segment;
use millrace_proto::stored::replica::{self as pb, command::Kind};
use millrace_proto::{Entry, LogIndex, Offset, Payload, Term};
use prost::Message;

use crate::Members;

// Half of what can be stored, so that a log which takes a peer's word has room to go on.
const MAX_TERM: u64 = Term::MAX.0 / 2;
const MAX_INDEX: u64 = LogIndex::MAX.0 / 2;
const MAX_OFFSET: i64 = Offset::MAX.0 / 2;

/// `entries` have been taken out of the message.
pub(crate) fn makes_sense(message: &peer::Raft, entries: &[Entry]) -> bool {
    // Raft gives the term 0 to every entry that a log lacks, so that term would match any log.
    let has_place =
        message.log_term <= message.term && (message.index == 0) == (message.log_term == 0);
    let fits_its_kind = match message.kind() {
        RaftKind::Append => has_place && are_in_order(message, entries),
        _ if !entries.is_empty() => false,
        RaftKind::Reset => {
            has_place && message.index > 0 && message.base.as_ref().is_some_and(is_base)
        }
        _ => true,
    };
    fits_its_kind
        && ![0, message.to].contains(&message.from)
        && message.term <= MAX_TERM
        && message.index.max(message.commit).max(message.reject_hint) <= MAX_INDEX
}

fn are_in_order(message: &peer::Raft, entries: &[Entry]) -> bool {
    let mut term = message.log_term.max(1);
    entries.iter().all(|entry| {
        let before = std::mem::replace(&mut term, entry.term.0);
        (before..=message.term).contains(&term)
            && entry.index.0 <= MAX_INDEX
            && can_be_applied(&entry.payload)
    })
}

fn can_be_applied(payload: &Payload) -> bool {
    match payload {
        Payload::Data(batch) => batch.offset_count() > 0,
        Payload::Noop => true,
        Payload::Membership(members) => Members::decode(members).is_some(),
        Payload::Command(command) => {
            let kind = pb::Command::decode(&command[..]).ok().and_then(|c| c.kind);
            kind.is_some_and(|kind| match kind {
                Kind::Trim(offset) => is_offset(offset),
                Kind::Tier(change) => change.added.iter().all(Segment::is_sound),
            })
        }
        Payload::Gap(gap) => is_offset(gap.end.0),
    }
}

fn is_offset(offset: i64) -> bool {
    (0..=MAX_OFFSET).contains(&offset)
}

fn is_base(base: &peer::Base) -> bool {
    let Ok(state) = pb::State::decode(&base.state[..]) else {
        return false;
    };
    let sent = state.producers.iter().flat_map(|producer| {
        let noted = producer.noted.map(|noted| noted.offset);
        producer.batches.iter().map(|sent| sent.offset).chain(noted)
    });
    sent.chain([base.offset, state.log_start]).all(is_offset)
        && state.high_watermark == base.offset
        && (state.members).is_some_and(|members| Members::from(members).make_a_group())
        && state.transactions.as_ref().is_none_or(are_at_offsets)
        && state.tier.as_ref().is_none_or(is_tier)
}

fn is_tier(tier: &pb::Tier) -> bool {
    is_offset(tier.local_start)
        && tier.serial <= MAX_INDEX
        && tier.segments.iter().all(Segment::is_sound)
        && (tier.segments).is_sorted_by(|a, b| a.next_offset == b.base_offset)
}

fn are_at_offsets(transactions: &pb::Transactions) -> bool {
    let next_marker = |before: i64, &[_, step, to_first, to_stable]: &[i64; 4]| {
        let marker = before.checked_add(step).filter(|&at| is_offset(at))?;
        let leads_back = |distance| marker.checked_sub(distance).is_some_and(is_offset);
        (leads_back(to_first) && leads_back(to_stable)).then_some(marker)
    };
    let mut open = transactions.open.as_chunks().0.iter();
    let mut aborted = transactions.aborted.as_chunks().0.iter();
    open.all(|&[_, first]| is_offset(first)) && aborted.try_fold(0, next_marker).is_some()
}
