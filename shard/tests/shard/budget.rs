//! Who gets memory, and when.

use futures::FutureExt;
use millrace_shard::budget::{Acquire, Budget, Charge};

use crate::sync::Probe;

fn poll(acquire: &mut Acquire) -> Option<Charge> {
    acquire.now_or_never()
}

#[test]
fn a_small_charge_waits_behind_a_large_one() {
    let budget = Budget::new(100);
    let held = budget.try_acquire(60).unwrap();
    let (mut large, mut small) = (
        Probe::new(budget.acquire(90)),
        Probe::new(budget.acquire(10)),
    );
    assert!(large.poll().is_none() && small.poll().is_none());
    assert!(budget.try_acquire(1).is_none());

    drop(held);
    assert!(large.was_woken() && !small.was_woken());
    let _large = large.poll().unwrap();
    assert!(small.was_woken());
    let _small = small.poll().unwrap();
    assert_eq!(budget.used_bytes(), 100);
}

#[test]
fn a_waiter_that_gives_up_lets_the_next_one_in() {
    let budget = Budget::new(100);
    let _held = budget.force(60);
    let (mut large, mut small) = (budget.acquire(90), Probe::new(budget.acquire(10)));
    assert!(poll(&mut large).is_none() && small.poll().is_none());
    drop(large);
    assert!(small.was_woken() && small.poll().is_some());
}

#[test]
fn a_charge_above_the_whole_budget_is_granted_alone() {
    let budget = Budget::new(100);
    let (held, mut huge) = (budget.force(1), budget.acquire(500));
    assert!(poll(&mut huge).is_none());
    drop(held);
    assert_eq!(poll(&mut huge).unwrap().bytes(), 500);
    assert_eq!(budget.used_bytes(), 0);
}

#[test]
fn an_overdraft_holds_others_back_until_it_shrinks() {
    let budget = Budget::new(100);
    let mut overdraft = budget.force(150);
    assert!(budget.try_acquire(1).is_none());
    overdraft.resize(99);
    assert!(budget.try_acquire(1).is_some() && budget.try_acquire(2).is_none());
}

#[test]
fn a_waiter_that_comes_back_to_its_place_is_served_before_later_places() {
    let budget = Budget::new(1);
    let held = budget.force(1);
    let mut later = Probe::new(budget.acquire_at(8, 1));
    let mut earlier = Probe::new(budget.acquire_at(3, 1));
    assert!(later.poll().is_none() && earlier.poll().is_none());
    drop(held);
    assert!(earlier.was_woken() && later.poll().is_none());
    drop(earlier.poll().unwrap());
    assert!(later.poll().is_some());
}
