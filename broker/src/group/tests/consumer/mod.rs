//! Scenarios for consumer groups. A partition is written as its topic and index, such as `t0`.

mod formats;
mod limits;
mod migration;
mod offsets;
mod patterns;
mod random;
mod reconciling;
mod static_members;

use bytes::{Buf, BufMut};
use millrace_proto::PartitionId;

use super::*;
use crate::group::consumer::messages::{self, AWAY, Beat, Heard, JOINING, LEAVING};
use crate::group::consumer::record::{Partitions, by_topic};

/// A member that does at once what it is told.
#[derive(Clone, Debug)]
struct Client {
    who: Identity,
    epoch: i32,
    owned: Partitions,
}

impl Client {
    /// A heartbeat that says nothing new.
    fn silent(&self) -> Beat {
        Beat {
            who: self.who.clone(),
            epoch: self.epoch,
            client_id: "client".into(),
            client_host: "/127.0.0.1".into(),
            ..Beat::default()
        }
    }

    fn report(&self) -> Beat {
        Beat {
            owned: Some(self.owned.clone()),
            ..self.silent()
        }
    }

    fn at_epoch(&self, epoch: i32) -> Beat {
        Beat {
            epoch,
            ..self.report()
        }
    }

    fn obey(&mut self, heard: Heard) {
        (self.who.member_id, self.epoch) = (heard.member_id, heard.epoch);
        if let Some(assignment) = heard.assignment {
            self.owned = assignment;
        }
    }
}

fn outsider(id: &str) -> Client {
    Client {
        who: named(id),
        epoch: JOINING,
        owned: Partitions::new(),
    }
}

fn joining(id: &str, topics: &[&str]) -> Beat {
    Beat {
        rebalance_timeout: Some(Duration::from_secs(REBALANCE_S)),
        topics: Some(topics.iter().map(|&topic| topic.into()).collect()),
        ..outsider(id).report()
    }
}

fn joining_as(instance: &str, id: &str) -> Beat {
    let mut beat = joining(id, &["t"]);
    beat.who.instance_id = Some(instance.into());
    beat
}

fn matching(id: &str, pattern: &str) -> Beat {
    Beat {
        pattern: Some(pattern.into()),
        ..joining(id, &[])
    }
}

impl World {
    /// A stable group whose members read `t`.
    fn of_consumers<const N: usize>(ids: [&str; N]) -> (Self, [Client; N]) {
        let mut world = Self::new();
        let mut clients = ids.map(|id| world.enter(joining(id, &["t"])));
        world.converge(&mut clients.each_mut());
        (world, clients)
    }

    fn heard(&self, ticket: Ticket) -> Result<Heard, ResponseError> {
        match self.answer(ticket) {
            Answer::Heard(heard) => Ok(heard),
            Answer::Refused(refusal) => Err(refusal.error),
            other => panic!("it is not a heartbeat's answer: {other:?}"),
        }
    }

    fn beat(&mut self, beat: Beat) -> Result<Heard, ResponseError> {
        let ticket = self.send(Command::Beat(beat));
        self.heard(ticket)
    }

    /// Checks that the heartbeat is refused, with these words, and that nothing is written.
    #[track_caller]
    fn refuses(&mut self, beat: Beat, error: ResponseError, words: &str) {
        let written = self.log.len();
        let ticket = self.send(Command::Beat(beat));
        let Answer::Refused(refusal) = self.answer(ticket) else {
            panic!("it was not refused");
        };
        assert_eq!((refusal.error, self.log.len()), (error, written));
        assert!(refusal.message.contains(words), "{}", refusal.message);
    }

    #[track_caller]
    fn enter(&mut self, beat: Beat) -> Client {
        let mut client = outsider("");
        client.who = beat.who.clone();
        client.obey(self.beat(beat).unwrap());
        client
    }

    /// One heartbeat. Gives what the client then owns.
    #[track_caller]
    fn poll(&mut self, client: &mut Client) -> String {
        client.obey(self.beat(client.report()).unwrap());
        self.spell(&client.owned)
    }

    #[track_caller]
    fn converge(&mut self, clients: &mut [&mut Client]) {
        for _ in 0..3 {
            clients.iter_mut().for_each(|client| _ = self.poll(client));
        }
        assert_eq!(self.consumers().state, "Stable");
    }

    #[track_caller]
    fn consumers(&self) -> messages::Description {
        self.coordinator.describe_consumers(&self.group).unwrap()
    }

    fn consumer_ids(&self) -> String {
        let ids = self.consumers().members.into_iter().map(|m| m.id);
        Vec::from_iter(ids).join(" ")
    }

    fn kind(&self) -> &'static str {
        self.coordinator.list().next().map_or("none", |g| g.kind)
    }

    fn spell(&self, partitions: &Partitions) -> String {
        let name = |p: &PartitionId| self.topics.name(p.topic).unwrap_or("?");
        let names = partitions.iter().map(|p| format!("{}{}", name(p), p.index));
        Vec::from_iter(names).join(" ")
    }

    /// A classic consumer of `t` that keeps these partitions while it joins.
    fn keeping(&self, who: &Identity, owned: &Partitions) -> Join {
        let mut join = reading(&["t"]);
        let mut bytes = join.protocols[0].metadata.to_vec();
        bytes[1] = 1;
        self.put_partitions(&mut bytes, owned);
        join.protocols[0].metadata = bytes.into();
        join.who = who.clone();
        join
    }

    fn put_partitions(&self, out: &mut Vec<u8>, partitions: &Partitions) {
        let topics = by_topic(partitions);
        out.put_u32(topics.len() as u32);
        for (topic, indexes) in topics {
            let name = self.topics.name(topic).unwrap();
            out.put_u16(name.len() as u16);
            out.put_slice(name.as_bytes());
            out.put_u32(indexes.len() as u32);
            indexes.into_iter().for_each(|index| out.put_i32(index));
        }
    }

    /// An assignment in version 0 of the clients' format.
    fn encode(&self, partitions: &Partitions) -> Bytes {
        let mut bytes = vec![0, 0];
        self.put_partitions(&mut bytes, partitions);
        bytes.put_i32(-1);
        bytes.into()
    }

    fn decode(&self, mut bytes: Bytes) -> Partitions {
        let mut partitions = Partitions::new();
        if bytes.try_get_i16().is_ok() {
            for _ in 0..bytes.get_u32() {
                let length = bytes.get_u16().into();
                let (topic, _) = self.topics[str::from_utf8(&bytes.split_to(length)).unwrap()];
                let indexes = (0..bytes.get_u32()).map(|_| bytes.get_i32());
                partitions.extend(indexes.map(|index| PartitionId { topic, index }));
            }
        }
        partitions
    }

    fn of_t(&self, indexes: impl IntoIterator<Item = i32>) -> Partitions {
        let (topic, _) = self.topics["t"];
        Partitions::from_iter((indexes.into_iter()).map(|index| PartitionId { topic, index }))
    }
}
