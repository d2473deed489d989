//! One blocking connection to one broker.
//!
//! Replies come in request order, so requests may be pipelined: `send` several, then `receive` each
//! in turn. After any error the stream's position is unknown, and the connection must be dropped.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange,
};

use crate::{Error, Login, Progress, Result, Security, Stream};

/// Above any reply to our requests, and below what the first bytes of HTTP or TLS read as.
const MAX_REPLY_BYTES: usize = 256 << 20;
/// How a TLS listener's answer to plain text starts.
pub const TLS_ALERT: [u8; 2] = [21, 3];

pub struct Connection {
    address: String,
    stream: Stream,
    timeout: Duration,
    security: Security,
    renew_at: Option<Instant>,
    /// Those that came during a login.
    early_replies: VecDeque<Bytes>,
    versions: BTreeMap<i16, VersionRange>,
    last_correlation_id: i32,
}

/// A request whose reply has not been read.
pub struct Sent<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    /// Connects to `HOST:PORT` and asks for its versions. `timeout` bounds each wait, now and later.
    pub fn open(address: &str, timeout: Duration) -> Result<Self> {
        Self::open_with(address, timeout, &Security::default())
    }

    /// As [`Self::open`], and logs in. `send` logs in again when the session nears its end.
    pub fn open_with(address: &str, timeout: Duration, security: &Security) -> Result<Self> {
        let mut connection = Self {
            address: address.to_owned(),
            stream: Stream::open(address, timeout, security)?,
            timeout,
            security: security.clone(),
            renew_at: None,
            early_replies: VecDeque::new(),
            versions: BTreeMap::new(),
            last_correlation_id: 0,
        };
        let reply = connection.call_at(0, &ApiVersionsRequest::default())?;
        Error::check(reply.error_code, None, || "ApiVersions".to_owned())?;
        for api in reply.api_keys {
            let (min, max) = (api.min_version, api.max_version);
            let range = VersionRange { min, max };
            connection.versions.insert(api.api_key, range);
        }
        connection.log_in()?;
        Ok(connection)
    }

    /// The versions of `R` that both ends speak.
    pub fn versions<R: Request>(&self) -> Result<VersionRange> {
        self.versions_within::<R>(0, i16::MAX)
    }

    /// The versions of `R` from `min` to `max` that both ends speak.
    pub fn versions_within<R: Request>(&self, min: i16, max: i16) -> Result<VersionRange> {
        let ours = R::VERSIONS.intersect(&VersionRange { min, max });
        let common = self.versions.get(&R::KEY).map(|its| its.intersect(&ours));
        common
            .filter(|range| !range.is_empty())
            .ok_or_else(|| Error::Unsupported {
                address: self.address.clone(),
                api: ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |key| format!("{key:?}")),
            })
    }

    /// One round trip, at the newest version that both ends speak.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_at(self.versions::<R>()?.max, request)
    }

    /// One round trip at `version`, whether or not the broker advertises it.
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let sent = self.send(version, request)?;
        self.receive(sent)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<Sent<R>> {
        if self.renew_at.is_some_and(|time| time <= Instant::now()) {
            self.log_in()?;
        }
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let correlation_id = self.last_correlation_id;
        let mut frame = Vec::new();
        encode_request(&mut frame, correlation_id, version, request)?;
        self.write_bytes(&frame)?;
        Ok(Sent {
            correlation_id,
            version,
            request: PhantomData,
        })
    }

    /// Reads the next reply, which must be the one to `sent`.
    pub fn receive<R: Request>(&mut self, sent: Sent<R>) -> Result<R::Response> {
        let frame = self.read_frame()?;
        decode_response::<R>(&self.address, frame, sent.correlation_id, sent.version)
    }

    /// Writes bytes as they are, with no length before them.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.stream.write_all(bytes);
        written.map_err(|cause| self.failed(cause))
    }

    /// Reads one frame, less its length. A closed connection gives [`Error::Disconnected`].
    pub fn read_frame(&mut self) -> Result<Bytes> {
        match self.early_replies.pop_front() {
            Some(frame) => Ok(frame),
            None => self.next_frame(),
        }
    }

    /// The socket, beneath any TLS.
    pub fn into_stream(self) -> TcpStream {
        self.stream.socket
    }

    /// The stream, and when to log in again on it.
    pub fn into_parts(self) -> (Stream, Option<Instant>) {
        (self.stream, self.renew_at)
    }

    /// Whether no more than one request has followed ApiVersions and the login.
    pub(crate) fn is_new(&self) -> bool {
        self.last_correlation_id <= 2
    }

    fn log_in(&mut self) -> Result<()> {
        let mut request = Vec::new();
        let Some(mut login) = Login::begin(&self.address, &self.security, &mut request)? else {
            return Ok(());
        };
        loop {
            self.write_bytes(&std::mem::take(&mut request))?;
            let mut frame = self.next_frame()?;
            while !Login::owns(&frame) {
                if self.early_replies.len() >= self.last_correlation_id.unsigned_abs() as usize {
                    return Err(self.strange("it answers what was not asked".to_owned()));
                }
                self.early_replies.push_back(frame);
                frame = self.next_frame()?;
            }
            match login.advance(frame, &mut request)? {
                Progress::Pending(next) => login = *next,
                Progress::Done { renew_at } => {
                    self.renew_at = renew_at;
                    return Ok(());
                }
            }
        }
    }

    fn next_frame(&mut self) -> Result<Bytes> {
        let mut length = [0; 4];
        (self.stream.read_exact(&mut length)).map_err(|cause| self.failed(cause))?;
        if length.starts_with(&TLS_ALERT) {
            let address = self.address.clone();
            return Err(Error::NeedsTls { address });
        }
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_REPLY_BYTES {
            return Err(self.strange(format!("its reply claims {length} bytes")));
        }
        let frame = self.stream.read_new(length);
        frame.map(Bytes::from).map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::of_wait(&self.address, self.timeout, cause)
    }

    fn strange(&self, detail: String) -> Error {
        let address = self.address.clone();
        Error::Protocol { address, detail }
    }
}

/// Appends a whole frame to `out`: length, header and body.
pub fn encode_request<R: Request>(
    out: &mut Vec<u8>,
    correlation_id: i32,
    version: i16,
    request: &R,
) -> Result<()> {
    let start = out.len();
    out.put_i32(0);
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(StrBytes::from_static_str("millrace")))
        .encode(out, R::header_version(version))
        .and_then(|()| request.encode(out, version))
        .map_err(|cause| Error::Encode(cause.to_string()))?;
    let length = i32::try_from(out.len() - start - 4)
        .map_err(|_| Error::Encode("it is over 2 GiB".to_owned()))?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Decodes a frame, less its length, that `address` sent. It must hold the reply and no more.
pub fn decode_response<R: Request>(
    address: &str,
    mut frame: Bytes,
    correlation_id: i32,
    version: i16,
) -> Result<R::Response> {
    let fault = |detail: String| Error::Protocol {
        address: address.to_owned(),
        detail,
    };
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))
        .map_err(|cause| fault(cause.to_string()))?;
    if header.correlation_id != correlation_id {
        let got = header.correlation_id;
        return Err(fault(format!("request {correlation_id} got reply {got}")));
    }
    let response =
        R::Response::decode(&mut frame, version).map_err(|cause| fault(cause.to_string()))?;
    if !frame.is_empty() {
        return Err(fault(format!("{} bytes follow a reply", frame.len())));
    }
    Ok(response)
}
