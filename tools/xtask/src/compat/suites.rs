//! The suites under `tests/`, and how each one's client is installed and run.

use std::fmt;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use super::runner::{Marks, Runner, SUITE_TIMEOUT};
use super::{Args, examples, kgo, stored};
use crate::kafka::{Kafka, LIGHT_JVM};
use crate::process;
use crate::workspace::{self, INSTALL_TIMEOUT};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// kcat in, a Java consumer group out, across kill -9
    LogFile,
    Java,
    ConsoleTools,
    Kcat,
    ConfluentKafka,
    KafkaPython,
    Aiokafka,
    FranzGo,
    Sarama,
    KafkaGo,
    Kafkajs,
    /// Kafka's administration tools against three nodes
    AdminTools,
    /// franz-go's own tests against one node
    Kgo,
    /// franz-go's own tests against three nodes
    KgoCluster,
    /// Kafka's tools and Java client against three nodes, across kill -9
    Cluster,
    /// An exactly-once Kafka Streams application on three nodes, across kill -9
    Streams,
    /// Java, confluent-kafka, franz-go and Kafka's tools, with TLS, SASL, ACLs and quotas
    Security,
    /// The Schema Registry, through confluent-kafka's serializers and franz-go
    Registry,
    /// The web console in headless Chromium
    Console,
    /// Example: Kafka Connect, with an exactly-once file source and a file sink
    Connect,
    /// Example: MirrorMaker 2, from Apache Kafka and back
    MirrorMaker,
    /// Example: PostgreSQL to MongoDB, through Debezium (needs micromamba)
    Debezium,
    /// Example: a sink into S3 (needs micromamba)
    S3Sink,
    /// Example: Flink SQL, restored from a checkpoint
    Flink,
    /// Example: Spark Structured Streaming
    Spark,
    /// Tiered storage on an S3 server, across kill -9 and an outage (needs micromamba)
    Tiering,
}

impl fmt::Display for Suite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("no suite is hidden");
        formatter.write_str(value.get_name())
    }
}

impl Suite {
    /// Installs and compiles it. `None` is a suite that xtask runs itself.
    pub(super) fn prepare(self, args: &Args) -> Result<Option<Runner>> {
        let runner = match self {
            Self::LogFile | Self::Streams | Self::Security | Self::Registry => return Ok(None),
            Self::Java => junit("--exclude-tag=security"),
            Self::ConsoleTools => kafka_tools(&["test_console_tools.py"]),
            Self::Kcat => pytest(&["test_kcat.py"]),
            Self::ConfluentKafka => pytest(&[
                "test_confluent_kafka.py",
                "test_confluent_consumer_protocol.py",
                "test_confluent_transactions.py",
            ]),
            Self::KafkaPython => pytest(&["test_kafka_python.py"]),
            Self::Aiokafka => pytest(&["test_aiokafka.py"]),
            Self::FranzGo => go_test("./franz"),
            Self::Sarama => go_test("./sarama"),
            Self::KafkaGo => go_test("./kafkago"),
            Self::AdminTools => kafka_tools(&["test_admin_tools.py", "test_transaction_tools.py"]),
            Self::Kgo | Self::KgoCluster => kgo::runner(self.node_count(), args.kgo_records),
            Self::Kafkajs => node_test("kafkajs.test.js"),
            Self::Console => node_test("console/console.test.js"),
            Self::Cluster => kafka_tools(&["test_cluster.py"]),
            Self::Connect
            | Self::MirrorMaker
            | Self::Debezium
            | Self::S3Sink
            | Self::Flink
            | Self::Spark
            | Self::Tiering => examples::runner(&self.to_string()),
        };
        runner.map(Some)
    }

    /// It takes minutes and large downloads, so it runs only by name or with `--all`.
    pub(super) fn is_extra(self) -> bool {
        matches!(
            self,
            Self::Debezium | Self::S3Sink | Self::Flink | Self::Spark | Self::Tiering
        )
    }

    pub(super) fn is_example(self) -> bool {
        matches!(self, Self::Connect | Self::MirrorMaker) || self.is_extra()
    }

    pub(super) fn needs_millrace(self) -> bool {
        matches!(
            self,
            Self::Cluster | Self::Security | Self::Registry | Self::Console
        ) || self.is_example()
    }

    pub(super) fn node_count(self) -> usize {
        match self {
            Self::AdminTools | Self::KgoCluster | Self::Cluster | Self::Streams => 3,
            _ => 1,
        }
    }

    /// The broker settings that it needs.
    pub(super) fn settings(self) -> Vec<(&'static str, &'static str)> {
        // The defaults add seconds to each new group, each rebalance and each overdue transaction.
        const BRISK: [(&str, &str); 4] = [
            ("group.initial.rebalance.delay.ms", "0"),
            ("group.consumer.heartbeat.interval.ms", "200"),
            ("group.consumer.min.heartbeat.interval.ms", "200"),
            (
                "transaction.abort.timed.out.transaction.cleanup.interval.ms",
                "200",
            ),
        ];
        match self {
            // These run as a user's would.
            Self::LogFile | Self::Streams => Vec::new(),
            // So that only an election moves a leader.
            Self::AdminTools => [&BRISK[..], &[("auto.leader.rebalance.enable", "false")]].concat(),
            _ => BRISK.into(),
        }
    }

