//! What a shard counts as it serves. Nothing here allocates, or is shared with another thread.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use millrace_proto::{Instant, Timings};
use millrace_shard::env::Env;

use super::Metrics;
use super::traffic::Traffic;
use crate::Broker;
use crate::api::{APIS, Errors};

/// Kafka's error codes, with room for those to come. Any other counts as the first.
const CODES: RangeInclusive<i16> = -1..=158;
const CODE_COUNT: usize = (*CODES.end() - *CODES.start() + 1) as usize;

/// For each API's key, its row in `APIS`.
const ROWS: [u8; 128] = {
    let (mut rows, mut row) = ([0; 128], 0);
    while row < APIS.len() {
        rows[APIS[row].key as usize] = row as u8;
        row += 1;
    }
    rows
};

/// An enum of causes, each with its label.
macro_rules! causes {
    ($(#[$doc:meta])* $name:ident { $($cause:ident $label:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum $name { $($cause),* }

        impl $name {
            pub(super) const LABELS: &[&str] = &[$($label),*];
        }
    };
}

causes! {
    /// Why a connection was not served.
    Refusing { Limit "limit", Tls "tls" }
}

causes! {
    /// Why a connection ended.
    Closing {
        Client "client", Network "network", Idle "idle", Stalled "stalled", Memory "memory",
        BadRequest "bad_request", Login "login", FailedWrite "failed_write"
    }
}

#[derive(Clone)]
pub(super) struct Tally {
    /// In the order of `APIS`.
    apis: Vec<ApiTally>,
    pub traffic: Traffic,
    pub opened: u64,
    pub refused: [u64; Refusing::LABELS.len()],
    pub closed: [u64; Closing::LABELS.len()],
}

#[derive(Clone)]
pub(super) struct ApiTally {
    pub durations: Timings,
    pub throttled: u64,
    pub throttle_ms: u64,
    errors: [u64; CODE_COUNT],
}

impl Default for Tally {
    fn default() -> Self {
        let unused = ApiTally {
            durations: Timings::default(),
            throttled: 0,
            throttle_ms: 0,
            errors: [0; CODE_COUNT],
        };
        Self {
            apis: vec![unused; APIS.len()],
            traffic: Traffic::default(),
            opened: 0,
            refused: Default::default(),
            closed: Default::default(),
        }
    }
}

fn add_each(sums: &mut [u64], counts: &[u64]) {
    (sums.iter_mut().zip(counts)).for_each(|(sum, count)| *sum += count);
}

impl Tally {
    fn api(&mut self, key: i16) -> &mut ApiTally {
        &mut self.apis[usize::from(ROWS[key as usize])]
    }

    pub fn apis(&self) -> impl Iterator<Item = (ApiKey, &ApiTally)> + Clone {
        let keys = APIS.iter().map(|api| ApiKey::try_from(api.key));
        (keys.map(|key| key.expect("the table has Kafka's APIs"))).zip(&self.apis)
    }

    pub fn requests(&self) -> u64 {
        self.apis.iter().map(|api| api.durations.count()).sum()
    }

    pub fn connections(&self) -> u64 {
        self.opened - self.closed.iter().sum::<u64>()
    }

    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.apis.iter_mut().zip(&other.apis) {
            own.durations.add(&other.durations);
            own.throttled += other.throttled;
            own.throttle_ms += other.throttle_ms;
            add_each(&mut own.errors, &other.errors);
        }
        self.traffic.add(other.traffic);
        self.opened += other.opened;
        add_each(&mut self.refused, &other.refused);
        add_each(&mut self.closed, &other.closed);
    }
}

impl ApiTally {
    /// Those that it has answered with, and how often.
    pub fn errors(&self) -> impl Iterator<Item = (ResponseError, u64)> {
        let met = CODES.zip(&self.errors).filter(|(_, count)| **count > 0);
        met.filter_map(|(code, &count)| Some((ResponseError::try_from_code(code)?, count)))
    }
}

impl<E: Env> Broker<E> {
    /// Counts a request of the API with this key, whose response is ready.
    #[inline]
    pub(crate) fn count_request(&self, key: i16, arrived: Instant, response: &impl Errors) {
        let mut tally = self.metrics.tally.borrow_mut();
        let api = tally.api(key);
        api.durations.record(self.env.now().since(arrived));
        response.each_code(|code| match code {
            0 => {}
            code if CODES.contains(&code) => api.errors[(code - CODES.start()) as usize] += 1,
            _ => api.errors[0] += 1,
        });
    }
}

impl Metrics {
    pub fn count_throttle(&self, key: ApiKey, ms: i32) {
        if ms > 0 {
            let mut tally = self.tally.borrow_mut();
            let api = tally.api(key as i16);
            api.throttled += 1;
            api.throttle_ms += ms as u64;
        }
    }

    pub fn count_refused(&self, cause: Refusing) {
        self.tally.borrow_mut().refused[cause as usize] += 1;
    }

    /// It must be followed by [`Self::count_closed`].
    pub fn count_opened(&self) {
        self.tally.borrow_mut().opened += 1;
    }

    pub fn count_closed(&self, cause: Closing) {
        self.tally.borrow_mut().closed[cause as usize] += 1;
    }
}
