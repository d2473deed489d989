use std::io::Write;

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::header::{at, flag, seal, set};
use super::*;
use crate::{ProducerId, Timestamp};

const COMPRESSED: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn codecs() -> impl Iterator<Item = Codec> {
    [Codec::None].into_iter().chain(COMPRESSED)
}

fn rules() -> Rules {
    Rules {
        max_batch_bytes: usize::MAX,
        zstd_allowed: true,
        keys_required: false,
        append_time: None,
        create_times: Timestamp(0)..=Timestamp(1000),
    }
}

fn sample(codec: Codec) -> Batch {
    BatchBuilder::new(codec)
        .producer(ProducerId(7), 1, 40)
        .push(Timestamp(500), Some(b"k"), Some(&[9; 300]), &[])
        .push(
            Timestamp(900),
            None,
            Some(b""),
            &[(b"h", None), (b"i", Some(b"j"))],
        )
        .push(Timestamp(100), Some(b""), None, &[])
        .finish()
}

fn zeros(codec: Codec, length: usize) -> Batch {
    BatchBuilder::new(codec)
        .push(Timestamp(1), None, Some(&vec![0; length]), &[])
        .finish()
}

fn edit<const N: usize>(batch: &Batch, at: usize, field: [u8; N]) -> Batch {
    let mut bytes = batch.bytes().to_vec();
    set(&mut bytes, at, field);
    seal(bytes)
}

/// The sample's header on other bytes.
fn with_body(codec: Codec, body: &[u8]) -> Batch {
    seal([&sample(codec).bytes()[..HEADER_BYTES], body].concat())
}

fn check(batch: &Batch, rules: &Rules) -> Result<Batch, BatchError> {
    Validator::default().validate(batch.bytes().clone(), rules)
}

fn records(batch: &Batch) -> Vec<Record> {
    batch.records().unwrap().map(Result::unwrap).collect()
}

#[test]
fn another_implementation_reads_what_the_builder_writes() {
    let batch = sample(Codec::None);
    let theirs = RecordBatchDecoder::decode(&mut batch.bytes().clone()).unwrap();
    assert_eq!(theirs.records.len(), 3);
    for (theirs, ours) in theirs.records.iter().zip(records(&batch)) {
        assert_eq!((&theirs.key, &theirs.value), (&ours.key, &ours.value));
        assert_eq!(theirs.timestamp, ours.timestamp.0);
        assert_eq!(theirs.sequence, 40 + ours.offset_delta);
        let headers = theirs.headers.clone().into_iter();
        assert!(headers.map(|(k, v)| (k.into_bytes(), v)).eq(ours.headers));
    }
}

#[test]
fn a_valid_batch_is_kept_in_place_under_every_codec() {
    for codec in codecs() {
        let batch = sample(codec);
        let valid = check(&batch, &rules()).unwrap();
        assert_eq!(valid.bytes().as_ptr(), batch.bytes().as_ptr());
        assert_eq!(records(&batch), records(&sample(Codec::None)));
        let large = zeros(codec, 600_000);
        assert_eq!(check(&large, &rules()), Ok(large));
    }
}

#[test]
fn a_lookup_by_time_finds_the_first_record_at_or_after_it() {
    for batch in codecs().map(sample) {
        let find = |time| batch.first_at_or_after(Timestamp(time), 0).unwrap();
        assert_eq!(find(100), Some((0, Timestamp(500))));
        assert_eq!(find(501), Some((1, Timestamp(900))));
        assert_eq!(find(900), Some((1, Timestamp(900))));
        assert_eq!(find(901), None);
    }
}

#[test]
fn snappy_may_be_xerial_framed() {
    let mut body = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for chunk in sample(Codec::None).body().chunks(100) {
        let block = snap::raw::Encoder::new().compress_vec(chunk).unwrap();
        body.extend((block.len() as u32).to_be_bytes());
        body.extend(block);
    }
    let batch = check(&with_body(Codec::Snappy, &body), &rules()).unwrap();
    assert_eq!(records(&batch), records(&sample(Codec::None)));
}

#[test]
fn lz4_checksums_are_checked_and_linked_blocks_are_refused() {
    let plain = sample(Codec::None);
    let frame = |info: FrameInfo| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(plain.body()).unwrap();
        encoder.finish().unwrap()
    };
    let refused = Err(BatchError::Compression(Codec::Lz4));
    let body = frame(
        FrameInfo::new()
            .block_size(BlockSize::Max4MB)
            .block_checksums(true)
            .content_checksum(true)
            .content_size(Some(plain.body().len() as u64)),
    );
    assert!(check(&with_body(Codec::Lz4, &body), &rules()).is_ok());
    for position in 0..body.len() {
        let mut body = body.clone();
        body[position] ^= 1;
        assert_eq!(check(&with_body(Codec::Lz4, &body), &rules()), refused);
    }
    let linked = frame(FrameInfo::new().block_mode(BlockMode::Linked));
    assert_eq!(check(&with_body(Codec::Lz4, &linked), &rules()), refused);
}

