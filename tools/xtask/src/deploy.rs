//! `cargo xtask deploy`: each file in `deploy/` is checked by its own tool. Then the suite in
//! `tests/python/deploy` installs the package, and runs the nodes that Compose and the chart describe.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::compat::suites;
use crate::millrace::Millrace;
use crate::{dist, process, workspace};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// In tenths, on the scale of `systemd-analyze security`, where a service with no limits has 96.
const MAX_EXPOSURE: u32 = 15;

#[derive(clap::Args)]
pub struct Args {
    /// The checks to make. By default, all
    checks: Vec<Check>,
    /// Use this binary, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Check {
    /// systemd-analyze verify and security
    Unit,
    /// docker-compose config
    Compose,
    /// helm lint, with the defaults and with everything on
    Chart,
    /// promtool check rules and test rules
    Alerts,
    /// The package, and the nodes of Compose and the chart. Most of it takes root and runc
    Run,
}

pub fn run(args: &Args) -> Result<()> {
    let millrace = match &args.binary {
        Some(binary) => Millrace::at(binary)?,
        None => Millrace::build(false)?,
    };
    let checks = match &args.checks[..] {
        [] => Check::value_variants(),
        named => named,
    };
    let mut failed = 0;
    for check in checks {
        let scratch = tempfile::tempdir_in(workspace::scratch_dir("deploy")?)?;
        let outcome = match check {
            Check::Unit => unit(millrace.binary(), scratch.path()),
            Check::Compose => tool("docker-compose --file compose/compose.yaml config --quiet"),
            Check::Chart => chart(),
            Check::Alerts => alerts(),
            Check::Run => run_suite(millrace.binary(), scratch.path()),
        };
        match outcome {
            Ok(()) => println!("{check:?}: ok"),
            Err(error) => {
                println!("{check:?}: FAILED: {error:#}");
                failed += 1;
            }
        }
    }
    println!("{} passed, {failed} failed", checks.len() - failed);
    ensure!(failed == 0, "some files in deploy/ failed their checks");
    Ok(())
}

/// The words of `line`, to be run in `deploy/`.
fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().expect("a split gives a part"));
    command.current_dir(workspace::root().join("deploy"));
    command.args(words);
    command
}

fn tool(line: &str) -> Result<()> {
    process::run(&mut command(line), TIMEOUT)
}

fn unit(binary: &Path, scratch: &Path) -> Result<()> {
    // The program that a unit names must exist.
    let text = fs::read_to_string(workspace::root().join("deploy/systemd/millrace.service"))?;
    let (unit, log) = (scratch.join("millrace.service"), scratch.join("log"));
    fs::write(
        &unit,
        text.replace("/usr/bin/millrace", &format!("{binary:?}")),
    )?;

    // It only warns of a key or a system call that it does not know.
    let mut verify = command("systemd-analyze verify --man=no --recursive-errors=no");
    let status = process::Process::spawn_logged(verify.arg(&unit), &log)?.wait(TIMEOUT)?;
    let said = fs::read_to_string(&log)?;
    ensure!(
        status.success() && !said.contains("millrace.service"),
        "systemd-analyze verify: {said}"
    );

    let mut security = command("systemd-analyze security --offline=true --no-pager");
    security.arg(format!("--threshold={MAX_EXPOSURE}"));
    let status = process::Process::spawn_logged(security.arg(&unit), &log)?.wait(TIMEOUT)?;
    ensure!(status.success(), "{}", fs::read_to_string(&log)?);
    Ok(())
}

fn chart() -> Result<()> {
    let lint = "helm lint --quiet --strict --kube-version=1.28.0 helm/millrace";
    tool(lint)?;
    tool(&format!("{lint} --values helm/secure.yaml"))
}

fn alerts() -> Result<()> {
    let dir = workspace::root().join("deploy/prometheus");
    let (mut rules, mut tests) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(&dir).with_context(|| format!("cannot read {dir:?}"))? {
        let path = entry?.path();
        let text = fs::read_to_string(&path)?;
        let has = |key| text.lines().any(|line| line.starts_with(key));
        if has("groups:") {
            rules.push(path);
        } else if has("tests:") {
            tests.push(path);
        }
    }
    for (verb, files) in [("check", rules), ("test", tests)] {
        ensure!(!files.is_empty(), "{dir:?} has no rules to {verb}");
        let mut promtool = command(&format!("promtool {verb} rules"));
        process::run(promtool.args(files), TIMEOUT)?;
    }
    Ok(())
}

fn run_suite(binary: &Path, scratch: &Path) -> Result<()> {
    let out = scratch.join("dist");
    dist::run(&dist::Args {
        binary: Some(binary.to_owned()),
        out: Some(out.clone()),
        no_deb: false,
    })?;
    // Its links and mounts end with these namespaces. For another user, it skips what needs them.
    let mut suite = command(match rustix::process::geteuid().is_root() {
        true => "unshare --net --mount --pid --fork --mount-proc --kill-child",
        false => "env",
    });
    suite.current_dir(suites::sources("python"));
    suite.arg(suites::install_python()?.join("pytest"));
    suite.args(["--verbose", "--tb=short", "-rs", "-p", "no:cacheprovider"]);
    suite.arg("--basetemp").arg(scratch.join("tests"));
    suite.arg("deploy").env("DIST", out);
    process::run(&mut suite, TIMEOUT)
}
