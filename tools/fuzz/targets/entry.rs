//! Joins libFuzzer to the `TARGET` that the program names.

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

use crate::TARGET;

fuzz_target!(init: TARGET.write_seeds(), |input: &[u8]| {
    (TARGET.check)(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, limit: usize, seed: u32| {
    match TARGET.reshaped(&data[..size], seed.into()) {
        Some(new) if new.len() <= limit => {
            data[..new.len()].copy_from_slice(&new);
            new.len()
        }
        _ => fuzzer_mutate(data, size, limit),
    }
});
