//! Both ends of TLS on one thread, over pipes that take and give bytes in pieces of any size.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use fastrand::Rng;
use millrace_pki::Authority;
use millrace_shard::env::Stream;
use rustls::ClientConnection;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;

use super::session::Session;
use super::stream::Encrypted;
use super::{Fault, Keys, Pems, Socket};
use crate::config::Config;

const HOST: &str = "localhost";

#[derive(Default)]
struct Wire {
    bytes: RefCell<VecDeque<u8>>,
    /// The most that one call moves, and the most that it holds.
    width: Cell<usize>,
    calls: Cell<usize>,
}

#[derive(Clone)]
struct Pipe {
    from: Rc<Wire>,
    to: Rc<Wire>,
}

impl Pipe {
    fn pair() -> [Self; 2] {
        let [a, b] = [(); 2].map(|()| Rc::<Wire>::default());
        let pair = [(a.clone(), b.clone()), (b, a)].map(|(from, to)| Self { from, to });
        pair[0].set_width(1 << 20);
        pair
    }

    fn set_width(&self, width: usize) {
        self.from.width.set(width);
        self.to.width.set(width);
    }
}

impl Stream for Pipe {
    fn poll_read(
        &self,
        _: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        assert!(limit > 0 && limit <= buffer.capacity() - buffer.len());
        let (wire, mut bytes) = (&self.from, self.from.bytes.borrow_mut());
        wire.calls.update(|calls| calls + 1);
        let count = limit.min(wire.width.get()).min(bytes.len());
        buffer.extend_from_slice(&bytes.make_contiguous()[..count]);
        bytes.drain(..count);
        moved(count)
    }

    fn poll_write(&self, _: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let (wire, mut bytes) = (&self.to, self.to.bytes.borrow_mut());
        wire.calls.update(|calls| calls + 1);
        let count = (slices[0].len()).min(wire.width.get().saturating_sub(bytes.len()));
        bytes.extend(&slices[0][..count]);
        moved(count)
    }
}

fn moved(count: usize) -> Poll<io::Result<usize>> {
    match count {
        0 => Poll::Pending,
        count => Poll::Ready(Ok(count)),
    }
}

fn cx() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

fn keys(version: &str) -> Keys {
    let pairs = [("peer-tls", "true"), ("ssl.enabled.protocols", version)];
    let config = Config::from_pairs(&pairs).unwrap().peer_tls.unwrap();
    let authority = Authority::new("root");
    let node = authority.server(&[HOST]);
    let pems = Pems {
        cert: node.cert_pem.into(),
        key: node.key_pem.into(),
        authorities: authority.pem().into(),
    };
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30);
    Keys::new(&config, &pems, Some(HOST), now).unwrap()
}

fn server(keys: &Keys, pipe: Pipe) -> Socket<Pipe> {
    let session = UnbufferedServerConnection::new(keys.server.clone()).unwrap();
    Socket::new(pipe, Some(Encrypted::new(Session::Server(session))))
}

/// Takes the next step of a handshake, and returns whether it is over.
fn shake(socket: &Socket<Pipe>) -> io::Result<bool> {
    let mut tls = socket.tls.as_ref().unwrap().borrow_mut();
    _ = tls.poll_hold(&mut cx(), &socket.stream, 4096);
    tls.open_held()?;
    let is_sent = tls.poll_flush(&mut cx(), &socket.stream).is_ready();
    Ok(is_sent && !tls.session.state().is_handshaking())
}

fn connected(keys: &Keys) -> [Socket<Pipe>; 2] {
    let [near, far] = Pipe::pair();
    let config = keys.client.clone().unwrap();
    let session = UnbufferedClientConnection::new(config, HOST.try_into().unwrap()).unwrap();
    let client = Socket::new(near, Some(Encrypted::new(Session::Client(session))));
    let server = server(keys, far);
    assert!((0..10).any(|_| shake(&client).unwrap() & shake(&server).unwrap()));
    [client, server]
}

fn read(socket: &Socket<Pipe>, limit: usize) -> Poll<io::Result<BytesMut>> {
    let mut buffer = BytesMut::with_capacity(limit);
    let count = socket.poll_read(&mut cx(), &mut buffer, limit);
    count.map_ok(|count| {
        assert!(count == buffer.len() && count <= limit);
        buffer
    })
}

fn write(socket: &Socket<Pipe>, slices: &[&[u8]]) -> usize {
    let slices = Vec::from_iter(slices.iter().map(|slice| IoSlice::new(slice)));
    match socket.poll_write(&mut cx(), &slices) {
        Poll::Ready(count) => count.unwrap(),
        Poll::Pending => 0,
    }
}

