//! One broker as a case sees it: named connections, and outcomes with symbols in them.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Buf;
use millrace_client::{Connection, Error, Security};
use serde_json::{Value, json};

use super::codec;
use super::compare::holds;
use super::schema::{Api, Schemas};
use super::secured;
use super::shorthand::expand;
use super::symbols::{Facts, Symbols};

/// The longest that any one thing may take. Only a failing case waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// For the requests that prepare and tidy, which are not compared.
const CHORES: &str = "chores";

pub const CLOSED: &str = "closed";
const NO_REPLY: &str = "no reply";
pub const STUCK: &str = "stuck";

/// A request with its shorthand spelled out, and its symbols still in it.
#[derive(Clone)]
pub struct Call<'a> {
    pub api: &'a Api,
    pub version: i16,
    pub body: Value,
}

impl<'a> Call<'a> {
    pub fn new(api: &'a Api, version: i16, mut body: Value) -> Result<Self> {
        expand(&api.request, version, &mut body)?;
        Ok(Self { api, version, body })
    }

    fn may_get_no_reply(&self) -> bool {
        self.api.name == "Produce" && self.body["Acks"] == 0
    }
}

pub struct Side<'a> {
    schemas: &'a Schemas,
    pub address: SocketAddr,
    pub is_secured: bool,
    facts: Facts,
    symbols: Symbols,
    links: BTreeMap<String, Link>,
    last_id: i32,
}

struct Link {
    connection: Connection,
    /// The correlation ids of the requests whose outcomes have not been read.
    waiting: VecDeque<i32>,
}

impl<'a> Side<'a> {
    pub fn new(
        schemas: &'a Schemas,
        address: SocketAddr,
        first_epoch: i64,
        is_secured: bool,
    ) -> Self {
        let port = address.port();
        Self {
            schemas,
            address,
            is_secured,
            facts: Facts { port, first_epoch },
            symbols: Symbols::default(),
            links: BTreeMap::new(),
            last_id: 0,
        }
    }

    /// Forgets the last case's connections and symbols.
    pub fn begin_case(&mut self, number: usize, start_ms: i64) {
        self.links.retain(|name, _| name == CHORES);
        self.symbols = Symbols::new(self.facts, number, start_ms);
    }

    pub fn close(&mut self, name: &str) {
        self.links.remove(name);
    }

    /// Connects first, if need be.
    pub fn send(&mut self, name: &str, call: &Call) -> Result<()> {
        let body = self.symbols.resolve("", &call.body)?;
        self.last_id += 2;
        let mut bytes = codec::encode(call.api, call.version, self.last_id, name, &body)?;
        // Replies come in order, so one to this next request shows that there is none to the first.
        if call.may_get_no_reply() {
            let next = self.schemas.named("ApiVersions")?;
            bytes.extend(codec::encode(next, 0, self.last_id + 1, name, &json!({}))?);
        }
        if !self.links.contains_key(name) {
            let security = match self.is_secured {
                true => secured::security(name),
                false => Security::default(),
            };
            let connection = Connection::open_with(&self.address.to_string(), PATIENCE, &security)?;
            let waiting = VecDeque::new();
            self.links.insert(
                name.to_owned(),
                Link {
                    connection,
                    waiting,
                },
            );
        }
        let link = self.links.get_mut(name).expect("it was just opened");
        link.waiting.push_back(self.last_id);
        // If the broker has closed the connection, reading finds that out.
        let _ = link.connection.write_bytes(&bytes);
        Ok(())
    }

    /// The reply to `call`, which is the connection's oldest, or a text that says why there is none.
    pub fn receive(&mut self, name: &str, call: &Call) -> Value {
        let Some(link) = self.links.get_mut(name) else {
            return CLOSED.into();
        };
        let id = link.waiting.pop_front().unwrap_or_default();
        let failure = match link.connection.read_frame() {
            Ok(mut frame) => match frame.try_get_i32() {
                Ok(got) if got == id + 1 && call.may_get_no_reply() => return NO_REPLY.into(),
                Ok(got) if got == id => match codec::decode(call.api, call.version, frame) {
                    Ok(reply) => {
                        if call.may_get_no_reply() {
                            let _ = link.connection.read_frame();
                        }
                        return self.symbols.abstracted(&call.api.name, &call.body, reply);
                    }
                    Err(error) => format!("a malformed reply: {error:#}"),
                },
                _ => "a reply to another request".to_owned(),
            },
            Err(Error::Disconnected { .. }) => CLOSED.to_owned(),
            Err(Error::Silent { .. }) => STUCK.to_owned(),
            Err(error) => error.to_string(),
        };
        self.close(name);
        failure.into()
    }

    pub fn call(&mut self, name: &str, call: &Call) -> Result<Value> {
        self.send(name, call)?;
        Ok(self.receive(name, call))
    }

    /// Asks again until the outcome holds `pattern` or patience ends, and gives the last outcome.
    pub fn until(&mut self, name: &str, call: &Call, pattern: &Value) -> Result<Value> {
        let started = Instant::now();
        loop {
            let outcome = self.call(name, call)?;
            if holds(&outcome, pattern) || started.elapsed() > PATIENCE {
                return Ok(outcome);
            }
            std::thread::sleep(POLL_INTERVAL.max(started.elapsed() / 20));
        }
    }

    /// A request that is not compared. It is repeated until its reply holds `pattern`.
    pub fn chore(&mut self, api: &str, version: i16, body: Value, pattern: Value) -> Result<Value> {
        let call = Call::new(self.schemas.named(api)?, version, body)?;
        let reply = self.until(CHORES, &call, &pattern)?;
        let address = self.address;
        ensure!(
            holds(&reply, &pattern),
            "{api} to {address} gave {reply}, and not {pattern}"
        );
        Ok(reply)
    }
}
