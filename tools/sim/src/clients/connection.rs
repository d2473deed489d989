//! Requests and replies on one fake connection.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};

use bytes::{Buf, Bytes, BytesMut};
use futures::future::try_join;
use kafka_protocol::protocol::Request;
use millrace_client::{decode_response, encode_request};
use millrace_shard::env::Stream;
use millrace_shard::env::fake::FakeStream;

const READ_BYTES: usize = 32 << 10;

pub struct Connection {
    stream: FakeStream,
    received: BytesMut,
    next_correlation_id: i32,
}

impl Connection {
    pub fn new(stream: FakeStream) -> Self {
        Self {
            stream,
            received: BytesMut::new(),
            next_correlation_id: 0,
        }
    }

    /// Sends all the requests without waiting, and adds each reply to `replies` as it comes. A
    /// reply that cannot be decoded gives `InvalidData`.
    pub async fn exchange<R: Request>(
        &mut self,
        version: i16,
        requests: &[R],
        replies: &mut Vec<R::Response>,
    ) -> io::Result<()> {
        let ids = self.next_correlation_id..self.next_correlation_id + requests.len() as i32;
        self.next_correlation_id = ids.end;
        let mut frames = Vec::new();
        for (id, request) in ids.clone().zip(requests) {
            encode_request(&mut frames, id, version, request).expect("it fits its version");
        }
        let (stream, received) = (&self.stream, &mut self.received);
        let send = async {
            let mut rest = &frames[..];
            while !rest.is_empty() {
                rest.advance(poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(rest)])).await?);
            }
            Ok(())
        };
        let receive = async {
            for id in ids {
                let frame = read_frame(stream, received).await?;
                let reply = decode_response::<R>("the node", frame, id, version);
                replies.push(reply.map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?);
            }
            Ok(())
        };
        try_join(send, receive).await.map(drop)
    }
}

async fn read_frame(stream: &FakeStream, received: &mut BytesMut) -> io::Result<Bytes> {
    loop {
        if let Some((length, rest)) = received.split_first_chunk()
            && let length = u32::from_be_bytes(*length) as usize
            && length <= rest.len()
        {
            received.advance(4);
            return Ok(received.split_to(length).freeze());
        }
        if received.capacity() == received.len() {
            received.reserve(READ_BYTES);
        }
        let room = received.capacity() - received.len();
        if poll_fn(|cx| stream.poll_read(cx, received, room)).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
}
