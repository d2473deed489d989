//! Apache Kafka, the peer in benchmarks and the reference for behaviour: KRaft nodes, with
//! Kafka's own defaults but for what a single node needs. `kafka/pom.xml` pins the release.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::process;
use crate::server::{Options, Server, Site};
use crate::workspace;

/// For a JVM whose speed is not being measured: it starts sooner and takes less CPU.
pub const LIGHT_JVM: &[&str] = &["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

/// Any 16 bytes in base64 will do.
const CLUSTER_ID: &str = "cmVmZXJlbmNlLWthZmthLg";
const FORMAT_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The installed jars.
pub struct Kafka {
    class_path: String,
}

impl Kafka {
    /// Fetches the jars with Maven, the first time.
    pub fn install() -> Result<Self> {
        let class_path = workspace::install_jars("kafka", &pom())?;
        Ok(Self { class_path })
    }

    /// Unpacks the JSON files that define Kafka's messages, and gives their directory.
    pub fn message_schemas(&self) -> Result<PathBuf> {
        const INSIDE: &str = "common/message";
        let dir = workspace::install_once("kafka-schemas", &pom(), |dir| {
            let mut jars = fs::read_dir(self.class_path.trim_end_matches('*'))?.flatten();
            let clients = jars
                .find(|jar| (jar.file_name().to_string_lossy()).starts_with("kafka-clients-"))
                .context("there is no kafka-clients jar")?;
            let mut jar = Command::new("jar");
            jar.current_dir(dir).arg("xf").arg(clients.path());
            process::run(jar.arg(INSIDE), workspace::INSTALL_TIMEOUT)
        })?;
        Ok(dir.join(INSIDE))
    }

    pub fn class_path(&self) -> &str {
        &self.class_path
    }

    /// A command that runs one of Kafka's classes, such as `org.apache.kafka.tools.TopicCommand`.
    pub fn java(&self, jvm_options: &[&str], class: &str) -> Command {
        let mut java = Command::new("java");
        java.args(jvm_options)
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
            .args(["-cp", &self.class_path, class]);
        java
    }

    /// Formats a new data directory and starts a node on it.
    pub fn start(&self, options: &Options, jvm_options: &[&str]) -> Result<Server> {
        let site = Site::new(options)?;
        let broker = self.prepare(&[&site], 1, options, jvm_options)?;
        Server::start(options, site, broker, |site| probe(site).is_ok())
    }

    /// Starts a new cluster of `count` nodes, each a broker and a controller.
    pub fn start_cluster(
        &self,
        options: &Options,
        jvm_options: &[&str],
        count: usize,
    ) -> Result<Vec<Server>> {
        let sites = Vec::from_iter(Site::several(count)?.into_iter().map(|(site, _)| site));
        let all = Vec::from_iter(&sites);
        let brokers = (1..=count).map(|id| self.prepare(&all, id, options, jvm_options));
        let brokers = brokers.collect::<Result<Vec<_>>>()?;
        let nodes = sites.into_iter().zip(brokers).collect();
        Server::start_cluster(options, nodes, |site| probe(site).is_ok())
    }

    /// Formats the data directory of node `id`, which counts from 1, and gives its command.
    fn prepare(
        &self,
        sites: &[&Site],
        id: usize,
        options: &Options,
        jvm_options: &[&str],
    ) -> Result<Command> {
        let config = sites[id - 1].dir.path().join("server.properties");
        fs::write(&config, properties(sites, id, options))?;

        let mut format = self.java(LIGHT_JVM, "kafka.tools.StorageTool");
        format.args(["format", "-t", CLUSTER_ID, "-c"]).arg(&config);
        process::output(&mut format, FORMAT_TIMEOUT)?;

        let mut broker = self.java(jvm_options, "kafka.Kafka");
        broker.arg(&config);
        Ok(broker)
    }
}

fn pom() -> PathBuf {
    workspace::root().join("tools/xtask/kafka/pom.xml")
}

fn properties(sites: &[&Site], id: usize, options: &Options) -> String {
    let voters = (1..).zip(sites);
    let voters = voters.map(|(id, site)| format!("{id}@{}", site.second_address));
    let voters = Vec::from_iter(voters).join(",");
    let site = sites[id - 1];
    let (clients, controller) = (site.address, site.second_address);
    let data_dir = site.data_dir();
    let mut text = format!(
        "process.roles=broker,controller
node.id={id}
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{clients},CONTROLLER://{controller}
advertised.listeners=PLAINTEXT://{clients}
log.dirs={}
",
        data_dir.display()
    );
    if sites.len() == 1 {
        text += "offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
";
    }
    for (key, value) in &options.settings {
        text += &format!("{key}={value}\n");
    }
    text
}

/// Kafka answers on its client port only once the controller has let it serve.
fn probe(site: &Site) -> io::Result<()> {
    // Length 10, ApiVersions v0, correlation id 1, empty client id.
    const API_VERSIONS: [u8; 14] = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0];
    let mut stream = TcpStream::connect(site.address)?;
    stream.set_read_timeout(Some(PROBE_TIMEOUT))?;
    stream.write_all(&API_VERSIONS)?;
    stream.read_exact(&mut [0; 8])
}

/// `cargo xtask kafka`: runs a node until Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    /// The loopback port for clients [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// A broker setting
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
    /// The CPUs that it may use, such as 0 or 0-3
    #[arg(long)]
    cpus: Option<String>,
    /// A JVM option, in place of the default small heap and quick compiler
    #[arg(long = "jvm", value_name = "OPTION", allow_hyphen_values = true)]
    jvm_options: Vec<String>,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn run(args: Args) -> Result<()> {
    let kafka = Kafka::install()?;
    let options = Options {
        port: args.port,
        settings: args.settings,
        cpus: args.cpus,
        ..Options::named("kafka")
    };
    let given: Vec<_> = args.jvm_options.iter().map(String::as_str).collect();
    let jvm_options = if given.is_empty() { LIGHT_JVM } else { &given };
    let mut server = kafka.start(&options, jvm_options)?;
    println!("Kafka is ready on {}", server.address());
    println!("pid: {}", server.pid());
    println!("log: {}", server.log().display());
    println!("tools: java -cp '{}' CLASS", kafka.class_path());
    println!("Ctrl-C stops it and deletes its data.");
    loop {
        server.check_running()?;
        std::thread::sleep(Duration::from_secs(1));
    }
}
