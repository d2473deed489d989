//! Sequences of requests, made from a seed.
//!
//! The generator learns the state from Kafka's replies, so most requests are plausible, and it
//! makes each value odd now and then. It predicts no reply. It keeps clear of the accepted
//! differences that would leave the brokers in different states.

mod groups;
mod logs;
mod topics;
mod transactions;

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use super::pair::Pair;
use super::script::{Action, Pick, Request, Step, Then};

const MOVES_PER_SEED: usize = 200;
const TOPICS: [&str; 4] = ["a", "b", "c.d", "c_d"];
const ODD_NAMES: [&str; 4] = ["missing", "", ".", "no spaces"];

type Move = fn(&mut Generator) -> Result<()>;

/// Each with its weight.
const MOVES: &[(usize, Move)] = &[
    (3, topics::create),
    (2, topics::grow),
    (1, topics::delete),
    (3, topics::describe),
    (3, topics::configure),
    (2, topics::lead),
    (2, topics::page),
    (24, logs::produce),
    (10, logs::fetch),
    (10, logs::fetch_in_session),
    (10, logs::list_offsets),
    (5, logs::delete_records),
    (2, logs::end_of_epoch),
    (1, logs::new_producer),
    (3, logs::describe),
    (4, groups::rebalance),
    (16, groups::probe),
    (2, groups::delete),
];

struct Generator<'p, 'a> {
    pair: &'p mut Pair<'a>,
    rng: Rng,
    topics: BTreeMap<String, Vec<logs::Log>>,
    /// The version and the next epoch of the fetch session.
    session: Option<(i16, i64)>,
    groups: [groups::Group; 2],
}

/// It stops after the first move that shows a difference, as the states may have parted.
pub fn run(pair: &mut Pair, seed: u64) -> Result<()> {
    let mut generator = Generator {
        pair,
        rng: Rng::with_seed(seed),
        topics: BTreeMap::new(),
        session: None,
        groups: Default::default(),
    };
    let weighted = MOVES.iter().flat_map(|&(weight, one)| vec![one; weight]);
    let moves = Vec::from_iter(weighted);
    for _ in 0..MOVES_PER_SEED {
        let next = match generator.topics.is_empty() {
            true => topics::create,
            false => generator.pick(&moves),
        };
        next(&mut generator)?;
        if !generator.pair.case.mismatches.is_empty() {
            return Ok(());
        }
    }
    transactions::run(&mut generator)
}

impl Generator<'_, '_> {
    /// Sends at any advertised version, and gives Kafka's reply.
    fn call(&mut self, api: &str, body: Value) -> Result<Value> {
        let version = self.version(api, 0);
        self.call_at(api, version, body)
    }

    fn call_at(&mut self, api: &str, version: i16, body: Value) -> Result<Value> {
        self.step("main", api, version, body, Then::Compare)
    }

    fn step(
        &mut self,
        on: &str,
        api: &str,
        version: i16,
        body: Value,
        then: Then,
    ) -> Result<Value> {
        let (api, pick) = (api.to_owned(), Pick::Exactly(version));
        self.act(on, Action::Send(Request { api, pick, body }, then))
    }

    fn act(&mut self, connection: &str, action: Action) -> Result<Value> {
        let connection = connection.to_owned();
        self.pair.run(&Step { connection, action })
    }

    /// An advertised version, from `least` on.
    fn version(&mut self, api: &str, least: i16) -> i16 {
        let advertised = &self.pair.advertised[api];
        (self.rng).i16(least.max(*advertised.start())..=*advertised.end())
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.rng.usize(..count) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Mostly `usual`.
    fn or_odd<T: Clone>(&mut self, usual: T, odd: &[T]) -> T {
        if self.one_in(8) {
            self.pick(odd)
        } else {
            usual
        }
    }

    /// Mostly one that exists.
    fn topic(&mut self) -> String {
        let names = Vec::from_iter(self.topics.keys().cloned());
        match names.is_empty() || self.one_in(8) {
            true => self.pick(&[TOPICS, ODD_NAMES].concat()).to_owned(),
            false => self.pick(&names),
        }
    }

    /// Up to `most` different partitions, mostly of those that exist, with each topic's together.
    fn places(&mut self, most: usize) -> Vec<(String, i64)> {
        let mut places: Vec<(String, i64)> = Vec::new();
        for _ in 0..self.rng.usize(1..=most) {
            let topic = self.topic();
            let count = self.topics.get(&topic).map_or(1, Vec::len) as i64;
            let index = self.rng.i64(0..count);
            let place = (topic, self.or_odd(index, &[-1, count, i32::MAX.into()]));
            if !places.contains(&place) {
                let after = places.iter().position(|(topic, _)| *topic == place.0);
                places.insert(after.unwrap_or(places.len()), place);
            }
        }
        places
    }

    /// A value for `At`. `rest` gives what follows each place's topic and partition.
    fn at(
        &mut self,
        most: usize,
        mut rest: impl FnMut(&mut Self, &str, i64) -> Vec<Value>,
    ) -> Value {
        let places = self.places(most).into_iter().map(|(topic, index)| {
            let rest = rest(self, &topic, index);
            Value::from_iter([json!(topic), json!(index)].into_iter().chain(rest))
        });
        places.collect()
    }
}
