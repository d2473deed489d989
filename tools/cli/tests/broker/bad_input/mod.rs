//! Input that no working client sends. It costs its sender an error or the connection, and others
//! nothing.

mod batches;
mod frames;
mod lengths;
mod names;

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::CommandExt;
use std::thread;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::harness::records::*;
use crate::harness::{Broker, Launch, PATIENCE};

/// Less than any of the lies here would take if it were believed.
const ADDRESS_SPACE_BYTES: u64 = 1 << 30;

/// Runs `abuse` twice: against a plain broker, and against one under `ulimit -v`, where merely
/// reserving what a length claims would end the process.
fn check(settings: &[(&str, &str)], abuse: impl Fn(&Broker) + Sync) {
    for bytes in [None, Some(ADDRESS_SPACE_BYTES)] {
        let launch = Launch::new().flag("memory", "128MiB").set_all(settings);
        let mut broker = launch.start_with(|command| {
            if bytes.is_some() {
                let (current, maximum) = (bytes, bytes);
                let limit = move || Ok(setrlimit(Resource::As, Rlimit { current, maximum })?);
                // SAFETY: the closure makes one system call, and allocates nothing.
                unsafe { command.pre_exec(limit) };
            }
        });
        if bytes.is_some() {
            assert!(broker.process.memory_bytes("VmSize") < ADDRESS_SPACE_BYTES / 2);
        }
        beside_a_client(&broker, || abuse(&broker));
        broker.stop();
        assert!(!broker.process.log().contains(" ERROR "));
    }
}

/// The client writes to both shards and reads back, before `abuse`, during it and after it. It
/// keeps its connections throughout, and gets no error.
fn beside_a_client(broker: &Broker, abuse: impl FnOnce() + Send) {
    let topic = broker.topic("bystander", 2, &[]);
    let mut connections: [_; 4] = std::array::from_fn(|_| broker.connect());
    let mut count = 0;
    let mut take_turns = || {
        for connection in &mut connections {
            let (index, offset, value) = (count % 2, i64::from(count / 2), count.to_string());
            assert_eq!(topic.append(connection, index, &batch(&value)), Ok(offset));
            let reply = connection.call(&topic.fetch(&[(index, offset)])).unwrap();
            assert_eq!(values(&batches(&reply.responses[0].partitions[0])), [value]);
            count += 1;
        }
    };
    take_turns();
    thread::scope(|scope| {
        let abuser = scope.spawn(abuse);
        while !abuser.is_finished() {
            take_turns();
        }
    });
    take_turns();
}

fn framed(request: &[u8]) -> Vec<u8> {
    [&(request.len() as u32).to_be_bytes(), request].concat()
}

/// A new connection on which these bytes were sent.
fn send(broker: &Broker, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&broker.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The broker may close it before all of them are written.
    _ = stream.write_all(bytes);
    stream
}

/// What the broker sends before it closes the connection.
#[track_caller]
fn until_closed(mut stream: TcpStream) -> Vec<u8> {
    let mut reply = Vec::new();
    if let Err(error) = stream.read_to_end(&mut reply) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    reply
}

/// What the broker sends to a client that has no more to say than these bytes.
#[track_caller]
fn last_words(broker: &Broker, bytes: &[u8]) -> Vec<u8> {
    let stream = send(broker, bytes);
    // This fails if the broker has reset the connection already.
    _ = stream.shutdown(Shutdown::Write);
    until_closed(stream)
}

/// The bytes with the greatest and the least number of 32 and of 64 bits at each place in turn.
fn extremes(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for number in [i64::MAX, i64::MIN].map(i64::to_be_bytes) {
        for width in [4, 8] {
            let put = |at: usize| [&bytes[..at], &number[..width], &bytes[at + width..]].concat();
            all.extend((0..=bytes.len() - width).map(put));
        }
    }
    all
}
