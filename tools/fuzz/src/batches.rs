//! Record batches, as a producer sends them. An input is a byte of options, and a record set.

use std::io::{self, Read};

use bytes::Bytes;
use futures::FutureExt;
use millrace_proto::batch::{
    Batch, BatchBuilder, BatchError, CHECKED_FROM, Codec, HEADER_BYTES, MAX_INFLATED_BATCH_BYTES,
    Marker, Record, Rules, Sieve, Validator, split,
};
use millrace_proto::{ProducerId, Timestamp};

use crate::{Target, meter};

pub const TARGET: Target = Target {
    seeds,
    check,
    reshape: |_, _| None,
};

pub(crate) const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];

/// Leaves the length and the CRC as they are.
const UNREPAIRED: u8 = 1;
const KEYS_REQUIRED: u8 = 1 << 1;
const APPEND_TIME: u8 = 1 << 2;
const FEW_TIMES: u8 = 1 << 3;
/// The bits above these choose the codec that the batch is converted to.
const OPTION_BITS: u8 = 4;
/// For a decompressor's own state, and a copy of the batch.
const SPARE_BYTES: usize = 1 << 20;
/// A larger batch is only validated, as the other checks would take seconds.
const MAX_COMPARED_BYTES: usize = 256 << 10;

pub(crate) fn sample(codec: Codec, is_idempotent: bool) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    if is_idempotent {
        builder.producer(ProducerId(0), 0, 0);
    }
    let headers: [(&[u8], Option<&[u8]>); 2] = [(b"a", Some(b"b")), (b"c", None)];
    builder
        .push(
            Timestamp(1000),
            Some(b"key"),
            Some(&b"value ".repeat(8)),
            &headers,
        )
        .push(Timestamp(900), Some(b"gone"), None, &[])
        .push(Timestamp(5000), Some(b""), Some(b"value value"), &[])
        .finish()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (number, codec) in (0_u8..).zip(CODECS) {
        let mut long = BatchBuilder::new(codec);
        let text = String::from_iter((0..400).map(|n| format!("{} ", n * n % 211)));
        let long = long
            .push(Timestamp(1), None, Some(text.as_bytes()), &[])
            .finish();
        // The broker frames snappy and LZ4 otherwise than the builder does.
        let converted = convert(&sample(Codec::None, true), codec).expect("it is valid");
        for batch in [sample(codec, false), converted, long] {
            seeds.push([&[number << OPTION_BITS][..], batch.bytes()].concat());
        }
    }
    let marker = Marker {
        producer: ProducerId(1),
        epoch: 0,
        commits: true,
        coordinator_epoch: 1,
    };
    seeds.push([&[UNREPAIRED][..], marker.batch(Timestamp(1)).bytes()].concat());
    seeds
}

/// Makes the length and the CRC those of one batch that takes all the bytes.
fn repair(bytes: &mut [u8]) {
    if bytes.len() >= HEADER_BYTES {
        let length = bytes.len() as u32 - 12;
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        repair_crc(bytes);
    }
}

pub(crate) fn repair_crc(batch: &mut [u8]) {
    if let Some((head, checked)) = batch.split_at_mut_checked(CHECKED_FROM) {
        head[CHECKED_FROM - 4..].copy_from_slice(&crc32c::crc32c(checked).to_be_bytes());
    }
}

fn rules(options: u8) -> Rules {
    Rules {
        max_batch_bytes: usize::MAX,
        zstd_allowed: true,
        keys_required: options & KEYS_REQUIRED != 0,
        append_time: (options & APPEND_TIME != 0).then_some(Timestamp(77)),
        create_times: match options & FEW_TIMES {
            0 => Timestamp(i64::MIN)..=Timestamp(i64::MAX),
            _ => Timestamp(500)..=Timestamp(6000),
        },
    }
}

fn validate(bytes: &Bytes, rules: &Rules) -> Result<Batch, BatchError> {
    let limit_bytes = MAX_INFLATED_BATCH_BYTES + SPARE_BYTES + bytes.len();
    meter::within(limit_bytes, || {
        Validator::default().validate(bytes.clone(), rules)
    })
}

fn convert(batch: &Batch, codec: Codec) -> Option<Batch> {
    let converted = batch.recompressed(codec.into(), usize::MAX, async || {});
    converted.now_or_never().expect("it never waits").ok()
}

