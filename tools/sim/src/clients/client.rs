//! What every client does: connect, time out, refresh its Metadata, and write down what it saw.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use millrace_history::{Event, Partition};
use millrace_proto::Instant;
use millrace_shard::env::fake::FakeEnv;
use millrace_shard::env::{Env, Lane, timeout};

use super::connection::Connection;
use super::view::{Address, Route, View};
use crate::scene::{Phase, Scene};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(400);
pub const REQUEST_TIMEOUT_MS: i32 = 1500;
const METADATA_MAX_AGE: Duration = Duration::from_secs(3);
const METADATA_VERSION: i16 = 12;
/// One write in this many is repeated late.
const REPEAT_ONE_IN: u8 = 12;

pub struct Client {
    pub name: String,
    pub env: FakeEnv,
    pub scene: Rc<Scene>,
    pub rng: Rng,
    pub view: View,
    pub request_timeout: Duration,
    view_expiry: Instant,
    connections: BTreeMap<Address, Connection>,
}

impl Client {
    pub fn new(name: String, env: FakeEnv, scene: Rc<Scene>, rng: Rng) -> Self {
        Self {
            name,
            env,
            scene,
            rng,
            view: View::default(),
            request_timeout: Duration::from_millis(REQUEST_TIMEOUT_MS as u64),
            view_expiry: Instant::default(),
            connections: BTreeMap::new(),
        }
    }

    /// Another client on the same host.
    pub fn fork(&mut self, name: String) -> Self {
        Self::new(name, self.env.clone(), self.scene.clone(), self.rng.fork())
    }

