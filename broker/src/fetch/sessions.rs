//! The fetch sessions of one connection, and the ids and epochs that clients know them by.
//!
//! A client that uses no session still gets one, under id 0, which it never hears of. Its next
//! fetch then costs each owning shard a round, and in that only what changed.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use millrace_shard::env::Env;

use super::Session;
use crate::Broker;
use crate::api::Call;
use crate::connection::Lease;
use crate::security::acl::Access;

/// Clients use one. Beyond this, the least recently used is forgotten.
const MAX_SESSIONS: usize = 4;
const NO_SESSION: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const FIRST_EPOCH: i32 = 1;
const SESSIONLESS_EPOCH: i32 = -1;
const FIRST_TOPIC_ID_VERSION: i16 = 13;

/// The least recently used comes first.
pub(crate) struct Sessions<E: Env>(Vec<Session<E>>);

impl<E: Env> Sessions<E> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Takes out the request's session, with the request applied to it.
    pub fn open(
        &mut self,
        broker: &Broker<E>,
        request: &FetchRequest,
        call: &Call,
        lease: &mut Lease,
    ) -> Result<Session<E>, ResponseError> {
        let by_id = call.version >= FIRST_TOPIC_ID_VERSION;
        if !matches!(request.session_epoch, OPENING_EPOCH | SESSIONLESS_EPOCH) {
            let mut session = self.resume(broker, request, &call.access, by_id)?;
            session.settle(lease);
            return (session.has_room().then_some(session))
                .ok_or(ResponseError::FetchSessionIdNotFound);
        }
        let closed = self
            .take(request.session_id)
            .or_else(|| self.take(NO_SESSION));
        let reusable = closed.filter(|session| session.by_id == by_id);
        let mut session = reusable.unwrap_or_else(|| Session::new(broker, by_id));
        session.id = match request.session_epoch {
            OPENING_EPOCH => self.unused_id(&broker.env),
            _ => NO_SESSION,
        };
        session.next_epoch = FIRST_EPOCH;
        session.replace(&broker.image(), &call.access, request);
        session.settle(lease);
        Ok(session)
    }

    fn resume(
        &mut self,
        broker: &Broker<E>,
        request: &FetchRequest,
        access: &Access,
        by_id: bool,
    ) -> Result<Session<E>, ResponseError> {
        let position = self
            .position(request.session_id)
            .filter(|_| request.session_id != NO_SESSION);
        let position = position.ok_or(ResponseError::FetchSessionIdNotFound)?;
        if self.0[position].next_epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if self.0[position].by_id != by_id {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        let mut session = self.0.remove(position);
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(FIRST_EPOCH);
        session.amend(&broker.image(), access, request);
        Ok(session)
    }

    /// Puts a session back if it is worth its memory, and returns the id to tell the client.
    pub fn keep(&mut self, session: Session<E>) -> i32 {
        // As in Kafka, a session may begin with no partitions, and ends when a later fetch leaves none.
        let is_new = session.id != NO_SESSION && session.next_epoch == FIRST_EPOCH;
        if (session.is_empty() && !is_new) || !session.has_room() {
            return NO_SESSION;
        }
        let id = session.id;
        self.take(id);
        if self.0.len() == MAX_SESSIONS {
            self.0.remove(0);
        }
        self.0.push(session);
        id
    }

    fn position(&self, id: i32) -> Option<usize> {
        self.0.iter().position(|session| session.id == id)
    }

    fn take(&mut self, id: i32) -> Option<Session<E>> {
        self.position(id).map(|position| self.0.remove(position))
    }

    fn unused_id(&self, env: &E) -> i32 {
        loop {
            let id = env.random() as i32 & i32::MAX;
            if id != NO_SESSION && self.position(id).is_none() {
                return id;
            }
        }
    }
}
