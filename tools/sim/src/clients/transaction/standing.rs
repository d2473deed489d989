//! Whether a transactional producer may go on in its epoch, as the answers to its requests show.

use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::protocol::Request;
use millrace_history::Outcome;
use millrace_proto::Instant;

use crate::clients::client::Client;
use crate::clients::coordinator::Coordinator;
use crate::clients::group::OUTDATED;
use crate::cluster::TRANSACTIONAL_ID_EXPIRY;

/// These say that a producer's transaction or its epoch has been ended for it.
pub const FENCED: [ResponseError; 5] = [
    ProducerFenced,
    InvalidProducerEpoch,
    InvalidProducerIdMapping,
    InvalidTxnState,
    TransactionAbortable,
];
const MAX_TRIES: u8 = 8;

pub struct Standing {
    pub id: &'static str,
    /// The protocol of KIP-890, in which each transaction has its own epoch.
    pub has_epochs: bool,
    pub timeout: Duration,
    /// It must take a new epoch before its next transaction. Under the old protocol that is all
    /// that keeps a request which is still on its way from counting in the next.
    pub is_spent: bool,
    /// It says no more about this transaction.
    pub is_over: bool,
    /// Another producer may have its id.
    pub is_zombie: bool,
    /// When it began this transaction, and when it asked for its last one's end or for its epoch.
    pub opened: Instant,
    pub renewed: Instant,
}

/// A request to a coordinator.
pub struct Question<R: Request> {
    pub name: &'static str,
    pub version: i16,
    pub request: R,
    pub may_repeat: bool,
    pub error_code: fn(&R::Response) -> i16,
}

impl Standing {
    /// Tries until the answer is final. An error is `Failed` if no try can have had an effect.
    pub async fn ask<R: Request + Clone + 'static>(
        &mut self,
        client: &mut Client,
        coordinator: &mut Coordinator,
        question: Question<R>,
    ) -> Result<R::Response, Outcome> {
        let (name, version, requests) = (question.name, question.version, [question.request]);
        let expected = [&FENCED[..], &OUTDATED, &[ConcurrentTransactions]].concat();
        let mut failure = Outcome::Failed;
        for _ in 0..MAX_TRIES {
            if let Some(to) = coordinator.find(client).await {
                let is_repeated =
                    question.may_repeat && client.perhaps_repeat(&to, version, &requests);
                let reply = coordinator.call(client, version, requests[0].clone()).await;
                if is_repeated {
                    client.scene.count(&format!("{name} repeated"), 1);
                }
                if is_repeated || reply.is_none() {
                    self.is_spent |= !self.has_epochs;
                    failure = Outcome::Unknown;
                }
                let Some(reply) = reply else { continue };
                match client.check(name, (question.error_code)(&reply), &expected) {
                    Ok(()) => return Ok(reply),
                    Err(error) if FENCED.contains(&error) => {
                        self.note_fenced(client, name, error);
                        return Err(failure);
                    }
                    Err(error) if OUTDATED.contains(&error) => return Err(failure),
                    Err(ConcurrentTransactions) => {}
                    Err(_) => {
                        coordinator.forget();
                        failure = Outcome::Unknown;
                    }
                }
            }
            client.rest(300).await;
        }
        self.is_spent |= !self.has_epochs;
        Err(failure)
    }

    /// Most applications die of this, so it must have a cause.
    pub fn note_fenced(&mut self, client: &Client, what: impl Display, error: ResponseError) {
        let (now, scene) = (client.now(), &client.scene);
        let cause = if self.is_zombie {
            "a successor"
        } else if now.since(self.opened) >= self.timeout {
            "a timeout"
        } else if now.since(self.renewed) >= TRANSACTIONAL_ID_EXPIRY {
            "expiry"
        } else if scene.has_a_clock_jumped.get() {
            "a clock's jump"
        } else if scene.contested_ids.borrow().contains(self.id) {
            "a late InitProducerId"
        } else {
            client.complain(format_args!("{what} gave {error:?} for no reason"));
            "nothing"
        };
        scene.count(&format!("producers fenced by {cause}"), 1);
        (self.is_spent, self.is_over) = (true, true);
    }
}
