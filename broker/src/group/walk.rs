//! A walk over every committed offset of a shard's coordinators, which may pause at any of them.

use std::ops::Bound;
use std::rc::Rc;

use millrace_proto::{Offset, PartitionId};
use millrace_shard::env::Env;

use super::coordinator::Coordinator;
use super::kind::Group;
use super::messages::Text;
use crate::Broker;

pub(crate) struct Committed<'a> {
    pub group: &'a Text,
    pub members: usize,
    pub topic: &'a Text,
    /// Its topic may have been deleted since.
    pub partition: PartitionId,
    pub offset: Offset,
}

/// The group, topic and partition that come next.
type Cursor = (Text, Text, i32);

/// Shows each group's offsets in order, `step` at a time, and gives the number of groups.
pub(crate) async fn each_offset<E: Env>(
    broker: &Broker<E>,
    step: usize,
    mut see: impl FnMut(Committed<'_>),
) -> usize {
    // A coordinator that is deposed meanwhile must be dropped at once, as that tells its waiters.
    let hosts = broker.groups.hosts().into_iter().flatten();
    let mut groups = 0;
    for host in Vec::from_iter(hosts.map(|host| Rc::downgrade(&host))) {
        groups += (host.upgrade()).map_or(0, |host| host.read(Coordinator::group_count));
        let mut next = Some(Cursor::default());
        while let Some(from) = next {
            next = (host.upgrade()).and_then(|host| host.read(|c| c.walk(&from, step, &mut see)));
            broker.env.yield_if_needed().await;
        }
    }
    groups
}

impl Coordinator {
    /// Gives where to go on, unless it has come to the end.
    fn walk(
        &self,
        (first_group, first_topic, first_index): &Cursor,
        mut left: usize,
        see: &mut impl FnMut(Committed<'_>),
    ) -> Option<Cursor> {
        let range = (Bound::Included(&**first_group), Bound::Unbounded);
        for (group, _) in self.stored.offsets().range::<str, _>(range) {
            let members = self.group(group).map_or(0, Group::member_count);
            let from = match group == first_group {
                true => (&**first_topic, *first_index),
                false => ("", 0),
            };
            for (topic, index, value) in self.stored.offsets_from(group, from) {
                if left == 0 {
                    return Some((group.clone(), topic.clone(), index));
                }
                left -= 1;
                see(Committed {
                    group,
                    members,
                    topic,
                    partition: PartitionId {
                        topic: value.topic_id,
                        index,
                    },
                    offset: value.position.offset,
                });
            }
        }
        None
    }
}
