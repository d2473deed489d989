//! Transactions, request by request. `producer` makes the requests.

mod lifetime;
pub mod producer;
mod protocol;

use kafka_protocol::ResponseError;
use millrace_proto::batch::Marker;

use crate::harness::records::{Topic, batches, checked, values};
use crate::harness::{Broker, eventually, text};
use producer::{Producer, Protocol};

const SMALL: [(&str, &str); 2] = [
    ("transaction.state.log.num.partitions", "2"),
    ("offsets.topic.num.partitions", "2"),
];

impl Topic {
    /// What a `read_committed` consumer gets from this node's replica of partition 0, and the last
    /// stable offset and the high watermark. It fetches a batch at a time, or all at once.
    pub fn committed(
        &self,
        node: &Broker,
        from: i64,
    ) -> Result<(Vec<String>, [i64; 2]), ResponseError> {
        let [by_batch, at_once] = [1, i32::MAX].map(|bytes| self.committed_by(node, from, bytes));
        let (by_batch, at_once) = (by_batch?, at_once?);
        assert!(
            by_batch.1 != at_once.1 || by_batch.0.ends_with(&at_once.0),
            "{by_batch:?}"
        );
        Ok(at_once)
    }

    fn committed_by(
        &self,
        node: &Broker,
        mut offset: i64,
        max_bytes: i32,
    ) -> Result<(Vec<String>, [i64; 2]), ResponseError> {
        let (mut connection, mut read) = (node.connect(), Vec::new());
        loop {
            let request = self.fetch(&[(0, offset)]).with_isolation_level(1);
            let request = request
                .with_rack_id(text("nowhere"))
                .with_max_bytes(max_bytes);
            let reply = connection.call(&request).unwrap();
            let partition = &reply.responses[0].partitions[0];
            checked(partition.error_code, ())?;
            let mut aborted = partition.aborted_transactions.clone().unwrap();
            for batch in batches(partition) {
                offset = batch.base_offset().0 + batch.offset_count();
                assert!(offset <= partition.last_stable_offset);
                let producer = batch.producer_id().filter(|_| batch.is_transactional());
                let abort = aborted.iter().position(|abort| {
                    Some(abort.producer_id.0) == producer.map(|id| id.0)
                        && abort.first_offset < offset
                });
                match (Marker::of(&batch), abort) {
                    (Some(_), Some(at)) => _ = aborted.remove(at),
                    (None, None) => read.extend(
                        values(&[batch])
                            .iter()
                            .map(|v| String::from_utf8_lossy(v).into_owned()),
                    ),
                    _ => {}
                }
            }
            if offset >= partition.last_stable_offset {
                return Ok((
                    read,
                    [partition.last_stable_offset, partition.high_watermark],
                ));
            }
        }
    }

    /// Waits until no transaction is open below `end`, which is the high watermark.
    #[track_caller]
    fn assert_settles(&self, node: &Broker, from: i64, end: i64, expected: &[&str]) {
        let (read, _) = eventually("the markers", || {
            (self.committed(node, from).ok()).filter(|(_, marks)| *marks == [end; 2])
        });
        assert_eq!(read, expected);
    }
}
