//! `millrace dev`: a cluster on this machine, as child processes that end with this one.

mod node;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use millrace_broker::config::Config;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::node::Node;
use crate::remote::{note, table};

const POLL: Duration = Duration::from_millis(20);
/// What it gives each node itself.
const OWN_OPTIONS: [&str; 9] = [
    "data-dir",
    "node-id",
    "listen",
    "listeners",
    "http",
    "http-tls",
    "registry",
    "peer",
    "seeds",
];

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes, from 1 to 9
    #[arg(long, value_name = "N", default_value = "3")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// Keep the nodes' data under this directory. Otherwise it is deleted at the end
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where the first node accepts Kafka clients. The others take the next ports
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9092")]
    listen: SocketAddr,
    /// The same for HTTP
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9644")]
    http: SocketAddr,
    /// The same for the other nodes
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9192")]
    peer: SocketAddr,
    /// The same for the Schema Registry, such as 127.0.0.1:8081. It is off unless this is given
    #[arg(long, value_name = "IP:PORT")]
    registry: Option<SocketAddr>,
    /// How long a node that has been killed stays down, or `never`
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_delay)]
    restart_after: Duration,
    /// An option or a broker setting for every node, such as shards=2 or num.partitions=3. It may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    match text {
        "never" => Ok(Duration::MAX),
        _ => humantime::parse_duration(text).map_err(|_| "give a time such as 15s, or never"),
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP]).context("cannot handle signals")?;
    let settings = settings(args)?;
    let [kafka, http, peers, registries] = addresses(args)?;
    let scratch;
    let dir = match &args.data_dir {
        Some(dir) => dir.as_path(),
        None => {
            let made = tempfile::Builder::new().prefix("millrace-dev-").tempdir();
            scratch = made.context("cannot make a temporary directory; give --data-dir")?;
            scratch.path()
        }
    };
    check_size(dir, args.nodes)?;

    let seeds = Vec::from_iter(peers.iter().map(SocketAddr::to_string)).join(",");
    let mut nodes = Vec::new();
    for (at, id) in (1..=args.nodes).enumerate() {
        let mut flags = settings.clone();
        if args.nodes > 1 {
            flags.extend([format!("--peer={}", peers[at]), format!("--seeds={seeds}")]);
        }
        flags.extend(
            registries
                .get(at)
                .map(|address| format!("--registry={address}")),
        );
        nodes.push(Node::new(
            id,
            node_dir(dir, id),
            (kafka[at], http[at]),
            flags,
        ));
    }
    let outcome = supervise(&mut nodes, (args, dir), &mut signals);
    let stopped = stop(&mut nodes, &mut signals);
    outcome.and(stopped)
}

fn node_dir(dir: &Path, id: u16) -> PathBuf {
    dir.join(format!("node-{id}"))
}

/// As flags, after a check that makes a mistake one error and not one from each node.
fn settings(args: &Args) -> Result<Vec<String>> {
    let mut pairs = vec![("shards", "1")];
    for setting in &args.set {
        let (key, value) = setting.split_once('=').context("--set takes KEY=VALUE")?;
        ensure!(
            !OWN_OPTIONS.contains(&key),
            "`millrace dev` sets {key} itself; see its --help"
        );
        pairs.push((key, value));
    }
    let registry = args.registry.map(|_| ("registry", "127.0.0.1:0"));
    Config::from_pairs(&[&pairs, registry.as_slice()].concat())?;
    Ok(pairs
        .iter()
        .map(|(key, value)| format!("--set={key}={value}"))
        .collect())
}

/// Each node's, for Kafka, HTTP, its peers and the registry. All are free now.
fn addresses(args: &Args) -> Result<[Vec<SocketAddr>; 4]> {
    let mut held = Vec::new();
    let mut take = |flag: &str, first: SocketAddr, count: u16| {
        let last = first.port().checked_add(count.saturating_sub(1));
        let last = (last.filter(|_| first.port() > 0)).with_context(|| {
            format!(
                "--{flag} needs a port from 1 to {}",
                u16::MAX - (args.nodes - 1)
            )
        })?;
        let all = (first.port()..=last).map(|port| SocketAddr::new(first.ip(), port));
        let all = Vec::from_iter(all.take(count.into()));
        for address in &all {
            match TcpListener::bind(address) {
                Ok(listener) => held.push(listener),
                Err(cause) => bail!(
                    "cannot listen on {address}: {cause}; stop what has the port, or give --{flag} the first of {count} free ones"
                ),
            }
        }
        Ok(all)
    };
    ensure!(
        !args.peer.ip().is_unspecified(),
        "--peer needs an address that the nodes can connect to"
    );
    Ok([
        take("listen", args.listen, args.nodes)?,
        take("http", args.http, args.nodes)?,
        take(
            "peer",
            args.peer,
            if args.nodes > 1 { args.nodes } else { 0 },
        )?,
        (args.registry).map_or(Ok(Vec::new()), |first| take("registry", first, args.nodes))?,
    ])
}

