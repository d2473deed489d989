//! What a connection may send before, during and after its login.
//!
//! A login's requests run alone, so each finds the stage that the one before it left. A failure is
//! logged at once, answered after a delay, and ends the connection.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::ResponseError::{
    self, IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use millrace_proto::wire::{Header, Response};
use millrace_proto::{Instant, Timestamp};
use millrace_shard::env::Env;

use super::exchange::{Exchange, Step};
use super::{Denial, Mechanism, oauth};
use crate::Broker;
use crate::api::{self, Work};
use crate::config::{Config, Listener};
use crate::connection::{Client, Close, Frame};
use crate::controller::Refusal;
use crate::security::Principal;

const NEVER: Instant = Instant(Duration::MAX);
/// A client asks again if its version was too new, and again if its software's name was refused.
const MAX_GREETINGS: u8 = 3;
/// Between the starts of two repeated logins, as in Kafka.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// A token may pass by the clocks' skew alone, and a client takes a lifetime of 0 for none.
const LEAST_TOKEN_LIFETIME_MS: i64 = 1000;
/// Clients turn a lifetime into nanoseconds or 32-bit timers, which a longer one may overflow.
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 24 * 3600);

/// It ends the connection. The cause is in the log of refusals.
#[derive(Debug, thiserror::Error)]
#[error("its login was refused")]
pub(crate) struct LoginError;

/// How far one connection has got.
pub(crate) struct Login<E: Env> {
    /// A frame whose turn comes before this goes straight to the API table.
    open_until: Cell<Instant>,
    is_stranger: Cell<bool>,
    has_failed: Cell<bool>,
    principal: RefCell<Principal>,
    /// Set while a login is owed or under way.
    deadline: RefCell<Option<E::Sleep>>,
    stage: RefCell<Stage>,
    /// Of the last login, if that must be repeated.
    renewal: Cell<Option<Renewal>>,
}

enum Stage {
    /// With how many ApiVersions requests have come.
    Greeting(u8),
    Messages {
        mechanism: Mechanism,
        /// After SaslHandshake v0, messages come as frames with no header.
        are_bare: bool,
        /// Or, if the login has failed already, what the next message is answered with.
        next: Result<Exchange, String>,
    },
    /// A message is being checked, or has failed.
    Shut,
    /// Logged in, or on a listener that has no SASL.
    Open,
}

#[derive(Clone, Copy)]
struct Renewal {
    mechanism: Mechanism,
    not_before: Instant,
}

/// The server's next message.
pub(crate) struct Answer {
    pub message: String,
    /// Zero unless it ends a login that must be repeated.
    pub lifetime: Duration,
}

impl<E: Env> Login<E> {
    /// `principal` is the certificate's, or anonymous.
    pub fn new(broker: &Broker<E>, listener: &Listener, principal: Principal) -> Self {
        let login = Self {
            open_until: Cell::new(NEVER),
            is_stranger: Cell::new(listener.has_sasl),
            has_failed: Cell::new(false),
            principal: RefCell::new(principal),
            deadline: RefCell::new(None),
            stage: RefCell::new(Stage::Open),
            renewal: Cell::new(None),
        };
        if listener.has_sasl {
            login.begin(broker);
        }
        login
    }

    pub fn principal(&self) -> Principal {
        self.principal.borrow().clone()
    }

    /// The largest frame that it may send now, and the setting that says so.
    pub fn frame_limit(&self, config: &Config) -> (usize, &'static str) {
        match self.is_stranger.get() {
            true => (config.login.max_frame_bytes, "sasl.server.max.receive.size"),
            false => (config.socket_request_max_bytes, "socket.request.max.bytes"),
        }
    }

    /// Whether the response that has just been made is the connection's last.
    pub fn failure(&self) -> Option<Close> {
        self.has_failed.get().then(|| LoginError.into())
    }

    fn begin(&self, broker: &Broker<E>) {
        let deadline = broker.env.now() + broker.config.login.timeout;
        self.deadline
            .replace(Some(broker.env.sleep_until(deadline)));
        self.open_until.set(Instant::default());
        self.stage.replace(Stage::Greeting(0));
    }

    /// Gives the session's lifetime.
    fn admit(
        &self,
        (broker, listener): (&Broker<E>, &Listener),
        mechanism: Mechanism,
        expiry: Option<Timestamp>,
    ) -> Option<Duration> {
        let (now, wall_clock) = (broker.env.now(), broker.env.wall_clock());
        let left = expiry.map(|at| at.ms_since(wall_clock).max(LEAST_TOKEN_LIFETIME_MS));
        let left = left.map(|ms| Duration::from_millis(ms as u64));
        let lifetime = left.into_iter().chain(listener.max_session).min();
        let lifetime = lifetime.map(|lifetime| lifetime.min(LONGEST_LIFETIME));
        let was_stranger = self.is_stranger.replace(false);
        self.renewal.set(lifetime.map(|lifetime| Renewal {
            mechanism,
            not_before: match was_stranger {
                true => now,
                false => now + RENEWAL_INTERVAL.min(lifetime / 2),
            },
        }));
        (self.open_until).set(lifetime.map_or(NEVER, |lifetime| now + lifetime));
        self.deadline.take();
        self.stage.replace(Stage::Open);
        lifetime
    }
}

