//! Reads the files of the ports that take TLS, at the start and whenever they change.
//!
//! One thread compares the files' bytes, and not their times, so it does not matter how they are
//! replaced. New files must pass every check of a start. Until they do, the port keeps its keys.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use humantime::format_rfc3339_seconds as date;

use crate::config::{ClientAuth, Config, HTTP, PEER, REGISTRY, TlsConfig, own_key};
use crate::node::Addresses;
use crate::security::tls::{Keys, Part, Pems, name_for};

/// A system's bundle of every public authority is a quarter of this.
const MAX_FILE_BYTES: u64 = 1 << 20;
const EXPIRY_NOTICE: Duration = Duration::from_hours(7 * 24);
const NOTICE_PAUSE: Duration = Duration::from_hours(24);

struct Port {
    name: String,
    tls: TlsConfig,
    /// The host that the other end asks for, if that is known.
    host: Option<String>,
    /// What its keys were made of.
    pems: Option<Pems>,
    /// Why the last look found nothing to use. The same reason is not logged again.
    fault: Option<String>,
    notice_due: Instant,
}

/// The ports, each with its keys.
pub(super) struct Ports {
    config: Config,
    ports: Vec<Port>,
}

impl Ports {
    /// An error is one line, with the cause and the fix.
    pub fn load(config: &Config, addresses: &Addresses) -> Result<Self, String> {
        check(config)?;
        let host = |name: &str| match config.listeners.iter().position(|l| l.name == name) {
            Some(index) => Some(addresses.listeners[index].1.host.clone()),
            None => (addresses.peer_host().filter(|_| name == PEER)).map(str::to_owned),
        };
        let port = |(name, tls): (&str, &TlsConfig)| Port {
            name: name.to_owned(),
            tls: tls.clone(),
            host: host(name),
            pems: None,
            fault: None,
            notice_due: Instant::now(),
        };
        let mut ports = Self {
            config: config.clone(),
            ports: config.tls_ports().map(port).collect(),
        };
        for index in 0..ports.ports.len() {
            ports.refresh(index)?;
        }
        Ok(ports)
    }

    /// Logs what is amiss with the certificates, and from then on follows their files.
    pub fn follow(mut self) -> Result<(), String> {
        if self.ports.is_empty() {
            return Ok(());
        }
        self.ports.iter_mut().for_each(Port::announce);
        let follow = move || {
            loop {
                thread::sleep(self.config.tls_reload_interval);
                (0..self.ports.len()).for_each(|index| self.look(index));
            }
        };
        let spawned = thread::Builder::new().name("tls".to_owned()).spawn(follow);
        (spawned.map(drop)).map_err(|error| format!("cannot start a thread: {error}"))
    }

    fn look(&mut self, index: usize) {
        let outcome = self.refresh(index);
        let port = &mut self.ports[index];
        match &outcome {
            Ok(true) => port.announce(),
            Err(reason) if port.fault.as_ref() != Some(reason) => {
                tracing::warn!(port = %port.name, "keeping the old certificate: {reason}");
            }
            _ => port.notice_expiry(),
        }
        port.fault = outcome.err();
    }

    /// Returns whether the port has new keys.
    fn refresh(&mut self, index: usize) -> Result<bool, String> {
        let port = &self.ports[index];
        let pems = port.read()?;
        if port.pems.as_ref() == Some(&pems) {
            return Ok(false);
        }
        let peer_host = port.host.as_deref().filter(|_| port.name == PEER);
        let keys = Keys::new(&port.tls, &pems, peer_host, SystemTime::now());
        let keys = keys.map_err(|(part, reason)| port.refusal(part, &reason))?;
        if port.name == PEER {
            let name = name_for(keys.subject.clone(), &port.tls);
            (name.and_then(|name| self.config.check_is_node(name))).map_err(|fault| {
                let reason = format!("other nodes would refuse this one, as {fault}");
                port.refusal(Part::Cert, &reason)
            })?;
        }
        self.keep_clients_from_peers(port, &keys)?;
        port.tls.keyring.replace(keys);
        self.ports[index].pems = Some(pems);
        Ok(true)
    }

    /// A node is trusted with everything, so a client's certificate must not pass for a node's.
    /// Two different authorities prove nothing, as one may have signed the other.
    fn keep_clients_from_peers(&self, port: &Port, keys: &Keys) -> Result<(), String> {
        let is_across = |other: &&Port| (other.name == PEER) != (port.name == PEER);
        let mut across = self.ports.iter().filter(is_across);
        let both_check = keys.checks_certificates()
            && across.any(|other| {
                other.pems.is_some() && other.tls.keyring.current().checks_certificates()
            });
        match both_check && self.config.peer_principals.is_empty() {
            true => Err(port.refusal(
                Part::Authorities,
                "both clients and nodes have certificates, and if their authorities are related any client could join as a node; list the nodes in ssl.peer.principals",
            )),
            false => Ok(()),
        }
    }
}

