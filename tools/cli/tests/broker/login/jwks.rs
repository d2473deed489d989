//! Where the keys for tokens come from, and how they are kept fresh.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use millrace_pki::{Authority, Identity};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;

const REFRESH: &str = "sasl.oauthbearer.jwks.endpoint.refresh.ms";
const BACKOFF: &str = "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms";
const MAX_BACKOFF: &str = "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms";

/// A web server on loopback that has one answer, and one connection at a time.
struct Provider {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// With none, requests are left hanging.
    answer: Option<String>,
    requests: usize,
    has_stopped: bool,
}

impl Provider {
    fn start(identity: Option<Identity>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (state, tls) = (Arc::<Mutex<State>>::default(), identity.map(tls_config));
        let shared = state.clone();
        thread::spawn(move || {
            // The last connection stays open, in case it has had no answer.
            let mut last = None;
            let has_stopped = || shared.lock().unwrap().has_stopped;
            for socket in listener.incoming().flatten().take_while(|_| !has_stopped()) {
                match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => serve(&mut StreamOwned::new(tls, &socket), &shared),
                    None => serve(&mut &socket, &shared),
                }
                last.replace(socket);
            }
        });
        Self { address, state }
    }

    fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}/keys", self.address)
    }

    /// `status` may go on with headers.
    fn answer(&self, status: &str, body: &str) {
        let length = body.len();
        let answer = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n{body}");
        self.state.lock().unwrap().answer = Some(answer);
    }

    fn publish(&self, issuer: &Issuer) {
        self.answer("200 OK", &issuer.jwks());
    }

    fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.state.lock().unwrap().has_stopped = true;
        _ = TcpStream::connect(self.address);
    }
}

fn serve(stream: &mut (impl Read + Write), state: &Mutex<State>) {
    let mut lines = BufReader::new(&mut *stream).lines().map_while(Result::ok);
    if !lines.any(|line| line.is_empty()) {
        return;
    }
    let answer = {
        let mut state = state.lock().unwrap();
        state.requests += 1;
        state.answer.clone().unwrap_or_default()
    };
    // The broker hangs up on an answer that is too long.
    _ = (stream.write_all(answer.as_bytes())).and_then(|()| stream.flush());
}

fn tls_config(identity: Identity) -> Arc<ServerConfig> {
    let certificate = CertificateDer::from_pem_slice(identity.cert_pem.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key_pem.as_bytes()).unwrap();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(vec![certificate], key).unwrap())
}

fn takes(broker: &Broker, issuer: &Issuer) -> bool {
    log_in(broker, bearer(issuer.token(&claims("ann", 600)))).is_ok()
}

#[track_caller]
fn until_taken(broker: &Broker, issuer: &Issuer, wanted: bool) {
    eventually("the keys to change", || {
        (takes(broker, issuer) == wanted).then_some(())
    });
}

#[test]
fn a_new_key_is_fetched_for_its_first_token_and_unknown_keys_cannot_flood_the_server() {
    let (provider, old, new) = (Provider::start(None), Issuer::new(), Issuer::new());
    provider.publish(&old);
    let launch = launch().set(JWKS_URL, &provider.url("http"));
    let broker = launch.set(MAX_BACKOFF, "3600000").start();
    until_logged(&broker, &["read the JWKS"]);
    assert!(takes(&broker, &old));
    provider.publish(&new);
    assert!(takes(&broker, &new));
    assert!((0..10).all(|_| !takes(&broker, &old)));
    assert_eq!(provider.requests(), 2);
}

#[test]
fn a_withdrawn_key_goes_at_the_next_refresh_and_a_bad_answer_changes_nothing() {
    let (provider, issuer) = (Provider::start(None), Issuer::new());
    provider.answer("503 Not Yet", "");
    let launch = launch().set(JWKS_URL, &provider.url("http"));
    let broker = (launch.set_all(&[(REFRESH, "10"), (BACKOFF, "5"), (MAX_BACKOFF, "10")])).start();
    assert!(!takes(&broker, &issuer));
    provider.publish(&issuer);
    until_taken(&broker, &issuer, true);
    let redirect = format!("302 Found\r\nLocation: {}", provider.url("http"));
    for (status, body, reason) in [
        ("500 Oops", "", "answers 500"),
        (&redirect, "", "answers 302"),
        ("200 OK", "<html>", "not JSON"),
        ("200 OK", r#"{"jwks_uri": ""}"#, "OpenID configuration"),
        ("200 OK", &" ".repeat(2 << 20), "over 1048576 bytes"),
    ] {
        provider.answer(status, body);
        until_logged(&broker, &["keeping the old keys", reason]);
        assert!(takes(&broker, &issuer), "{reason}");
    }
    provider.publish(&Issuer::new());
    until_taken(&broker, &issuer, false);
}

#[test]
fn a_silent_server_holds_up_neither_the_start_nor_passwords_nor_the_stop() {
    let provider = Provider::start(None);
    let mut broker = launch().set(JWKS_URL, &provider.url("http")).start();
    eventually("a request", || (provider.requests() > 0).then_some(()));
    assert_served(&mut broker.connect());
    broker.stop();
}

#[test]
fn an_https_server_must_have_a_trusted_certificate() {
    let (authority, issuer) = (Authority::new("ca"), Issuer::new());
    let provider = Provider::start(Some(authority.server(&["127.0.0.1"])));
    provider.publish(&issuer);
    let launch = launch().set(JWKS_URL, &provider.url("https"));
    let truststore = launch.file("idp.pem", Authority::new("other").pem());
    let mut broker = (launch.set("sasl.oauthbearer.jwks.truststore.location", &truststore)).start();
    until_logged(&broker, &["cannot read the JWKS", "UnknownIssuer"]);
    assert!(!takes(&broker, &issuer));
    broker.stop();
    broker.file("idp.pem", authority.pem());
    broker.restart();
    until_taken(&broker, &issuer, true);
}

#[test]
fn a_file_is_read_again_too() {
    let (old, new) = (Issuer::new(), Issuer::new());
    let broker = launch_trusting(&old).set(REFRESH, "10").start();
    assert!(takes(&broker, &old));
    broker.file("jwks.json", new.jwks());
    until_taken(&broker, &old, false);
    assert!(takes(&broker, &new));
}
