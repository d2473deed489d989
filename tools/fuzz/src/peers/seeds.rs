//! What sound peers might say.

use bytes::Bytes;
use millrace_proto::batch::{BatchBuilder, Codec, Marker};
use millrace_proto::peer::{self, Purpose, Raft, RaftKind, call, entry::Payload, message::Kind};
use millrace_proto::stored::remote::Segment;
use millrace_proto::stored::{metadata, replica as pb, storage};
use millrace_proto::{ProducerId, Timestamp};
use prost::Message;

use super::link::{CLUSTER_ID, frame};
use super::replica::{AT_ONCE, LONG_PAUSE, MID_WRITE, PRODUCE, TRIM, id};
use super::{CANDIDATE, FOLLOWER, LINK, STREAM};
use crate::requests::shape::TOPIC_ID;
use crate::{batches, input};

pub fn all() -> Vec<Vec<u8>> {
    let greeted = |purpose| (LINK, [vec![hello(purpose)], others()].concat());
    let mut all = scenes();
    all.extend([Purpose::Control, Purpose::Data].map(greeted));
    all.push((
        STREAM,
        vec![others().iter().flat_map(|body| frame(body)).collect()],
    ));
    let seed = |(receiver, parts): (u8, Vec<_>)| [vec![receiver], input::join(&parts)].concat();
    all.into_iter().map(seed).collect()
}

/// From node 2. It says that `index` has committed.
pub fn raft(kind: RaftKind, term: u64, (index, log_term): (u64, u64)) -> Raft {
    Raft {
        kind: kind.into(),
        from: id(2).0,
        to: id(1).0,
        term,
        index,
        log_term,
        commit: index,
        ..Raft::default()
    }
}

/// Its entries have its term, and have committed.
pub fn append(term: u64, after: (u64, u64), payloads: Vec<Payload>) -> Raft {
    let entry = |payload| peer::Entry {
        term,
        payload: Some(payload),
    };
    Raft {
        commit: after.0 + 100,
        entries: payloads.into_iter().map(entry).collect(),
        ..raft(RaftKind::Append, term, after)
    }
}

/// It holds three offsets.
pub fn batch() -> Payload {
    Payload::Batch(batches::sample(Codec::None, true).into_bytes())
}

pub fn members(voters: &[i32], learners: &[i32]) -> pb::Members {
    let ids = |nodes: &[i32]| nodes.iter().map(|&node| id(node).0).collect();
    pb::Members {
        generation: voters.len() as u64 + 1,
        epoch: 1,
        voters: ids(voters),
        learners: ids(learners),
    }
}

pub fn membership(members: pb::Members) -> Payload {
    Payload::Membership(members.encode_to_vec().into())
}

/// The state at offset 50.
pub fn state() -> pb::State {
    pb::State {
        tier: None,
        members: Some(members(&[1, 2, 3], &[])),
        high_watermark: 50,
        log_start: 50,
        max_timestamp: 9,
        producers: vec![pb::Producer {
            id: 1,
            epoch: 1,
            batches: vec![pb::Sent {
                first_sequence: 1,
                last_sequence: 2,
                offset: 40,
                timestamp: 9,
            }],
            noted: Some(pb::Noted {
                offset: 30,
                timestamp: 8,
                coordinator_epoch: 1,
            }),
        }],
        transactions: Some(pb::Transactions {
            open: vec![1, 40],
            aborted: vec![1, 30, 5, -1],
        }),
    }
}

/// To index 20 of term 2.
pub fn reset(state: pb::State) -> Raft {
    let base = peer::Base {
        offset: 50,
        state: state.encode_to_vec().into(),
    };
    Raft {
        base: Some(base),
        ..raft(RaftKind::Reset, 2, (20, 2))
    }
}

pub fn part(message: Raft, next: u8) -> Vec<u8> {
    [vec![next], message.encode_to_vec()].concat()
}

/// They make a candidate lead in term 1, and commit one batch at index 2.
pub fn election() -> Vec<Vec<u8>> {
    vec![
        part(raft(RaftKind::PreVoteReply, 1, (0, 0)), 0),
        part(raft(RaftKind::VoteReply, 1, (0, 0)), 0),
        part(raft(RaftKind::AppendReply, 1, (1, 0)), PRODUCE),
        part(raft(RaftKind::AppendReply, 1, (2, 0)), 0),
    ]
}

