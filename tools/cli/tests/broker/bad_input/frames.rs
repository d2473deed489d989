//! Frames that are malformed, cut off or too large.

use kafka_protocol::messages::{ApiKey, ProduceRequest};
use millrace_broker::api::APIS;
use millrace_client::{decode_response, encode_request};

use super::{check, framed, last_words, send, until_closed};
use crate::harness::records::*;

fn produce(topic: &Topic, value_bytes: usize) -> Vec<u8> {
    let (mut frame, batch) = (Vec::new(), batch(vec![1; value_bytes]));
    encode_request(&mut frame, 7, 9, &topic.produce(&[(0, &batch)])).unwrap();
    frame
}

/// Zeros are a whole request of most APIs, so the header is its only fault.
fn zeros(key: i16, version: i16) -> Vec<u8> {
    framed(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 60]].concat())
}

#[test]
fn what_is_no_request_closes_its_connection_and_the_log_says_why() {
    check(&[], |broker| {
        let cases: [(&[u8], &str); 9] = [
            (b"GET / HTTP/1.1\r\n\r\n", "claims 1195725856 bytes"),
            (b"\x16\x03\x01\x02\0\x01\0\x01\xfc", "it speaks TLS"),
            (b"\0\0\0\0", "claims 0 bytes"),
            (b"\xff\xff\xff\xff", "claims -1 bytes"),
            (b"\x7f\xff\xff\xff", "--memory is 16777216"),
            (&framed(b"\0\x12\0"), "ends before its last field"),
            (&framed(b"\0\x12\0\0\0\0\0\x07\xff\xfe"), "does not fit"),
            (&framed(b"\0\x12\0\0\0\0\0\x07\0\x01\xff"), "malformed"),
            (&zeros(999, 0), "version 0 of API 999"),
        ];
        for (bytes, reason) in cases {
            assert_eq!(until_closed(send(broker, bytes)), b"", "{reason}");
            assert!(broker.process.log().contains(reason), "{reason}");
        }
    });
}

#[test]
fn an_api_or_a_version_that_is_not_served_closes_its_connection() {
    check(&[], |broker| {
        let is_served = |key| APIS.iter().any(|api| api.key == key);
        let keys = (-1..100).filter(|&key| !is_served(key));
        let mut unserved: Vec<_> = keys.map(|key| (key, 0)).collect();
        // These are advertised only for old librdkafka's sake.
        unserved.extend([0, 1, 2].map(|version| (ApiKey::Produce as i16, version)));
        for api in APIS
            .iter()
            .filter(|api| api.key != ApiKey::ApiVersions as i16)
        {
            let (first, last) = (*api.versions.start(), *api.versions.end());
            unserved.extend([(api.key, first - 1), (api.key, last + 1)]);
        }
        for (key, version) in unserved {
            let reply = until_closed(send(broker, &zeros(key, version)));
            assert_eq!(reply, b"", "version {version} of API {key}");
        }
    });
}

#[test]
fn a_frame_that_is_cut_off_stores_nothing() {
    check(&[], |broker| {
        let topic = broker.topic("a", 1, &[]);
        let (small, large) = (produce(&topic, 10), produce(&topic, 300_000));
        let small_cuts = (0..small.len()).map(|end| &small[..end]);
        let large_cuts = [100, 40_000, large.len() - 1].map(|end| &large[..end]);
        for cut in small_cuts.chain(large_cuts) {
            assert_eq!(last_words(broker, cut), b"", "{} bytes", cut.len());
        }
        assert_eq!(topic.read(&mut broker.connect(), 0), []);
    });
}

#[test]
fn a_request_before_a_bad_frame_is_answered_and_one_after_it_is_not_served() {
    check(&[], |broker| {
        let topic = broker.topic("a", 1, &[]);
        let good = produce(&topic, 10);
        for (offset, bad) in (0..).zip([vec![0xff; 4], framed(&good[4..40]), zeros(999, 0)]) {
            let reply = until_closed(send(broker, &[&good[..], &bad, &good].concat()));
            let reply = decode_response::<ProduceRequest>("", reply[4..].to_vec().into(), 7, 9);
            assert_eq!(outcomes(&reply.unwrap()), [Ok(offset)]);
        }
        assert_eq!(topic.read(&mut broker.connect(), 0).len(), 3);
    });
}

#[test]
fn a_frame_may_be_as_large_as_the_setting_and_no_larger() {
    check(&[("socket.request.max.bytes", "100000")], |broker| {
        let topic = broker.topic("a", 1, &[]);
        let overhead_bytes = produce(&topic, 90_000).len() - 4 - 90_000;
        let of_length = |bytes| produce(&topic, bytes - overhead_bytes);
        assert_eq!(until_closed(send(broker, &of_length(100_001))), b"");
        let reason = "socket.request.max.bytes is 100000";
        assert!(broker.process.log().contains(reason));
        assert_ne!(last_words(broker, &of_length(100_000)), b"");
        assert_eq!(topic.read(&mut broker.connect(), 0).len(), 1);
    });
}

#[test]
fn lengths_that_are_claimed_and_never_sent_take_nothing_from_others() {
    check(&[], |broker| {
        let topic = broker.topic("a", 1, &[]);
        // Together they claim 2 GiB.
        let claims = [16u32 << 20, 4 << 20].repeat(100).into_iter();
        let start = |claim: u32| send(broker, &[&claim.to_be_bytes()[..], &[0; 100]].concat());
        let _open: Vec<_> = claims.map(start).collect();
        for offset in 0..8 {
            let large = batch(vec![1; 900_000]);
            assert_eq!(topic.append(&mut broker.connect(), 0, &large), Ok(offset));
        }
    });
}
