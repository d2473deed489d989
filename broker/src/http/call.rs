//! What a handler knows of its request: the caller, the path's arguments, the query and the body.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::str::FromStr;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use millrace_proto::NodeId;
use millrace_shard::env::Env;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use super::reply::Failure;
use super::room::{Hold, Room};
use super::server::Unread;
use super::table::Route;
use crate::Broker;
use crate::security::Principal;

/// For any body but a record.
const MAX_BODY_BYTES: usize = 64 << 10;
/// Items in a page of any list.
pub(super) const DEFAULT_PAGE: usize = 100;
pub(super) const MAX_PAGE: usize = 1000;

pub(super) struct Call<E: Env> {
    /// Shard 0's.
    pub broker: Rc<Broker<E>>,
    pub caller: (Principal, SocketAddr),
    pub names: Names,
    pub body: Unread,
    pub room: Rc<Room>,
    pub hold: Rc<Hold>,
}

/// Which part of a list of names a query asks for.
pub(super) struct Page {
    search: String,
    after: Option<String>,
    pub limit: usize,
}

impl Page {
    pub fn of<E: Env>(call: &Call<E>) -> Result<Self, Failure> {
        let search: String = call.query("search")?.unwrap_or_default();
        Ok(Self {
            search: search.to_lowercase(),
            after: call.query("after")?,
            limit: call
                .query_in("limit", 1..=MAX_PAGE)?
                .unwrap_or(DEFAULT_PAGE),
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.after.as_deref() < Some(name)
            && (self.search.is_empty() || name.to_lowercase().contains(&self.search))
    }
}

/// The decoded arguments of a path, and the parameters of its query.
pub(super) struct Names(BTreeMap<&'static str, String>);

impl Names {
    pub fn new(route: &Route, path: &str, query: &str) -> Result<Self, Failure> {
        let mut names = BTreeMap::new();
        for (name, segment) in route.arguments(path).unwrap_or_default() {
            names.insert(name, decode(name, segment)?);
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let Some(name) = route.parameters().find(|name| *name == key) else {
                let known = match Vec::from_iter(route.parameters()).join(", ") {
                    known if known.is_empty() => "none".to_owned(),
                    known => known,
                };
                let message = format!("{key:?} is not a parameter of this path, which has {known}");
                return Err(Failure::bad_request(message));
            };
            let value = decode(name, &value.replace('+', " "))?;
            if names.insert(name, value).is_some() {
                return Err(Failure::bad_request(format!("{name} is given twice")));
            }
        }
        Ok(Self(names))
    }
}

pub(crate) fn decode(name: &str, text: &str) -> Result<String, Failure> {
    let decoded = percent_decode_str(text).decode_utf8();
    let not_text = |_| Failure::bad_request(format!("{name} must be percent-encoded UTF-8"));
    Ok(decoded.map_err(not_text)?.into_owned())
}

impl<E: Env> Call<E> {
    /// What stands for `{name}` in the row's path.
    pub fn argument(&self, name: &str) -> &str {
        &self.names.0[name]
    }

    /// The path's `{node}`.
    pub fn node(&self) -> Result<NodeId, Failure> {
        let id = self.argument("node").parse().map(NodeId);
        id.map_err(|_| Failure::not_found("a node's id is a number"))
    }

    /// One of the row's query parameters, if it was given.
    pub fn query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        let parse = |text: &String| {
            let bad = |cause| Failure::bad_request(format!("{name} cannot be {text:?}: {cause}"));
            text.parse().map_err(bad)
        };
        self.names.0.get(name).map(parse).transpose()
    }

    /// A query parameter that is a whole number.
    pub fn query_in<T>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>, Failure>
    where
        T: FromStr<Err: Display> + PartialOrd + Display,
    {
        let number = self.query(name).ok();
        (number.filter(|number| number.iter().all(|number| range.contains(number)))).ok_or_else(
            || {
                let (least, most) = (range.start(), range.end());
                Failure::bad_request(format!(
                    "{name} must be a whole number from {least} to {most}"
                ))
            },
        )
    }

    /// The body. Give `T` `#[serde(deny_unknown_fields)]`, so that a misspelt field is refused.
    pub async fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.json_within(MAX_BODY_BYTES).await
    }

    pub async fn json_within<T: DeserializeOwned>(&self, max_bytes: usize) -> Result<T, Failure> {
        let bytes = read_body(&self.body, max_bytes).await?;
        // Editors on Windows put a byte order mark before a file's JSON.
        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        serde_json::from_slice(text).map_err(|cause| {
            Failure::bad_request(format!("the body is not the JSON that this takes: {cause}"))
        })
    }
}

pub(crate) async fn read_body(unread: &Unread, max_bytes: usize) -> Result<Vec<u8>, Failure> {
    let mut body = unread.take().expect("a body is read once");
    let bytes = read(&mut body, max_bytes).await;
    unread.replace(Some(body));
    bytes
}

async fn read(body: &mut Incoming, max_bytes: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64).saturating_add(body.size_hint().lower()) <= max_bytes as u64 {
        let Some(frame) = body.frame().await else {
            return Ok(bytes);
        };
        let broken = |cause| Failure::bad_request(format!("cannot read the body: {cause}"));
        bytes.extend_from_slice(&frame.map_err(broken)?.into_data().unwrap_or_default());
    }
    let message = format!("the body may have at most {max_bytes} bytes");
    Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}
