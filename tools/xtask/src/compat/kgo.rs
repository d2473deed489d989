//! franz-go's own tests, built from Go's module cache at the version that `tests/go/go.mod` pins.
//!
//! Most of its tests need no broker, and some of those dial a port that they take to be closed. So
//! only tests that use the brokers in `$KGO_SEEDS` run, and none that names another address.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::runner::Runner;
use super::suites::{go_test, sources};
use crate::process;
use crate::workspace::INSTALL_TIMEOUT;

const PACKAGE: &str = "github.com/twmb/franz-go/pkg/kgo";
/// The helpers through which a test reaches `$KGO_SEEDS`.
const USES_SEEDS: [&str; 4] = ["newTestClient(", "tmpTopic", "tmpNamedTopic", "adm()"];
/// How a test gets a client of any other address, or of the default one.
const DIALS_ELSEWHERE: [&str; 2] = ["NewClient(", "SeedBrokers("];

const NO_SHARE_GROUPS: &str = "share groups are not advertised";

/// Each is a test, or a path of subtests. Any other that skips itself fails the suite.
#[rustfmt::skip]
const SKIPPED: &[(&str, &str)] = &[
    ("TestConsumeRegexShareSkipsInternal", NO_SHARE_GROUPS),
    ("TestShareGroup", NO_SHARE_GROUPS),
    ("TestShareGroupAckOnClose", NO_SHARE_GROUPS),
    ("TestShareGroupETL", NO_SHARE_GROUPS),
    ("TestShareGroupOffsetsAdmin", NO_SHARE_GROUPS),
    ("TestIssueProduceBrokerTooOldFailsRecords", "it skips itself where Produce 2 is advertised, as on Kafka"),
    ("Test848RegexBrokerResolves", "it stops at any two of its three topics, and then demands a certain two"),
];

pub fn runner(node_count: usize, records: u32) -> Result<Runner> {
    let mut runner = go_test(PACKAGE)?;
    let tests = broker_tests()?;
    for (skipped, reason) in SKIPPED {
        let is_known = tests.iter().any(|t| skipped.split('/').next() == Some(t));
        ensure!(
            is_known,
            "{skipped} is skipped ({reason}), but franz-go has no such test"
        );
    }
    runner.brokers_variable = "KGO_SEEDS";
    (runner.command)
        .args(["-test.run", &pattern(tests.iter().map(String::as_str))])
        .args([
            "-test.skip",
            &pattern(SKIPPED.iter().map(|(test, _)| *test)),
        ])
        // Most of them wait for timers, not for the processor.
        .arg("-test.parallel=8")
        // Other variables would give it other brokers, or credentials.
        .env_clear()
        .env("KGO_TEST_RF", node_count.to_string())
        .env("KGO_TEST_RECORDS", records.to_string())
        .env("KGO_LOG_LEVEL", "none");
    Ok(runner)
}

fn broker_tests() -> Result<Vec<String>> {
    let mut list = Command::new("go");
    list.current_dir(sources("go"));
    list.args(["list", "-f", "{{.Dir}}", PACKAGE]);
    let dir = String::from_utf8(process::output(&mut list, INSTALL_TIMEOUT)?)?;
    let mut tests = Vec::new();
    for entry in fs::read_dir(PathBuf::from(dir.trim_end()))? {
        let path = entry?.path();
        if path.to_string_lossy().ends_with("_test.go") {
            tests.extend(tests_in(&fs::read_to_string(path)?).map(str::to_owned));
        }
    }
    tests.sort();
    Ok(tests)
}

/// The names of the tests in a Go source that use the given brokers and no others.
fn tests_in(source: &str) -> impl Iterator<Item = &str> {
    source.split("\nfunc ").filter_map(|function| {
        let (name, body) = function.split_once('(')?;
        let has = |words: &[&str]| words.iter().any(|word| body.contains(word));
        (name.starts_with("Test") && has(&USES_SEEDS) && !has(&DIALS_ELSEWHERE)).then_some(name)
    })
}

/// Go's pattern for exactly these tests.
fn pattern<'a>(tests: impl Iterator<Item = &'a str>) -> String {
    let exact = tests.map(|test| format!("^{}$", test.replace('/', "$/^")));
    Vec::from_iter(exact).join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_runs_only_if_it_uses_the_given_brokers_alone() {
        let source = "package kgo
func TestPure(t *testing.T) {}
func TestSeeded(t *testing.T) { newTestClient() }
func helper() { newTestClient() }
func TestDefaultAddress(t *testing.T) { tmpTopic(t); NewClient() }
func TestOwnAddress(t *testing.T) { newTestClient(SeedBrokers(other)) }";
        assert_eq!(Vec::from_iter(tests_in(source)), ["TestSeeded"]);
    }
}
