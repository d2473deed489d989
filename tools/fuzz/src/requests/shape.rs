//! Writes requests of any API and version from their shapes, with values that a node knows.

use bytes::BufMut;
use fastrand::Rng;
use kafka_protocol::messages::ApiKey;
use millrace_proto::wire::MAX_STRING_BYTES;
use millrace_proto::wire::shapes::{self, Field, Kind};
use prost::encoding::encode_varint;

use crate::batches::{self, CODECS};
use crate::input::random_edge;
use crate::node::TOPIC;

/// Stands for the topic's id.
pub const TOPIC_ID: &[u8; 16] = b"the topic's id..";
const WORDS: &str = "u,,1,0,-1,true,consumer,range,uniform,t.*,(,*,User:t,user,client-id,\
    producer_byte_rate,retention.ms,segment.bytes,cleanup.policy,compact,compression.type,zstd,\
    max.message.bytes,Stable,Ongoing,__consumer_offsets,__transaction_state,__cluster_metadata,\n";
/// A classic consumer's subscription to the topic.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";

struct Writer<'a> {
    out: Vec<u8>,
    key: ApiKey,
    version: i16,
    flexible: bool,
    /// The chance in 256 that a value is odd.
    wildness: u8,
    random: &'a mut Rng,
}

/// A frame, less its length. `None` if there is no such API.
pub fn request(key: i16, version: i16, wildness: u8, random: &mut Rng) -> Option<Vec<u8>> {
    let (fields, api) = (shapes::of(key)?, ApiKey::try_from(key).ok()?);
    let mut writer = Writer {
        out: [
            &key.to_be_bytes()[..],
            &version.to_be_bytes(),
            b"\0\0\0\x07\0\x01t",
        ]
        .concat(),
        key: api,
        version,
        flexible: api.request_header_version(version) >= 2,
        wildness,
        random,
    };
    writer.structure(&[]);
    writer.structure(fields);
    Some(writer.out)
}

/// They make the topic and both coordinators' topics.
pub fn preparations() -> [&'static [u8]; 3] {
    [
        b"\0\x03\0\x01\0\0\0\x07\0\0\0\0\0\x01\0\x01t",
        b"\0\x0a\0\x01\0\0\0\x07\0\0\0\x01t\0",
        b"\0\x0a\0\x01\0\0\0\x07\0\0\0\x01t\x01",
    ]
}

impl Writer<'_> {
    fn is_odd(&mut self) -> bool {
        self.random.u8(..) < self.wildness
    }

    fn structure(&mut self, fields: &[Field]) {
        let version = self.version;
        let present = fields.iter().filter(|field| field.is_in(version));
        let (mut tagged, plain): (Vec<_>, Vec<_>) = present.partition(|field| field.tag.is_some());
        plain.iter().for_each(|field| self.value(&field.kind));
        if !self.flexible {
            return;
        }
        tagged.retain(|_| self.is_odd());
        self.out.push(tagged.len() as u8);
        for field in tagged {
            let start = self.out.len();
            self.value(&field.kind);
            let value = self.out.split_off(start);
            self.out.extend(field.tag.map(|tag| tag as u8));
            encode_varint(value.len() as u64, &mut self.out);
            self.out.extend(value);
        }
    }

    fn value(&mut self, kind: &Kind) {
        let is_odd = self.is_odd();
        match *kind {
            Kind::Fixed(16) if is_odd => self.out.put_u128(self.random.u128(..3)),
            Kind::Fixed(16) => self.out.put_slice(TOPIC_ID),
            Kind::Fixed(bytes) => {
                let usual = match bytes {
                    1 => self.random.i64(0..3),
                    2 if self.key == ApiKey::Produce => 1,
                    _ => [0, 0, 0, 1, -1, 10_000][self.random.usize(..6)],
                };
                let value = if is_odd {
                    random_edge(self.random) as i64
                } else {
                    usual
                };
                self.out.put_slice(&value.to_be_bytes()[8 - bytes..]);
            }
            Kind::Text if is_odd && self.random.u8(..4) == 0 => self.length(-1, 2),
            Kind::Text if is_odd && self.random.u8(..64) == 0 => {
                let byte = [b'x', b'\n'][self.random.usize(..2)];
                self.bytes(&[byte; MAX_STRING_BYTES], 2);
            }
            Kind::Text if is_odd => {
                let words = Vec::from_iter(WORDS.split(','));
                let word = words[self.random.usize(..words.len())];
                self.bytes(word.as_bytes(), 2);
            }
            Kind::Text => self.bytes(TOPIC.as_bytes(), 2),
            Kind::Blob | Kind::Array(_) if is_odd && self.random.bool() => {
                let length = self.random.i64(-1..=0);
                self.length(length, 4);
            }
            Kind::Blob if self.key == ApiKey::Produce => {
                let batch = batches::sample(CODECS[self.random.usize(..CODECS.len())], is_odd);
                self.bytes(batch.bytes(), 4);
            }
            Kind::Blob => self.bytes(SUBSCRIPTION, 4),
            Kind::Array(element) => {
                let length = if is_odd { self.random.i64(2..=3) } else { 1 };
                self.length(length, 4);
                (0..length).for_each(|_| self.value(element));
            }
            Kind::Optional(_) if !is_odd => self.out.push(0xff),
            Kind::Optional(fields) => {
                self.out.push(1);
                self.structure(fields);
            }
            Kind::Struct(fields) => self.structure(fields),
        }
    }

    fn bytes(&mut self, bytes: &[u8], classic_width: usize) {
        self.length(bytes.len() as i64, classic_width);
        self.out.put_slice(bytes);
    }

    fn length(&mut self, length: i64, classic_width: usize) {
        match self.flexible {
            true => encode_varint((length + 1) as u64, &mut self.out),
            false => self.out.put_int(length, classic_width),
        }
    }
}
