//! The `range` assignor cuts each topic into a run of partitions for each of its readers, in the
//! order of their seats. Topics of one size and with the same readers are cut alike, which is what
//! a join of two topics needs.

use millrace_proto::PartitionId;

use super::Problem;

pub fn assign(problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
    let mut classes = vec![Vec::new(); problem.class_count];
    for (seat, member) in problem.seats.iter().enumerate() {
        classes[member.class].push(seat);
    }
    let mut shares = vec![Vec::new(); problem.seats.len()];
    for topic in &problem.topics {
        // Readers beyond the number of partitions get none.
        let first = |class: &usize| classes[*class].iter().take(topic.partitions);
        let mut seats = Vec::from_iter(topic.readers.iter().flat_map(first).copied());
        seats.sort_unstable();
        seats.truncate(topic.partitions);
        let mut indexes = 0..topic.partitions;
        for (place, seat) in seats.iter().enumerate() {
            let count = indexes.len().div_ceil(seats.len() - place);
            let run = indexes.by_ref().take(count);
            shares[*seat].extend(run.map(|index| topic.partition(index)));
        }
    }
    shares
}
