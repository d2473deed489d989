//! Finding a number that went back, among operations that overlap.

use std::collections::BTreeMap;

use crate::Operation;

/// A number that an operation saw at some moment between its beginning and its end.
#[derive(Clone, Copy)]
pub struct Sight<'a> {
    pub operation: &'a Operation,
    /// A sight is held only to those of its own era or an earlier one.
    pub era: i32,
    pub number: i64,
}

/// One of `floors`, and one of `sights` that began after it had ended and yet is lower.
pub fn find_fall<'a>(
    mut floors: Vec<Sight<'a>>,
    mut sights: Vec<Sight<'a>>,
) -> Option<(Sight<'a>, Sight<'a>)> {
    floors.sort_by_key(|floor| floor.operation.ended);
    sights.sort_by_key(|sight| sight.operation.began);
    let mut floors = floors.into_iter().peekable();
    let mut highest = BTreeMap::<i32, Sight>::new();
    sights.into_iter().find_map(|sight| {
        while let Some(floor) = floors.next_if(|f| f.operation.ended < sight.operation.began) {
            let slot = highest.entry(floor.era).or_insert(floor);
            if floor.number > slot.number {
                *slot = floor;
            }
        }
        let mut earlier = highest.range(..=sight.era).map(|(_, floor)| *floor);
        Some((earlier.find(|floor| floor.number > sight.number)?, sight))
    })
}
