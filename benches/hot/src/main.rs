//! The CPU time of each step that a record takes through a shard, with no kernel in the way.
//!
//! Each benchmark checks its outcome, so that none measures a refusal.

mod batches;
mod raft;
mod shard;
mod store;
mod wire;

use std::time::Duration;

use criterion::Criterion;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{ProducerId, Timestamp};

/// The broker's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What the workloads send: a name, the records of a batch, and the bytes of each.
type Shape = (&'static str, usize, usize);

const STEADY: Shape = ("1x1KiB", 1, 1 << 10);
const SCATTER: Shape = ("1x256B", 1, 256);
const BULK: Shape = ("32x16KiB", 32, 16 << 10);
const FLOOD: Shape = ("5242x100B", 5_242, 100);

/// Its values are random digits, which compress to about half.
fn batch((_, records, value_bytes): Shape, codec: Codec) -> Batch {
    let (mut builder, mut rng) = (BatchBuilder::new(codec), fastrand::Rng::with_seed(0));
    builder.producer(ProducerId(1), 0, 0);
    for _ in 0..records {
        let value = Vec::from_iter((0..value_bytes).map(|_| rng.u8(b'0'..=b'9')));
        builder.push(Timestamp(1), None, Some(&value), &[]);
    }
    builder.finish()
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(30)
        .configure_from_args();
    batches::validate(&mut criterion);
    wire::produce(&mut criterion);
    wire::fetch(&mut criterion);
    raft::commit(&mut criterion);
    store::append(&mut criterion);
    store::read(&mut criterion);
    shard::deadlines(&mut criterion);
    shard::mailbox(&mut criterion);
    criterion.final_summary();
}
