//! The registry's bytes that wait in a shard's links. They share a queue with Raft's entries, and a
//! full queue drops those.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use millrace_proto::NodeId;

/// For each node. The message that passes it is the last to be taken.
const MAX_BYTES: usize = 1 << 20;
/// These are always taken, as a node has only a few hundred requests in hand.
const SMALL_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Backlog(RefCell<BTreeMap<NodeId, Arc<AtomicUsize>>>);

struct Counted(Bytes, Arc<AtomicUsize>);

impl Backlog {
    /// The same bytes, which count until the link has dropped them. None if there is no room.
    pub fn admit(&self, node: NodeId, bytes: &Bytes) -> Option<Bytes> {
        if bytes.len() <= SMALL_BYTES {
            return Some(bytes.clone());
        }
        let count = self.0.borrow_mut().entry(node).or_default().clone();
        (count.load(Relaxed) < MAX_BYTES).then(|| {
            count.fetch_add(bytes.len(), Relaxed);
            Bytes::from_owner(Counted(bytes.clone(), count))
        })
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_message_of_the_registry_waits_for_the_last_to_that_node() {
        let (backlog, large) = (Backlog::default(), Bytes::from(vec![7; MAX_BYTES]));
        let first = backlog.admit(NodeId(1), &large);
        assert_eq!(first.as_ref(), Some(&large));
        assert!(backlog.admit(NodeId(1), &large).is_none());
        assert!(
            backlog
                .admit(NodeId(1), &large.slice(..SMALL_BYTES))
                .is_some()
        );
        assert!(backlog.admit(NodeId(2), &large).is_some());
        drop(first);
        assert!(backlog.admit(NodeId(1), &large).is_some());
    }
}
