//! Thousands of connections on one thread, each of which sends prepared bytes.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use millrace_client::{Security, Stream};
use rustix::net::sockopt;

/// So that the crowd's bytes wait in the crowd, and do not exhaust the kernel's memory for sockets.
const SEND_BUFFER_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
const PASS_PAUSE: Duration = Duration::from_millis(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    /// Sends its bytes and no more, and reads what comes.
    Once,
    /// Sends them over and over, and reads what comes.
    Floods,
    /// Sends them over and over, and reads nothing.
    Deaf,
}

struct Member {
    stream: Stream,
    script: Bytes,
    sent: usize,
    habit: Habit,
}

#[derive(Default)]
pub struct Crowd {
    security: Security,
    members: Vec<Member>,
    pub joined: usize,
    pub sent_bytes: usize,
    pub received_bytes: usize,
}

impl Crowd {
    pub fn new(security: Security) -> Self {
        Self {
            security,
            ..Self::default()
        }
    }

    pub fn add(
        &mut self,
        count: usize,
        to: SocketAddr,
        habit: Habit,
        script: &Bytes,
    ) -> Result<()> {
        for _ in 0..count {
            let stream = Stream::open(&to.to_string(), CONNECT_TIMEOUT, &self.security);
            let stream = stream.with_context(|| format!("connection {}", self.joined + 1))?;
            stream.socket.set_nonblocking(true)?;
            sockopt::set_socket_send_buffer_size(&stream.socket, SEND_BUFFER_BYTES)?;
            self.members.push(Member {
                stream,
                script: script.clone(),
                sent: 0,
                habit,
            });
            self.joined += 1;
        }
        Ok(())
    }

    /// How many the node has cut off.
    pub fn closed(&self) -> usize {
        self.joined - self.members.len()
    }

    pub fn run_for(&mut self, time: Duration) {
        let (end, mut buffer) = (Instant::now() + time, vec![0; 1 << 20]);
        while Instant::now() < end {
            let before = self.sent_bytes + self.received_bytes;
            self.members.retain_mut(|member| {
                let moved = member.take_turn(&mut buffer);
                let (sent_bytes, received_bytes) = moved.unwrap_or_default();
                self.sent_bytes += sent_bytes;
                self.received_bytes += received_bytes;
                moved.is_some()
            });
            if self.sent_bytes + self.received_bytes < before + buffer.len() {
                thread::sleep(PASS_PAUSE);
            }
        }
    }

    /// Goes on until the node shows that it has reached a limit, which a slow one does later.
    pub fn run_until(&mut self, what: &str, has_happened: impl Fn() -> Result<bool>) -> Result<()> {
        let end = Instant::now() + PATIENCE;
        while !has_happened()? {
            ensure!(Instant::now() < end, "the load was too light for {what}");
            self.run_for(Duration::from_millis(250));
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        let (sent_mib, received_mib) = (self.sent_bytes >> 20, self.received_bytes >> 20);
        format!(
            "{} connections sent {sent_mib} MiB and read {received_mib} MiB; {} were closed",
            self.joined,
            self.closed()
        )
    }
}

impl Member {
    /// The bytes sent and received, or `None` if the connection has ended.
    fn take_turn(&mut self, buffer: &mut [u8]) -> Option<(usize, usize)> {
        let count = |moved: std::io::Result<usize>| match moved {
            Ok(bytes) => Some(bytes).filter(|&bytes| bytes > 0),
            Err(error) => (error.kind() == ErrorKind::WouldBlock).then_some(0),
        };
        if self.sent == self.script.len() && self.habit != Habit::Once {
            self.sent = 0;
        }
        let (rest, Stream { socket, tls }) = (&self.script[self.sent..], &mut self.stream);
        let sent_bytes = match tls {
            Some(tls) => {
                let taken_bytes = tls.writer().write(rest).ok()?;
                while tls.wants_write() && count(tls.write_tls(socket))? > 0 {}
                taken_bytes
            }
            None if rest.is_empty() => 0,
            None => count(socket.write(rest))?,
        };
        self.sent += sent_bytes;
        match self.habit {
            Habit::Deaf => Some((sent_bytes, 0)),
            _ => Some((sent_bytes, count(self.receive(buffer))?)),
        }
    }

    fn receive(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let Stream { socket, tls } = &mut self.stream;
        let Some(tls) = tls else {
            return socket.read(buffer);
        };
        let mut received_bytes = 0;
        while received_bytes < buffer.len() {
            match tls.read_tls(socket) {
                Ok(1..) => {}
                _ if received_bytes > 0 => break,
                outcome => return outcome,
            }
            let state = tls.process_new_packets().map_err(std::io::Error::other)?;
            let plain = &mut buffer[..state.plaintext_bytes_to_read()];
            tls.reader().read_exact(plain)?;
            received_bytes += plain.len();
        }
        Ok(received_bytes)
    }
}