    /// The phase `last` waits for its work to end.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        self,
        last: Phase,
        work: impl FnOnce(Self) -> F,
    ) {
        let (name, scene, env) = (self.name.clone(), self.scene.clone(), self.env.clone());
        scene.await_client(&name, Some(last));
        let finish = move |()| scene.await_client(&name, None);
        env.spawn(Lane::Client, work(self).map(finish));
    }

    pub fn now(&self) -> Instant {
        self.env.now()
    }

    /// Sleeps for up to so long.
    pub async fn rest(&mut self, longest_ms: u64) {
        let time = Duration::from_micros(self.rng.u64(..longest_ms * 1000));
        self.env.sleep_until(self.now() + time).await;
    }

    pub async fn wait_for_a_topic(&mut self) {
        while !self.scene.has_partitions() {
            self.rest(200).await;
        }
    }

    pub fn draw<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn record(&self, began: Instant, event: Event) {
        self.scene.record(&self.name, began..self.now(), event);
    }

    pub fn complain(&self, complaint: impl Display) {
        let (name, seconds) = (&self.name, self.now().0.as_secs_f64());
        (self.scene).complain(format!("{name} at {seconds:.6} s: {complaint}"));
    }

    /// Only the producers of one transactional id may share an id.
    pub fn note_producer_id(&self, id: i64, transactional_id: Option<&'static str>) {
        let known = (self.scene.producer_ids.borrow_mut()).insert(id, transactional_id);
        if known.is_some_and(|known| known.is_none() || known != transactional_id) {
            self.complain(format_args!("producer id {id} was given out twice"));
        }
    }

    /// An error makes the view stale. It fails the run unless it is retriable or `expected`.
    pub fn check(
        &mut self,
        what: impl Display,
        code: i16,
        expected: &[ResponseError],
    ) -> Result<(), ResponseError> {
        let Some(error) = ResponseError::try_from_code(code) else {
            return Ok(());
        };
        tracing::debug!(client = self.name, "{what} gave {error:?}");
        if !error.is_retriable() && !expected.contains(&error) {
            self.complain(format_args!("{what} gave {error:?}"));
        }
        self.doubt_view();
        Err(error)
    }

    pub fn doubt_view(&mut self) {
        self.view_expiry = Instant::default();
    }

    /// The replies that came before the connection failed or timed out. `None` if there was no
    /// connection, so that nothing was sent.
    pub async fn pipeline<R: Request>(
        &mut self,
        to: &Address,
        version: i16,
        requests: &[R],
    ) -> Option<Vec<R::Response>> {
        let mut connection = match self.connections.remove(to) {
            Some(connection) => connection,
            None => self.connect(to).await?,
        };
        let mut replies = Vec::new();
        let exchange = connection.exchange(version, requests, &mut replies);
        match timeout(&self.env, self.now() + self.request_timeout, exchange).await {
            Some(Ok(())) => drop(self.connections.insert(to.clone(), connection)),
            Some(Err(error)) if error.kind() == ErrorKind::InvalidData => self.complain(error),
            failure => {
                let (client, key) = (&self.name, R::KEY);
                tracing::debug!(client, key, to.host, ?failure, "no reply");
                self.doubt_view();
            }
        }
        Some(replies)
    }

    async fn connect(&mut self, to: &Address) -> Option<Connection> {
        let connect = self.env.connect(&to.host, to.port);
        let stream = timeout(&self.env, self.now() + CONNECT_TIMEOUT, connect).await;
        let connection = stream.and_then(Result::ok).map(Connection::new);
        if connection.is_none() {
            tracing::debug!(client = self.name, to.host, "no connection");
            self.doubt_view();
        }
        connection
    }

    pub async fn call<R: Request>(
        &mut self,
        to: &Address,
        version: i16,
        request: R,
    ) -> Option<R::Response> {
        self.pipeline(to, version, &[request]).await?.pop()
    }

    /// At times, has a copy of the requests arrive seconds later, as those on a connection that
    /// its client gave up can. True if it does.
    pub fn perhaps_repeat<R: Request + Clone + 'static>(
        &mut self,
        to: &Address,
        version: i16,
        requests: &[R],
    ) -> bool {
        if self.scene.phase() > Phase::Faults || self.rng.u8(..REPEAT_ONE_IN) > 0 {
            return false;
        }
        self.scene.count("repeated requests", 1);
        self.send_late(to, version, requests);
        true
    }

    /// Nobody reads the replies.
    pub fn send_late<R: Request + Clone + 'static>(
        &mut self,
        to: &Address,
        version: i16,
        requests: &[R],
    ) {
        let copy = self.fork(format!("late-{}-of-{}", self.scene.new_number(), self.name));
        let (to, requests) = (to.clone(), requests.to_vec());
        copy.spawn(Phase::LastWrites, async move |mut copy| {
            let longest_ms = copy.draw(&[2, 50, 2000, 2000]);
            copy.rest(longest_ms).await;
            copy.pipeline(&to, version, &requests).await;
        });
    }

    /// A seed, or a node that it has heard of.
    pub fn any_node(&mut self) -> Address {
        let seeds = (1..=self.scene.node_count as i32).map(Address::of_node);
        let mut all = Vec::from_iter(seeds.chain(self.view.nodes.values().cloned()));
        all.swap_remove(self.rng.usize(..all.len()))
    }

    pub async fn metadata_from(&mut self, from: &Address) -> Option<MetadataResponse> {
        let (began, request) = (self.now(), MetadataRequest::default().with_topics(None));
        let reply = self.call(from, METADATA_VERSION, request).await?;
        if let Some(id) = reply.cluster_id.as_deref()
            && let first = self.scene.cluster_id.get_or_init(|| id.to_owned())
            && first != id
        {
            self.complain(format_args!(
                "{} is in cluster {id}, not {first}",
                from.host
            ));
        }
        for news in self.view.learn(from, &reply) {
            self.record(began, news);
        }
        self.view_expiry = self.now() + METADATA_MAX_AGE;
        Some(reply)
    }

    /// Refreshes the view if it is stale or old, and gives the routes of the test's own topics.
    pub async fn routes(&mut self) -> BTreeMap<Partition, Route> {
        let partitions = self.scene.partitions();
        let is_whole = partitions.iter().all(|p| self.view.routes.contains_key(p));
        if !is_whole || self.now() >= self.view_expiry {
            let from = self.any_node();
            self.metadata_from(&from).await;
        }
        let route = |partition| Some((self.view.routes.get(&partition)?.clone(), partition));
        let routes = partitions.into_iter().filter_map(route);
        routes
            .map(|(route, partition)| (partition, route))
            .collect()
    }

    pub async fn any_route(&mut self) -> Option<(Partition, Route)> {
        let routes = self.routes().await;
        self.rng.choice(routes)
    }

    pub fn leader_of(&self, route: &Route) -> Address {
        self.view.nodes[&route.leader].clone()
    }
}
