//! Messages that no sound replica sends. Each is dropped, and the group goes on.

use millrace_proto::peer::{self, Raft, RaftKind, entry::Payload};
use millrace_proto::stored::replica as pb;

use crate::peers::replica::{AT_ONCE, PRODUCE, run};
use crate::peers::seeds::{append, batch, election, members, membership, part, raft, reset, state};

fn committed(stands_first: bool, parts: &[Vec<u8>]) -> i64 {
    run(
        stands_first,
        &Vec::from_iter(parts.iter().map(Vec::as_slice)),
    )
    .end
    .0
}

/// A follower gets it between two batches, of which it would displace the second.
#[track_caller]
fn check_dropped(message: Raft) {
    let first = append(1, (0, 0), vec![batch()]);
    let second = append(1, (1, 1), vec![batch()]);
    assert_eq!(
        committed(false, &[first, message, second].map(|m| part(m, 0))),
        6
    );
}

#[track_caller]
fn check_entry_dropped(payload: Payload) {
    check_dropped(append(2, (1, 1), vec![payload]));
}

#[test]
fn entries_must_have_a_place_and_terms_in_order() {
    check_dropped(append(2, (9, 0), vec![batch()]));
    check_dropped(append(2, (u64::MAX - 200, 1), vec![batch()]));
    check_dropped(append(1 << 31, (1, 1), vec![batch()]));
    check_dropped(Raft {
        from: 0,
        ..append(2, (1, 1), vec![batch()])
    });
    for terms in [[2, 1], [0, 2], [2, 3]] {
        let mut message = append(2, (1, 1), vec![batch(), batch()]);
        (message.entries[0].term, message.entries[1].term) = terms.into();
        check_dropped(message);
    }
}

#[test]
fn an_entry_that_could_not_be_applied_is_never_written() {
    check_entry_dropped(Payload::Command("".into()));
    check_entry_dropped(Payload::Command("\x7f".into()));
    check_entry_dropped(Payload::Gap(peer::Gap {
        entries: 1,
        end: -1,
    }));
    check_entry_dropped(membership(members(&[1], &[1])));
    check_entry_dropped(membership(pb::Members {
        voters: vec![0],
        ..members(&[1], &[])
    }));
    let Payload::Batch(bytes) = batch() else {
        unreachable!()
    };
    let mut backwards = bytes.to_vec();
    backwards[23] = 0xff;
    check_entry_dropped(Payload::Batch(backwards.into()));
}

#[test]
fn a_reset_must_bring_a_state_that_can_be_loaded() {
    assert_eq!(committed(false, &[part(reset(state()), 0)]), 50);
    check_dropped(Raft {
        log_term: 0,
        ..reset(state())
    });
    let overflowing = pb::Transactions {
        open: Vec::new(),
        aborted: vec![1, 1, i64::MIN, 0],
    };
    for state in [
        pb::State {
            members: Some(members(&[], &[1])),
            ..state()
        },
        pb::State {
            high_watermark: i64::MAX,
            ..state()
        },
        pb::State {
            transactions: Some(overflowing),
            ..state()
        },
    ] {
        check_dropped(reset(state));
    }
}

#[test]
fn a_leader_takes_no_reply_to_entries_that_it_does_not_have() {
    let reply = |index, next| part(raft(RaftKind::AppendReply, 1, (index, 0)), next);
    let parts = [election(), vec![reply(9, PRODUCE)]].concat();
    assert_eq!(committed(true, &parts), 3);
    assert_eq!(committed(true, &[parts, vec![reply(3, 0)]].concat()), 6);
}

#[test]
fn a_vote_does_not_elect_a_replica_whose_log_is_being_written() {
    let parts = [
        part(append(1, (0, 0), vec![batch()]), AT_ONCE),
        part(raft(RaftKind::TakeOver, 1, (0, 0)), AT_ONCE),
        part(raft(RaftKind::VoteReply, 2, (0, 0)), 0),
    ];
    assert_eq!(committed(false, &parts), 3);
}
