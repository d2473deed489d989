//! Typed ids, Kafka framing, record batches and stored records, with no I/O.

pub mod batch;
mod entry;
mod ids;
pub mod partitioner;
mod remote;
pub mod text;
mod time;
mod timings;
pub mod wire;

pub use entry::{Entry, Gap, Payload};
pub use ids::{
    ClusterId, LeaderEpoch, LogIndex, NodeId, Offset, PartitionId, ProducerId, ReplicaId, ShardId,
    Term, TopicId,
};
pub use time::{Instant, Timestamp};
pub use timings::Timings;

/// A hash map whose order is the same in every run, so that a simulation can be replayed.
///
/// Its hash has no secret: key it by ids that the broker chose. For keys that a client chooses,
/// use a `BTreeMap`.
pub type IdMap<K, V> = rustc_hash::FxHashMap<K, V>;

pub use stored::peer;

/// The records that are kept on disk or sent to peers, a module for each file in `schema/`.
pub mod stored {
    include!(concat!(env!("OUT_DIR"), "/stored.rs"));
}
