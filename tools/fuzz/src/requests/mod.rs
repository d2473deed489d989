//! Kafka requests, decoded and then sent to a node. Each part of an input is a frame less its length.

mod codecs;
pub(crate) mod shape;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::ApiKey;
use millrace_broker::api::APIS;
use millrace_proto::wire::Header;

use crate::node::{self, Heard, KAFKA_PORT, Node};
use crate::{Target, input, meter};

pub const TARGET: Target = Target {
    seeds,
    check,
    reshape,
};

/// No key starts with it, so it marks a part whose other bytes are sent with no length before them.
const UNFRAMED: u8 = 0xff;
/// For one input: a batch that is decompressed, or all the partitions that the node allows.
const MAX_NODE_BYTES: usize = 96 << 20;

fn seeds() -> Vec<Vec<u8>> {
    let random = &mut Rng::with_seed(1);
    let mut seeds = Vec::new();
    for api in APIS {
        assert!(
            codecs::of(api.key).is_some(),
            "API {} is not fuzzed",
            api.key
        );
        let each = |version| shape::request(api.key, version, 0, random);
        seeds.extend(api.versions.clone().filter_map(each));
    }
    seeds.push([&[UNFRAMED, 0, 0, 0, 17][..], shape::preparations()[0]].concat());
    seeds
}

fn reshape(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    input::reshape_part(input, random, |frame, random| {
        let api = &APIS[random.usize(..APIS.len())];
        let (key, version) = match Header::peek(frame) {
            Ok(header) if random.bool() => (header.key, header.version),
            _ => (api.key, random.i16(api.versions.clone())),
        };
        shape::request(key, version, random.u8(..128), random)
    })
}

fn check(input: &[u8]) -> bool {
    node::with(|node| meter::within(MAX_NODE_BYTES, || converse(node, input)))
}

/// Returns whether the last part was answered.
fn converse(node: &Node, input: &[u8]) -> bool {
    let mut open = None;
    for part in input::parts(input) {
        let stream = open.take().unwrap_or_else(|| node.connect(KAFKA_PORT));
        if let [UNFRAMED, bytes @ ..] = part {
            node.send(&stream, bytes.to_vec());
            node.receive(&stream);
            continue;
        }
        let frame = Bytes::from(input::with_id(part, shape::TOPIC_ID, &node.topic_id));
        let header = Header::peek(&frame).ok();
        let decoded = header.and_then(|header| {
            let is_served = |api: &&millrace_broker::api::Api| api.key == header.key;
            let api = APIS.iter().find(is_served)?;
            let codec = codecs::of(header.key)?;
            let is_valid = (codec.check_request)(&frame, header);
            (is_valid && api.versions.contains(&header.version)).then_some((header, codec))
        });
        node.send(
            &stream,
            [&(frame.len() as u32).to_be_bytes()[..], &frame].concat(),
        );
        match (node.receive(&stream), decoded) {
            (Heard::Frame(reply), Some((header, codec))) => {
                (codec.check_reply)(reply, header);
                open = Some(stream);
            }
            (Heard::Frame(_), None) => {
                // It tells a client of any later version which versions there are.
                let key = header.map(|header| header.key);
                assert_eq!(
                    key,
                    Some(ApiKey::ApiVersions as i16),
                    "a bad request was answered"
                );
            }
            (Heard::Closed, Some((header, _))) => {
                assert!(may_close(header), "{header:?} is valid, and got no reply");
            }
            (Heard::Closed | Heard::Nothing, _) => {}
        }
    }
    open.is_some()
}

/// A failure with `acks=0` can be told in no other way, and a login is out of place here.
fn may_close(header: Header) -> bool {
    let keys = [
        ApiKey::Produce,
        ApiKey::SaslHandshake,
        ApiKey::SaslAuthenticate,
    ];
    keys.map(|key| key as i16).contains(&header.key)
}
