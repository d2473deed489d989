use std::fs;

use rustix::process::Signal;

use super::Home;
use crate::harness::{Process, eventually, millrace};

#[test]
fn it_measures_within_its_size_and_leaves_the_directory_as_it_was() {
    let home = Home::new();
    home.write("data", "kept");
    let line = "bench disk . --duration 50ms --bytes 8MiB";
    let limits = home.run(millrace(&format!("{line} --format json"))).json();
    for name in [
        "overwrite",
        "paced_overwrite",
        "crowded_overwrite",
        "extend",
    ] {
        let times = ["p50_us", "p99_us", "p999_us", "max_us"];
        let times = times.map(|time| limits[name][time].as_u64().unwrap());
        assert!(times[0] > 0 && times.is_sorted(), "{limits}");
    }
    assert!(limits["paced_overwrite"]["count"].as_u64().unwrap() <= 25);
    assert_eq!(limits["sequential"]["written_bytes"], 8 << 20);
    assert_eq!(limits["sequential"]["read_bytes"], 8 << 20);
    assert!(
        home.run(millrace(line))
            .text()
            .contains("durable, over 8 MiB")
    );
    assert_eq!(home.names(), ["data"]);
    assert_eq!(home.read("data"), "kept");
}

#[test]
fn its_file_is_direct_and_durable_and_does_not_outlive_a_kill() {
    let home = Home::new();
    let mut command = millrace("bench disk . --duration 1m --bytes 8MiB");
    command.current_dir(&home.0);
    let mut process = Process::spawn(command);
    let wanted = libc::O_DIRECT | libc::O_DSYNC;
    eventually("a file with O_DIRECT and O_DSYNC", || {
        let mut files = fs::read_dir(format!("/proc/{}/fdinfo", process.id())).unwrap();
        files.find_map(|file| {
            let info = fs::read_to_string(file.ok()?.path()).ok()?;
            let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
            (i32::from_str_radix(flags.trim(), 8).unwrap() & wanted == wanted).then_some(())
        })
    });
    process.signal(Signal::KILL);
    process.wait();
    assert_eq!(home.names(), [""; 0]);
}

#[test]
fn a_directory_that_cannot_be_measured_is_refused_with_the_cause() {
    let home = Home::new();
    home.write("file", "");
    let disk = |rest: &str| home.run(millrace(&format!("bench disk {rest}")));
    disk("missing").assert_fails(&["\"missing\"", "No such file"]);
    disk("file").assert_fails(&["\"file\"", "Not a directory"]);
    disk("/dev/shm").assert_fails(&["tmpfs"]);
    let space = rustix::fs::statvfs(home.0.path()).unwrap();
    let free_bytes = space.f_bavail * space.f_frsize;
    // On a larger disk, every size that it accepts fits.
    if free_bytes < 1 << 40 {
        disk(". --bytes 1TiB").assert_fails(&["MiB free", "--bytes"]);
    }
    for flag in ["--bytes 1MiB", "--duration 0s", "--brokers 127.0.0.1:1"] {
        assert_eq!(disk(&format!(". {flag}")).code, Some(2), "{flag}");
    }
}
