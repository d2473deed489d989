//! One replica and its store, in a group whose other two members say whatever the input does.

use std::ops::Range;
use std::time::Duration;

use millrace_proto::batch::Codec;
use millrace_proto::{ClusterId, NodeId, Offset, PartitionId, ReplicaId, ShardId, TopicId, peer};
use millrace_shard::env::fake::{FakeEnv, Sim};
use millrace_shard::replicas::{
    Append, Cleanup, ReplicaSpec, Replicas, Settings, Standing, Terms, Upkeep, Wanted,
};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{Identity, Limits, StorageError, prepare};
use prost::Message;
use uuid::Uuid;

use crate::{batches, meter};

/// The low bits of a part's first byte choose how long the replica then runs.
const PAUSES_MICROS: [u64; 4] = [20_000, 0, 60, 1_700_000];
pub const AT_ONCE: u8 = 1;
pub const MID_WRITE: u8 = 2;
pub const LONG_PAUSE: u8 = 3;
/// Its other bits say what it is asked to do first.
pub const PRODUCE: u8 = 1 << 2;
pub const TRIM: u8 = 1 << 3;

const PARTITION: PartitionId = PartitionId {
    topic: TopicId(Uuid::from_u128(42)),
    index: 0,
};
const MAX_BYTES: usize = 48 << 20;
const HOUR: Duration = Duration::from_secs(3600);

/// The real one is on node 1.
pub fn id(node: i32) -> ReplicaId {
    ReplicaId::new(NodeId(node), 1)
}

/// Gives the offsets that the replica has committed in the end.
pub fn run(stands_first: bool, parts: &[&[u8]]) -> Range<Offset> {
    let decode = |part: &&[u8]| {
        let (&next, message) = part.split_first()?;
        Some((peer::Raft::decode(message).ok()?, next))
    };
    let messages = Vec::from_iter(parts.iter().filter_map(decode));
    if messages.is_empty() {
        return Offset(0)..Offset(0);
    }
    meter::within(MAX_BYTES, || {
        let (sim, disk) = (Sim::new(1), FakeDisk::new(1).with_dir("/data"));
        let (env, replicas) = open(&sim, &disk).expect("the disk is empty");
        let voters = Vec::from(if stands_first { [1, 2, 3] } else { [2, 1, 3] }.map(id));
        replicas.ensure(spec(voters));
        let _links = [2, 3].map(|node| replicas.links().open(NodeId(node)));
        (1..=3).for_each(|node| replicas.set_standing(NodeId(node), Standing::Fit, false));
        let pause = |next: u8| {
            let time = Duration::from_micros(PAUSES_MICROS[usize::from(next % 4)]);
            _ = sim.run_until(time, || false);
        };
        for (message, next) in messages {
            replicas.handle_message(PARTITION, message, true);
            ask(&replicas, next);
            pause(next);
        }
        pause(0);
        let committed = replicas.committed(PARTITION);

        // What it has written must not stop it at every start.
        sim.kill(&env);
        disk.restart();
        match open(&sim, &disk) {
            Ok(_) => pause(0),
            Err(error) => assert!(error.is_damage(), "{error}"),
        }
        committed.unwrap_or(Offset(0)..Offset(0))
    })
}

fn ask(replicas: &Replicas<FakeEnv>, next: u8) {
    if next & PRODUCE != 0 {
        let append = Append {
            batch: batches::sample(Codec::None, false),
            shares_buffer: false,
            follows_refusal: false,
            terms: Terms::ACKS_ALL,
        };
        drop(replicas.append(PARTITION, append));
    }
    if next & TRIM != 0 {
        drop(replicas.trim(PARTITION, None));
    }
}

fn spec(voters: Vec<ReplicaId>) -> ReplicaSpec {
    ReplicaSpec {
        id: PARTITION,
        replica: id(1),
        founders: voters.clone(),
        wanted: Some(Wanted {
            epoch: 1,
            voters,
            learners: Vec::new(),
        }),
        is_moving: false,
        cleanup: Cleanup::keep_all(u64::MAX),
        tiering: None,
        origin: None,
        min_in_sync: 1,
    }
}

fn open(sim: &Sim, disk: &FakeDisk) -> Result<(FakeEnv, Replicas<FakeEnv>), StorageError> {
    let identity = Identity {
        cluster: ClusterId(Uuid::from_u128(7)),
        node: NodeId(1),
        incarnation: 1,
        founder: true,
    };
    let settings = Settings {
        node: NodeId(1),
        // So that a few small batches reach a segment.
        storage: Limits {
            flush_bytes: 400,
            tail_cache_bytes: 0,
            ..Limits::tiny()
        },
        queue_bytes: 1 << 20,
        catch_up_bytes_per_second: 1 << 30,
        balance_leaders: false,
        producer_bytes: 1 << 20,
        remote_store: None,
        upkeep: Upkeep {
            retention_check: HOUR,
            tier_interval: HOUR,
            cleaner_enabled: false,
            cleaner_backoff: HOUR,
            cleaner_bytes_per_second: 1e9,
            cleaner_map_bytes: 1024,
            producer_expiry: HOUR,
            producer_check: HOUR,
            producer_quiet: HOUR,
        },
    };
    let (env, disk) = (sim.process(disk.clone()), disk.clone());
    let process = env.clone();
    let open = async move {
        let layout = prepare(&disk, "/data".as_ref(), identity, 1).await?;
        let recovered = layout.recover(&disk, ShardId(0)).await?;
        let replicas = Replicas::open(env.clone(), (&layout, ShardId(0), recovered), settings);
        Ok((env, replicas.await?))
    };
    sim.block_on(&process, HOUR, open).expect("recovery ends")
}
