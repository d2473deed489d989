//! Connections to a cluster, and the retry loop that every operation runs in.
//!
//! An operation that fails retriably forgets the cached leaders, waits, and runs again from the top.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::protocol::Request;

use crate::{Connection, Error, Result, Security, Topic, diagnose};

/// The first wait between tries. It doubles up to the longest.
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

pub struct Client {
    /// The seeds, then the brokers that metadata named. The first one answered last.
    addresses: Vec<String>,
    connections: BTreeMap<String, Connection>,
    timeout: Duration,
    security: Security,
    pub(crate) reads_committed: bool,
    pub(crate) brokers: BTreeMap<i32, String>,
    pub(crate) topics: BTreeMap<String, Topic>,
}

impl Client {
    /// Connects to the first of `seeds` (`HOST:PORT`) that answers, trying each once.
    ///
    /// `timeout` bounds each wait for a broker, and the time for which an operation is retried.
    pub fn connect(seeds: &[impl AsRef<str>], timeout: Duration) -> Result<Self> {
        Self::connect_with(seeds, timeout, &Security::default())
    }

    /// As [`Self::connect`], with TLS or a login on every connection.
    pub fn connect_with(
        seeds: &[impl AsRef<str>],
        timeout: Duration,
        security: &Security,
    ) -> Result<Self> {
        assert!(!seeds.is_empty(), "a client needs a broker's address");
        let mut client = Self {
            addresses: seeds.iter().map(|seed| seed.as_ref().to_owned()).collect(),
            connections: BTreeMap::new(),
            timeout,
            security: security.clone(),
            reads_committed: false,
            brokers: BTreeMap::new(),
            topics: BTreeMap::new(),
        };
        client.any_address()?;
        Ok(client)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn security(&self) -> &Security {
        &self.security
    }

    /// A connection for the caller to keep, made as the client makes its own.
    pub fn open(&self, address: &str) -> Result<Connection> {
        Connection::open_with(address, self.timeout, &self.security)
    }

    pub(crate) fn timeout_ms(&self) -> i32 {
        i32::try_from(self.timeout.as_millis()).unwrap_or(i32::MAX)
    }

    /// Runs `operation` until it succeeds, fails for good, or has been tried for the timeout.
    pub(crate) fn retry<T>(
        &mut self,
        mut operation: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        loop {
            match operation(self) {
                Err(error) if error.is_retriable() && start.elapsed() + backoff < self.timeout => {
                    self.topics.clear();
                    thread::sleep(backoff);
                    backoff = LONGEST_BACKOFF.min(backoff * 2);
                }
                outcome => return outcome,
            }
        }
    }

    /// One try on the broker at `address`, at the newest common version up to `max_version`.
    pub(crate) fn call<R: Request>(
        &mut self,
        address: &str,
        max_version: i16,
        request: &R,
    ) -> Result<R::Response> {
        let connection = self.connection(address)?;
        let version = connection.versions_within::<R>(0, max_version)?.max;
        connection.call_at(version, request).map_err(|error| {
            match self
                .connections
                .remove(address)
                .is_some_and(|lost| lost.is_new())
            {
                true => diagnose::first_request(error, self.timeout, &self.security),
                false => error,
            }
        })
    }

    /// One try on whichever broker answers. Brokers pass admin requests on to their controller.
    pub(crate) fn call_any<R: Request>(
        &mut self,
        max_version: i16,
        request: &R,
    ) -> Result<R::Response> {
        let address = self.any_address()?;
        self.call(&address, max_version, request)
    }

    pub(crate) fn learn_broker(&mut self, id: i32, address: String) {
        if !self.addresses.contains(&address) {
            self.addresses.push(address.clone());
        }
        self.brokers.insert(id, address);
    }

    fn any_address(&mut self) -> Result<String> {
        let mut first_failure: Option<Error> = None;
        for (place, address) in self.addresses.clone().into_iter().enumerate() {
            match self.connection(&address) {
                Ok(_) => {
                    self.addresses.swap(0, place);
                    return Ok(address);
                }
                // A refusal says more than a broker that is down, and is not worth a retry.
                Err(error)
                    if !error.is_absence()
                        && first_failure.as_ref().is_none_or(Error::is_absence) =>
                {
                    first_failure = Some(error)
                }
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.expect("there is at least one seed"))
    }

    fn connection(&mut self, address: &str) -> Result<&mut Connection> {
        Ok(match self.connections.entry(address.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(slot) => {
                let (timeout, security) = (self.timeout, &self.security);
                let opened = Connection::open_with(address, timeout, security);
                slot.insert(opened.map_err(|error| diagnose::opening(error, timeout, security))?)
            }
        })
    }
}
