//! Takes a decision to each partition of its transaction, and writes it there.

use std::time::Duration;

use futures::StreamExt;
use kafka_protocol::ResponseError;
use millrace_proto::batch::Marker;
use millrace_proto::peer::{Mark, call::Step};
use millrace_proto::{LeaderEpoch, PartitionId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{Append, Terms};

use super::calls::call;
use super::coordinator::Ending;
use super::rules::Writer;
use crate::Broker;
use crate::api::partition::error_code;
use crate::coordination::Text;
use crate::metadata::OFFSETS_TOPIC;

/// Of one transaction.
const MAX_IN_FLIGHT: usize = 1024;
/// The pause between tries doubles from the one to the other.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LAST_PAUSE: Duration = Duration::from_millis(250);
/// A partition that has not taken its marker in this long is logged, and again after as long.
const LOG_AFTER: Duration = Duration::from_secs(30);

/// Tries until every partition that still exists has its marker, and gives the id back.
pub(super) async fn deliver<E: Env>(broker: &Broker<E>, ending: Ending) -> Text {
    let partitions = futures::stream::iter(&ending.partitions);
    let each = |partition| deliver_to(broker, &ending, partition);
    partitions.for_each_concurrent(MAX_IN_FLIGHT, each).await;
    ending.id
}

async fn deliver_to<E: Env>(broker: &Broker<E>, ending: &Ending, (topic, index): &(Text, i32)) {
    let (env, marker) = (&broker.env, ending.marker);
    let writer = Writer::new(marker.producer.0, marker.epoch);
    let mark = Mark {
        commits: marker.commits,
        coordinator_epoch: marker.coordinator_epoch,
        serial: ending.serial,
    };
    let find = || broker.image().topic(topic)?.partition_id(*index);
    let (mut pause, mut log_at) = (FIRST_PAUSE, env.now() + LOG_AFTER);
    while let Some(id) = find()
        && let Err(error) = call(broker, id, writer, Step::Mark(mark)).await
    {
        if env.now() >= log_at {
            log_at = env.now() + LOG_AFTER;
            tracing::warn!(id = ?ending.id, ?topic, partition = index, %error, "a transaction waits for a partition to take its marker");
        }
        env.sleep_until(env.now() + pause).await;
        pause = LAST_PAUSE.min(2 * pause);
    }
}

/// Runs on the partition's shard, if that leads it in the epoch. An operator's marker has no serial.
pub(crate) async fn write_marker<E: Env>(
    broker: &Broker<E>,
    (id, epoch): (PartitionId, LeaderEpoch),
    marker: Marker,
    serial: Option<u64>,
) -> Result<(), ResponseError> {
    // A group coordinator is its partition's only writer.
    let mut groups = None;
    if (broker.image().topic(OFFSETS_TOPIC)).is_some_and(|topic| topic.id == id.topic) {
        let host = broker.groups.host(id).ok().filter(|h| h.epoch() == epoch);
        groups = Some(host.ok_or(ResponseError::NotLeaderOrFollower)?);
    }
    let accepted = broker.replicas.accept_marker((id, epoch), marker, serial);
    let Some(marker) = accepted.map_err(error_code)? else {
        return Ok(());
    };
    if let Some(host) = groups {
        let (reply, written) = broker.mesh.reply();
        host.end_transaction(broker, marker, reply);
        // The wait ends with the host, so it must not keep that alive.
        drop(host);
        return written
            .await
            .ok_or(ResponseError::NotLeaderOrFollower)?
            .map(drop);
    }
    let append = Append {
        batch: marker.batch(broker.env.wall_clock()),
        shares_buffer: false,
        follows_refusal: false,
        terms: Terms::InEpoch(epoch),
    };
    let appended = broker.replicas.append(id, append).await;
    appended.map(drop).map_err(error_code)
}
