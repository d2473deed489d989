//! The assignors. Each gives every partition to one member that reads its topic.
//!
//! Members with the same subscription form a class, and a topic lists classes. So the work grows
//! with the partitions and the different subscriptions, and not with members times topics.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use millrace_proto::{PartitionId, TopicId};

use super::record::Partitions;
use crate::config::Assignor;

pub struct Problem<'a> {
    pub topics: Vec<Topic>,
    pub seats: Vec<Seat<'a>>,
    /// Each class has a member.
    pub class_count: usize,
}

pub struct Topic {
    pub id: TopicId,
    pub partitions: usize,
    /// The classes that read it, in order. There is at least one.
    pub readers: Vec<usize>,
}

/// A member.
pub struct Seat<'a> {
    pub class: usize,
    pub previous: &'a Partitions,
}

impl Topic {
    fn partition(&self, index: usize) -> PartitionId {
        PartitionId {
            topic: self.id,
            index: index as i32,
        }
    }
}

/// The partitions of each seat.
pub fn run(assignor: Assignor, problem: &Problem<'_>) -> Vec<Partitions> {
    let shares = match assignor {
        Assignor::Uniform => uniform::assign(problem),
        Assignor::Range => range::assign(problem),
    };
    shares.into_iter().map(Partitions::from_iter).collect()
}
