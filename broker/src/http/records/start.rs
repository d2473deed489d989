//! Where a read starts in each of its partitions.

use std::collections::BTreeMap;

use millrace_proto::{Offset, PartitionId};
use millrace_shard::env::Env;

use super::find_partition;
use crate::http::call::Call;
use crate::http::kafka::{END, START};
use crate::http::reply::Failure;
use crate::metadata::{Image, Topic};

/// So that a cursor fits a request's head.
const MAX_PARTITIONS: usize = 256;

/// How far the read has got in one partition.
#[derive(Default)]
pub(super) struct Position {
    /// None until its start has been looked up.
    pub next: Option<Offset>,
    /// Once its leader has said.
    pub end: Option<Offset>,
    pub failure: Option<Failure>,
}

pub(super) type Positions = BTreeMap<PartitionId, Position>;

/// Each known position as `PARTITION:OFFSET`, with commas between.
pub(super) fn cursor(positions: &Positions) -> String {
    let pair = |(id, at): (&PartitionId, &Position)| Some(format!("{}:{}", id.index, at.next?));
    Vec::from_iter(positions.iter().filter_map(pair)).join(",")
}

/// What the query says of the partitions for which it gives no offset.
pub(super) struct Start {
    time: Option<i64>,
    last: Option<i64>,
}

/// The read's partitions, with the offsets that the query gives. `Start::look_up` finds the rest.
pub(super) async fn find<E: Env>(
    call: &Call<E>,
    topic: &Topic,
) -> Result<(Start, Positions), Failure> {
    let number = |name| call.query_in(name, 0..=i64::MAX);
    let (offset, time, last) = (number("offset")?, number("time_ms")?, number("last")?);
    let (partition, cursor) = (call.query("partition")?, call.query::<String>("cursor")?);
    if [offset, time, last].iter().flatten().count() + cursor.iter().count() > 1 {
        return Err(Failure::bad_request(
            "give only one of offset, time_ms, last and cursor",
        ));
    }
    let start = Start { time, last };
    let ids = match (partition, cursor) {
        (Some(_), Some(_)) => {
            return Err(Failure::bad_request(
                "a cursor names its partitions, so leave partition out",
            ));
        }
        (None, Some(cursor)) => return Ok((start, resume(topic, &cursor)?)),
        (Some(index), None) => vec![find_partition(topic, index)?],
        (None, None) if offset.is_some() && topic.partitions.len() > 1 => {
            return Err(Failure::bad_request("an offset needs a partition"));
        }
        (None, None) => {
            check_count(topic.partitions.len())?;
            Vec::from_iter(topic.partitions_by_id().map(|(id, _)| id))
        }
    };
    if let [id] = ids[..] {
        // If none comes, the read says so once its own wait is over.
        _ = call.leader(id).await;
    }
    let position = || offset.map_or_else(Position::default, |offset| at(Ok(Offset(offset))));
    Ok((start, ids.iter().map(|id| (*id, position())).collect()))
}

impl Start {
    /// Gives each position that has no offset one, or a failure.
    pub async fn look_up<E: Env>(
        &self,
        call: &Call<E>,
        (image, read_committed): (&Image, bool),
        positions: &mut Positions,
    ) {
        let unknown = positions.iter().filter(|(_, at)| at.next.is_none());
        let ids = Vec::from_iter(unknown.map(|(id, _)| *id));
        let ask = async |time| {
            call.offsets(image, ids.clone(), (time, read_committed))
                .await
        };
        // The end comes first, so that a record that arrives meanwhile is not passed over.
        let (ends, firsts) = (ask(END).await, ask(self.time.unwrap_or(START)).await);
        let start = |id| {
            let end = ends[id].clone()?.unwrap_or_default();
            let first = firsts[id].clone()?.unwrap_or(end);
            Ok((self.last).map_or(first, |count| first.max(Offset(end.0 - count))))
        };
        positions.extend(ids.iter().map(|id| (*id, at(start(id)))));
    }
}

fn at(start: Result<Offset, Failure>) -> Position {
    Position {
        next: start.as_ref().ok().copied(),
        end: None,
        failure: start.err(),
    }
}

fn resume(topic: &Topic, cursor: &str) -> Result<Positions, Failure> {
    check_count(cursor.split(',').count())?;
    let position = |pair: &str| {
        let numbers = pair.split_once(':').and_then(|(index, offset)| {
            Some((
                index.parse().ok()?,
                offset.parse().ok().filter(|n| *n >= 0)?,
            ))
        });
        let bad = || Failure::bad_request("cursor must be as a reply gave it, such as 0:12,1:7");
        let (index, offset) = numbers.ok_or_else(bad)?;
        Ok((find_partition(topic, index)?, at(Ok(Offset(offset)))))
    };
    cursor.split(',').map(position).collect()
}

fn check_count(count: usize) -> Result<(), Failure> {
    match count {
        ..=MAX_PARTITIONS => Ok(()),
        _ => Err(Failure::bad_request(format!(
            "a read takes at most {MAX_PARTITIONS} partitions, not {count}; give a partition"
        ))),
    }
}
