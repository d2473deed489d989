//! A link's logins: the first, if it did not wait to connect, and another before each session ends.
//!
//! A login starts between two requests, and the next one waits for its end. That wait counts in
//! the latency, as it does in any client.

use std::io::{self, Write};
use std::time::Instant;

use bytes::Bytes;
use millrace_client::{Login, Progress, Result, Security};

pub struct Logins {
    security: Security,
    due_at: Option<Instant>,
    under_way: Option<Login>,
    unwritten: Vec<u8>,
}

impl Logins {
    /// `None` if none will ever be due.
    pub fn new(security: &Security, due_at: Option<Instant>) -> Option<Box<Self>> {
        (security.sasl().is_some() && due_at.is_some()).then(|| {
            Box::new(Self {
                security: security.clone(),
                due_at,
                under_way: None,
                unwritten: Vec::new(),
            })
        })
    }

    pub fn begin_if_due(&mut self, address: &str) -> Result<()> {
        if self.due_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.under_way = Login::begin(address, &self.security, &mut self.unwritten)?;
        }
        Ok(())
    }

    /// True if other requests may go.
    pub fn write_to(&mut self, socket: &mut impl Write) -> io::Result<bool> {
        while !self.unwritten.is_empty() {
            let count = socket.write(&self.unwritten)?;
            self.unwritten.drain(..count);
        }
        Ok(self.under_way.is_none())
    }

    /// False if the reply is to another request.
    pub fn take(&mut self, frame: &[u8]) -> Result<bool> {
        let Some(login) = self.under_way.take_if(|_| Login::owns(frame)) else {
            return Ok(false);
        };
        match login.advance(Bytes::copy_from_slice(frame), &mut self.unwritten)? {
            Progress::Pending(next) => self.under_way = Some(*next),
            Progress::Done { renew_at } => self.due_at = renew_at,
        }
        Ok(true)
    }
}
