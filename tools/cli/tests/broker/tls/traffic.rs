//! Records over TLS, and clients that do not speak it as they should.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_client::{Error, Security, encode_request};
use millrace_pki::Authority;

use super::{logged, small, trusting, until_logged};
use crate::harness::records::{batch, batches, outcomes, values};
use crate::harness::{Launch, PATIENCE, eventually};

/// All that the broker sends before it hangs up.
fn answer_to(address: &str, bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    _ = stream.write_all(bytes);
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    answer
}

#[test]
fn records_of_every_size_come_back_over_either_version() {
    let authority = Authority::new("root");
    for version in ["TLSv1.2", "TLSv1.3"] {
        let launch = Launch::new().set("ssl.enabled.protocols", version);
        let broker = launch.tls(&authority).start();
        let (topic, mut connection) = (broker.topic("t", 1, &[]), broker.connect());
        let mut random = fastrand::Rng::with_seed(1);
        let sent = [1, 900, 16_300, 16_384, 33_000, 65_536, 1_000_000, 7].map(|size| {
            let mut value = vec![0; size];
            random.fill(&mut value);
            value
        });
        let pipelined = (sent.iter()).map(|value| {
            connection
                .send(9, &topic.produce(&[(0, &batch(value))]))
                .unwrap()
        });
        for (offset, request) in (0..).zip(Vec::from_iter(pipelined)) {
            assert_eq!(
                outcomes(&connection.receive(request).unwrap()),
                [Ok(offset)]
            );
        }
        // More than the socket takes, so that the broker has to wait in the middle of a record.
        let fetches = [(); 8].map(|()| connection.send(12, &topic.fetch(&[(0, 6)])).unwrap());
        for request in fetches {
            let reply = connection.receive(request).unwrap();
            let batches = batches(&reply.responses[0].partitions[0]);
            assert!(values(&batches) == sent[6..]);
        }
        assert!(values(&topic.read(&mut connection, 0)) == sent);
        assert_eq!(logged(&broker, "WARN"), 0);
    }
}

#[test]
fn plain_text_on_a_tls_port_and_the_reverse_are_named_in_the_log() {
    let authority = Authority::new("root");
    let secure = small().tls(&authority).start();
    let error = secure.connect_with(&Security::default()).err();
    assert!(matches!(error, Some(Error::NeedsTls { .. })), "{error:?}");
    until_logged(
        &secure,
        &[
            "refused a connection to listener SSL",
            "plain text",
            "peer=127.",
        ],
    );

    let plain = small().start();
    assert!(plain.connect_with(&trusting(&authority)).is_err());
    until_logged(
        &plain,
        &[
            "refused a connection to listener PLAINTEXT",
            "it speaks TLS",
        ],
    );
}

#[test]
fn a_handshake_is_bounded_in_time_and_size() {
    let authority = Authority::new("root");
    let hasty = small().set("ssl.handshake.timeout.ms", "50");
    let hasty = hasty.tls(&authority).start();
    for half in [&b""[..], b"\x16\x03\x01\x02\x00\x01"] {
        assert_eq!(answer_to(&hasty.address, half), b"");
    }
    until_logged(&hasty, &["ssl.handshake.timeout.ms"]);

    let broker = small().tls(&authority).start();
    // A load balancer's probe is no refusal.
    drop(TcpStream::connect(&broker.address).unwrap());
    // Three full records of a first message that claims 65,000 bytes.
    let record = |start: &[u8]| {
        [
            b"\x16\x03\x01\x40\x00",
            start,
            &vec![0; 16_384 - start.len()],
        ]
        .concat()
    };
    answer_to(
        &broker.address,
        &[record(b"\x01\x00\xfd\xe8"), record(b""), record(b"")].concat(),
    );
    until_logged(&broker, &["of over 32768 bytes"]);
    assert_eq!(logged(&broker, "refused"), 1);
    broker.connect();
}

#[test]
fn only_so_many_large_handshakes_wait_and_usual_ones_pass_them() {
    let broker = small().tls(&Authority::new("root")).start();
    let half = [&b"\x16\x03\x01\x40\x00"[..], &[1; 6000]].concat();
    let _held = [(); 65].map(|()| {
        let mut stream = TcpStream::connect(&broker.address).unwrap();
        stream.write_all(&half).unwrap();
        stream
    });
    until_logged(&broker, &["too many large TLS handshakes"]);
    broker.connect();
    assert_eq!(logged(&broker, "too many"), 1);
}

#[test]
fn a_half_sent_record_is_a_half_sent_request() {
    let launch = small().set("connections.max.idle.ms", "300");
    let broker = launch.tls(&Authority::new("root")).start();
    let mut socket = eventually("a connection", || {
        broker.connect_with(broker.security()).ok()
    })
    .into_stream();
    socket.write_all(b"\x17\x03\x03\x40\x00half").unwrap();
    until_logged(&broker, &["stopped in the middle of a request"]);
}

#[test]
fn an_idle_connection_keeps_no_buffers() {
    const COUNT: u64 = 300;
    let broker = small().tls(&Authority::new("root")).start();
    // A request of two records, which the broker reads and does not keep.
    let long = ApiVersionsRequest::default().with_client_software_name("a".repeat(30_000).into());
    let open = |_| {
        let mut connection = broker.connect();
        connection.call_at(3, &long).unwrap();
        connection
    };
    let _first = Vec::from_iter((0..50).map(open));
    let before = broker.process.memory_bytes("RssAnon");
    let _rest = Vec::from_iter((0..COUNT).map(open));
    let each = broker
        .process
        .memory_bytes("RssAnon")
        .saturating_sub(before)
        / COUNT;
    assert!(each < 16 << 10, "{each} bytes for each");
}

#[test]
fn records_of_every_size_get_in_while_a_stalled_crowd_has_the_memory() {
    let broker = small().tls(&Authority::new("root")).start();
    let (topic, mut frame) = (broker.topic("a", 1, &[]), Vec::new());
    let request = topic.produce(&[(0, &batch(vec![1; 100_000]))]);
    encode_request(&mut frame, 1, 9, &request).unwrap();
    // Half stop between two records, and half within the first.
    let stall = |number| {
        let (mut stream, _) = broker.connect().into_parts();
        match number % 2 {
            0 => stream.write_all(&frame[..50_000]).unwrap(),
            _ => (stream.socket.write_all(b"\x17\x03\x03\x40\x00half")).unwrap(),
        }
        stream
    };
    let _stalled = Vec::from_iter((0..560).map(stall));
    let sent = [100, 2_000, 20_000, 900_000].map(|size| vec![2; size]);
    for (offset, value) in (0..).zip(&sent) {
        assert_eq!(
            topic.append(&mut broker.connect(), 0, &batch(value)),
            Ok(offset)
        );
    }
    assert!(values(&topic.read(&mut broker.connect(), 0)) == sent);
    until_logged(&broker, &["too slow"]);
}
