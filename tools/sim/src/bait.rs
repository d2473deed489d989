//! Conditions under which a planted bug shows within a few seeds, where it may otherwise take
//! hundreds. They only narrow what a seed draws, so the sound code must pass under them too.

use std::ops::Range;
use std::time::Duration;

use crate::PlantedBug;
use crate::faults::Fault;

/// What is `None` or false is left to the seed.
#[derive(Clone, Default)]
pub struct Bait {
    pub node_count: Option<usize>,
    pub faults: Option<&'static [Fault]>,
    pub fault_ms: Option<Range<u64>>,
    pub disk_latency: Option<Duration>,
    /// Every topic is compacted eagerly, and each key is written for a while and then left alone.
    pub retires_keys: bool,
    /// A client asks for offsets all the time.
    pub watches_marks: bool,
    pub has_transactions: Option<bool>,
    pub has_tiers: Option<bool>,
    /// Whether each transaction has its own epoch.
    pub has_epochs: Option<bool>,
    /// Many transactions abort with a write still on its way.
    pub strays_often: bool,
    pub deletes_topics: bool,
}

impl Bait {
    pub fn of(bug: PlantedBug) -> Self {
        match bug {
            // An acknowledged write is still on its way to the disks when they all lose power.
            PlantedBug::AcknowledgeBeforeSync => Self {
                node_count: Some(1),
                faults: Some(&[Fault::PowerLoss]),
                disk_latency: Some(Duration::from_millis(5)),
                has_transactions: Some(false),
                ..Self::default()
            },
            // A replica is away for the whole life of a key's last tombstone.
            PlantedBug::DropTombstonesAlone => Self {
                node_count: Some(3),
                faults: Some(&[Fault::Crash]),
                fault_ms: Some(2500..4000),
                retires_keys: true,
                has_transactions: Some(false),
                ..Self::default()
            },
            // Records leave the disk with each upload, so the manifest is nearly always behind.
            PlantedBug::EvictBeforeManifest => Self {
                node_count: Some(1),
                faults: Some(&[Fault::SlowDisk]),
                has_transactions: Some(false),
                has_tiers: Some(true),
                ..Self::default()
            },
            // Some transactions of every producer abort.
            PlantedBug::HideAborts => Self {
                has_transactions: Some(true),
                ..Self::default()
            },
            PlantedBug::KeepDeletedTopics => Self {
                node_count: Some(1),
                has_transactions: Some(false),
                has_tiers: Some(true),
                deletes_topics: true,
                ..Self::default()
            },
            // Every seed repeats requests.
            PlantedBug::NoDeduplication => Self::default(),
            // Every replica forgets the last commit, and a new leader's first one is slow.
            PlantedBug::ServeBeforeFirstCommit => Self {
                node_count: Some(3),
                faults: Some(&[Fault::PowerLossEverywhere]),
                fault_ms: Some(0..50),
                disk_latency: Some(Duration::from_millis(20)),
                watches_marks: true,
                has_transactions: Some(false),
                ..Self::default()
            },
            // A write arrives after its transaction's marker, which has left the epoch as it was.
            PlantedBug::SkipVerification => Self {
                has_transactions: Some(true),
                has_epochs: Some(false),
                strays_often: true,
                ..Self::default()
            },
            // The store loses a segment, and then the disk lets go of it.
            PlantedBug::TrustUploads => Self {
                node_count: Some(1),
                faults: Some(&[Fault::LyingStore]),
                fault_ms: Some(2000..4000),
                has_transactions: Some(false),
                has_tiers: Some(true),
                ..Self::default()
            },
        }
    }
}
