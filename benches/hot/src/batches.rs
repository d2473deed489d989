//! A produced batch's checks: its CRC, its decompression and a walk over its records.

use criterion::{Criterion, Throughput};
use millrace_proto::Timestamp;
use millrace_proto::batch::{Codec, Rules, Validator};

use crate::{BULK, FLOOD, SCATTER, STEADY, batch};

pub fn validate(criterion: &mut Criterion) {
    let rules = Rules {
        max_batch_bytes: 1 << 20,
        zstd_allowed: true,
        keys_required: false,
        append_time: None,
        create_times: Timestamp(0)..=Timestamp(i64::MAX),
    };
    let plain = [SCATTER, STEADY, BULK, FLOOD].map(|shape| (shape, Codec::None));
    let codecs = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    let compressed = codecs.map(|codec| (("16x1KiB", 16, 1 << 10), codec));
    let (mut group, mut validator) = (criterion.benchmark_group("validate"), Validator::default());
    for (shape @ (name, records, value_bytes), codec) in plain.into_iter().chain(compressed) {
        let bytes = batch(shape, codec).into_bytes();
        group.throughput(Throughput::Bytes((records * value_bytes) as u64));
        group.bench_function(format!("{codec:?}/{name}"), |bencher| {
            bencher.iter(|| {
                let batch = validator.validate(bytes.clone(), &rules);
                validator.end_request();
                batch.expect("it is valid")
            });
        });
    }
}