#[test]
fn bytes_arrive_whole_however_they_are_cut_and_no_buffer_stays() {
    let mut random = Rng::with_seed(1);
    let mut sent = vec![0; 300_000];
    random.fill(&mut sent);
    let mut size = || 1 << random.usize(0..18) | random.usize(0..40);
    for (round, version) in ["TLSv1.2", "TLSv1.3"].repeat(8).into_iter().enumerate() {
        let mut ends = connected(&keys(version));
        ends.rotate_left(round / 2 % 2);
        let ([writer, reader], mut written, mut received) = (&ends, 0, Vec::new());
        while written < sent.len() || received.len() < sent.len() {
            writer.stream.set_width(size());
            // The bytes that are offered again come in other slices, and are more or fewer.
            let (first, rest) = sent[written..].split_at(size().min(sent.len() - written));
            let (second, rest) = rest.split_at(size().min(rest.len()));
            if !first.is_empty() {
                written += write(writer, &[first, &[], second, rest]);
            }
            if let Poll::Ready(bytes) = read(reader, size()) {
                received.extend_from_slice(&bytes.unwrap());
            }
            assert!(reader.held_bytes() < 17_000, "{}", reader.held_bytes());
        }
        assert!(received == sent, "round {round}");
        for end in &ends {
            let tls = end.tls.as_ref().unwrap().borrow();
            assert_eq!(
                end.held_bytes() + tls.held.capacity() + tls.unsent.capacity(),
                0
            );
        }
    }
}

#[test]
fn a_small_message_is_one_record_one_write_and_one_read() {
    let [client, server] = connected(&keys("TLSv1.3"));
    let wire = &client.stream.to;
    wire.calls.set(0);
    assert_eq!(write(&client, &[b"head", b"body", b"tail"]), 12);
    assert_eq!(wire.bytes.borrow().len(), 12 + 22);
    let bytes = read(&server, 1024).map(Result::unwrap);
    assert_eq!(bytes, Poll::Ready(b"headbodytail"[..].into()));
    assert_eq!(wire.calls.get(), 2);
}

#[test]
fn what_was_sent_before_a_close_is_read_and_can_be_answered() {
    let [client, server] = connected(&keys("TLSv1.3"));
    write(&client, &[b"last"]);
    drop(client);
    for wanted in [&b"la"[..], b"st", b"", b""] {
        assert_eq!(
            read(&server, 2).map(Result::unwrap),
            Poll::Ready(wanted.into())
        );
    }
    assert_eq!(write(&server, &[b"answer"]), 6);
}

#[test]
fn a_changed_byte_ends_the_connection_for_good() {
    let keys = keys("TLSv1.3");
    // After the header, whose version nothing reads.
    for at in 5..4 + 22 {
        let [client, server] = connected(&keys);
        write(&client, &[b"data"]);
        client.stream.to.bytes.borrow_mut()[at] ^= 1;
        for _ in 0..2 {
            let Poll::Ready(Err(error)) = read(&server, 100) else {
                panic!("byte {at} went unnoticed");
            };
            assert!(Fault::of(&error).is_some());
        }
        let refused = server.poll_write(&mut cx(), &[IoSlice::new(b"more")]);
        assert!(matches!(refused, Poll::Ready(Err(_))));
    }
}

/// rustls's usual client, with the smallest records that it allows.
fn splintering_client(keys: &Keys) -> ClientConnection {
    let mut config = (**keys.client.as_ref().unwrap()).clone();
    config.max_fragment_size = Some(32);
    ClientConnection::new(config.into(), HOST.try_into().unwrap()).unwrap()
}

fn exchange(client: &mut ClientConnection, pipe: &Pipe) -> Result<(), rustls::Error> {
    while client.wants_write() {
        client.write_tls(&mut *pipe.to.bytes.borrow_mut()).unwrap();
    }
    while !pipe.from.bytes.borrow().is_empty() {
        client.read_tls(&mut *pipe.from.bytes.borrow_mut()).unwrap();
        client.process_new_packets()?;
    }
    Ok(())
}

#[test]
fn a_handshake_in_splinters_works_and_so_do_new_keys() {
    let (keys, [near, far]) = (keys("TLSv1.3"), Pipe::pair());
    let (mut client, server) = (splintering_client(&keys), server(&keys, far));
    near.set_width(7);
    assert!((0..2000).any(|_| exchange(&mut client, &near).is_ok() && shake(&server).unwrap()));
    near.set_width(1 << 20);
    for _ in 0..3 {
        client.refresh_traffic_keys().unwrap();
        client.writer().write_all(b"ping").unwrap();
        exchange(&mut client, &near).unwrap();
        assert_eq!(
            read(&server, 9).map(Result::unwrap),
            Poll::Ready(b"ping"[..].into())
        );
        assert_eq!(write(&server, &[b"pong"]), 4);
        exchange(&mut client, &near).unwrap();
        let mut answer = [0; 4];
        client.reader().read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"pong");
    }
}

#[test]
fn a_damaged_handshake_is_refused_or_waited_for() {
    let (mut random, mut refused) = (Rng::with_seed(2), 0);
    for keys in ["TLSv1.2", "TLSv1.3"].map(keys) {
        for _ in 0..100 {
            let [near, far] = Pipe::pair();
            let (mut client, server) = (splintering_client(&keys), server(&keys, far));
            let damaged_flight = random.usize(0..2);
            for flight in 0..2 {
                let outcome = (0..2).try_for_each(|_| exchange(&mut client, &near));
                let length = near.to.bytes.borrow().len();
                if flight == damaged_flight && outcome.is_ok() {
                    near.to.bytes.borrow_mut()[random.usize(..length)] ^= random.u8(1..);
                }
                near.set_width(random.usize(20..200));
                if let Some(error) = (0..200).find_map(|_| shake(&server).err()) {
                    assert!(Fault::of(&error).is_some());
                    refused += 1;
                    break;
                }
                near.set_width(1 << 20);
                if shake(&server).is_err() {
                    break;
                }
            }
        }
    }
    assert!(refused > 80, "{refused}");
}
