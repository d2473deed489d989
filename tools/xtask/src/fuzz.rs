//! `cargo xtask fuzz`: builds the targets of `tools/fuzz` with cargo-fuzz, and runs each in turn.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::process::{self, Process};
use crate::workspace;

const TARGETS: [&str; 5] = ["requests", "batches", "peers", "sasl", "recovery"];
const BUILD_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// For reading the corpus, which the fuzzer does not cut short.
const GRACE: Duration = Duration::from_secs(10 * 60);
/// An input that takes longer is a finding.
const INPUT_SECONDS: u32 = 30;
/// Room for the longest string of a request.
const INPUT_BYTES: usize = 40_000;

#[derive(clap::Args)]
pub struct Args {
    /// The one target to run, in place of all
    #[arg(value_parser = PossibleValuesParser::new(TARGETS))]
    target: Option<String>,
    /// How long each target runs
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// As cargo-fuzz names it; `address` takes longer to build and to run
    #[arg(long, default_value = "none")]
    sanitizer: String,
    /// Run this one input, such as a finding, and do not fuzz
    #[arg(long, value_name = "FILE", requires = "target")]
    input: Option<PathBuf>,
}

pub fn project() -> PathBuf {
    workspace::root().join("tools/fuzz/targets")
}

pub fn run(args: Args) -> Result<()> {
    // To libFuzzer, no seconds means no limit.
    ensure!(args.time.as_secs() > 0, "--time must be a second or more");
    let programs = build(&args)?;
    if let Some((input, target)) = args.input.as_ref().zip(args.target.as_ref()) {
        ensure!(input.is_file(), "{input:?} is not a file");
        let input = std::path::absolute(input)?;
        return process::run(Command::new(programs.join(target)).arg(input), GRACE);
    }
    let is_chosen = |name: &&str| args.target.as_ref().is_none_or(|only| only == name);
    let mut failed = Vec::new();
    for target in TARGETS.into_iter().filter(is_chosen) {
        if !fuzz(&programs.join(target), target, args.time)? {
            failed.push(target);
        }
    }
    ensure!(
        failed.is_empty(),
        "there are findings in {}",
        failed.join(", ")
    );
    Ok(())
}

/// Gives the directory of the programs.
fn build(args: &Args) -> Result<PathBuf> {
    let nightly = |arguments: &[&str]| {
        let mut command = Command::new("rustup");
        command.args(["run", "nightly"]).args(arguments);
        command.current_dir(project());
        command
    };
    let ask = |arguments: &[&str]| process::output(&mut nightly(arguments), GRACE);
    let host = ask(&["rustc", "--print", "host-tuple"]);
    let host = host.context("fuzzing needs `rustup toolchain install nightly`")?;
    let host = String::from_utf8(host)?.trim().to_owned();
    ask(&["cargo", "fuzz", "--version"])
        .context("fuzzing needs `cargo install --locked cargo-fuzz`")?;

    // So that the dependencies that are fuzzed are those that are shipped.
    let lock = project().join("Cargo.lock");
    fs::copy(workspace::root().join("Cargo.lock"), &lock)
        .with_context(|| format!("cannot write {lock:?}"))?;
    let dir = workspace::scratch_dir("fuzz/build")?;
    let mut cargo = nightly(&["cargo", "fuzz", "build", "--dev", "--strip-dead-code"]);
    cargo
        .arg("--no-cfg-fuzzing")
        .args([
            "--sanitizer",
            &args.sanitizer,
            "--target",
            &host,
            "--fuzz-dir",
        ])
        .arg(project())
        .arg("--target-dir")
        .arg(&dir)
        .args(&args.target);
    process::run(&mut cargo, BUILD_TIMEOUT)?;
    Ok(dir.join(host).join("debug"))
}

/// Returns whether it found nothing.
fn fuzz(program: &Path, target: &str, time: Duration) -> Result<bool> {
    let corpus = workspace::scratch_dir(&format!("fuzz/corpus/{target}"))?;
    let findings = workspace::scratch_dir("fuzz/findings")?;
    let log = findings.with_file_name(format!("{target}.log"));
    fs::write(&log, "").with_context(|| format!("cannot write {log:?}"))?;
    println!("{target}: fuzzing for {}", humantime::format_duration(time));
    let mut fuzzer = Command::new(program);
    fuzzer
        .env("MILLRACE_FUZZ_SEEDS", &corpus)
        .env("RUST_BACKTRACE", "1")
        .env("RUST_LIB_BACKTRACE", "0")
        .arg(format!("-max_total_time={}", time.as_secs()))
        .arg(format!("-timeout={INPUT_SECONDS}"))
        .arg(format!("-max_len={INPUT_BYTES}"))
        .arg(format!("-artifact_prefix={}/{target}-", findings.display()))
        .arg(corpus);
    let status = Process::spawn_logged(&mut fuzzer, &log)?.wait(time + GRACE)?;
    let line_count = if status.success() { 1 } else { 80 };
    println!(
        "{}\n{target}: the log is {}",
        process::tail(&log, line_count),
        log.display()
    );
    Ok(status.success())
}

#[test]
fn every_program_of_the_project_is_a_target() {
    let manifest = fs::read_to_string(project().join("Cargo.toml")).unwrap();
    let path = |line: &'_ str| {
        Some(
            line.strip_prefix("path = \"")?
                .strip_suffix(".rs\"")?
                .to_owned(),
        )
    };
    assert_eq!(Vec::from_iter(manifest.lines().filter_map(path)), TARGETS);
}
