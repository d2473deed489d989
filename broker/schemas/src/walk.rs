//! What the three formats' comparisons share: the path, the findings, recursion and the limits.
//!
//! A pair of types that is met again inside itself is assumed to be compatible. If it then turns
//! out not to be, whatever was concluded under that assumption is forgotten.

use std::collections::BTreeSet;
use std::fmt;

use crate::Incompatibility;
use crate::limits::{MAX_COMPARISON_DEPTH, MAX_COMPARISON_STEPS, MAX_INCOMPATIBILITIES};
use crate::report::{brief, shorten};

/// The state of a comparison, whose pairs of a reader's and a writer's type are `P`s.
#[derive(Default)]
pub(crate) struct Walk<P> {
    path: String,
    findings: Vec<Incompatibility>,
    faults: usize,
    /// Whether an alternative is being tried, whose faults are nobody's concern.
    trying: bool,
    steps: usize,
    depth: usize,
    gave_up: Option<Incompatibility>,
    assumed: BTreeSet<P>,
    assumed_in_order: Vec<P>,
    failed: BTreeSet<P>,
    reported: BTreeSet<P>,
}

impl<P> Walk<P> {
    pub fn finish(mut self) -> Vec<Incompatibility> {
        self.findings.extend(self.gave_up);
        self.findings
    }

    fn finding(&self, kind: &'static str, message: fmt::Arguments) -> Incompatibility {
        Incompatibility {
            kind,
            path: shorten(self.path.clone()),
            message: shorten(message.to_string()),
        }
    }

    fn give_up(&mut self, limit: usize, unit: &str) {
        if self.gave_up.is_none() {
            let message =
                format_args!("the comparison takes over {limit} {unit}: simplify the schema");
            self.gave_up = Some(self.finding("COMPARISON_TOO_COMPLEX", message));
        }
    }
}

pub(crate) trait Comparison: Sized {
    type Pair: Ord + Clone;

    fn walk(&mut self) -> &mut Walk<Self::Pair>;

    /// Charges for work that is about to be done, and says whether to go on.
    fn spend(&mut self, steps: usize) -> bool {
        let walk = self.walk();
        walk.steps += steps;
        if walk.steps > MAX_COMPARISON_STEPS {
            walk.give_up(MAX_COMPARISON_STEPS, "steps");
        }
        walk.gave_up.is_none()
    }

    fn fault(&mut self, kind: &'static str, message: fmt::Arguments) {
        let walk = self.walk();
        walk.faults += 1;
        if !walk.trying && walk.gave_up.is_none() && walk.findings.len() < MAX_INCOMPATIBILITIES {
            walk.findings.push(walk.finding(kind, message));
        }
    }

    /// Runs `check` with `mark` and `name` added to the path.
    fn at(&mut self, mark: &str, name: &str, check: impl FnOnce(&mut Self)) {
        let walk = self.walk();
        let length = walk.path.len();
        if !walk.trying {
            walk.path.extend([mark, &brief(name)]);
        }
        check(self);
        self.walk().path.truncate(length);
    }

    /// Whether `check` would find no fault. Nothing that it finds is reported.
    fn passes(&mut self, check: impl FnOnce(&mut Self)) -> bool {
        let walk = self.walk();
        let (faults, trying) = (walk.faults, std::mem::replace(&mut walk.trying, true));
        check(self);
        let walk = self.walk();
        walk.trying = trying;
        std::mem::replace(&mut walk.faults, faults) == faults
    }

    /// Runs `check`, unless its outcome for `pair` is known or assumed. Faults are reported once.
    fn once(&mut self, pair: Self::Pair, check: impl FnOnce(&mut Self)) {
        if !self.spend(1) {
            return;
        }
        let walk = self.walk();
        if walk.depth >= MAX_COMPARISON_DEPTH {
            return walk.give_up(MAX_COMPARISON_DEPTH, "levels");
        }
        if walk.reported.contains(&pair) || (walk.trying && walk.failed.contains(&pair)) {
            walk.faults += 1;
            return;
        }
        if !walk.assumed.insert(pair.clone()) {
            return;
        }
        let (faults, assumptions) = (walk.faults, walk.assumed_in_order.len());
        walk.assumed_in_order.push(pair.clone());
        walk.depth += 1;
        check(self);
        let walk = self.walk();
        walk.depth -= 1;
        if walk.faults > faults {
            for doubted in walk.assumed_in_order.drain(assumptions..) {
                walk.assumed.remove(&doubted);
            }
            if walk.trying {
                &mut walk.failed
            } else {
                &mut walk.reported
            }
            .insert(pair);
        }
    }
}
