//! The ways in which a row of the table is held to the ACLs that it needs.

use std::future::ready;
use std::rc::Rc;

use kafka_protocol::protocol::Request;
use millrace_shard::env::Env;

use super::{Call, Errors, Incoming, Work, serial};
use crate::connection::Client;
use crate::security::acl::{CLUSTER_NAME, Denied, Operation, ResourceType};

/// A request that is served or refused as one.
pub(super) trait Whole: Request<Response: Errors> + 'static {
    /// Its resource of a type that its row has, other than the cluster.
    fn resource(&self, kind: ResourceType) -> &str {
        unreachable!("API {} names no {kind:?}", Self::KEY)
    }

    fn refusal(self, version: i16, denied: Denied) -> Self::Response;
}

/// The handler starts only if the caller has all that the row needs.
pub(super) fn whole<E: Env, R: Whole>(
    client: &Rc<Client<E>>,
    incoming: Incoming<R>,
    start: impl FnOnce(&Rc<Client<E>>, Incoming<R>) -> Work,
) -> Work {
    let Incoming { call, request, .. } = &incoming;
    let check = |&(operation, kind): &(Operation, ResourceType)| {
        let name = match kind {
            ResourceType::Cluster => CLUSTER_NAME,
            _ => request.resource(kind),
        };
        call.access.check(operation, kind, name)
    };
    let verdict = call.api.needs.iter().try_for_each(check);
    let Err(denied) = verdict else {
        return start(client, incoming);
    };
    serial(move |_, call: Call, request: R| ready(request.refusal(call.version, denied)))(
        client, incoming,
    )
}

/// The handler checks each resource as it comes to it, and may check only what the row has.
#[inline]
pub(super) fn each<E: Env, R>(
    client: &Rc<Client<E>>,
    incoming: Incoming<R>,
    start: impl FnOnce(&Rc<Client<E>>, Incoming<R>) -> Work,
) -> Work {
    start(client, incoming)
}

/// Any client may ask.
pub(super) use each as open;

/// Takes out the entries of a request that are refused.
pub(super) fn sift<T>(
    entries: &mut Vec<T>,
    check: impl Fn(&T) -> Result<(), Denied>,
) -> Vec<(T, Denied)> {
    let mut denials = Vec::new();
    let is_refused = |entry: &mut T| check(entry).map_err(|d| denials.push(d)).is_err();
    let refused = Vec::from_iter(entries.extract_if(.., is_refused));
    refused.into_iter().zip(denials).collect()
}
