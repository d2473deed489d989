//! The frames of a link, and the messages that are not Raft's.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use millrace_proto::peer::{self, message::Kind};
use millrace_shard::env::Stream;
use millrace_shard::links::{FrameReader, write_frame};
use prost::Message;

use crate::node::{self, PEER_PORT};
use crate::requests::shape::TOPIC_ID;
use crate::{input, meter};

/// Stands for the cluster's id.
pub const CLUSTER_ID: &[u8; 16] = b"the cluster's id";
/// A reader makes room for a MiB of a frame before it has come.
const SPARE_BYTES: usize = 2 << 20;
const DECODED_BYTES_PER_BYTE: usize = 256;
const MAX_NODE_BYTES: usize = 16 << 20;
/// Less than a header, so that one is met in pieces.
const READ_BYTES: usize = 11;

/// Gives back what was written to it.
struct Loop(RefCell<BytesMut>);

impl Stream for Loop {
    fn poll_read(
        &self,
        _: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let mut bytes = self.0.borrow_mut();
        let count = limit.min(READ_BYTES).min(bytes.len());
        buffer.extend_from_slice(&bytes.split_to(count));
        Poll::Ready(Ok(count))
    }

    fn poll_write(&self, _: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().extend_from_slice(&slices[0]);
        Poll::Ready(Ok(slices[0].len()))
    }
}

pub fn frame(body: &[u8]) -> Vec<u8> {
    let fields = [body.len() as u32, crc32c::crc32c(body)]
        .map(u32::to_le_bytes)
        .concat();
    [&fields[..], &crc32c::crc32c(&fields).to_le_bytes(), body].concat()
}

fn read_all(stream: &Loop) -> Vec<peer::Message> {
    let limit_bytes = SPARE_BYTES + DECODED_BYTES_PER_BYTE * stream.0.borrow().len();
    let mut reader = FrameReader::new(usize::MAX);
    let next = || {
        reader
            .next::<peer::Message>(stream)
            .now_or_never()
            .expect("it never waits")
            .ok()
    };
    meter::within(limit_bytes, || std::iter::from_fn(next).collect())
}

/// The bytes are read as they are, and again with the first header's own CRC repaired.
pub fn check_stream(bytes: &[u8]) -> bool {
    let mut repaired = BytesMut::from(bytes);
    if bytes.len() >= 12 {
        repaired[8..12].copy_from_slice(&crc32c::crc32c(&bytes[..8]).to_le_bytes());
    }
    read_all(&Loop(repaired.into()));
    let messages = read_all(&Loop(BytesMut::from(bytes).into()));
    if !messages.is_empty() {
        let length = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) as usize;
        assert!(
            bytes.starts_with(&frame(&bytes[12..12 + length])),
            "a damaged frame is taken"
        );
    }
    messages.iter().for_each(check_round_trip);
    !messages.is_empty()
}

fn check_round_trip(message: &peer::Message) {
    let stream = Loop(RefCell::default());
    let written = write_frame(&stream, message).now_or_never();
    assert!(matches!(written, Some(Ok(()))));
    assert_eq!(read_all(&stream), std::slice::from_ref(message));
}

/// A greeted peer is believed about the metadata and the logs, so it could rightly stop the node.
fn disarm(body: Vec<u8>) -> Option<Vec<u8>> {
    let Ok(mut message) = peer::Message::decode(&body[..]) else {
        return Some(body);
    };
    check_round_trip(&message);
    match &mut message.kind {
        Some(Kind::Raft(_)) => return None,
        Some(Kind::Proposal(proposal)) => proposal.offset = -1,
        Some(Kind::Beat(beat)) => beat.your_metadata_replica = 0,
        _ => return Some(body),
    }
    Some(message.encode_to_vec())
}

/// Returns whether the greeting was accepted.
pub fn check_link(parts: &[&[u8]]) -> bool {
    node::with(|node| {
        let cluster = node.broker.image().cluster_id;
        let hello = input::with_id(parts[0], CLUSTER_ID, cluster.0.as_bytes());
        let bodies = parts[1..]
            .iter()
            .map(|part| input::with_id(part, TOPIC_ID, &node.topic_id));
        let bodies = [hello].into_iter().chain(bodies.filter_map(disarm));
        let bytes = Vec::from_iter(bodies.flat_map(|body| frame(&body)));
        meter::within(MAX_NODE_BYTES, || {
            let stream = node.connect(PEER_PORT);
            node.send(&stream, bytes);
            let read = stream.clone();
            let answer = node.briefly(async move {
                FrameReader::new(usize::MAX)
                    .next::<peer::Hello>(&*read)
                    .await
            });
            node.wait(Duration::from_millis(20));
            matches!(answer, Some(Ok(hello)) if hello.refusal.is_none())
        })
    })
}
