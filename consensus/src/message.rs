//! Between the `raft` crate's entries and messages and ours. No bytes of a peer's reach its parser.

use bytes::Bytes;
use millrace_proto::batch::Batch;
use millrace_proto::peer::{self, RaftKind, entry};
use millrace_proto::stored::replica as pb;
use millrace_proto::{Entry, Gap, LogIndex, Offset, Payload, Term};
use prost::Message as _;
use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::{self, EntryType, Message, MessageType};

/// The context of an entry that holds a command.
const COMMAND: &[u8] = &[1];

const KINDS: [(RaftKind, MessageType); 10] = [
    (RaftKind::Append, MessageType::MsgAppend),
    (RaftKind::AppendReply, MessageType::MsgAppendResponse),
    (RaftKind::Heartbeat, MessageType::MsgHeartbeat),
    (RaftKind::HeartbeatReply, MessageType::MsgHeartbeatResponse),
    (RaftKind::PreVote, MessageType::MsgRequestPreVote),
    (
        RaftKind::PreVoteReply,
        MessageType::MsgRequestPreVoteResponse,
    ),
    (RaftKind::Vote, MessageType::MsgRequestVote),
    (RaftKind::VoteReply, MessageType::MsgRequestVoteResponse),
    (RaftKind::TakeOver, MessageType::MsgTimeoutNow),
    (RaftKind::Reset, MessageType::MsgSnapshot),
];

pub(crate) fn to_raft(entry: Entry) -> eraftpb::Entry {
    let (entry_type, context, data): (_, &[u8], _) = match entry.payload {
        Payload::Data(batch) => (EntryType::EntryNormal, &[], batch.into_bytes()),
        Payload::Noop => (EntryType::EntryNormal, &[], Bytes::new()),
        Payload::Membership(members) => (EntryType::EntryConfChangeV2, &[], members),
        Payload::Command(command) => (EntryType::EntryNormal, COMMAND, command),
        Payload::Gap(_) => unreachable!("gaps go around Raft"),
    };
    eraftpb::Entry {
        entry_type,
        term: entry.term.0,
        index: entry.index.0,
        data,
        context: Bytes::from_static(context),
        ..Default::default()
    }
}

pub(crate) fn from_raft(entry: eraftpb::Entry) -> Entry {
    let payload = match entry.entry_type {
        EntryType::EntryNormal if entry.context == COMMAND => Payload::Command(entry.data),
        EntryType::EntryNormal if entry.data.is_empty() => Payload::Noop,
        EntryType::EntryNormal => {
            Payload::Data(Batch::new(entry.data).expect("only batches are proposed"))
        }
        EntryType::EntryConfChange | EntryType::EntryConfChangeV2 => {
            Payload::Membership(entry.data)
        }
    };
    Entry {
        index: LogIndex(entry.index),
        term: Term(entry.term),
        payload,
    }
}

/// The owner adds the partition, and to a reset the base. `None` for a kind that stays at home.
pub(crate) fn to_peer(message: Message) -> Option<peer::Raft> {
    let (kind, _) = KINDS.into_iter().find(|pair| pair.1 == message.msg_type)?;
    let (index, log_term) = match kind {
        RaftKind::Reset => {
            let base = message.get_snapshot().get_metadata();
            (base.index, base.term)
        }
        _ => (message.index, message.log_term),
    };
    Some(peer::Raft {
        kind: kind.into(),
        from: message.from,
        to: message.to,
        term: message.term,
        log_term,
        index,
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        handed_over: message.context == CAMPAIGN_TRANSFER,
        entries: (message.entries.into_iter().map(from_raft))
            .map(entry_to_peer)
            .collect(),
        ..Default::default()
    })
}

pub(crate) fn entry_to_peer(entry: Entry) -> peer::Entry {
    peer::Entry {
        term: entry.term.0,
        payload: Some(match entry.payload {
            Payload::Data(batch) => entry::Payload::Batch(batch.into_bytes()),
            Payload::Noop => entry::Payload::Noop(true),
            Payload::Membership(members) => entry::Payload::Membership(members),
            Payload::Command(command) => entry::Payload::Command(command),
            Payload::Gap(gap) => entry::Payload::Gap(peer::Gap {
                entries: gap.entries,
                end: gap.end.0,
            }),
        }),
    }
}

/// Takes a message's entries, unless one cannot be read. They are copied, as they outlive their frame.
pub(crate) fn take_entries(message: &mut peer::Raft) -> Option<Vec<Entry>> {
    let mut index = message.index;
    let entry = |entry: peer::Entry| {
        let copy = |bytes: Bytes| Bytes::copy_from_slice(&bytes);
        let mut count = 1;
        let payload = match entry.payload? {
            entry::Payload::Batch(batch) => Payload::Data(Batch::new(copy(batch))?),
            entry::Payload::Noop(_) => Payload::Noop,
            entry::Payload::Membership(members) => Payload::Membership(copy(members)),
            entry::Payload::Command(command) => Payload::Command(copy(command)),
            entry::Payload::Gap(gap) => {
                count = Some(gap.entries).filter(|&entries| entries > 0)?;
                Payload::Gap(Gap {
                    entries: count,
                    end: Offset(gap.end),
                })
            }
        };
        index = index.checked_add(count)?;
        Some(Entry {
            index: LogIndex(index),
            term: Term(entry.term),
            payload,
        })
    };
    message.entries.drain(..).map(entry).collect()
}

/// `None` for a message that makes no sense. None of its entries is a gap.
pub(crate) fn from_peer(message: peer::Raft, entries: Vec<Entry>) -> Option<Message> {
    let (_, msg_type) = KINDS.into_iter().find(|pair| pair.0 == message.kind())?;
    let mut converted = Message {
        msg_type,
        from: message.from,
        to: message.to,
        // Raft takes a message with no term for its own.
        term: Some(message.term).filter(|&term| term > 0)?,
        log_term: message.log_term,
        index: message.index,
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        entries: entries.into_iter().map(to_raft).collect(),
        ..Default::default()
    };
    if message.handed_over {
        converted.context = Bytes::from_static(CAMPAIGN_TRANSFER);
    }
    if msg_type == MessageType::MsgSnapshot {
        let base = message.base?;
        let members = pb::State::decode(&base.state[..]).ok()?.members?;
        let snapshot = converted.mut_snapshot();
        snapshot.data = base.encode_to_vec().into();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (message.index, message.log_term);
        metadata.set_conf_state((members.voters, members.learners).into());
    }
    Some(converted)
}
