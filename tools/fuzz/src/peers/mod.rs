//! What other nodes send. An input's first byte chooses who gets the rest.

mod link;
pub(crate) mod replica;
pub(crate) mod seeds;

use fastrand::Rng;

use crate::protobuf::{self, Change};
use crate::{Target, input};

pub const TARGET: Target = Target {
    seeds: seeds::all,
    check,
    reshape,
};

/// A frame reader gets the bytes as they are.
const STREAM: u8 = 0;
/// A node gets the parts in frames: a greeting, and then messages.
const LINK: u8 = 1;
/// A replica gets the parts as Raft messages. Each starts with a byte that says what happens next.
pub(crate) const FOLLOWER: u8 = 2;
/// The same, for a replica that stands for election at once.
pub(crate) const CANDIDATE: u8 = 3;

fn check(input: &[u8]) -> bool {
    let Some((&receiver, bytes)) = input.split_first() else {
        return false;
    };
    match receiver % 4 {
        STREAM => link::check_stream(bytes),
        LINK => link::check_link(&input::parts(bytes)),
        role => replica::run(role == CANDIDATE, &input::parts(bytes)).end.0 > 0,
    }
}

fn reshape(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (&receiver, bytes) = input.split_first()?;
    let bytes = input::reshape_part(bytes, random, |part, random| {
        if receiver % 4 >= FOLLOWER && random.u8(..4) == 0 {
            let scene = random.choice(seeds::scenes())?.1;
            return random.choice(scene);
        }
        let (next, message) = part.split_at_checked(usize::from(receiver % 4 >= FOLLOWER))?;
        let change = Change::new(random.u8(..), input::random_edge(random));
        Some([next, &protobuf::change(message, random.usize(..), change)?].concat())
    })?;
    Some([vec![receiver], bytes].concat())
}