impl Port {
    fn path(&self, part: Part) -> &Path {
        let path = match part {
            Part::Cert => self.tls.cert.as_ref(),
            Part::Key => self.tls.key.as_ref().or(self.tls.cert.as_ref()),
            Part::Authorities => self.tls.authorities.as_ref(),
        };
        path.expect("the settings have been checked")
    }

    fn read(&self) -> Result<Pems, String> {
        let read = |part| read_file(self.path(part)).map_err(|why| self.refusal(part, &why));
        Ok(Pems {
            cert: read(Part::Cert)?,
            key: read(Part::Key)?,
            authorities: match self.tls.client_auth {
                ClientAuth::None => Vec::new(),
                _ => read(Part::Authorities)?,
            },
        })
    }

    fn refusal(&self, part: Part, reason: &str) -> String {
        let role = match part {
            Part::Cert => "certificate",
            Part::Key => "key",
            Part::Authorities => "authorities",
        };
        let (path, port) = (self.path(part), in_words(&self.name));
        format!("cannot use {path:?} as the {role} of {port}: {reason}")
    }

    fn announce(&mut self) {
        let (port, keys) = (&self.name, self.tls.keyring.current());
        let expires = date(keys.expires);
        tracing::info!(%port, subject = ?keys.subject, %expires, "loaded a certificate");
        if let Some(host) = self.host.as_ref().filter(|host| !keys.is_for(host)) {
            tracing::warn!(%port, %host, "the certificate's subject alternative names lack the advertised host, so clients that check it will refuse it");
        }
        self.notice_due = Instant::now();
        self.notice_expiry();
    }

    fn notice_expiry(&mut self) {
        let (port, expires) = (&self.name, self.tls.keyring.current().expires);
        let now = SystemTime::now();
        if Instant::now() >= self.notice_due && now + EXPIRY_NOTICE > expires {
            self.notice_due = Instant::now() + NOTICE_PAUSE;
            let (verb, when) = (
                if now > expires { "expired" } else { "expires" },
                date(expires),
            );
            tracing::warn!(%port, "the certificate {verb} at {when}; put a new one in its file");
        }
    }
}

fn in_words(port: &str) -> String {
    match port {
        PEER => "the peer port".to_owned(),
        HTTP => "the HTTP port".to_owned(),
        REGISTRY => "the registry's port".to_owned(),
        name => format!("listener {name}"),
    }
}

/// Refuses settings that lack a file, and those that promise more safety than there would be.
fn check(config: &Config) -> Result<(), String> {
    if config.peer_tls.is_some() && config.peer.is_none() {
        return Err("--peer-tls is given, but the node runs alone; add --peer or --seeds".into());
    }
    for (name, tls) in config.tls_ports() {
        let (port, own) = (in_words(name), |setting| own_key(name, setting));
        if tls.cert.is_none() {
            let own = own("ssl.keystore.location");
            return Err(format!(
                "{port} has TLS but no certificate; give --tls-cert and --tls-key, or {own}"
            ));
        }
        if tls.client_auth != ClientAuth::None && tls.authorities.is_none() {
            let own = own("ssl.truststore.location");
            return Err(format!(
                "{port} checks certificates, but has no authorities to check them by; give --tls-ca, or {own}"
            ));
        }
    }
    let is_set = |name: &str, default| {
        (config.given_settings()).any(|(key, value)| key == name && value != default)
    };
    let checks_clients =
        (config.tls_ports()).any(|(name, tls)| name != PEER && tls.client_auth != ClientAuth::None);
    let plain = &config.listeners[0].tls;
    let files = [&plain.cert, &plain.key, &plain.authorities];
    let faults = [
        (
            config.tls_ports().next().is_none() && files.iter().any(|file| file.is_some()),
            "a file for TLS is given, but no port takes TLS; give --tls-cert, or with listeners make one SSL or SASL_SSL",
        ),
        (
            is_set("ssl.client.auth", "none") && !checks_clients,
            "ssl.client.auth would have no effect, as no listener is SSL; as in Kafka, a SASL_SSL listener heeds only listener.name.NAME.ssl.client.auth",
        ),
        (
            !config.peer_principals.is_empty() && config.peer_tls.is_none(),
            "ssl.peer.principals would have no effect, as --peer-tls is not given",
        ),
    ];
    let first = faults.into_iter().find(|(is_so, _)| *is_so);
    first.map_or(Ok(()), |(_, message)| Err(message.to_owned()))
}

fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let text = |error: std::io::Error| error.to_string();
    // Opening a pipe would wait for its writer, and it could not be read again.
    if !fs::metadata(path).map_err(text)?.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    let (file, mut content) = (File::open(path).map_err(text)?, Vec::new());
    let length = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content);
    match length.map_err(text)? as u64 {
        ..=MAX_FILE_BYTES => Ok(content),
        _ => Err(format!("it is over {MAX_FILE_BYTES} bytes long")),
    }
}
