//! The JSON admin API. Every reply that these tests get is held to the OpenAPI description.

mod access;
mod cluster;
mod described;
mod groups;
mod guards;
mod records;
mod topics;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::secured::password_of;
use crate::harness::{Broker, Launch};

fn small() -> Launch {
    Launch::new().set_all(&[
        ("offsets.topic.num.partitions", "2"),
        ("transaction.state.log.num.partitions", "1"),
        ("group.initial.rebalance.delay.ms", "0"),
        ("group.consumer.assignment.interval.ms", "0"),
    ])
}

/// One caller of one node.
struct Api<'a> {
    node: &'a Broker,
    headers: String,
}

fn api(node: &Broker) -> Api<'_> {
    let headers = "Content-Type: application/json\r\n".to_owned();
    Api { node, headers }
}

impl Api<'_> {
    fn login(mut self, user: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{user}:{}", password_of(user)));
        self.headers += &format!("Authorization: Basic {pair}\r\n");
        self
    }

    /// For a request such as `GET /v1/topics`.
    #[track_caller]
    fn call(&self, request: &str, body: &str) -> (u16, Value) {
        let head = format!(
            "{request} HTTP/1.1\r\n{}Content-Length: {}",
            self.headers,
            body.len()
        );
        let (head, reply) = exchange(self.node, &format!("{head}\r\n\r\n{body}"));
        let (status, reply) = (status_of(&head), serde_json::from_str(&reply).unwrap());
        described::check(request, status, &reply);
        (status, reply)
    }

    #[track_caller]
    fn send(&self, request: &str, body: Value) -> Value {
        let (status, reply) = self.call(request, &body.to_string());
        assert!(status < 300, "{request}: {status} {reply}");
        reply
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let (status, reply) = self.call(&format!("GET {path}"), "");
        assert_eq!(status, 200, "{path}: {reply}");
        reply
    }

    #[track_caller]
    fn refuses(&self, request: &str, body: &str, (status, words): (u16, &str)) {
        let (found, reply) = self.call(request, body);
        let has_words = reply["error"].as_str().is_some_and(|it| it.contains(words));
        assert!(found == status && has_words, "{request}: {found} {reply}");
    }
}

/// The head and the body of the reply.
fn exchange(node: &Broker, request: &str) -> (String, String) {
    use std::io::{Read, Write};
    let mut stream = std::net::TcpStream::connect(&node.http).unwrap();
    (stream.set_read_timeout(Some(crate::harness::PATIENCE))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.to_owned(), body.to_owned())
}

fn status_of(head: &str) -> u16 {
    head.split(' ').nth(1).unwrap().parse().unwrap()
}

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[field].clone()).collect()
}
