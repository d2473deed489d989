//! A whole node in the simulator, with no real socket or file.
//!
//! Starting one takes as long as a hundred requests, so a thread keeps its node from one input to
//! the next. A failure may therefore depend on the inputs before it.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io::IoSlice;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use millrace_broker::Broker;
use millrace_broker::config::Config;
use millrace_broker::node::{self, Addresses};
use millrace_shard::env::fake::{FakeEnv, FakeStream, Sim};
use millrace_shard::env::{Env, Lane, Stream};
use millrace_storage::Limits;
use millrace_storage::disk::FakeDisk;

use crate::requests::shape;

pub const KAFKA_PORT: u16 = 9092;
pub const PEER_PORT: u16 = 9093;
/// It has two partitions, one on each shard.
pub const TOPIC: &str = "t";
const INPUTS_PER_NODE: usize = 300;
/// With more, every input would be slow.
const MAX_PARTITIONS: usize = 64;
const START_TIME: Duration = Duration::from_secs(30);
/// For a reply. A fetch or a join may rightly take longer.
const PATIENCE: Duration = Duration::from_millis(500);
const SETTINGS: [(&str, &str); 11] = [
    ("node-id", "1"),
    ("data-dir", "/data"),
    ("listen", "127.0.0.1:9092"),
    ("peer", "127.0.0.1:9093"),
    ("seeds", "127.0.0.1:9093"),
    ("shards", "2"),
    ("memory", "128MiB"),
    ("num.partitions", "2"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
];

pub struct Node {
    pub broker: Rc<Broker<FakeEnv>>,
    /// The topic's, as the node made it.
    pub topic_id: [u8; 16],
    env: FakeEnv,
    inputs: usize,
    sim: Sim,
}

pub enum Heard {
    Frame(Bytes),
    Closed,
    Nothing,
}

/// Runs `work` on this thread's node.
pub fn with<T>(work: impl FnOnce(&Node) -> T) -> T {
    thread_local! {
        // The tasks must not be dropped as the thread ends, since they use its other locals.
        static KEPT: RefCell<Option<std::mem::ManuallyDrop<Node>>> = const { RefCell::new(None) };
    }
    let kept = KEPT.take().map(std::mem::ManuallyDrop::into_inner);
    let mut node = kept.filter(Node::is_fit).unwrap_or_else(Node::start);
    node.inputs += 1;
    let outcome = work(&node);
    KEPT.set(Some(std::mem::ManuallyDrop::new(node)));
    outcome
}

impl Node {
    fn start() -> Self {
        let sim = Sim::new(1);
        let env = sim.process(FakeDisk::new(1).with_dir("/data"));
        let mut config = Config::from_pairs(&SETTINGS).expect("the settings are valid");
        config.storage = Limits {
            journal_file_bytes: 256 << 10,
            ..Limits::tiny()
        };
        let [kafka, peer] =
            [KAFKA_PORT, PEER_PORT].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let listener = (kafka, config.listeners[0].address.clone());
        let addresses = Addresses::new(&config, vec![listener], Some(peer));
        let serving = Rc::new(RefCell::new(Vec::new()));
        for seat in node::seats(&Arc::new(config), &addresses) {
            let (core, serving) = (env.on_new_core(), serving.clone());
            let ready = move |broker: &Rc<_>| serving.borrow_mut().push(Rc::clone(broker));
            let shard = node::run(core.clone(), seat, None, ready, pending());
            core.spawn(Lane::Client, async {
                panic!("the node ended: {:?}", shard.await)
            });
        }
        assert!(sim.run_until(START_TIME, || serving.borrow().len() == 2));
        let mut node = Self {
            broker: serving.take().remove(0),
            topic_id: [0; 16],
            env,
            inputs: 0,
            sim,
        };
        let stream = node.connect(KAFKA_PORT);
        for frame in shape::preparations() {
            node.send(
                &stream,
                [&(frame.len() as u32).to_be_bytes()[..], frame].concat(),
            );
            assert!(matches!(node.receive(&stream), Heard::Frame(_)));
        }
        node.wait(PATIENCE);
        let id = node.broker.image().topic(TOPIC).expect("it was made").id;
        node.topic_id = *id.0.as_bytes();
        node
    }

    fn is_fit(&self) -> bool {
        let image = self.broker.image();
        self.inputs < INPUTS_PER_NODE
            && image.partition_count() <= MAX_PARTITIONS
            && image.topic(TOPIC).is_some()
    }

    pub fn wait(&self, time: Duration) {
        _ = self.sim.run_until(time, || false);
    }

    pub fn connect(&self, port: u16) -> Rc<FakeStream> {
        let env = self.env.clone();
        let connect = async move { env.connect("127.0.0.1", port).await };
        let stream = self.sim.block_on(&self.env, PATIENCE, connect);
        Rc::new(stream.and_then(Result::ok).expect("the node listens"))
    }

    /// It gives up if the node closes the connection or stops reading.
    pub fn send(&self, stream: &Rc<FakeStream>, bytes: Vec<u8>) {
        let stream = stream.clone();
        self.briefly(async move {
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let write = poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(rest)]));
                rest.advance(write.await.ok()?);
            }
            Some(())
        });
    }

    /// One Kafka frame, less its length.
    pub fn receive(&self, stream: &Rc<FakeStream>) -> Heard {
        let stream = stream.clone();
        let frame = self.briefly(async move {
            let length = read_exactly(&stream, 4).await?.get_u32();
            read_exactly(&stream, length as usize).await
        });
        frame.map_or(Heard::Nothing, |frame| {
            frame.map_or(Heard::Closed, Heard::Frame)
        })
    }

    /// The work is dropped if it does not end in time.
    pub fn briefly<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> Option<T> {
        let env = self.env.clone();
        let work =
            async move { millrace_shard::env::timeout(&env, env.now() + PATIENCE, work).await };
        self.sim.block_on(&self.env, 2 * PATIENCE, work).flatten()
    }
}

async fn read_exactly(stream: &FakeStream, length: usize) -> Option<Bytes> {
    let mut bytes = BytesMut::with_capacity(length);
    while bytes.len() < length {
        let missing = length - bytes.len();
        let read = poll_fn(|cx| stream.poll_read(cx, &mut bytes, missing)).await;
        read.ok().filter(|&count| count > 0)?;
    }
    Some(bytes.freeze())
}
