//! A shard's outgoing links: one queue for each other node, shared by all the shard's groups.
//!
//! Entries wait behind everything else, so a backlog of them never delays a vote or a heartbeat.
//! A queue holds their bytes by reference, and when it is full it drops what Raft will send again.

mod frame;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use bytes::BytesMut;
use futures::future::select;
use millrace_proto::NodeId;
use millrace_proto::peer::{self, RaftKind, message::Kind};
use prost::Message;

pub use self::frame::{FrameReader, write_frame};
use crate::env::Stream;
use crate::sync::Notify;

/// Past this, a write takes no more messages.
const WRITE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Links {
    queues: Rc<RefCell<BTreeMap<NodeId, Rc<Queue>>>>,
    limit_bytes: usize,
}

#[derive(Default)]
struct Queue {
    /// The urgent messages, and then the rest.
    lanes: RefCell<[Waiting; 2]>,
    filled: Notify,
}

#[derive(Default)]
struct Waiting {
    messages: VecDeque<(peer::Message, usize)>,
    bytes: usize,
}

/// Messages for its node are queued for as long as this lives.
pub struct Link {
    links: Links,
    node: NodeId,
    queue: Rc<Queue>,
}

impl Links {
    /// `limit_bytes` is for each half of each queue.
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            queues: Rc::default(),
            limit_bytes,
        }
    }

    pub fn open(&self, node: NodeId) -> Link {
        let queue = Rc::new(Queue::default());
        self.queues.borrow_mut().insert(node, queue.clone());
        Link {
            links: self.clone(),
            node,
            queue,
        }
    }

    /// Returns false if the message was dropped. An announcement is dropped only with its link.
    pub fn send(&self, node: NodeId, kind: Kind) -> bool {
        let queues = self.queues.borrow();
        let Some(queue) = queues.get(&node) else {
            return false;
        };
        let (is_bulk, must_arrive) = match &kind {
            Kind::Raft(raft) => (
                matches!(raft.kind(), RaftKind::Append | RaftKind::Reset),
                false,
            ),
            Kind::Errand(_) | Kind::Report(_) => (true, false),
            other => (false, matches!(other, Kind::Announcement(_))),
        };
        let lane = &mut queue.lanes.borrow_mut()[usize::from(is_bulk)];
        if lane.bytes >= self.limit_bytes && !must_arrive {
            return false;
        }
        let message = peer::Message { kind: Some(kind) };
        let bytes = size_of::<peer::Message>() + message.encoded_len();
        lane.bytes += bytes;
        lane.messages.push_back((message, bytes));
        queue.filled.notify();
        true
    }

    pub fn broadcast(&self, kind: &Kind) {
        for &node in self.queues.borrow().keys() {
            self.send(node, kind.clone());
        }
    }
}

impl Link {
    /// Writes the queue to the stream until that fails or is closed.
    pub async fn pump(&self, stream: &impl Stream) -> io::Error {
        let write = async {
            let mut bytes = Vec::new();
            loop {
                bytes.clear();
                self.queue.encode_some(&mut bytes);
                if bytes.is_empty() {
                    bytes.shrink_to(4 * WRITE_BYTES);
                    self.queue.filled.notified().await;
                } else if let Err(error) = frame::write_all(stream, &bytes).await {
                    return error;
                }
            }
        };
        select(pin!(write), pin!(closed(stream)))
            .await
            .factor_first()
            .0
    }
}

/// Waits for the end of a stream on which the other side sends nothing.
pub async fn closed(stream: &impl Stream) -> io::Error {
    let mut byte = BytesMut::with_capacity(1);
    let read = poll_fn(|cx| stream.poll_read(cx, &mut byte, 1)).await;
    read.err().unwrap_or(io::ErrorKind::UnexpectedEof.into())
}

impl Queue {
    fn encode_some(&self, out: &mut Vec<u8>) {
        for lane in self.lanes.borrow_mut().iter_mut() {
            while out.len() < WRITE_BYTES
                && let Some((message, bytes)) = lane.messages.pop_front()
            {
                lane.bytes -= bytes;
                frame::encode(&message, out);
            }
            if lane.messages.is_empty() {
                lane.messages.shrink_to(256);
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut queues = self.links.queues.borrow_mut();
        if (queues.get(&self.node)).is_some_and(|queue| Rc::ptr_eq(queue, &self.queue)) {
            queues.remove(&self.node);
        }
    }
}
