//! Incremental fetches.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use millrace_client::{Connection, Sent};

use super::waiting::let_it_park;
use super::{long_poll, summary};
use crate::harness::Broker;
use crate::harness::records::*;

struct Session {
    connection: Connection,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    fn open(broker: &Broker, version: i16, request: FetchRequest) -> Self {
        let mut connection = broker.connect();
        let listed = request.topics[0].partitions.len();
        let reply = connection
            .call_at(version, &request.with_session_epoch(0))
            .unwrap();
        assert_eq!(summary(&reply).len(), listed);
        assert_ne!(reply.session_id, 0);
        Self {
            connection,
            version,
            id: reply.session_id,
            epoch: 0,
        }
    }

    fn send(&mut self, request: FetchRequest) -> Sent<FetchRequest> {
        self.epoch += 1;
        let request = request
            .with_session_id(self.id)
            .with_session_epoch(self.epoch);
        self.connection.send(self.version, &request).unwrap()
    }

    fn call(&mut self, request: FetchRequest) -> FetchResponse {
        let sent = self.send(request);
        self.connection.receive(sent).unwrap()
    }
}

fn unchanged() -> FetchRequest {
    FetchRequest::default()
}

#[test]
fn a_session_waits_on_its_partitions_and_tells_only_what_changed() {
    let broker = Broker::start();
    let (other, producer) = (broker.topic("other", 2, &[]), &mut broker.connect());
    for version in 7..=*broker.versions::<FetchRequest>().end() {
        let topic = broker.topic(&format!("v{version}"), 3, &[]);
        let mut session = Session::open(&broker, version, topic.fetch(&[(0, 0), (1, 0)]));
        assert_eq!(summary(&session.call(unchanged())), []);
        for index in [0, 1] {
            let sent = session.send(long_poll(unchanged()));
            let_it_park(&other, producer);
            topic.append(producer, index, &batch("new")).unwrap();
            let reply = session.connection.receive(sent).unwrap();
            assert_eq!(summary(&reply), [(index, Ok(vec![0]))]);
            assert_eq!(reply.session_id, session.id);
            // Only the client moves its position.
            assert_eq!(summary(&session.call(unchanged())), [(index, Ok(vec![0]))]);
            assert_eq!(summary(&session.call(topic.fetch(&[(index, 1)]))), []);
        }
        topic.append(producer, 0, &batch("unwanted")).unwrap();
        let forgotten = ForgottenTopic::default()
            .with_topic(topic.name.clone())
            .with_topic_id(topic.id.0)
            .with_partitions(vec![0]);
        let swap = topic
            .fetch(&[(2, 0)])
            .with_forgotten_topics_data(vec![forgotten]);
        assert_eq!(summary(&session.call(swap)), [(2, Ok(vec![]))]);
    }
}

#[test]
fn a_wrong_id_epoch_or_naming_of_topics_is_refused() {
    let broker = Broker::start();
    let topic = broker.topic("a", 1, &[]);
    let Session {
        mut connection, id, ..
    } = Session::open(&broker, 12, topic.fetch(&[(0, 0)]));
    for (version, id, epoch, wanted) in [
        (12, id ^ 1, 1, Err(FetchSessionIdNotFound)),
        (12, 0, 1, Err(FetchSessionIdNotFound)),
        (12, id, 2, Err(InvalidFetchSessionEpoch)),
        (13, id, 1, Err(FetchSessionTopicIdError)),
        (12, id, 1, Ok(id)),
        (12, id, 1, Err(InvalidFetchSessionEpoch)),
        (12, id, -1, Ok(0)),
        (12, id, 2, Err(FetchSessionIdNotFound)),
    ] {
        let request = unchanged().with_session_id(id).with_session_epoch(epoch);
        let reply = connection.call_at(version, &request).unwrap();
        assert_eq!(
            checked(reply.error_code, reply.session_id),
            wanted,
            "epoch {epoch}"
        );
    }
}

#[test]
fn partitions_take_turns_when_a_reply_holds_one_batch() {
    let broker = Broker::start();
    let (topic, producer) = (broker.topic("a", 4, &[]), &mut broker.connect());
    let mut session = Session::open(&broker, 13, topic.fetch(&[(0, 0), (1, 0), (2, 0), (3, 0)]));
    for index in [0, 1, 2, 3].repeat(2) {
        topic.append(producer, index, &batch("v")).unwrap();
    }
    let mut request = unchanged();
    for turn in 0..8 {
        let (index, offset) = (turn % 4, i64::from(turn / 4));
        let mut read = summary(&session.call(request.with_max_bytes(1)));
        read.retain(|(_, offsets)| *offsets != Ok(vec![]));
        assert_eq!(read, [(index, Ok(vec![offset]))]);
        request = topic.fetch(&[(index, offset + 1)]);
    }
}

#[test]
fn a_topic_that_is_made_again_is_followed_by_name_and_not_by_id() {
    let broker = Broker::start();
    let old = broker.topic("a", 1, &[]);
    let mut by_name = Session::open(&broker, 12, old.fetch(&[(0, 0)]));
    let mut by_id = Session::open(&broker, 13, old.fetch(&[(0, 0)]));
    broker.client().delete_topic("a").unwrap();
    assert_eq!(
        summary(&by_name.call(unchanged())),
        [(0, Err(UnknownTopicOrPartition))]
    );
    let new = broker.topic("a", 1, &[]);
    new.append(&mut broker.connect(), 0, &batch("new")).unwrap();
    assert_eq!(summary(&by_name.call(unchanged())), [(0, Ok(vec![0]))]);
    assert_eq!(
        summary(&by_id.call(unchanged())),
        [(0, Err(UnknownTopicId))]
    );
}

#[test]
fn a_session_that_outgrows_the_memory_for_sessions_is_not_kept() {
    let broker = Broker::start();
    let topic = broker.topic("a", 1, &[]);
    let positions: Vec<_> = (0..50_000).map(|index| (index, 0)).collect();
    let connection = &mut broker.connect();
    let mut open = |count| {
        let request = topic.fetch(&positions[..count]).with_session_epoch(0);
        let reply = connection.call(&request).unwrap();
        assert_eq!(reply.responses[0].partitions.len(), count);
        reply.session_id
    };
    assert_eq!(open(50_000), 0);
    assert_ne!(open(1), 0);
}