    /// Checks the topics that it leaves behind for that, if any.
    pub(super) fn check_stored(self, broker: SocketAddr) -> Option<Result<()>> {
        match self {
            Self::LogFile
            | Self::AdminTools
            | Self::Kgo
            | Self::KgoCluster
            | Self::Cluster
            | Self::Streams
            | Self::Security
            | Self::Registry
            | Self::Console => None,
            // It has no idempotent producer.
            Self::KafkaGo => Some(stored::check_codecs(broker)),
            _ => Some(stored::check_codecs(broker).and_then(|()| stored::check_idempotent(broker))),
        }
    }
}

pub fn sources(language: &str) -> PathBuf {
    workspace::root().join("tests").join(language)
}

fn runner(
    command: Command,
    passed: &'static str,
    failed: &'static [&'static str],
) -> Result<Runner> {
    let marks = Marks { passed, failed };
    Ok(Runner {
        command,
        marks,
        brokers_variable: "BROKERS",
        timeout: SUITE_TIMEOUT,
        narrates: false,
    })
}

/// Compiles the Java suite, with every warning an error. Gives its classes and its libraries.
pub fn compile_java() -> Result<(PathBuf, String)> {
    let junit = workspace::install_jars("junit", &sources("java").join("pom.xml"))?;
    let libraries = format!("{}:{junit}", Kafka::install()?.class_path());
    let compiled = workspace::scratch_dir("java-classes")?;
    // The classes of a deleted source must not run.
    fs::remove_dir_all(&compiled)?;

    let mut javac = Command::new("javac");
    javac.args(["-Xlint:all", "-Werror", "-proc:none", "-encoding", "UTF-8"]);
    javac.args(["-cp", &libraries, "-d"]).arg(&compiled);
    for source in fs::read_dir(sources("java").join("src"))? {
        javac.arg(source?.path());
    }
    process::run(&mut javac, INSTALL_TIMEOUT)?;
    Ok((compiled, libraries))
}

pub(super) fn junit(selection: &str) -> Result<Runner> {
    let (compiled, libraries) = compile_java()?;
    let mut java = Command::new("java");
    java.args(LIGHT_JVM)
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        .args(["-cp", &format!("{}:{libraries}", compiled.display())])
        .args(["org.junit.platform.console.ConsoleLauncher", "execute"])
        .args(["--disable-ansi-colors", "--details=testfeed", selection])
        .arg("--scan-class-path")
        .arg(compiled);
    runner(java, ":: SUCCESSFUL", &[":: FAILED"])
}

/// The `bin` directory of a virtual environment with the Python clients, pytest and the linters.
pub fn install_python() -> Result<PathBuf> {
    let requirements = sources("python").join("requirements.txt");
    let venv = workspace::install_once("python", &requirements, |dir| {
        let mut create = Command::new("python3");
        process::run(create.args(["-m", "venv"]).arg(dir), INSTALL_TIMEOUT)?;
        let mut pip = Command::new(dir.join("bin/pip"));
        pip.args(["install", "--quiet", "--disable-pip-version-check", "-r"]);
        process::run(pip.arg(&requirements), INSTALL_TIMEOUT)
    })?;
    Ok(venv.join("bin"))
}

pub(super) fn pytest(files: &[&str]) -> Result<Runner> {
    let mut pytest = Command::new(install_python()?.join("pytest"));
    pytest.current_dir(sources("python"));
    pytest.args(["--verbose", "--tb=short", "-rN", "-p", "no:cacheprovider"]);
    pytest.args(files);
    runner(pytest, "PASSED", &["FAILED"])
}

pub(super) fn kafka_tools(files: &[&str]) -> Result<Runner> {
    let mut runner = pytest(files)?;
    offer_kafka(&mut runner.command)?;
    Ok(runner)
}

/// Tells a Python suite how to run Kafka's classes.
pub(super) fn offer_kafka(command: &mut Command) -> Result<()> {
    command.env("KAFKA_CLASSPATH", Kafka::install()?.class_path());
    command.env("JVM_OPTIONS", LIGHT_JVM.join(" "));
    Ok(())
}

/// A test that skips itself counts as failed: nothing is left out without a stated reason.
pub(super) fn go_test(package: &str) -> Result<Runner> {
    let name = package.rsplit('/').next().unwrap_or(package);
    let binary = workspace::scratch_dir("go")?.join(name);
    let mut build = Command::new("go");
    build.current_dir(sources("go"));
    build.args(["test", "-c", package, "-o"]);
    process::run(build.arg(&binary), INSTALL_TIMEOUT)?;

    let mut test = Command::new(binary);
    test.arg("-test.v");
    runner(test, "--- PASS:", &["--- FAIL:", "--- SKIP:"])
}

/// Installs the Node packages. Node looks for them beside the sources, so that is where they go.
pub fn install_node() -> Result<PathBuf> {
    let dir = sources("node");
    let mut npm = Command::new("npm");
    npm.current_dir(&dir);
    npm.args(["ci", "--loglevel=error", "--ignore-scripts"]);
    npm.args(["--prefer-offline", "--no-audit", "--no-fund"]);
    process::run(&mut npm, INSTALL_TIMEOUT)?;
    Ok(dir)
}

fn node_test(file: &str) -> Result<Runner> {
    let mut node = Command::new("node");
    node.current_dir(install_node()?);
    node.args(["--test", "--test-reporter=tap", file]);
    runner(node, "ok", &["not ok"])
}
