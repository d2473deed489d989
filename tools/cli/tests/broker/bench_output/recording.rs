use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::Home;
use crate::harness::{Broker, Outcome};

/// The histograms of a log that have this tag.
fn logged(log: &str, tag: Option<&str>) -> Vec<Histogram<u64>> {
    let entries = IntervalLogIterator::new(log.as_bytes()).map(Result::unwrap);
    let histograms = entries.filter_map(|entry| match entry {
        LogEntry::Interval(line) if line.tag().map(|tag| tag.as_str()) == tag => {
            let bytes = BASE64_STANDARD.decode(line.encoded_histogram()).unwrap();
            Some(Deserializer::new().deserialize(&mut &bytes[..]).unwrap())
        }
        _ => None,
    });
    histograms.collect()
}

#[test]
fn the_curves_and_the_log_hold_every_measured_record_and_agree_with_the_table() {
    let (broker, home) = (Broker::start(), Home::new());
    home.write("run.json", "old ".repeat(100_000));
    let line =
        "bench light --warm-up 100ms --duration 1200ms --label one --json run.json --hdr-log log";
    assert!(home.run(broker.tool(line)).text().starts_with("one\nlight"));
    let run: Value = serde_json::from_str(&home.read("run.json")).unwrap();
    assert_eq!(
        (&run["label"], &run["brokers"]),
        (&json!("one"), &json!([broker.address]))
    );
    humantime::parse_rfc3339(run["date"].as_str().unwrap()).unwrap();

    let turn = &run["turns"][0];
    for (name, tag) in [("end_to_end", None), ("ack", Some("ack"))] {
        let curves = &turn["curves"][name];
        let points = curves["by_percentile"]["points"].as_array().unwrap();
        for (percentile, field) in [(50.0, "p50_us"), (99.0, "p99_us"), (100.0, "max_us")] {
            assert!(points.contains(&json!({ "percentile": percentile, "us": turn[name][field] })));
        }
        let intervals = curves["over_time"].as_array().unwrap();
        let counts = intervals.iter().map(|each| each["count"].as_u64().unwrap());
        assert_eq!(counts.sum::<u64>(), 600);
        assert!(intervals.last().unwrap()["start_ms"].as_u64() >= Some(1_100));

        let mut sum = Histogram::<u64>::new(3).unwrap();
        logged(&home.read("log"), tag)
            .iter()
            .for_each(|each| sum.add(each).unwrap());
        assert_eq!(sum.len(), 600);
        assert_eq!(sum.value_at_quantile(0.99), turn[name]["p99_us"]);
    }
}

#[test]
fn a_bad_path_fails_before_the_run_and_a_failed_run_changes_no_file() {
    let (mut broker, home) = (Broker::start(), Home::new());
    broker.kill();
    home.write("old", "kept");
    let bench = |flags: &str| home.run(broker.tool(&format!("bench light {flags}")));
    bench("--json new --hdr-log missing/log").assert_fails(&["cannot write \"missing/log\""]);
    bench("--json .").assert_fails(&["cannot write", "Is a directory"]);
    bench("--json new --hdr-log ./new").assert_fails(&["both name"]);
    bench("--json old --hdr-log new").assert_fails(&["millrace start"]);
    assert_eq!(bench("--label a\nb").code, Some(2));
    assert_eq!(home.names(), ["old"]);
    assert_eq!(home.read("old"), "kept");
}

#[test]
fn a_log_that_fills_its_disk_fails_the_command_but_not_the_result() {
    let (broker, home) = (Broker::start(), Home::new());
    let line = "bench light -q --warm-up 0s --duration 20ms --hdr-log /dev/full --json run.json";
    home.run(broker.tool(line))
        .assert_fails(&["/dev/full", "No space"]);
    assert!(home.read("run.json").contains("\"records\": 10,"));
}

#[test]
fn a_terminal_shows_progress_and_an_interrupt_clears_it_and_keeps_the_log() {
    let (broker, home) = (Broker::start(), Home::new());
    let (mut near, mut far) = (0, 0);
    // SAFETY: the first two pointers are valid for the call, and the rest may be null.
    let status = unsafe { libc::openpty(&mut near, &mut far, null_mut(), null(), null()) };
    assert_eq!(status, 0);
    // SAFETY: both are open, and nothing else owns them.
    let [mut screen, terminal] = [near, far].map(|fd| unsafe { File::from_raw_fd(fd) });
    let mut command = broker.tool("bench light --warm-up 0s --duration 1m --hdr-log log");
    command.current_dir(&home.0);
    let child = command.stderr(terminal).spawn().unwrap();
    drop(command);

    let mut shown = String::new();
    let mut read_until = |text: &str| {
        while !shown.contains(text) {
            let mut bytes = [0; 1_024];
            let count = screen.read(&mut bytes).expect(&shown);
            shown += &String::from_utf8_lossy(&bytes[..count]);
        }
    };
    ["measuring [", " records/s  p99 ", "errors 0"]
        .into_iter()
        .for_each(&mut read_until);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    read_until("\r\x1b[K\x1b[?7l\x1b[?7herror: interrupted");
    assert_eq!(Outcome::of(child).code, Some(1));
    // The second that was shown, and the part of the next.
    assert!(logged(&home.read("log"), None).len() >= 2);
}
