//! One connection's task.
//!
//! Produce requests are started as they arrive, and are in flight together. Any other request
//! waits for those before it, and runs alone. Only the oldest request is polled, since only its
//! response can leave. A client that does not read its responses gets no more requests started.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use millrace_proto::Instant;
use millrace_proto::wire::WireError;
use millrace_shard::env::{Env, Stream};

use super::inbox::{Inbox, PEEK_BYTES, SMALL_BYTES};
use super::listing::{in_turn, is_listing};
use super::outbox::Outbox;
use super::watchdog::{Waiting, Watchdog};
use super::{Client, Close, open};
use crate::Broker;
use crate::api::{self, Work};
use crate::config::Listener;
use crate::security::Principal;
use crate::security::login::{self, Login};

/// Idempotent clients keep five in flight. Others need more, to fill a journal write.
const MAX_IN_FLIGHT: usize = 128;

pub(super) async fn run<E: Env>(
    broker: Rc<Broker<E>>,
    listener: Arc<Listener>,
    stream: impl Stream,
    (principal, peer): (Principal, SocketAddr),
) {
    broker.metrics.count_opened();
    let login = Login::new(&broker, &listener, principal);
    let mut connection = Connection {
        stream,
        inbox: Inbox::new(login.frame_limit(&broker.config)),
        in_flight: VecDeque::new(),
        runs_alone: false,
        outbox: Outbox::new(&broker.clients.memory),
        watchdog: Watchdog::new(broker.env.clone(), broker.config.connections_max_idle),
        ending: None,
        takes_responses: true,
        client: Client::new(broker.clone(), listener, login, peer),
    };
    let reason = loop {
        match poll_fn(|cx| connection.poll_step(cx)).await {
            Ok(()) => broker.env.yield_if_needed().await,
            Err(reason) => break reason,
        }
    };
    broker.metrics.count_closed(reason.cause());
    if matches!(reason, Close::Hoarding) && connection.outbox.is_empty() {
        broker.clients.memory.note_stall(broker.env.now());
    }
    match reason {
        Close::Io(error) => open::log_fault(&broker, &connection.client.listener, peer, &error),
        Close::Ended | Close::Idle | Close::Login(_) => {
            tracing::debug!(%peer, %reason, "connection closed")
        }
        Close::Wire(WireError::Encode(_)) => {
            tracing::error!(%peer, %reason, "closing a connection")
        }
        _ => tracing::warn!(%peer, %reason, "closing a connection"),
    }
    // What was started keeps its memory until it is done, and a handler is never cut short.
    connection.client.has_gone.set(true);
    let in_flight = std::mem::take(&mut connection.in_flight);
    drop(connection);
    for work in in_flight {
        drop(work.await);
    }
}

struct Connection<E: Env, S> {
    client: Rc<Client<E>>,
    stream: S,
    inbox: Inbox,
    in_flight: VecDeque<Work>,
    /// Whether the newest request in flight is one that no other may join.
    runs_alone: bool,
    outbox: Outbox,
    watchdog: Watchdog<E>,
    /// Why no more is read. The requests that came before are still served.
    ending: Option<Close>,
    /// False once a request or a write has failed.
    takes_responses: bool,
}

