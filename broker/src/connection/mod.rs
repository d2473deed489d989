//! Client connections: accepting them, and what they share on one shard.
//!
//! A connection is one task, which reads frames, starts their requests in order and writes the
//! responses in the same order. It lives on the shard that accepted it.

mod accept;
mod census;
mod inbox;
mod listing;
mod memory;
mod open;
mod outbox;
mod single;
mod task;
mod watchdog;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;
use futures::channel::oneshot;
use kafka_protocol::ResponseError;
use millrace_proto::Instant;
use millrace_proto::batch::Validator;
use millrace_proto::wire::WireError;
use millrace_shard::env::Env;

use crate::Broker;
use crate::api::produce::Refusals;
use crate::config::{Config, ConnectionLimits, Listener};
use crate::coordination::Room;
use crate::fetch::Sessions;
use crate::latency::{Latencies, Trace};
use crate::metrics::Closing;
use crate::security::login::{Login, LoginError};
pub use accept::serve;
use census::Census;
pub(crate) use inbox::Frame;
pub(crate) use memory::Lease;
use memory::Memory;
pub(crate) use single::serve_one;

/// What the connections of one shard share.
pub struct Clients {
    pub(crate) memory: Memory,
    pub(crate) group_room: Room,
    pub(crate) transaction_room: Room,
    pub(crate) validator: RefCell<Validator>,
    pub(crate) latencies: RefCell<Latencies>,
    /// Small reads land here, so that an idle connection needs no buffer.
    scratch: RefCell<BytesMut>,
    pub(crate) limits: RefCell<ConnectionLimits>,
    /// Shard 0's counts the connections of the whole node.
    census: Arc<Census>,
}

impl Clients {
    pub fn new(config: &Config) -> Self {
        Self {
            memory: Memory::new(config.memory.request_bytes),
            group_room: Room::for_groups(&config.memory),
            transaction_room: Room::for_transactions(&config.memory),
            validator: RefCell::default(),
            latencies: RefCell::default(),
            scratch: RefCell::new(BytesMut::with_capacity(inbox::SMALL_BYTES)),
            limits: RefCell::new(config.at_start().live().connections),
            census: Arc::default(),
        }
    }
}

/// What a request may know of its connection, and leave there for the next.
pub(crate) struct Client<E: Env> {
    pub broker: Rc<Broker<E>>,
    pub peer: SocketAddr,
    pub listener: Arc<Listener>,
    pub login: Login<E>,
    pub sessions: RefCell<Sessions<E>>,
    pub refusals: RefCell<Refusals>,
    /// The produce requests whose replies are in the outbox, which bounds them.
    pub traces: RefCell<Vec<Trace>>,
    has_gone: Cell<bool>,
    muted_until: Cell<Option<Instant>>,
    held: RefCell<Option<oneshot::Receiver<Infallible>>>,
}

impl<E: Env> Client<E> {
    fn new(
        broker: Rc<Broker<E>>,
        listener: Arc<Listener>,
        login: Login<E>,
        peer: SocketAddr,
    ) -> Rc<Self> {
        Rc::new(Self {
            broker,
            peer,
            listener,
            login,
            muted_until: Cell::new(None),
            sessions: RefCell::new(Sessions::new()),
            refusals: RefCell::default(),
            traces: RefCell::default(),
            has_gone: Cell::new(false),
            held: RefCell::default(),
        })
    }

    /// Whether the client will send no more. Its request is polled again when this becomes true.
    pub fn has_gone(&self) -> bool {
        self.has_gone.get()
    }

    /// After the current response, the connection starts no further request until then.
    pub fn mute(&self, until: Instant) {
        self.muted_until.set(Some(until));
    }

    /// The connection starts no further request until this is dropped.
    pub fn hold(&self) -> oneshot::Sender<Infallible> {
        let (hold, held) = oneshot::channel();
        self.held.replace(Some(held));
        hold
    }
}

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Close {
    #[error("the client closed it")]
    Ended,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("the client stopped in the middle of a request or a response")]
    Stalled,
    #[error("the client was too slow with a request or a response while others needed the memory")]
    Hoarding,
    #[error("the client was not reading its response, and the memory for responses is spent")]
    Unread,
    #[error("a frame claims {claimed} bytes, and {setting} is {limit}")]
    FrameLength {
        claimed: i32,
        limit: usize,
        setting: &'static str,
    },
    /// It has been logged as a refusal.
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("there is no memory for a request of {0} bytes")]
    NoMemory(usize),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("a produce request with acks=0 failed: {0}")]
    Unacknowledged(ResponseError),
}

impl Close {
    fn cause(&self) -> Closing {
        match self {
            Self::Ended => Closing::Client,
            Self::Io(_) => Closing::Network,
            Self::Idle => Closing::Idle,
            Self::Stalled => Closing::Stalled,
            Self::Hoarding | Self::Unread | Self::NoMemory(_) => Closing::Memory,
            Self::FrameLength { .. } | Self::Wire(_) => Closing::BadRequest,
            Self::Login(_) => Closing::Login,
            Self::Unacknowledged(_) => Closing::FailedWrite,
        }
    }
}
