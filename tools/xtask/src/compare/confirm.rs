//! The nearest thing to each workload that Kafka's own tools can do, as a check on the generator.
//!
//! Each broker has its better placement, and the tool's JVM every CPU. The tools are closed-loop,
//! use one producer and time in milliseconds, so only the order of the brokers means much.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use millrace_bench::Preset;
use millrace_client::NewTopic;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::field::{Broker, Field, Kind};
use super::figures::Outcome;
use super::host;
use super::turn::await_deletion;
use crate::kafka::Kafka;
use crate::process;

const USUAL_RUN_TIME: Duration = Duration::from_secs(9);
const RUN_TIMEOUT: Duration = Duration::from_secs(40);
/// A run of a few seconds is over before the optimising compiler pays for itself.
const TOOL_JVM: &[&str] = &["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
const FULL_SPEED_JVM: &[&str] = &["-Xmx512m", "-XX:+UseSerialGC"];
const TOPIC: &str = "millrace-confirm";
/// The tool makes random values a byte at a time, so it is given this many ready-made.
const PAYLOAD_COUNT: usize = 64;

#[derive(Serialize)]
pub struct Confirmation {
    pub tool: &'static str,
    pub arguments: String,
    pub figure: &'static str,
    pub readings: Vec<Reading>,
}

#[derive(Serialize)]
pub struct Reading {
    pub broker: Kind,
    pub value: Option<f64>,
    /// The tool's summary, or why there is none.
    pub output: String,
}

struct Check {
    tool: &'static str,
    jvm: &'static [&'static str],
    arguments: String,
    figure: &'static str,
    /// The figure is between these two, in the last line that has both.
    markers: (&'static str, &'static str),
}

impl Check {
    fn of(preset: Preset) -> Self {
        let paced = |rate: u32, more: &str| Self {
            tool: "ProducerPerformance",
            jvm: TOOL_JVM,
            arguments: format!(
                "--throughput {rate} --num-records {} --warmup-records {} \
                 --command-property acks=all linger.ms=0{more}",
                6 * rate,
                3 * rate
            ),
            figure: "mean ack latency, ms",
            markers: ("MB/sec), ", " ms avg latency"),
        };
        let full_speed = |records: u32| Self {
            tool: "ProducerPerformance",
            jvm: FULL_SPEED_JVM,
            arguments: format!(
                "--throughput -1 --num-records {records} --warmup-records {} \
                 --command-property acks=all batch.size=524288",
                records / 3
            ),
            figure: "MiB/s",
            markers: ("records/sec (", " MB/sec)"),
        };
        match preset {
            Preset::Ping => Self {
                tool: "EndToEndLatency",
                jvm: TOOL_JVM,
                arguments: "--num-records 3000 --producer-acks all".to_owned(),
                figure: "mean latency to a consumer, ms",
                markers: ("Avg latency: ", " ms"),
            },
            Preset::Light | Preset::Replicated => paced(500, ""),
            Preset::Transactions => paced(500, " --transaction-duration-ms 100"),
            Preset::Scatter => paced(
                5_000,
                " --key-distribution random --record-key-range 1000000",
            ),
            Preset::Bulk => full_speed(98_304),
            Preset::Flood => full_speed(6_000_000),
            _ => paced(5_000, ""),
        }
    }

    fn read<'a>(&self, output: &'a str) -> Option<(f64, &'a str)> {
        let (before, after) = self.markers;
        output.lines().rev().find_map(|line| {
            let (figure, _) = line.split_once(before)?.1.split_once(after)?;
            Some((figure.parse().ok()?, line))
        })
    }
}

/// The time to keep free for one workload's confirmation.
pub fn usual_time(field: &Field) -> Duration {
    match field.kafka.is_some() {
        true => USUAL_RUN_TIME * 3,
        false => Duration::ZERO,
    }
}

/// A tool that fails leaves a reading with no value.
pub fn run(field: &Field, outcome: &Outcome) -> Result<Option<Confirmation>> {
    let Some(kafka) = field.kafka else {
        return Ok(None);
    };
    let check = Check::of(outcome.preset);
    let mut readings = Vec::new();
    let entrants = field.entrants().into_iter().zip(&outcome.standings);
    for (entrant, _) in entrants.filter(|(_, standing)| standing.better) {
        let broker = field.seat(entrant)?;
        host::pin_this_thread(&field.cpus.all)?;
        let (value, output) = run_tool(kafka, broker, &check, outcome)?;
        eprintln!(
            "{:7} {:11} {}: {output}",
            outcome.workload.name, broker.kind, check.tool
        );
        let broker = broker.kind;
        readings.push(Reading {
            broker,
            value,
            output,
        });
    }
    Ok(Some(Confirmation {
        tool: check.tool,
        arguments: check.arguments,
        figure: check.figure,
        readings,
    }))
}

fn run_tool(
    kafka: &Kafka,
    broker: &Broker,
    check: &Check,
    outcome: &Outcome,
) -> Result<(Option<f64>, String)> {
    let (endpoint, workload) = (broker.endpoint(), &outcome.workload);
    let mut client = broker.client()?;
    let topic = client.create_topic(&NewTopic {
        name: format!("{TOPIC}-{}", workload.name),
        partitions: Some(workload.partitions as i32),
        replicas: workload.replicas,
        ..NewTopic::default()
    })?;
    broker.settle()?;
    let payloads = payload_file(workload.record_bytes)?;
    let mut java = kafka.java(check.jvm, &format!("org.apache.kafka.tools.{}", check.tool));
    java.env("LC_ALL", "C");
    java.args([
        "--bootstrap-server",
        &endpoint.brokers[0],
        "--topic",
        &topic.name,
    ]);
    match outcome.preset {
        Preset::Ping => java.args(["--record-size", &workload.record_bytes.to_string()]),
        _ => java.arg("--payload-file").arg(payloads.path()),
    };
    let output = process::output(java.args(check.arguments.split_whitespace()), RUN_TIMEOUT);
    let reading = output.and_then(|output| {
        let output = String::from_utf8_lossy(&output);
        let (value, line) = check.read(&output).context("it printed no figure")?;
        Ok((Some(value), line.to_owned()))
    });
    client.delete_topic(&topic.name)?;
    await_deletion(broker)?;
    Ok(reading.unwrap_or_else(|error| (None, format!("{error:#}"))))
}

fn payload_file(record_bytes: usize) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    for _ in 0..PAYLOAD_COUNT {
        let line: String = (0..record_bytes)
            .map(|_| fastrand::alphanumeric())
            .collect();
        writeln!(file, "{line}")?;
    }
    Ok(file)
}