impl<E: Env, S: Stream> Connection<E, S> {
    /// Does a little, or waits until it can.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Close>> {
        (self.client.held.borrow_mut()).take_if(|held| held.poll_unpin(cx).is_ready());
        if let Poll::Ready(error) = login::poll_overdue(&self.client, cx) {
            return Poll::Ready(Err(error.into()));
        }
        self.collect_responses(cx);
        self.record_traces();
        // Starting comes before writing, so that quick responses share a write.
        if self.start_request() || self.write(cx) || self.read(cx) {
            return Poll::Ready(Ok(()));
        }
        if self.in_flight.is_empty()
            && self.outbox.is_empty()
            && let Some(reason) = self.ending.take()
        {
            return Poll::Ready(Err(reason));
        }
        self.watchdog.poll(cx, self.waiting()).map(Err)
    }

    fn collect_responses(&mut self, cx: &mut Context<'_>) {
        while let Some(Poll::Ready(result)) = self
            .in_flight
            .front_mut()
            .map(|work| work.as_mut().poll(cx))
        {
            self.in_flight.pop_front();
            match result {
                Ok(Some(response)) if self.takes_responses => {
                    (self.outbox).push(response, &self.client.broker.clients.memory)
                }
                Ok(_) => {}
                Err(reason) => {
                    self.takes_responses = false;
                    self.refuse_the_rest(reason);
                }
            }
            if let Some(reason) = self.client.login.failure() {
                self.refuse_the_rest(reason);
            }
            if let Some(until) = self.client.muted_until.take() {
                self.pause_until(until);
            }
        }
    }

    /// A pause stands in the queue like a request that runs alone.
    fn pause_until(&mut self, until: Instant) {
        let client = self.client.clone();
        let mut sleep = client.broker.env.sleep_until(until);
        self.in_flight.push_back(Box::pin(poll_fn(move |cx| {
            match client.has_gone() || sleep.poll_unpin(cx).is_ready() {
                true => Poll::Ready(Ok(None)),
                false => Poll::Pending,
            }
        })));
        self.runs_alone = true;
    }

    fn record_traces(&self) {
        let (broker, mut traces) = (&self.client.broker, self.client.traces.borrow_mut());
        if self.outbox.is_empty() && !traces.is_empty() {
            let (now, mut latencies) = (broker.env.now(), broker.clients.latencies.borrow_mut());
            traces
                .drain(..)
                .for_each(|trace| latencies.record(trace, now));
            traces.shrink_to(8);
        }
    }

    fn may_start(&self, is_pipelined: bool) -> bool {
        let may_join = is_pipelined && !self.runs_alone && self.in_flight.len() < MAX_IN_FLIGHT;
        (self.in_flight.is_empty() || may_join)
            && self.outbox.held_bytes() <= SMALL_BYTES
            && self.client.held.borrow().is_none()
    }

    fn start_request(&mut self) -> bool {
        let Some(is_pipelined) = self.inbox.front().map(api::is_pipelined) else {
            return false;
        };
        if !self.may_start(is_pipelined) {
            return false;
        }
        let frame = self.inbox.pop().expect("it was at the front");
        let takes_turn = !is_pipelined && is_listing(&frame);
        match login::start(&self.client, frame) {
            Ok(mut work) => {
                if takes_turn {
                    work = in_turn(&self.client.broker.clients.memory, work);
                }
                self.in_flight.push_back(work);
                self.runs_alone = !is_pipelined;
            }
            Err(reason) => self.refuse_the_rest(reason),
        }
        true
    }

    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        if self.outbox.is_empty() {
            return false;
        }
        match self.outbox.poll_write(cx, &self.stream) {
            Poll::Pending => {
                let Err(reason) = self.outbox.hold(&self.client.broker.clients.memory) else {
                    return false;
                };
                self.takes_responses = false;
                self.outbox.clear();
                self.refuse_the_rest(reason);
            }
            Poll::Ready(Ok(bytes)) => {
                self.watchdog.moved(bytes);
                self.record_traces();
            }
            Poll::Ready(Err(error)) => {
                self.takes_responses = false;
                self.outbox.clear();
                self.end(error.into());
            }
        }
        true
    }

    fn may_read(&self) -> bool {
        if self.ending.is_some() {
            return false;
        }
        if self.inbox.is_in_large_frame() {
            return self.inbox.front().is_none() && self.may_start(true);
        }
        // Reading a little past a request that is waiting shows when its client has gone.
        let has_one_small =
            self.inbox.front().is_none() && (self.in_flight.is_empty() || self.runs_alone);
        let memory = &self.client.broker.clients.memory;
        has_one_small || (self.inbox.whole_bytes() < SMALL_BYTES && memory.has_room_for_requests())
    }

    fn read(&mut self, cx: &mut Context<'_>) -> bool {
        if !self.may_read() {
            self.inbox.pause();
            return false;
        }
        let broker = &self.client.broker;
        self.inbox.frame_limit = self.client.login.frame_limit(&broker.config);
        match (self.inbox).poll_read(cx, &self.stream, &broker.clients, || broker.env.now()) {
            Poll::Pending => return false,
            Poll::Ready(Ok(bytes)) => self.watchdog.moved(bytes),
            Poll::Ready(Err(reason)) => self.end(reason),
        }
        true
    }

    /// Starts no more requests. Responses that are due still leave.
    fn refuse_the_rest(&mut self, reason: Close) {
        while self.inbox.pop().is_some() {}
        self.end(reason);
    }

    fn end(&mut self, reason: Close) {
        self.inbox.end();
        self.client.has_gone.set(true);
        self.ending = Some(reason);
    }

    fn waiting(&self) -> Waiting {
        let memory = &self.client.broker.clients.memory;
        let request_bytes = self.inbox.partial_bytes() + self.stream.held_bytes();
        let reply_bytes = self.outbox.held_bytes();
        let owes_request = request_bytes > 0 && self.may_read() && !self.inbox.waits_for_memory();
        if owes_request || reply_bytes > 0 {
            let holds_requests = self.inbox.is_in_large_frame()
                || request_bytes + self.inbox.whole_bytes() > PEEK_BYTES / 2;
            Waiting::Transfer {
                is_needed: (holds_requests && memory.requests_are_short())
                    || (reply_bytes > 0 && memory.replies_are_short()),
                is_suspect: reply_bytes == 0
                    && self.inbox.has_waited()
                    && memory.expects_stalls(self.client.broker.env.now()),
            }
        } else if request_bytes > 0 || !self.in_flight.is_empty() {
            Waiting::Broker
        } else {
            Waiting::NextRequest
        }
    }
}
