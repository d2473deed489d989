//! The main job, as a user does it: kcat pipes a real log file in, and Kafka's console consumer,
//! a Java consumer group, reads it back byte for byte, while the broker is twice killed with -9.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::kafka::{Kafka, LIGHT_JVM};
use crate::process;
use crate::server::Server;

const TOPIC: &str = "log-file";
const STEP_TIMEOUT: Duration = Duration::from_secs(120);
/// Fewer would not be worth calling a log file.
const MIN_LINES: usize = 100;

pub fn check(server: &mut Server, file: &Path) -> Result<()> {
    let kafka = Kafka::install()?;
    let hint = || format!("{file:?} will not do; name a text file with --log-file");
    let text = fs::read(file).with_context(hint)?;
    // kcat sends no record for an empty line.
    let lines = text.split(|&byte| byte == b'\n');
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    ensure!(lines.len() >= MIN_LINES, "{}: it is too short", hint());
    let (first, rest) = lines.split_at(lines.len() / 3);

    pipe_in(server, &text)?;
    read_back(&kafka, server, "readers", first).context("before the kill")?;
    server.kill_and_restart()?;
    read_back(&kafka, server, "readers", rest).context("after the first kill")?;

    // In another order, so that a group that went back to the start would be noticed.
    let reversed: Vec<_> = lines.iter().rev().copied().collect();
    pipe_in(server, &as_text(&reversed))?;
    server.kill_and_restart()?;
    read_back(&kafka, server, "readers", &reversed).context("after the second kill")?;
    read_back(&kafka, server, "latecomers", &[lines, reversed].concat()).context("in a new group")
}

fn as_text(lines: &[&[u8]]) -> Vec<u8> {
    let mut text = lines.join(&b'\n');
    text.push(b'\n');
    text
}

fn pipe_in(server: &Server, text: &[u8]) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, text)?;
    let mut kcat = Command::new("kcat");
    kcat.args(["-P", "-t", TOPIC, "-b", &server.address().to_string()]);
    process::run(kcat.stdin(file.reopen()?), STEP_TIMEOUT)
}

/// The group's next records must be `lines`. The consumer commits exactly what it printed.
fn read_back(kafka: &Kafka, server: &Server, group: &str, lines: &[&[u8]]) -> Result<()> {
    let mut consumer = kafka.java(LIGHT_JVM, "org.apache.kafka.tools.consumer.ConsoleConsumer");
    consumer
        .args(["--bootstrap-server", &server.address().to_string()])
        .args(["--topic", TOPIC, "--group", group, "--from-beginning"])
        .args(["--max-messages", &lines.len().to_string()]);
    let got = process::output(&mut consumer, STEP_TIMEOUT)?;

    let wanted = as_text(lines);
    let same_bytes = got.iter().zip(&wanted).take_while(|(a, b)| a == b).count();
    ensure!(got == wanted, "what was read differs at byte {same_bytes}");
    Ok(())
}
