//! The `uniform` assignor evens out the members' numbers of partitions, and moves few to do so.
//!
//! Members keep what they had. What nobody had goes to whichever reader has least. Then partitions
//! pass from those with most to those with least, until no member has one that could go to a
//! member with two fewer. Where all read the same topics, no balanced result moves less.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use millrace_proto::{IdMap, PartitionId};

use super::{Problem, Topic};

/// Evening out one pool can unbalance another, so a long chain of subscriptions may take many
/// rounds. None starts after this many looks and moves, and the next assignment carries on.
const MAX_WORK: usize = 250_000;

/// The partitions of topics that have the same readers. Any of them will do for a move.
struct Pool<'a> {
    readers: &'a [usize],
    free: Vec<PartitionId>,
    /// By seat. The last of each is the first to go.
    shares: BTreeMap<usize, Vec<PartitionId>>,
}

/// A number of partitions, and the seat that has them.
type Load = (usize, usize);

struct Loads<'a> {
    problem: &'a Problem<'a>,
    by_seat: Vec<usize>,
    by_class: Vec<BTreeSet<Load>>,
}

pub fn assign(problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
    let mut pools = keep(problem);
    let mut loads = Loads::new(problem, &pools);
    for pool in &mut pools {
        pool.fill(&mut loads);
    }
    let mut work = 0;
    while work < MAX_WORK {
        let mut moves = 0;
        for pool in &mut pools {
            moves += pool.even_out(&mut loads);
            work += pool.readers.len() + pool.shares.len();
        }
        if moves == 0 {
            break;
        }
        work += moves;
    }
    let mut shares = vec![Vec::new(); problem.seats.len()];
    for (seat, share) in pools.into_iter().flat_map(|pool| pool.shares) {
        shares[seat].extend(share);
    }
    shares
}

/// The pools, with what members may keep. Those with the fewest readers come first, as they
/// leave the least choice.
fn keep<'a>(problem: &'a Problem<'_>) -> Vec<Pool<'a>> {
    let mut sizes = vec![0; problem.class_count];
    problem.seats.iter().for_each(|seat| sizes[seat.class] += 1);
    let mut topics = Vec::from_iter(&problem.topics);
    topics.sort_by_cached_key(|topic| {
        let count: usize = topic.readers.iter().map(|class| sizes[*class]).sum();
        (count, &topic.readers)
    });
    let runs: Vec<&[&Topic]> = topics.chunk_by(|a, b| a.readers == b.readers).collect();
    let (mut pools, mut places) = (Vec::new(), IdMap::default());
    for run in &runs {
        for topic in *run {
            places.insert(topic.id, (pools.len(), vec![true; topic.partitions]));
        }
        pools.push(Pool {
            readers: &run[0].readers,
            free: Vec::new(),
            shares: BTreeMap::new(),
        });
    }
    for (seat, member) in problem.seats.iter().enumerate() {
        for partition in member.previous {
            if let Some((pool, are_free)) = places.get_mut(&partition.topic)
                && pools[*pool].readers.binary_search(&member.class).is_ok()
                && (are_free.get_mut(partition.index as usize)).is_some_and(std::mem::take)
            {
                let share = pools[*pool].shares.entry(seat).or_default();
                share.push(*partition);
            }
        }
    }
    for (pool, run) in pools.iter_mut().zip(runs) {
        for topic in run {
            let are_free = &places[&topic.id].1;
            let free = (0..topic.partitions).filter(|index| are_free[*index]);
            pool.free.extend(free.map(|index| topic.partition(index)));
        }
        // So that a newcomer gets a part of each topic, and not the whole of one.
        for share in pool.shares.values_mut() {
            share.sort_by_key(|partition| partition.index);
        }
    }
    pools
}

impl Pool<'_> {
    fn fill(&mut self, loads: &mut Loads<'_>) {
        let mut lightest = loads.lightest(self.readers);
        for partition in std::mem::take(&mut self.free) {
            let (load, seat) = *lightest.first().expect("a topic has a reader");
            self.shares.entry(seat).or_default().push(partition);
            loads.set(seat, load + 1, &mut lightest);
        }
    }

    /// Returns how many partitions it moved.
    fn even_out(&mut self, loads: &mut Loads<'_>) -> usize {
        let mut lightest = loads.lightest(self.readers);
        // A seat that takes never gives in the same call, so its entry here may go stale.
        let givers = self.shares.keys().map(|&seat| (loads.by_seat[seat], seat));
        let mut heaviest = BinaryHeap::from_iter(givers);
        let mut moves = 0;
        while let Some((most, giver)) = heaviest.pop() {
            let (least, taker) = *lightest.first().expect("a topic has a reader");
            if most < least + 2 {
                break;
            }
            let Some(partition) = self.shares.get_mut(&giver).and_then(Vec::pop) else {
                continue;
            };
            self.shares.entry(taker).or_default().push(partition);
            loads.set(giver, most - 1, &mut lightest);
            loads.set(taker, least + 1, &mut lightest);
            heaviest.push((most - 1, giver));
            moves += 1;
        }
        moves
    }
}

impl<'a> Loads<'a> {
    fn new(problem: &'a Problem<'a>, pools: &[Pool<'_>]) -> Self {
        let mut by_seat = vec![0; problem.seats.len()];
        for (seat, share) in pools.iter().flat_map(|pool| &pool.shares) {
            by_seat[*seat] += share.len();
        }
        let mut by_class = vec![BTreeSet::new(); problem.class_count];
        for (seat, member) in problem.seats.iter().enumerate() {
            by_class[member.class].insert((by_seat[seat], seat));
        }
        Self {
            problem,
            by_seat,
            by_class,
        }
    }

    /// The lightest of each of these classes.
    fn lightest(&self, classes: &[usize]) -> BTreeSet<Load> {
        let firsts = classes.iter().filter_map(|&c| self.by_class[c].first());
        firsts.copied().collect()
    }

    /// Keeps `lightest`, which has the seat's class, up to date.
    fn set(&mut self, seat: usize, load: usize, lightest: &mut BTreeSet<Load>) {
        let class = &mut self.by_class[self.problem.seats[seat].class];
        lightest.remove(class.first().expect("the seat is in it"));
        class.remove(&(self.by_seat[seat], seat));
        class.insert((load, seat));
        lightest.extend(class.first());
        self.by_seat[seat] = load;
    }
}
