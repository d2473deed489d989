//! Asks who leads the partitions, on a thread of its own, so that the load never waits for it.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use millrace_client::{Connection, Security, broker_address, topic_name};
use mio::{Registry, Token, Waker};

/// The least time between two questions, and so between two tries of a batch.
const BACKOFF: Duration = Duration::from_millis(20);
/// After this, the next broker is asked.
const PATIENCE: Duration = Duration::from_millis(500);

/// The partitions that have a leader, each with its address. Empty if no broker answered.
pub type Leaders = Vec<(usize, String)>;

/// Its thread ends when it is dropped.
pub struct Scout {
    questions: Sender<()>,
    answers: Receiver<Leaders>,
    asked: bool,
    /// An event is lost if its waker is closed.
    _waker: Arc<Waker>,
}

impl Scout {
    /// Each answer wakes the poll with `token`.
    pub fn start(
        mut brokers: Vec<String>,
        security: Security,
        topic: &str,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false);
        let ((questions, asked), (answer, answers)) = (channel(), channel());
        let waker = Arc::new(Waker::new(registry, token)?);
        let _waker = Arc::clone(&waker);
        std::thread::Builder::new().spawn(move || {
            let mut connection = None;
            for () in asked {
                let leaders = ask(&mut connection, &brokers[0], &security, &request);
                if leaders.is_err() {
                    connection = None;
                    brokers.rotate_left(1);
                }
                if answer.send(leaders.unwrap_or_default()).is_err() || waker.wake().is_err() {
                    return;
                }
                std::thread::sleep(BACKOFF);
            }
        })?;
        Ok(Self {
            questions,
            answers,
            asked: false,
            _waker,
        })
    }

    /// Asks, unless an answer is on its way.
    pub fn ask(&mut self) {
        if !std::mem::replace(&mut self.asked, true) {
            // Without the thread no answer comes, and the turn ends as stalled.
            let _ = self.questions.send(());
        }
    }

    pub fn answer(&mut self) -> Option<Leaders> {
        let leaders = self.answers.try_recv().ok()?;
        self.asked = false;
        Some(leaders)
    }
}

fn ask(
    connection: &mut Option<Connection>,
    address: &str,
    security: &Security,
    request: &MetadataRequest,
) -> millrace_client::Result<Leaders> {
    let connection = match connection {
        Some(open) => open,
        None => connection.insert(Connection::open_with(address, PATIENCE, security)?),
    };
    let reply = connection.call(request)?;
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    let leaders = partitions.filter_map(|partition| {
        let mut brokers = reply.brokers.iter();
        let broker = brokers.find(|broker| broker.node_id == partition.leader_id)?;
        let address = broker_address(broker);
        Some((usize::try_from(partition.partition_index).ok()?, address))
    });
    Ok(leaders.collect())
}
