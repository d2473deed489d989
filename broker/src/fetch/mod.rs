//! Fetching across shards, at a cost that follows the partitions that changed.
//!
//! A [`Session`] lives on its connection, and remembers what the client asked for and was last
//! told. Each shard that owns some of its partitions holds a watch: a copy of their cursors, and
//! the list of those that are *ready*. A partition is ready while it has an error, records at its
//! cursor, or marks that the client has not been told.
//!
//! A fetch is one or more rounds. A round is one message to each of those shards, with the
//! cursors that changed and two reply slots. `now` is answered at once. If that was too little,
//! `later` is answered after the commit that makes it enough, with the records in it. A
//! shard that had no news, and whose cursors have not moved, gets no new round: its `later` stands
//! from one incremental fetch to the next.
//!
//! A round reads only memory at first. If it needs the disk, the fetch lets go of its records, waits
//! for its turn, and makes the round again. So those that queue for the disk hold nothing.
//!
//! Reading changes nothing: only the session moves a cursor. So each answer is all of its shard's
//! news, and one that comes too late is simply dropped.

mod gather;
mod nearby;
mod session;
mod sessions;
mod watch;

use kafka_protocol::ResponseError;
use millrace_proto::batch::{Aborted, Placed};
use millrace_proto::{Instant, LeaderEpoch, NodeId, Offset, PartitionId, ShardId};
use millrace_shard::mesh::Reply;
use millrace_shard::replicas::Reach;

pub(crate) use gather::{Wait, gather};
pub(crate) use nearby::Nearby;
pub(crate) use session::Session;
pub(crate) use sessions::Sessions;
pub use watch::Watches;

/// A session's name on other shards: its own shard, and a number that is not used twice there.
type WatchId = (ShardId, u64);

/// The ends of a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Marks {
    log_start: Offset,
    last_stable: Offset,
    high_watermark: Offset,
}

impl Marks {
    fn reach(self, read_committed: bool) -> Reach {
        Reach {
            end: if read_committed {
                self.last_stable
            } else {
                self.high_watermark
            },
            lists_aborts: read_committed,
        }
    }
}

/// Where a session stands in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cursor {
    /// The session's number for the partition.
    slot: usize,
    /// Lower ranks are served first.
    rank: u64,
    offset: Offset,
    max_bytes: usize,
    epoch: Option<LeaderEpoch>,
    read_committed: bool,
    told: Option<Marks>,
}

struct Round {
    watch: WatchId,
    /// In order. A partition with no cursor has left the session.
    updates: Vec<(PartitionId, Option<Cursor>)>,
    nearby: Nearby,
    max_bytes: usize,
    reads_disk: bool,
    now: Reply<Answer>,
    /// With the record bytes that the shard should have before it answers.
    later: Option<(Reply<Answer>, usize)>,
}

/// What there is to say about one ready partition.
pub(crate) struct News {
    slot: usize,
    rank: u64,
    marks: Result<Marks, ResponseError>,
    read_from: Option<NodeId>,
    pub batches: Vec<Placed>,
    aborted: Vec<Aborted>,
}

/// One shard's news.
#[derive(Default)]
struct Answer {
    news: Vec<News>,
    record_bytes: usize,
    /// There is an error, or more than fits, so waiting would not help.
    urgent: bool,
    /// Some records are on their way from the remote store.
    is_loading: bool,
    /// When a `later` read its marks.
    made_at: Option<Instant>,
    /// The memory for the reads from disk that its round did not allow.
    unread_bytes: usize,
}
