//! The HTTP port. It answers from before recovery, so that a probe can tell starting from dead.
//!
//! `GET /ready` is 200 while the node serves Kafka requests, and 503 before and after. A connection
//! carries one request.

mod socket;

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, Listener, timeout};
use smol_hyper::rt::FuturesIo;

use socket::Socket;

/// Only probes come here. More than this wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
/// A client that says nothing gives up its place after this.
const CONNECTION_LIFE: Duration = Duration::from_secs(5);
/// Room for any probe's headers.
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Accepting fails while the process has no descriptor free, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn serve<E: Env>(env: E, listener: E::Listener, is_ready: Arc<AtomicBool>) {
    let places = Budget::new(MAX_CONNECTIONS);
    loop {
        let place = places.acquire(1).await;
        let Ok((stream, _)) = listener.accept().await else {
            env.sleep_until(env.now() + ACCEPT_PAUSE).await;
            continue;
        };
        let is_ready = is_ready.clone();
        let service = service_fn(move |request| {
            ready(Ok::<_, Infallible>(respond(
                &request,
                is_ready.load(Ordering::Acquire),
            )))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(FuturesIo::new(Socket::new(stream)), service);
        let clock = env.clone();
        env.spawn(Lane::Client, async move {
            // hyper has answered a bad request, and a lost connection needs no answer.
            _ = timeout(&clock, clock.now() + CONNECTION_LIFE, connection).await;
            drop(place);
        });
    }
}

fn respond<B>(request: &Request<B>, is_ready: bool) -> Response<Full<Bytes>> {
    let (status, text) = match (request.uri().path(), request.method()) {
        ("/ready", &Method::GET | &Method::HEAD) if is_ready => (StatusCode::OK, "ready\n"),
        ("/ready", &Method::GET | &Method::HEAD) => {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
        ("/ready", _) => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n"),
        _ => (StatusCode::NOT_FOUND, "the only path is /ready\n"),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain")
        .header(ALLOW, "GET, HEAD")
        .body(text.into())
        .expect("the headers are valid")
}