#[test]
fn a_zstd_window_that_consumers_would_refuse_is_refused() {
    let mut body = zstd::stream::encode_all(sample(Codec::None).body(), 1).unwrap();
    body[5] = (27 - 10) << 3;
    assert!(check(&with_body(Codec::Zstd, &body), &rules()).is_ok());
    body[5] = (28 - 10) << 3;
    let result = check(&with_body(Codec::Zstd, &body), &rules());
    assert_eq!(result, Err(BatchError::Compression(Codec::Zstd)));
}

#[test]
fn each_fault_in_a_header_has_its_error() {
    let good = sample(Codec::None);
    let flags = |flags: i16| edit(&good, at::ATTRIBUTES, flags.to_be_bytes());
    let count = |count: i32| {
        let batch = edit(&good, at::RECORD_COUNT, count.to_be_bytes());
        edit(&batch, at::LAST_OFFSET_DELTA, (count - 1).to_be_bytes())
    };
    for (batch, error) in [
        (edit(&good, at::BASE_OFFSET, [1]), BatchError::BaseOffset),
        (edit(&good, at::MAGIC, [1]), BatchError::Magic(1)),
        (edit(&good, at::RECORD_COUNT, [1]), BatchError::Count),
        (edit(&good, at::BASE_SEQUENCE, [0xff]), BatchError::Producer),
        (
            edit(&good, at::PRODUCER_EPOCH, [0xff]),
            BatchError::Producer,
        ),
        (count(0), BatchError::Count),
        (count(2), BatchError::TrailingBytes),
        (count(4), BatchError::Malformed(3)),
        (flags(flag::CONTROL), BatchError::Control),
        (flags(flag::LOG_APPEND_TIME), BatchError::TimestampType),
        (flags(5), BatchError::UnknownCodec(5)),
    ] {
        assert_eq!(check(&batch, &rules()), Err(error));
    }
}

#[test]
fn a_record_set_is_one_whole_batch_that_matches_its_crc() {
    let good = sample(Codec::None).into_bytes();
    let check = |bytes: Vec<u8>| Validator::default().validate(bytes.into(), &rules());
    assert_eq!(check(vec![]), Err(BatchError::NotOneBatch));
    assert_eq!(check(good[..100].to_vec()), Err(BatchError::NotOneBatch));
    assert_eq!(check(good.repeat(2)), Err(BatchError::NotOneBatch));
    let mut flipped = good.to_vec();
    flipped[100] ^= 1;
    assert_eq!(check(flipped), Err(BatchError::Crc));
}

#[test]
fn a_cut_off_last_batch_ends_a_fetched_record_set() {
    let batch = sample(Codec::Gzip);
    let three = Bytes::from(batch.bytes().repeat(3));
    for cut in 1..=batch.size() {
        let batches: Vec<_> = split(three.slice(..three.len() - cut)).collect();
        assert_eq!(batches, [Ok(batch.clone()), Ok(batch.clone())]);
    }
}

#[test]
fn offset_deltas_are_checked_under_every_codec() {
    let mut plain = sample(Codec::None).body().to_vec();
    // After two bytes of length, the attributes and the timestamp delta.
    plain[4] = 2;
    for codec in codecs() {
        let mut body = Vec::new();
        codec.compress(&plain, &mut body).unwrap();
        let result = check(&with_body(codec, &body), &rules());
        assert_eq!(result, Err(BatchError::OffsetDelta(0)));
    }
}

#[test]
fn a_topics_rules_are_applied() {
    let batch = sample(Codec::Zstd);
    let with = |change: &dyn Fn(&mut Rules)| {
        let mut rules = rules();
        change(&mut rules);
        check(&batch, &rules).err()
    };
    let (size, limit) = (batch.size(), batch.size() - 1);
    assert_eq!(with(&|r| r.max_batch_bytes = size), None);
    let too_large = BatchError::TooLarge { size, limit };
    assert_eq!(with(&|r| r.max_batch_bytes = limit), Some(too_large));
    assert_eq!(
        with(&|r| r.zstd_allowed = false),
        Some(BatchError::ZstdTooEarly)
    );
    assert_eq!(
        with(&|r| r.keys_required = true),
        Some(BatchError::NoKey(1))
    );
    assert_eq!(
        with(&|r| r.create_times = Timestamp(101)..=Timestamp(900)),
        Some(BatchError::TimestampRange(2, Timestamp(100)))
    );
}

#[test]
fn an_unset_max_timestamp_is_worked_out() {
    for batch in codecs().map(sample) {
        let unset = edit(&batch, at::MAX_TIMESTAMP, [0xff; 8]);
        assert_eq!(check(&unset, &rules()), Ok(batch));
    }
}

#[test]
fn log_append_time_replaces_every_records_time() {
    let mut rules = rules();
    rules.append_time = Some(Timestamp(77));
    rules.create_times = Timestamp(0)..=Timestamp(0);
    let batch = check(&sample(Codec::Lz4), &rules).unwrap();
    assert!(batch.crc_matches());
    let times: Vec<_> = records(&batch).iter().map(|r| r.timestamp.0).collect();
    assert_eq!(times, [77; 3]);
}

