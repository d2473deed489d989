//! The Schema Registry. `cargo xtask compat registry` adds real clients.

mod access;
mod api;
mod cluster;
mod command;
mod decoding;
mod port;
mod topic;

use std::io::{self, BufRead, BufReader, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use millrace_client::{Security, Stream};
use serde_json::{Value, json};

use crate::harness::secured::password_of;
use crate::harness::{Broker, Launch, PATIENCE};

const TOPIC: &str = "_schemas";

fn launch() -> Launch {
    Launch::new().flag("registry", "127.0.0.1:0")
}

/// An Avro record in its canonical form. A field whose name ends with `?` has a default.
fn record(fields: &[&str]) -> String {
    let field = |name: &&str| match name.strip_suffix('?') {
        Some(name) => format!(r#"{{"name":"{name}","type":"int","default":0}}"#),
        None => format!(r#"{{"name":"{name}","type":"int"}}"#),
    };
    let fields = Vec::from_iter(fields.iter().map(field)).join(",");
    format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#)
}

/// A body with that schema.
fn avro(fields: &[&str]) -> Value {
    json!({ "schema": record(fields) })
}

/// The messages of the registry's problems in `/v1/health`.
fn problems(node: &Broker) -> String {
    let health: Value = serde_json::from_str(&node.http_call("GET /v1/health", "").1).unwrap();
    let all = health["problems"].as_array().unwrap().iter();
    let own = all.filter(|problem| problem["kind"] == "registry");
    own.map(|problem| problem["message"].as_str().unwrap())
        .collect()
}

pub fn address_of(node: &Broker) -> String {
    let log = node.process.log();
    let rest = log.split_once(" registry=").unwrap().1;
    rest.split(' ').next().unwrap().to_owned()
}

/// One caller of one node. It keeps its connection for as long as the node lets it.
pub struct Registry {
    address: String,
    security: Security,
    /// Each ends with CRLF.
    headers: String,
    connection: Option<BufReader<Stream>>,
    connections_made: usize,
}

struct Reply {
    status: u16,
    /// In lower case.
    head: String,
    text: String,
}

impl Reply {
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

impl Registry {
    pub fn at(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            security: Security::default(),
            headers: "Content-Type: application/vnd.schemaregistry.v1+json\r\n\
                Confluent-Accept-Unknown-Properties: true\r\n"
                .to_owned(),
            connection: None,
            connections_made: 0,
        }
    }

    pub fn of(node: &Broker) -> Self {
        Self::at(&address_of(node))
    }

    /// Only the TLS of `security` counts.
    pub fn with(node: &Broker, security: &Security) -> Self {
        Self {
            security: security.clone(),
            ..Self::of(node)
        }
    }

    fn login(mut self, user: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{user}:{}", password_of(user)));
        self.headers += &format!("Authorization: Basic {pair}\r\n");
        self
    }

    /// Sends a request such as `GET /subjects`, and does not wait.
    fn begin(&mut self, request: &str, body: &[u8]) -> io::Result<()> {
        if self.connection.is_none() {
            let stream = Stream::open(&self.address, PATIENCE, &self.security);
            self.connection = Some(BufReader::new(stream.map_err(io::Error::other)?));
            self.connections_made += 1;
        }
        let (headers, length) = (&self.headers, body.len());
        let head = format!("{request} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n");
        let stream = self.connection.as_mut().unwrap().get_mut();
        stream.write_all(&[head.as_bytes(), body].concat())
    }

    fn finish(&mut self) -> io::Result<Reply> {
        let (mut connection, mut head) = (self.connection.take().unwrap(), String::new());
        while !head.ends_with("\r\n\r\n") {
            if connection.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        head.make_ascii_lowercase();
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        connection.read_exact(&mut body)?;
        self.connection = Some(connection).filter(|_| !head.contains("connection: close"));
        Ok(Reply {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head,
            text: String::from_utf8(body).unwrap(),
        })
    }

    fn exchange(&mut self, request: &str, body: &[u8]) -> io::Result<Reply> {
        let sent = self.begin(request, body);
        sent.inspect_err(|_| self.connection = None)?;
        self.finish()
    }

    /// A null is no body.
    fn call(&mut self, request: &str, body: &Value) -> Reply {
        let text = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        self.exchange(request, text.as_bytes()).unwrap()
    }

    #[track_caller]
    fn send(&mut self, request: &str, body: Value) -> Value {
        let reply = self.call(request, &body);
        assert_eq!(reply.status, 200, "{request}: {}", reply.text);
        reply.json()
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Value {
        self.send(&format!("GET {path}"), Value::Null)
    }

    #[track_caller]
    fn delete(&mut self, path: &str) -> Value {
        self.send(&format!("DELETE {path}"), Value::Null)
    }

    /// Gives the id.
    #[track_caller]
    pub fn register(&mut self, subject: &str, schema: &str) -> i64 {
        let request = format!("POST /subjects/{subject}/versions");
        self.send(&request, json!({ "schema": schema }))["id"]
            .as_i64()
            .unwrap()
    }

    #[track_caller]
    pub fn text_of(&mut self, id: i64) -> String {
        self.get(&format!("/schemas/ids/{id}"))["schema"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The status must be the code's first three digits.
    #[track_caller]
    fn refuses(&mut self, request: &str, body: Value, (code, words): (u32, &str)) {
        let reply = self.call(request, &body);
        let is_so = reply.json()["error_code"] == code
            && code.to_string().starts_with(&reply.status.to_string())
            && reply.json()["message"].as_str().unwrap().contains(words);
        assert!(is_so, "{request}: {} {}", reply.status, reply.text);
    }
}