/// Ready once the client has taken too long to log in.
pub(crate) fn poll_overdue<E: Env>(client: &Client<E>, cx: &mut Context<'_>) -> Poll<LoginError> {
    match &mut *client.login.deadline.borrow_mut() {
        Some(deadline) => ready!(deadline.poll_unpin(cx)),
        None => return Poll::Pending,
    }
    Poll::Ready(refuse(
        client,
        "it did not end within connection.authentication.timeout.ms",
    ))
}

/// Every frame passes here on its way to the API table.
#[inline]
pub(crate) fn start<E: Env>(client: &Rc<Client<E>>, frame: Frame) -> Result<Work, Close> {
    // Not by its arrival, or long polls that are sent together would outlast the session.
    let open_until = client.login.open_until.get();
    match open_until == NEVER || client.broker.env.now() < open_until {
        true => api::start(client, frame),
        false => start_without_session(client, frame),
    }
}

#[cold]
fn start_without_session<E: Env>(client: &Rc<Client<E>>, frame: Frame) -> Result<Work, Close> {
    use ApiKey::{ApiVersions, SaslAuthenticate, SaslHandshake};
    let mut stage = client.login.stage.borrow_mut();
    if let Stage::Messages { are_bare: true, .. } = *stage {
        return Ok(Box::pin(answer_bare(client.clone(), frame)));
    }
    let header = Header::peek(&frame.bytes)?;
    let key = ApiKey::try_from(header.key).ok();
    let what = || key.map_or("an unknown request".to_owned(), |key| format!("{key:?}"));
    match (&mut *stage, key) {
        (Stage::Greeting(count @ ..MAX_GREETINGS), Some(ApiVersions)) => *count += 1,
        (Stage::Greeting(_) | Stage::Messages { .. } | Stage::Open, Some(SaslHandshake))
        | (Stage::Messages { .. }, Some(SaslAuthenticate)) => {}
        (Stage::Messages { .. }, Some(ApiVersions)) if (0..=4).contains(&header.version) => {
            return Ok(Box::pin(answer_late_greeting(client.clone(), header)));
        }
        (Stage::Open, _) => {
            let reason = format!("its session had expired when {} came", what());
            return Err(refuse(client, reason).into());
        }
        _ => {
            let reason = format!("{} came out of turn, and this port needs SASL", what());
            return Err(refuse(client, reason).into());
        }
    }
    drop(stage);
    api::start(client, frame)
}

/// A bare frame has no place for an error, so a failure only closes.
async fn answer_bare<E: Env>(
    client: Rc<Client<E>>,
    frame: Frame,
) -> Result<Option<Response>, Close> {
    let answer = authenticate(&client, &frame.bytes).await;
    let message = answer.map_err(|_| LoginError)?.message;
    Ok(Some(Response::bare(message.as_bytes())?))
}

async fn answer_late_greeting<E: Env>(
    client: Rc<Client<E>>,
    header: Header,
) -> Result<Option<Response>, Close> {
    refuse(&client, "ApiVersions came after SaslHandshake");
    fail(&client).await;
    let body = ApiVersionsResponse::default().with_error_code(IllegalSaslState.code());
    let response = Response::encode(header.correlation_id, header.version, &body)?;
    Ok(Some(response))
}

/// Starts a login, or the repeat of one.
pub(crate) async fn handshake<E: Env>(
    client: &Client<E>,
    name: &str,
    are_bare: bool,
) -> Result<(), ResponseError> {
    let (broker, login) = (&*client.broker, &client.login);
    let renewal = login.renewal.get();
    if matches!(*login.stage.borrow(), Stage::Open) {
        let is_due = renewal.is_some_and(|renewal| broker.env.now() >= renewal.not_before);
        if !is_due {
            return Err(IllegalSaslState);
        }
        login.begin(broker);
    }
    if !matches!(*login.stage.borrow(), Stage::Greeting(_)) {
        refuse(client, "SaslHandshake came twice");
        fail(client).await;
        return Err(IllegalSaslState);
    }
    let enabled = &client.listener.mechanisms;
    let Some(mechanism) = Mechanism::named(name).filter(|named| enabled.contains(named)) else {
        let name = &name[..name.floor_char_boundary(32)];
        refuse(
            client,
            format_args!("the mechanism {name:?} is not enabled"),
        );
        fail(client).await;
        return Err(UnsupportedSaslMechanism);
    };
    let next = match renewal.map(|renewal| renewal.mechanism.name()) {
        Some(first) if first != name => {
            refuse(client, format_args!("it changed from {first} to {name}"));
            Err(format!(
                "SASL mechanism '{name}' requested by client is not supported for re-authentication of mechanism '{first}'"
            ))
        }
        _ => Ok(Exchange::First(mechanism)),
    };
    login.stage.replace(Stage::Messages {
        mechanism,
        are_bare,
        next,
    });
    Ok(())
}

