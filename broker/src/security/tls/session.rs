//! One connection's rustls state, with no I/O and no buffers.
//!
//! rustls may keep places in the bytes that it has not yet used up. So every call is given those
//! bytes again, at the front of `incoming`.

use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, InsufficientSizeError, UnbufferedStatus,
};
use rustls::{CommonState, Error};

pub(super) enum Session {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

/// What to do, besides putting TLS's own records at the end of `unsent`.
pub(super) enum Job<'a> {
    /// Decrypts each whole record.
    Open(&'a mut dyn FnMut(&[u8])),
    /// Encrypts the first into the second.
    Seal(&'a [u8], &'a mut [u8]),
    /// Writes the record that ends a connection.
    Close(&'a mut [u8]),
}

#[derive(Default)]
pub(super) struct Progress {
    /// The bytes at the front of `incoming` that are used up.
    pub used: usize,
    /// The bytes that were written to the job's buffer.
    pub sealed: usize,
    /// Whether the other end has just said that it will send no more.
    pub has_ended: bool,
}

impl Session {
    pub fn state(&self) -> &CommonState {
        match self {
            Self::Server(connection) => connection,
            Self::Client(connection) => connection,
        }
    }

    /// After an error `unsent` has the alert for it, and the session must not be run again.
    pub fn run(
        &mut self,
        incoming: &mut [u8],
        unsent: &mut Vec<u8>,
        mut job: Job<'_>,
    ) -> Result<Progress, Error> {
        let mut progress = Progress::default();
        loop {
            match self.step(incoming, unsent, &mut job, &mut progress) {
                Ok(true) => {}
                Ok(false) => return Ok(progress),
                Err(error) => {
                    // rustls gives what it has to send before it looks at any input.
                    while self.state().wants_write()
                        && self.step(incoming, unsent, &mut job, &mut progress).is_ok()
                    {
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Returns whether there is more to do.
    fn step(
        &mut self,
        incoming: &mut [u8],
        unsent: &mut Vec<u8>,
        job: &mut Job<'_>,
        progress: &mut Progress,
    ) -> Result<bool, Error> {
        let rest = &mut incoming[progress.used..];
        match self {
            Self::Server(end) => handle(end.process_tls_records(rest), unsent, job, progress),
            Self::Client(end) => handle(end.process_tls_records(rest), unsent, job, progress),
        }
    }
}

fn handle<Side>(
    status: UnbufferedStatus<'_, '_, Side>,
    unsent: &mut Vec<u8>,
    job: &mut Job<'_>,
    progress: &mut Progress,
) -> Result<bool, Error> {
    progress.used += status.discard;
    match (status.state?, job) {
        (ConnectionState::ReadTraffic(mut traffic), Job::Open(take)) => {
            while let Some(record) = traffic.next_record().transpose()? {
                progress.used += record.discard;
                take(record.payload);
            }
        }
        (ConnectionState::EncodeTlsData(record), _) => encode(record, unsent)?,
        (ConnectionState::TransmitTlsData(records), _) => records.done(),
        (ConnectionState::PeerClosed, _) => progress.has_ended = true,
        (ConnectionState::WriteTraffic(_) | ConnectionState::BlockedHandshake, Job::Open(_)) => {
            return Ok(false);
        }
        (ConnectionState::WriteTraffic(mut traffic), Job::Seal(plain, sealed)) => {
            progress.sealed = traffic.encrypt(plain, sealed).map_err(general)?;
            return Ok(false);
        }
        (ConnectionState::WriteTraffic(mut traffic), Job::Close(sealed)) => {
            progress.sealed = traffic.queue_close_notify(sealed).map_err(general)?;
            return Ok(false);
        }
        (state, _) => return Err(general(format_args!("{state:?} came out of turn"))),
    }
    Ok(true)
}

fn encode<Side>(mut record: EncodeTlsData<'_, Side>, unsent: &mut Vec<u8>) -> Result<(), Error> {
    let start = unsent.len();
    if let Err(EncodeError::InsufficientSize(InsufficientSizeError { required_size })) =
        record.encode(&mut [])
    {
        unsent.resize(start + required_size, 0);
        record.encode(&mut unsent[start..]).map_err(general)?;
    }
    Ok(())
}

fn general(cause: impl ToString) -> Error {
    Error::General(cause.to_string())
}
