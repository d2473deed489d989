//! The receiving ends of links. Any shard may get any link, and passes on what is another's.

use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use millrace_proto::peer::{self, Purpose, message::Kind};
use millrace_proto::{PartitionId, ShardId};
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, Listener, Owned};
use millrace_shard::links::FrameReader;

use super::door::{Door, PeerSocket};
use super::greeting::screen;
use super::roster::take_welcome;
use super::{Introduction, announce, errands, prefer_here};
use crate::controller::{HOME, append_proposal};
use crate::{Broker, metrics, transaction};

/// Connections that have not greeted yet. More than this wait in the kernel's backlog.
const MAX_UNGREETED: usize = 64;
/// Accepting fails while the process has no descriptor free, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The largest batch that a client can send, and a message's worth besides.
const MAX_FRAME_BYTES: usize = i32::MAX as usize + (2 << 20);

pub(crate) async fn accept_forever<E: Env>(
    broker: &Rc<Broker<E>>,
    listener: E::Listener,
) -> Infallible {
    let (env, places) = (&broker.env, Budget::new(MAX_UNGREETED));
    let door = Rc::new(Door::default());
    let mut next_warning = env.now();
    loop {
        let place = places.acquire(1).await;
        let accepted = listener.accept().await.inspect_err(|error| {
            if env.now() >= next_warning {
                next_warning = env.now() + WARNING_INTERVAL;
                tracing::warn!(%error, "cannot accept a peer");
            }
        });
        let Ok((stream, from)) = accepted else {
            env.sleep_until(env.now() + ACCEPT_PAUSE).await;
            continue;
        };
        let (broker, door) = (broker.clone(), door.clone());
        env.spawn(Lane::Client, async move {
            if let Err(error) = greet(&broker, &door, stream).await {
                door.log_refusal(broker.env.now(), from, &error);
            }
            drop(place);
        });
    }
}

async fn greet<E: Env>(broker: &Rc<Broker<E>>, door: &Door, stream: E::Stream) -> io::Result<()> {
    let stream = door.admit((&broker.env, &broker.config), stream).await?;
    let own = broker.cluster.own();
    let screen = |who: &Introduction| {
        let (image, peers) = (broker.image(), broker.metadata.peers());
        screen(who, &image, &peers, broker.metadata.is_fresh())
    };
    let answer = own.answer((&broker.env, broker.mesh.id()), &stream, screen);
    let (greeted, mut reader) = answer.await?;
    let (who, purpose) = (greeted.who, greeted.purpose);
    if purpose == Purpose::Probe || who.cluster != own.cluster || who.boot == own.boot {
        return Ok(());
    }
    // A link takes the place of the one before, which may have died without a word.
    let key = (
        who.node.id,
        (purpose == Purpose::Data).then_some(greeted.shard),
    );
    let this = broker.clone();
    let task = Owned::spawn(&broker.env, Lane::Client, async move {
        if purpose == Purpose::Control {
            return read_beats(&this, who, reader, &stream).await;
        }
        reader.max_bytes = MAX_FRAME_BYTES;
        let Err(error) = read_data(&this, &who, reader, &stream).await;
        if error.kind() == io::ErrorKind::InvalidData {
            tracing::warn!(node = %who.node.id, "closed a link: {error}");
        }
    });
    broker.cluster.incoming.borrow_mut().insert(key, task);
    Ok(())
}

async fn read_beats<E: Env>(
    broker: &Broker<E>,
    who: Introduction,
    mut reader: FrameReader,
    stream: &PeerSocket<E>,
) {
    let (node, link) = (who.node.id, broker.env.random());
    broker.mesh.send(HOME, move |home| {
        home.cluster.roster.link_opened(&who, link, home.env.now());
    });
    loop {
        let beat = match reader.next::<peer::Message>(stream).await.map(|m| m.kind) {
            Ok(Some(Kind::Beat(beat))) => Some(beat),
            Ok(_) => continue,
            Err(_) => None,
        };
        let is_wanted = broker.mesh.call(HOME, move |home| {
            beat.inspect(|beat| take_welcome(home, beat));
            ready(home.cluster.roster.hear(node, link, beat, home.env.now()))
        });
        if !is_wanted.await || beat.is_none() {
            return;
        }
    }
}

async fn read_data<E: Env>(
    broker: &Rc<Broker<E>>,
    who: &Introduction,
    mut reader: FrameReader,
    stream: &PeerSocket<E>,
) -> io::Result<Infallible> {
    let (node, boot) = (who.node.id, who.boot);
    let mut by_shard: Vec<Vec<_>> = broker.shards().map(|_| Vec::new()).collect();
    loop {
        let mut next = Some(reader.next::<peer::Message>(stream).await?);
        while let Some(message) = next {
            match message.kind {
                Some(Kind::Raft(raft)) => {
                    if let Some(id) = raft.partition.as_ref().and_then(PartitionId::load) {
                        by_shard[id.shard(broker.mesh.count()).0].push((id, raft));
                    }
                }
                Some(Kind::Announcement(announcement)) => {
                    announce::hear(broker, announcement, boot)
                }
                Some(Kind::Proposal(proposal)) => {
                    broker
                        .mesh
                        .send(HOME, |home| append_proposal(home, proposal));
                }
                Some(Kind::Election(election)) => {
                    let ids = election.partitions.iter().filter_map(PartitionId::load);
                    prefer_here(broker, ids.collect());
                }
                Some(Kind::Call(call)) => transaction::hear_call(broker, node, call),
                Some(Kind::Answer(answer)) => transaction::hear_answer(broker, answer),
                Some(Kind::Errand(errand)) => errands::hear_errand(broker, node, errand),
                Some(Kind::Report(report)) => errands::hear_report(broker, report),
                Some(Kind::EndsWanted(wanted)) => metrics::hear_ends_wanted(broker, node, wanted),
                Some(Kind::Ends(ends)) => metrics::hear_ends(broker, ends),
                Some(Kind::Beat(_)) | None => {}
            }
            next = reader.buffered()?;
        }
        // Waiting for each shard is what bounds its inbox.
        let shares = by_shard
            .iter_mut()
            .enumerate()
            .filter(|(_, m)| !m.is_empty());
        let calls = shares.map(|(shard, messages)| {
            let messages = std::mem::take(messages);
            broker.mesh.call(ShardId(shard), move |owner| {
                let is_current = owner.metadata.is_process_live(node, boot);
                for (id, message) in messages {
                    owner.replicas.handle_message(id, message, is_current);
                }
                ready(())
            })
        });
        join_all(calls).await;
        broker.env.yield_if_needed().await;
    }
}