/// Each with the replica's role at its start.
pub fn scenes() -> Vec<(u8, Vec<Vec<u8>>)> {
    let abort = Marker {
        producer: ProducerId(1),
        epoch: 1,
        commits: false,
        coordinator_epoch: 1,
    };
    let abort = Payload::Batch(abort.batch(Timestamp(9)).into_bytes());
    let trim = pb::Command {
        kind: Some(pb::command::Kind::Trim(3)),
    };
    let trim = Payload::Command(trim.encode_to_vec().into());
    let uploaded = Segment {
        next_offset: 4,
        term: 1,
        epochs: vec![Default::default()],
        ..Segment::default()
    };
    let tier = pb::Command {
        kind: Some(pb::command::Kind::Tier(pb::TierChange {
            serial: 1,
            local_start: 4,
            added: vec![uploaded],
            ..Default::default()
        })),
    };
    let tier = Payload::Command(tier.encode_to_vec().into());
    let gap = Payload::Gap(peer::Gap {
        entries: 5,
        end: 20,
    });
    let opening = || append(1, (0, 0), vec![Payload::Noop(true), batch()]);
    let uncommitted = |message| Raft {
        commit: 1,
        ..message
    };
    let third = |message| Raft {
        from: id(3).0,
        ..message
    };
    let refusal = Raft {
        reject: true,
        reject_hint: 1,
        watched: true,
        ..raft(RaftKind::AppendReply, 1, (1, 1))
    };
    let report = Raft {
        compacted: Some(peer::Compacted {
            offset: 3,
            generation: 1,
            asks: true,
        }),
        ..raft(RaftKind::Compacted, 1, (0, 0))
    };
    let followed = vec![
        part(uncommitted(opening()), MID_WRITE),
        part(third(append(2, (1, 1), vec![batch(), batch(), trim])), 0),
        part(
            append(2, (4, 2), vec![membership(members(&[1, 2], &[4]))]),
            AT_ONCE,
        ),
        part(
            Raft {
                sleep: true,
                ..raft(RaftKind::Heartbeat, 2, (5, 0))
            },
            0,
        ),
        part(report, 0),
        part(third(raft(RaftKind::PreVote, 3, (9, 2))), 0),
        part(
            Raft {
                handed_over: true,
                ..raft(RaftKind::Vote, 3, (9, 2))
            },
            LONG_PAUSE,
        ),
    ];
    let caught_up = vec![
        part(opening(), AT_ONCE),
        part(append(1, (2, 1), vec![gap, batch(), tier]), MID_WRITE),
        part(reset(state()), MID_WRITE),
        part(append(2, (20, 2), vec![abort]), 0),
        part(raft(RaftKind::TakeOver, 2, (0, 0)), 0),
        part(raft(RaftKind::VoteReply, 3, (0, 0)), PRODUCE),
        part(raft(RaftKind::AppendReply, 3, (22, 0)), TRIM),
    ];
    let left_alone = vec![
        part(opening(), 0),
        part(append(1, (2, 1), vec![membership(members(&[1], &[2]))]), 0),
        part(raft(RaftKind::TakeOver, 1, (0, 0)), PRODUCE | LONG_PAUSE),
    ];
    let led = vec![
        part(third(refusal), PRODUCE),
        part(raft(RaftKind::AppendReply, 1, (3, 0)), TRIM),
        part(raft(RaftKind::AppendReply, 1, (4, 0)), PRODUCE),
        part(third(raft(RaftKind::HeartbeatReply, 1, (0, 0))), 0),
        part(third(raft(RaftKind::Created, 0, (0, 0))), LONG_PAUSE),
    ];
    vec![
        (FOLLOWER, followed),
        (FOLLOWER, caught_up),
        (FOLLOWER, left_alone),
        (CANDIDATE, [election(), led].concat()),
    ]
}

fn node() -> metadata::Node {
    metadata::Node {
        id: 2,
        host: "10.0.0.2".into(),
        port: 9092,
        rack: Some("r".into()),
        incarnation: 5,
        peer: "10.0.0.2:9093".into(),
        ..Default::default()
    }
}

fn hello(purpose: Purpose) -> Vec<u8> {
    let hello = peer::Hello {
        oldest_version: 1,
        newest_version: 1,
        cluster_id: Bytes::from_static(CLUSTER_ID),
        node: Some(node()),
        boot: 5,
        shard: 1,
        shard_count: 2,
        purpose: purpose.into(),
        ..Default::default()
    };
    hello.encode_to_vec()
}

/// One of each kind but Raft's.
fn others() -> Vec<Vec<u8>> {
    let partition = storage::PartitionId {
        topic: Bytes::from_static(TOPIC_ID),
        index: 1,
    };
    let call = |step| {
        Kind::Call(peer::Call {
            id: 1,
            shard: 1,
            partition: Some(partition.clone()),
            leader_epoch: 1,
            producer: 1,
            producer_epoch: 1,
            step: Some(step),
        })
    };
    let record = metadata::Record {
        change: Some(metadata::record::Change::Node(node())),
    };
    let mut proposed = BatchBuilder::new(Codec::None);
    proposed.push(Timestamp(1), None, Some(&record.encode_to_vec()), &[]);
    let kinds = [
        Kind::Beat(peer::Beat {
            hears_you: true,
            fit: true,
            metadata_offset: 3,
            ..Default::default()
        }),
        Kind::Announcement(peer::Announcement {
            leaderships: vec![peer::Leadership {
                partition: Some(partition.clone()),
                epoch: 2,
                version: 1,
                in_sync: vec![2, 1],
            }],
        }),
        Kind::Proposal(peer::Proposal {
            offset: 1,
            batch: proposed.finish().into_bytes(),
        }),
        Kind::Election(peer::Election {
            partitions: vec![partition.clone()],
        }),
        call(call::Step::Mark(peer::Mark {
            commits: true,
            coordinator_epoch: 1,
            serial: 1,
        })),
        call(call::Step::Vouch(peer::Vouch {
            transactional_id: "t".into(),
            partition: Some(partition.clone()),
            adds: true,
        })),
        Kind::Answer(peer::Answer {
            id: 1,
            shard: 1,
            error: 3,
            coordinator_epoch: 1,
            serial: 1,
        }),
    ];
    kinds
        .map(|kind| peer::Message { kind: Some(kind) }.encode_to_vec())
        .into()
}