/// A cluster's seeds are fixed when it is formed.
fn check_size(dir: &Path, nodes: u16) -> Result<()> {
    let had = (1..=9)
        .rfind(|id| node_dir(dir, *id).exists())
        .unwrap_or(nodes);
    ensure!(
        had == nodes,
        "{dir:?} has the data of another size of cluster; give --nodes {had}, or another --data-dir"
    );
    Ok(())
}

/// Returns at a signal.
fn supervise(nodes: &mut [Node], (args, dir): (&Args, &Path), signals: &mut Signals) -> Result<()> {
    nodes.iter_mut().try_for_each(Node::start)?;
    let mut has_formed = false;
    while signals.pending().next().is_none() {
        for node in nodes.iter_mut() {
            let id = node.id;
            if let Some(status) = node.poll_exit()? {
                ensure!(
                    has_formed,
                    "node {id} could not start ({status}); its log above says why"
                );
                // One that ends by itself before it is ready would only do so again.
                let delay =
                    Some(args.restart_after).filter(|_| node.is_ready || status.code().is_none());
                node.restart_at = delay.and_then(|delay| Instant::now().checked_add(delay));
                note(&match node.restart_at {
                    Some(_) => format!(
                        "dev    | node {id} is down ({status}), and starts again in {}",
                        humantime::format_duration(args.restart_after)
                    ),
                    None => format!("dev    | node {id} is down ({status}), and stays down"),
                });
            }
            if node
                .restart_at
                .take_if(|time| *time <= Instant::now())
                .is_some()
            {
                node.start()?;
            }
            if let Some(pid) = node.poll_ready().filter(|_| has_formed) {
                note(&format!("dev    | node {id} is back, as process {pid}"));
            }
        }
        if !has_formed && nodes.iter().all(|node| node.is_ready) {
            has_formed = true;
            // The cluster is of use even if nobody reads this.
            _ = writeln!(io::stdout(), "{}", greeting(nodes, args, dir));
        }
        let has_future = |node: &Node| node.pid().is_some() || node.restart_at.is_some();
        ensure!(nodes.iter().any(has_future), "every node is down");
        thread::sleep(POLL);
    }
    Ok(())
}

/// A second signal does not wait.
fn stop(nodes: &mut [Node], signals: &mut Signals) -> Result<()> {
    nodes.iter().for_each(|node| node.signal(Signal::TERM));
    while nodes.iter().any(|node| node.pid().is_some()) {
        if signals.pending().next().is_some() {
            nodes.iter().for_each(|node| node.signal(Signal::KILL));
        }
        thread::sleep(POLL);
        nodes
            .iter_mut()
            .try_for_each(|node| node.poll_exit().map(drop))?;
    }
    Ok(())
}

fn greeting(nodes: &[Node], args: &Args, dir: &Path) -> String {
    let pid = |node: &Node| node.pid().unwrap_or_default().to_string();
    let rows = nodes.iter().map(|node| {
        vec![
            node.id.to_string(),
            node.kafka.to_string(),
            format!("http://{}", node.http),
            pid(node),
        ]
    });
    let brokers = Vec::from_iter(nodes.iter().map(|node| node.kafka.to_string())).join(",");
    let failover = (nodes.last().filter(|_| nodes.len() >= 3)).map(|last| {
        format!(
            "To see a failover, end node {} with `kill -9 {}`.\n",
            last.id,
            pid(last)
        )
    });
    let registry = (args.registry).map(|first| {
        format!("The Schema Registry is at {first}, and on the next port for each further node.\n")
    });
    let fate = if args.data_dir.is_some() {
        "keeps"
    } else {
        "deletes"
    };
    format!(
        "\nThe cluster is ready.\n\n{}\n\n\
         Give clients bootstrap.servers={brokers}, or try:\n\n  \
         millrace topic create greetings --brokers {brokers}\n  \
         echo hello | millrace topic produce greetings --brokers {brokers}\n  \
         millrace topic consume greetings --brokers {brokers}\n\n\
         {}{}Ctrl-C stops the cluster, and {fate} its data in {dir:?}.\n",
        table(&["NODE", "KAFKA", "HTTP", "PID"], rows),
        registry.unwrap_or_default(),
        failover.unwrap_or_default(),
    )
}
