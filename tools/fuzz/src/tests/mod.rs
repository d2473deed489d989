//! Each target on its seeds and on seeded changes to them, and the inputs that once failed.

mod peers;
mod recovery;

use fastrand::Rng;

use crate::{Target, batches, requests, sasl};

/// Names the input in hand if a check fails.
struct Case<'a>(&'a [u8]);

impl Drop for Case<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("on the input b\"{}\"", self.0.escape_ascii());
        }
    }
}

/// Seeds that were refused would leave the fuzzer at the door.
#[track_caller]
fn check(target: &Target, most_refused: usize, changes: usize) {
    let run = |input: &[u8]| {
        let _case = Case(input);
        (target.check)(input)
    };
    let seeds = (target.seeds)();
    let refused = Vec::from_iter((0..seeds.len()).filter(|&at| !run(&seeds[at])));
    assert!(
        refused.len() <= most_refused,
        "seeds {refused:?} are refused"
    );
    let mut random = Rng::with_seed(1);
    let mut accepted = 0;
    for seed in seeds.iter().cycle().take(changes) {
        let changed = target.reshaped(seed, random.u64(..)).unwrap_or_else(|| {
            let mut flipped = seed.clone();
            flipped[random.usize(..seed.len())] ^= 1 << random.u8(..8);
            flipped
        });
        accepted += usize::from(run(&changed));
    }
    assert!(
        (1..changes).contains(&accepted),
        "{accepted} of {changes} are accepted"
    );
}

#[test]
fn requests_of_every_api_and_version_are_answered_or_refused() {
    // Produce before version 3, the five of SASL, the unframed one, and those that wait.
    check(&requests::TARGET, 30, 1000);
}

#[test]
fn batches_of_every_codec_are_read_alike_or_refused() {
    check(&batches::TARGET, 1, 1000);
}

#[test]
fn peers_cannot_stop_a_replica_or_a_node() {
    check(&crate::peers::TARGET, 0, 200);
}

#[test]
fn logins_need_the_password_or_the_issuer() {
    check(&sasl::TARGET, 2, 1000);
}

#[test]
fn recovery_serves_what_was_written_or_names_a_file() {
    check(&crate::recovery::TARGET, 0, 100);
}
