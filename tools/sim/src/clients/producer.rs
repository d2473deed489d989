//! A producer outside any transaction.
//!
//! An idempotent one resends until it is acknowledged. A plain one soon gives up, and now and then
//! sends a batch with a bad CRC, which must never be read.

use kafka_protocol::messages::InitProducerIdRequest;
use millrace_proto::ProducerId;

use super::client::Client;
use super::sender::Sender;
use crate::scene::Phase;

struct Producer {
    client: Client,
    is_idempotent: bool,
    sender: Sender,
}

pub async fn run(mut client: Client, is_idempotent: bool) {
    client.wait_for_a_topic().await;
    let acks = if is_idempotent {
        -1
    } else {
        client.draw(&[1, -1])
    };
    let mut producer = Producer {
        is_idempotent,
        sender: Sender::new(client.draw(&[7, 9, 13]), acks, client.draw(&[0, 0, 1])),
        client,
    };
    let longest_rest_ms = producer.client.draw(&[150, 600, 1500, 1500]);
    while producer.client.scene.phase() < Phase::LastWrites {
        if producer.sender.is_idle() && producer.client.rng.u8(..12) == 0 {
            producer.sender.identify(None);
        }
        if producer.identify().await {
            producer.make_some_batches();
            producer.sender.send_round(&mut producer.client).await;
        }
        let rest_ms = producer.client.draw(&[2, longest_rest_ms, longest_rest_ms]);
        producer.client.rest(rest_ms).await;
    }
    producer.drain().await;
    for partition in producer.client.scene.partitions() {
        (producer.sender).make_batch(&mut producer.client, partition, &[], None);
    }
    producer.drain().await;
}

impl Producer {
    async fn drain(&mut self) {
        while !(self.identify().await && self.sender.is_idle()) {
            self.sender.send_round(&mut self.client).await;
            self.client.rest(100).await;
        }
    }

    /// False if it needs a producer id and could not get one.
    async fn identify(&mut self) -> bool {
        if !self.is_idempotent || self.sender.identity().is_some() {
            return true;
        }
        let client = &mut self.client;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let to = client.any_node();
        if let Some(reply) = client.call(&to, 4, request).await
            && client
                .check("InitProducerId", reply.error_code, &[])
                .is_ok()
        {
            let id = reply.producer_id.0;
            client.note_producer_id(id, None);
            (self.sender).identify(Some((ProducerId(id), reply.producer_epoch)));
        }
        self.sender.identity().is_some()
    }

    fn make_some_batches(&mut self) {
        let (partitions, client) = (self.client.scene.partitions(), &mut self.client);
        for _ in 0..client.rng.u8(1..=4) {
            let partition = partitions[client.rng.usize(..partitions.len())].clone();
            let rounds = (!self.is_idempotent).then(|| client.rng.u8(1..=3));
            self.sender.make_batch(client, partition, &[], rounds);
        }
    }
}
