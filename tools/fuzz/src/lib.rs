//! The seeds and the checks of each fuzz target. docs/fuzzing.md describes them.
//!
//! `targets/` joins these to libFuzzer. They build on stable Rust, so that `cargo test` runs them.

pub mod batches;
mod input;
mod meter;
mod node;
pub mod peers;
mod protobuf;
pub mod recovery;
pub mod requests;
pub mod sasl;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use fastrand::Rng;

pub struct Target {
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics if a property fails. Returns whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
    /// A change that knows the format, where changes to bytes seldom give anything valid.
    pub reshape: fn(&[u8], &mut Rng) -> Option<Vec<u8>>,
}

impl Target {
    /// Writes them to the directory `$MILLRACE_FUZZ_SEEDS`, if that is set.
    pub fn write_seeds(&self) {
        let Some(dir) = std::env::var_os("MILLRACE_FUZZ_SEEDS").map(PathBuf::from) else {
            return;
        };
        for (number, seed) in (self.seeds)().into_iter().enumerate() {
            let path = dir.join(format!("seed-{number}"));
            std::fs::write(&path, seed).unwrap_or_else(|e| panic!("cannot write {path:?}: {e}"));
        }
    }

    /// `None` leaves the change to the fuzzer, as it does at least half of the time.
    pub fn reshaped(&self, input: &[u8], seed: u64) -> Option<Vec<u8>> {
        let mut random = Rng::with_seed(seed);
        random.bool().then(|| (self.reshape)(input, &mut random))?
    }
}
