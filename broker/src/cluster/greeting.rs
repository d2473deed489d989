//! The first frame in each direction of a link, and the reasons to refuse one.
//!
//! Each side states the range of versions that it speaks, and they use the newest that both do. So
//! a release that keeps the version before it can be rolled out one node at a time.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use millrace_proto::peer::{Cause, Hello, Purpose, Refusal};
use millrace_proto::{ClusterId, ShardId};
use millrace_shard::env::{Env, timeout};
use millrace_shard::links::{FrameReader, write_frame};
use uuid::Uuid;

use super::Refused;
use super::door::{self, PeerSocket};
use crate::config::{Address, Config};
use crate::controller::MAX_NODES;
use crate::metadata::{Image, Node, PeerTable};

const VERSIONS: RangeInclusive<u32> = 1..=1;
/// For connecting, TLS and both greetings.
pub(super) const GREETING_TIME: Duration = Duration::from_secs(2);
/// Room for the longest names, and for what later versions add.
const MAX_GREETING_BYTES: usize = 16 << 10;

/// What a process says of itself.
#[derive(Clone, Debug)]
pub(crate) struct Introduction {
    /// None while its data directory is empty.
    pub cluster: Option<ClusterId>,
    pub node: Node,
    pub boot: u64,
    pub shard_count: usize,
}

/// The other end of a link.
pub(super) struct Greeted {
    pub who: Introduction,
    pub shard: u32,
    pub purpose: Purpose,
    versions: RangeInclusive<u32>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DialError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Refused(Refused, Cause),
}

impl Introduction {
    fn hello(&self, shard: ShardId, purpose: Purpose, refusal: Option<Refusal>) -> Hello {
        let cluster_id = self
            .cluster
            .map(|id| Bytes::copy_from_slice(id.0.as_bytes()));
        Hello {
            oldest_version: *VERSIONS.start(),
            newest_version: *VERSIONS.end(),
            cluster_id: cluster_id.unwrap_or_default(),
            node: Some((&self.node).into()),
            boot: self.boot,
            shard: shard.0 as u32,
            shard_count: self.shard_count as u32,
            purpose: purpose.into(),
            refusal,
        }
    }

    /// Connects and exchanges greetings.
    pub(super) async fn dial<E: Env>(
        &self,
        (env, config): (&E, &Config),
        address: &Address,
        (shard, purpose): (ShardId, Purpose),
    ) -> Result<(PeerSocket<E>, Greeted), DialError> {
        let greet = async {
            let stream = door::connect((env, config), address).await?;
            write_frame(&stream, &self.hello(shard, purpose, None)).await?;
            let hello: Hello = FrameReader::new(MAX_GREETING_BYTES).next(&stream).await?;
            if let Some(refusal) = &hello.refusal {
                let refused = Refused {
                    by: address.clone(),
                    reason: refusal
                        .reason
                        .escape_debug()
                        .to_string()
                        .replace("\\'", "'"),
                    is_retired: refusal.cause() == Cause::Decommissioned,
                };
                return Err(DialError::Refused(refused, refusal.cause()));
            }
            Ok((stream, Greeted::new(hello)?))
        };
        let greeted = timeout(env, env.now() + GREETING_TIME, greet).await;
        greeted.unwrap_or(Err(io::Error::from(io::ErrorKind::TimedOut).into()))
    }

    /// Answers a greeting, and gives its sender or the reason why that was refused.
    pub(super) async fn answer<E: Env>(
        &self,
        (env, shard): (&E, ShardId),
        stream: &PeerSocket<E>,
        screen: impl FnOnce(&Introduction) -> Option<Refusal>,
    ) -> io::Result<(Greeted, FrameReader)> {
        let greet = async {
            let mut reader = FrameReader::new(MAX_GREETING_BYTES);
            let greeted = Greeted::new(reader.next(stream).await?)?;
            let refusal = self.objection(&greeted).or_else(|| screen(&greeted.who));
            write_frame(stream, &self.hello(shard, greeted.purpose, refusal.clone())).await?;
            match refusal {
                Some(refusal) => Err(io::Error::new(io::ErrorKind::InvalidData, refusal.reason)),
                None => Ok((greeted, reader)),
            }
        };
        let greeted = timeout(env, env.now() + GREETING_TIME, greet).await;
        greeted.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }

    fn objection(&self, greeted: &Greeted) -> Option<Refusal> {
        let (other, id) = (&greeted.who, greeted.who.node.id);
        let (oldest, newest) = (greeted.versions.start(), greeted.versions.end());
        if oldest > VERSIONS.end() || newest < VERSIONS.start() {
            let reason = format!(
                "node {id} speaks peer versions {oldest} to {newest}, and node {} speaks {} to {}; upgrade one release at a time",
                self.node.id,
                VERSIONS.start(),
                VERSIONS.end()
            );
            return refusal(Cause::Mismatch, reason);
        }
        match (other.cluster, self.cluster) {
            (Some(theirs), Some(ours)) if theirs != ours => refusal(
                Cause::Mismatch,
                format!(
                    "node {id} has the data directory of cluster {theirs}, and node {} that of cluster {ours}; check --seeds and --data-dir",
                    self.node.id
                ),
            ),
            _ if id == self.node.id && other.boot != self.boot => duplicate(other, &self.node.peer),
            _ => None,
        }
    }
}

/// What the metadata and the live nodes have against a newcomer.
pub(super) fn screen(
    other: &Introduction,
    image: &Image,
    peers: &PeerTable,
    is_fresh: bool,
) -> Option<Refusal> {
    let node = &other.node;
    if image.retired.contains(&node.incarnation) {
        let reason = format!(
            "node {}'s data directory was decommissioned or replaced; give it an empty --data-dir to join again",
            node.id
        );
        return refusal(Cause::Decommissioned, reason);
    }
    if let Some(peer) = peers.get(&node.id)
        && (peer.is_heard && peer.boot != other.boot && peer.address != node.peer)
    {
        return duplicate(other, &peer.address);
    }
    match image.node(node.id).filter(|_| is_fresh) {
        // At the same address it is that node, wiped.
        Some(known) if known.incarnation != node.incarnation && known.peer != node.peer => {
            duplicate(other, &known.peer)
        }
        None if peers.len() >= MAX_NODES && !peers.contains_key(&node.id) => refusal(
            Cause::Duplicate,
            format!("a cluster has at most {MAX_NODES} nodes"),
        ),
        _ => None,
    }
}

fn duplicate(other: &Introduction, owner: &Option<Address>) -> Option<Refusal> {
    let owner = owner
        .as_ref()
        .map_or("another address".to_owned(), Address::to_string);
    let reason = format!(
        "node id {} belongs to the node at {owner}; give another --node-id",
        other.node.id
    );
    refusal(Cause::Duplicate, reason)
}

fn refusal(cause: Cause, reason: String) -> Option<Refusal> {
    let cause = cause.into();
    Some(Refusal { cause, reason })
}

impl Greeted {
    fn new(hello: Hello) -> io::Result<Self> {
        let node = hello.node.as_ref().map(Node::from);
        let node =
            node.filter(|node| node.id.0 >= 0 && node.peer.is_some() && hello.shard_count > 0);
        let senseless = || io::Error::new(io::ErrorKind::InvalidData, "its greeting names no node");
        Ok(Self {
            who: Introduction {
                cluster: Uuid::from_slice(&hello.cluster_id).ok().map(ClusterId),
                node: node.ok_or_else(senseless)?,
                boot: hello.boot,
                shard_count: hello.shard_count as usize,
            },
            shard: hello.shard,
            purpose: hello.purpose(),
            versions: hello.oldest_version..=hello.newest_version,
        })
    }
}