#[test]
fn a_bomb_is_refused_under_every_codec() {
    for codec in COMPRESSED {
        let result = check(&zeros(codec, MAX_INFLATED_BATCH_BYTES), &rules());
        assert_eq!(result, Err(BatchError::InflatedBatch), "{codec:?}");
    }
}

#[test]
fn many_small_bombs_use_up_their_request() {
    let bomb = zeros(Codec::Zstd, MAX_INFLATED_REQUEST_BYTES / 16).into_bytes();
    let mut validator = Validator::default();
    for _ in 0..16 {
        validator.validate(bomb.clone(), &rules()).unwrap();
    }
    let result = validator.validate(bomb.clone(), &rules());
    assert_eq!(result, Err(BatchError::InflatedRequest));
    validator.end_request();
    validator.validate(bomb, &rules()).unwrap();
}

/// The sample with this many empty members, frames or blocks before its records.
fn padded(count: usize) -> [Batch; 4] {
    let [gzip, zstd] = [Codec::Gzip, Codec::Zstd].map(|codec| {
        let mut empty = Vec::new();
        codec.compress(&[], &mut empty).unwrap();
        with_body(
            codec,
            &[&empty.repeat(count), sample(codec).body()].concat(),
        )
    });
    let inside = |codec, header_bytes, blocks: Vec<u8>| {
        let sample = sample(codec);
        let (header, rest) = sample.body().split_at(header_bytes);
        with_body(codec, &[header, &blocks, rest].concat())
    };
    // Four blocks with the fixed code, of ten bits each.
    let fixed = b"\x02\x08\x20\x80\x00".repeat(count.div_ceil(4));
    [
        gzip,
        zstd,
        inside(Codec::Gzip, 10, fixed),
        inside(Codec::Zstd, 7, vec![0; 3 * count]),
    ]
}

#[test]
fn empty_blocks_are_limited_for_a_batch_and_for_a_request() {
    for batch in padded(MAX_BATCH_BLOCKS) {
        assert_eq!(check(&batch, &rules()), Err(BatchError::TooManyBlocks));
    }
    for batch in padded(MAX_BATCH_BLOCKS / 4) {
        assert_eq!(records(&batch), records(&sample(Codec::None)));
        let mut validator = Validator::default();
        let mut validate = || validator.validate(batch.bytes().clone(), &rules());
        let refusal = (0..17).find_map(|_| validate().err());
        assert_eq!(refusal, Some(BatchError::InflatedRequest));
    }
}

#[test]
fn gzip_that_is_cut_short_or_has_a_wrong_trailer_is_refused() {
    let good = sample(Codec::Gzip);
    let body = good.body();
    let cut = (0..body.len()).map(|end| body[..end].to_vec());
    let flipped = (body.len() - 8..body.len()).map(|at| {
        let mut body = body.to_vec();
        body[at] ^= 1;
        body
    });
    for bad in cut.chain(flipped).chain([[body, b"more"].concat()]) {
        let result = check(&with_body(Codec::Gzip, &bad), &rules());
        assert_eq!(result, Err(BatchError::Compression(Codec::Gzip)), "{bad:?}");
    }
}

#[test]
fn gzip_may_fill_the_buffer_exactly() {
    for length in (128 << 10) - 20..(128 << 10) + 2 {
        let batch = zeros(Codec::Gzip, length);
        assert_eq!(check(&batch, &rules()), Ok(batch));
    }
}

#[test]
fn a_mutated_batch_is_refused_or_can_be_read() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut validator = Validator::default();
    let mut accepted = 0;
    for batch in codecs().map(sample) {
        for _ in 0..1000 {
            let position = random.usize(at::ATTRIBUTES..batch.size());
            let mutant = edit(&batch, position, [random.u8(..)]);
            if let Ok(valid) = validator.validate(mutant.into_bytes(), &rules()) {
                assert_eq!(records(&valid).len() as i64, valid.offset_count());
                accepted += 1;
            }
            validator.end_request();
        }
    }
    assert!((100..4000).contains(&accepted), "{accepted}");
}

#[test]
fn a_sieve_leaves_records_as_they_were_and_the_batch_in_its_place() {
    for codec in codecs() {
        let (batch, mut sieve) = (sample(codec), Sieve::default());
        let mut sift = |keep: fn(i32) -> bool| {
            sieve.begin(&batch).unwrap();
            while sieve.step(|record| keep(record.offset_delta)).unwrap() {}
            sieve.finish()
        };
        assert_eq!(sift(|_| true), None);
        let rest = sift(|delta| delta != 1).unwrap();
        let mut expected = records(&batch);
        expected.remove(1);
        assert_eq!(records(&rest), expected);
        assert_eq!(
            Some(rest.max_timestamp()),
            expected.iter().map(|r| r.timestamp).max()
        );

        let place = |b: &Batch| {
            (
                b.offset_count(),
                b.producer_id(),
                b.base_sequence(),
                b.crc_matches(),
            )
        };
        let empty = sift(|_| false).unwrap();
        assert_eq!([place(&rest), place(&empty)], [place(&batch); 2]);
        assert_eq!(
            (empty.size(), empty.max_timestamp()),
            (HEADER_BYTES, batch.max_timestamp())
        );
    }
}
