use fastrand::Rng;
use uuid::Uuid;

use super::*;

/// Topics of these sizes, and members that read the topics with these numbers.
fn assign(
    assignor: Assignor,
    sizes: &[usize],
    reading: &[Vec<usize>],
    previous: &[Partitions],
) -> Vec<Partitions> {
    let mut classes = Vec::from_iter(reading);
    classes.sort();
    classes.dedup();
    let nothing = Partitions::new();
    let topics = sizes.iter().enumerate().map(|(number, &partitions)| Topic {
        id: TopicId(Uuid::from_u128(number as u128)),
        partitions,
        readers: Vec::from_iter((0..classes.len()).filter(|&c| classes[c].contains(&number))),
    });
    let seats = reading.iter().enumerate().map(|(seat, topics)| Seat {
        class: classes.binary_search(&topics).unwrap(),
        previous: previous.get(seat).unwrap_or(&nothing),
    });
    let problem = Problem {
        topics: topics.filter(|topic| !topic.readers.is_empty()).collect(),
        seats: seats.collect(),
        class_count: classes.len(),
    };
    let shares = run(assignor, &problem);
    let mut given = Vec::from_iter(shares.iter().flatten().copied());
    given.sort();
    let all = problem.topics.iter();
    let all = all.flat_map(|topic| (0..topic.partitions).map(|index| topic.partition(index)));
    assert!(all.eq(given), "every partition has one member");
    for (share, topics) in shares.iter().zip(reading) {
        assert!(share.iter().all(|p| topics.contains(&number(p))));
    }
    shares
}

fn number(partition: &PartitionId) -> usize {
    partition.topic.0.as_u128() as usize
}

fn pairs(share: &Partitions) -> Vec<(usize, i32)> {
    share.iter().map(|p| (number(p), p.index)).collect()
}

/// The partitions that were taken from a member.
fn moves(before: &[Partitions], after: &[Partitions]) -> usize {
    let lost = before
        .iter()
        .zip(after)
        .map(|(a, b)| a.difference(b).count());
    lost.sum()
}

#[test]
fn range_gives_runs_and_the_first_members_what_is_left_over() {
    let reading = [vec![0, 1, 2], vec![0, 1], vec![0, 1, 2]];
    let shares = assign(Assignor::Range, &[5, 5, 1], &reading, &[]);
    let expected = [
        vec![(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)],
        vec![(0, 2), (0, 3), (1, 2), (1, 3)],
        vec![(0, 4), (1, 4)],
    ];
    assert_eq!(Vec::from_iter(shares.iter().map(pairs)), expected);
}

#[test]
fn uniform_gives_a_newcomer_a_part_of_each_topic() {
    let before = assign(Assignor::Uniform, &[2, 2], &[vec![0, 1]], &[]);
    let reading = [vec![0, 1], vec![0, 1]];
    let after = assign(Assignor::Uniform, &[2, 2], &reading, &before);
    assert_eq!(pairs(&after[1]), [(0, 1), (1, 1)]);
}

#[test]
fn uniform_is_even_and_moves_the_least_where_all_read_the_same() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut sizes = Vec::from_iter((0..rng.usize(1..5)).map(|_| rng.usize(1..20)));
        let mut before = Vec::new();
        for _ in 0..10 {
            before.retain(|_| rng.u8(..4) > 0);
            before.resize(before.len() + rng.usize(1..4), Partitions::new());
            sizes[0] += rng.usize(..2);
            let reading = vec![Vec::from_iter(0..sizes.len()); before.len()];
            let after = assign(Assignor::Uniform, &sizes, &reading, &before);
            let total: usize = sizes.iter().sum();
            let (least, extras) = (total / after.len(), total % after.len());
            let is_even = |share: &Partitions| (least..=least + 1).contains(&share.len());
            assert!(after.iter().all(is_even), "seed {seed}");
            let excess = before.iter().map(|share| share.len().saturating_sub(least));
            let may_keep_one = excess.clone().filter(|&n| n > 0).count().min(extras);
            let fewest = excess.sum::<usize>() - may_keep_one;
            assert_eq!(moves(&before, &after), fewest, "seed {seed}");
            before = after;
        }
    }
}

#[test]
fn uniform_leaves_no_move_that_would_even_out_unequal_subscriptions() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let sizes = Vec::from_iter((0..6).map(|_| rng.usize(1..15)));
        let mut before = Vec::new();
        for _ in 0..5 {
            let count = rng.usize(1..8);
            let subscription = |_| Vec::from_iter((0..6).filter(|_| rng.u8(..3) == 0));
            let reading = Vec::from_iter((0..count).map(subscription));
            assign(Assignor::Range, &sizes, &reading, &before);
            let after = assign(Assignor::Uniform, &sizes, &reading, &before);
            for (taker, topics) in after.iter().zip(&reading) {
                for giver in after.iter().filter(|giver| giver.len() > taker.len() + 1) {
                    let could_give = giver.iter().any(|p| topics.contains(&number(p)));
                    assert!(!could_give, "seed {seed}");
                }
            }
            let again = assign(Assignor::Uniform, &sizes, &reading, &after);
            assert_eq!(again, after, "seed {seed}");
            before = after;
        }
    }
}

/// Work that grew with members times partitions would take minutes here.
#[test]
fn the_largest_group_is_assigned() {
    let sizes = [100; 1000];
    let same = vec![Vec::from_iter(0..1000); 5000];
    let chain = Vec::from_iter((0..5000).map(|seat| vec![seat / 5, (seat / 5 + 1) % 1000]));
    let shares = assign(Assignor::Uniform, &sizes, &same, &[]);
    assert!(shares.iter().all(|share| share.len() == 20));
    let shares = assign(Assignor::Uniform, &sizes, &chain, &shares);
    assert!(shares.iter().all(|share| (15..25).contains(&share.len())));
    let shares = assign(Assignor::Range, &sizes, &chain, &[]);
    assert!(shares.iter().all(|share| share.len() == 20));
}
