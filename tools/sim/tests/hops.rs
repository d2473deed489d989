//! What a request may cost in messages between shards. `cargo xtask hops` prints the counts.

use millrace_sim::hops;

#[test]
fn a_request_costs_a_message_each_way_for_each_other_shard_that_it_touches() {
    for shards in [2, 8, 64] {
        let (hops, others) = (hops::count(shards), shards as u64 - 1);
        let case = format!("{shards} shards: {hops:?}");
        assert_eq!(hops.produce_to_own_shard, 0, "{case}");
        assert_eq!(hops.produce_to_another_shard, 2, "{case}");
        assert_eq!(hops.produce_to_all, 2 * others, "{case}");
        for (fetches, touched) in [(hops.fetch_of_one, 1), (hops.fetch_of_all, others)] {
            assert!((1..=2 * touched).contains(&fetches.at_once), "{case}");
            // The shard whose cursor moved says that it has nothing yet, and answers again later.
            assert!((1..=3).contains(&fetches.waiting), "{case}");
        }
        // It states every partition's marks, so it must hear from each shard after it began.
        assert_eq!(hops.full_fetch_of_all.waiting, 3 * others, "{case}");
        // Shard 0 asks after the others twice a second.
        assert!(hops.idle_per_second <= 4 * others, "{case}");
    }
}