fn check(input: &[u8]) -> bool {
    let Some((&options, bytes)) = input.split_first() else {
        return false;
    };
    let mut bytes = bytes.to_vec();
    if options & UNREPAIRED == 0 {
        repair(&mut bytes);
    }
    let (bytes, rules) = (Bytes::from(bytes), rules(options));
    let other = CODECS[usize::from(options >> OPTION_BITS) % CODECS.len()];
    let verdict = validate(&bytes, &rules);
    let Some(Ok(sent)) = split(bytes.clone()).next() else {
        assert!(verdict.is_err(), "it is accepted, and holds no batch");
        return false;
    };
    let Ok(stored) = verdict else {
        // Followers and recovery read batches that they have not validated.
        if sent.codec() == Ok(Codec::None) {
            Marker::of(&sent);
            _ = (
                sent.first_at_or_after(Timestamp(0), 0),
                sent.largest_record_bytes(),
            );
            // Compression must not hide a fault.
            let hidden = convert(&sent, other).expect("any bytes compress");
            let is_whole = sent.size() == bytes.len() && sent.crc_matches();
            assert!(!is_whole || validate(hidden.bytes(), &rules) == verdict);
        }
        return false;
    };
    let plain = convert(&stored, Codec::None).expect("it decompressed before");
    if plain.size() <= MAX_COMPARED_BYTES {
        let read = as_a_consumer(&stored).expect("a consumer's library can decompress it");
        assert!(
            read == plain.bytes()[HEADER_BYTES..],
            "a consumer gets other records"
        );
        let records = check_records(&stored, &rules);
        let converted = convert(&stored, other).expect("it decompressed before");
        assert!(
            convert(&converted, Codec::None) == Some(plain),
            "{other:?} changes it"
        );
        check_sieve(&stored, records);
    }
    true
}

/// The records' bytes, through each format's own stream reader.
fn as_a_consumer(batch: &Batch) -> io::Result<Vec<u8>> {
    let (body, mut plain) = (&batch.bytes()[HEADER_BYTES..], Vec::new());
    match batch.codec().map_err(io::Error::other)? {
        Codec::None => plain.extend(body),
        Codec::Gzip => _ = flate2::read::MultiGzDecoder::new(body).read_to_end(&mut plain)?,
        Codec::Lz4 => _ = lz4::Decoder::new(body)?.read_to_end(&mut plain)?,
        Codec::Zstd => _ = zstd::Decoder::new(body)?.read_to_end(&mut plain)?,
        Codec::Snappy if body.starts_with(b"\x82SNAPPY\0") => {
            let mut rest = &body[16..];
            while let Some((length, after)) = rest.split_first_chunk() {
                let (block, after) = after.split_at(u32::from_be_bytes(*length) as usize);
                plain.extend(snap::raw::Decoder::new().decompress_vec(block)?);
                rest = after;
            }
        }
        Codec::Snappy => plain = snap::raw::Decoder::new().decompress_vec(body)?,
    }
    Ok(plain)
}

fn records(batch: &Batch) -> Vec<Record> {
    let records = batch.records().and_then(|all| all.collect());
    records.expect("a stored batch can be read")
}

fn check_records(stored: &Batch, rules: &Rules) -> Vec<Record> {
    let all = records(stored);
    assert!(stored.crc_matches() && !stored.is_control());
    assert!(
        all.iter()
            .map(|r| i64::from(r.offset_delta))
            .eq(0..stored.offset_count())
    );
    let latest = all
        .iter()
        .fold(Timestamp::NONE, |latest, r| latest.max(r.timestamp));
    assert_eq!(stored.max_timestamp(), latest);
    let first = all.iter().find(|record| record.timestamp >= latest);
    let first = first.map(|record| (record.offset_delta, record.timestamp));
    assert_eq!(stored.first_at_or_after(latest, 0), Ok(first));

    let mut builder = BatchBuilder::new(Codec::None);
    for record in &all {
        let time = record.timestamp;
        let is_in_time = rules.create_times.contains(&time) || time == Timestamp::NONE;
        assert!(rules.append_time.map_or(is_in_time, |now| time == now));
        assert!(record.key.is_some() || !rules.keys_required);
        let headers = Vec::from_iter(record.headers.iter().map(|(k, v)| (&k[..], v.as_deref())));
        builder.push(
            time,
            record.key.as_deref(),
            record.value.as_deref(),
            &headers,
        );
    }
    assert!(
        records(&builder.finish()) == all,
        "the records change on a round trip"
    );
    all
}

/// Compaction takes out the tombstones, and changes no other record.
fn check_sieve(stored: &Batch, mut expected: Vec<Record>) {
    let mut sieve = Sieve::default();
    sieve.begin(stored).expect("it decompressed before");
    while sieve
        .step(|keyed| !keyed.is_tombstone)
        .expect("it was validated")
    {}
    let sieved = sieve.finish().unwrap_or_else(|| stored.clone());
    expected.retain(|record| record.value.is_some());
    assert!(sieved.crc_matches() && sieved.offset_count() == stored.offset_count());
    assert!(records(&sieved) == expected, "compaction changes a record");
}