/// Takes the client's next message.
pub(crate) async fn authenticate<E: Env>(
    client: &Client<E>,
    message: &[u8],
) -> Result<Answer, Refusal> {
    let stage = &client.login.stage;
    let (mechanism, are_bare, next) = match stage.replace(Stage::Shut) {
        Stage::Messages {
            mechanism,
            are_bare,
            next,
        } => (mechanism, are_bare, next),
        other => {
            stage.replace(other);
            let message = "SaslAuthenticate request received after successful authentication";
            return Err(Refusal::new(IllegalSaslState, message));
        }
    };
    let outcome = match next {
        Ok(exchange) => advance(client, (mechanism, are_bare), exchange, message).await,
        Err(told) => Err(told),
    };
    if outcome.is_err() {
        fail(client).await;
    }
    outcome.map_err(|told| Refusal::new(SaslAuthenticationFailed, told))
}

/// An error is what the client is told, which is the same for every wrong name or password.
async fn advance<E: Env>(
    client: &Client<E>,
    (mechanism, are_bare): (Mechanism, bool),
    exchange: Exchange,
    message: &[u8],
) -> Result<Answer, String> {
    let (broker, login, name) = (&*client.broker, &client.login, mechanism.name());
    let deny = |denial: Denial| {
        let principal = denial.claimed.unwrap_or_else(|| login.principal());
        log(
            client,
            &principal,
            format_args!("{name}: {}", denial.reason),
        );
    };
    // After its first login a client may send frames of any size.
    let step = match message.len() <= broker.config.login.max_frame_bytes {
        true => unless_gone(client, exchange.step(broker, message)).await,
        false => Some(Err(Denial::unnamed(
            "the message is over sasl.server.max.receive.size",
        ))),
    };
    let gone = || Err(Denial::unnamed("the connection ended during the check"));
    let (message, next) = match step.unwrap_or_else(gone) {
        Ok(Step::Challenge(challenge, next)) => (challenge, Ok(next)),
        Ok(Step::BadToken(denial)) => {
            deny(denial);
            (oauth::REFUSAL.to_owned(), Err(oauth::REFUSAL.to_owned()))
        }
        Ok(Step::Done {
            last,
            principal,
            expiry,
        }) => {
            if !login.is_stranger.get() && principal != login.principal() {
                refuse(client, format_args!("{name}: it changed to {principal}"));
                return Err("Cannot change principals during re-authentication".to_owned());
            }
            tracing::debug!(%principal, peer = %client.peer, mechanism = name, "logged in");
            login.principal.replace(principal);
            return Ok(Answer {
                message: last,
                lifetime: login
                    .admit((broker, &client.listener), mechanism, expiry)
                    .unwrap_or_default(),
            });
        }
        Err(denial) => {
            deny(denial);
            return Err(failure_message(mechanism, login.is_stranger.get()));
        }
    };
    login.stage.replace(Stage::Messages {
        mechanism,
        are_bare,
        next,
    });
    let lifetime = Duration::ZERO;
    Ok(Answer { message, lifetime })
}

/// In Kafka's words.
fn failure_message(mechanism: Mechanism, is_first: bool) -> String {
    let (again, name) = (if is_first { "" } else { "re-" }, mechanism.name());
    match mechanism {
        Mechanism::Plain => "Authentication failed: Invalid username or password".to_owned(),
        _ => format!(
            "Authentication failed during {again}authentication due to invalid credentials with SASL mechanism {name}"
        ),
    }
}

fn log<E: Env>(client: &Client<E>, principal: &Principal, reason: impl Display) {
    let (broker, who) = (&client.broker, (principal, client.peer));
    (broker.refusal_log).record(broker.env.now(), "a login", who, reason);
}

fn refuse<E: Env>(client: &Client<E>, reason: impl Display) -> LoginError {
    log(client, &client.login.principal(), reason);
    LoginError
}

/// Waits out the delay. The response that follows is the connection's last.
async fn fail<E: Env>(client: &Client<E>) {
    let (broker, login) = (&client.broker, &client.login);
    login.stage.replace(Stage::Shut);
    let until = broker.env.now() + broker.config.login.failure_delay;
    unless_gone(client, broker.env.sleep_until(until)).await;
    login.has_failed.set(true);
}

/// A stranger who has left keeps no place in a queue.
async fn unless_gone<E: Env, T>(client: &Client<E>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending if client.has_gone() => Poll::Ready(None),
        poll => poll.map(Some),
    })
    .await
}
