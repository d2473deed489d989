//! The README's quick start, run by a shell from the README's own text.
//!
//! Two things differ from a reader's run. Cargo has built the binary already, so `cargo install`
//! only has its path checked. And the node takes free ports, which the other commands are given.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::{Outcome, Process};

const CHECK_INSTALL: &str = r#"
cargo() { [ "$1 $2 $3" = "install --locked --path" ] && [ "$CLONE/$4" -ef "$PACKAGE" ]; }
millrace() { exec "$BINARY" "$@"; }
"#;
const USE_OWN_NODE: &str = r#"millrace() { "$BINARY" "$@" --brokers "$ADDRESS"; }"#;

fn shell(dir: &Path, prelude: &str, block: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.env_clear().current_dir(dir);
    shell.env("BINARY", env!("CARGO_BIN_EXE_millrace"));
    shell.args(["-ec", &format!("{prelude}\n{block}")]);
    shell
}

#[test]
fn the_readme_starts_a_node_and_reads_back_what_it_writes() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let clone = package.join("../..");
    let readme = fs::read_to_string(clone.join("README.md")).unwrap();
    let fenced = readme.split("```").skip(1).step_by(2);
    let blocks = Vec::from_iter(fenced.map(|block| block.split_once('\n').unwrap()));
    let [("sh", start), ("sh", work), ("text", printed), ..] = blocks[..] else {
        panic!("the README no longer opens with a start, some commands and their output");
    };

    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut first = shell(dir.path(), CHECK_INSTALL, start);
    first.env("CLONE", &clone).env("PACKAGE", package);
    first.envs(["MILLRACE_LISTEN", "MILLRACE_HTTP"].map(|name| (name, "127.0.0.1:0")));
    first.env("MILLRACE_SHARDS", "2");
    let mut node = Process::spawn(first);
    let (address, _) = node.wait_until_ready();
    assert!(start.contains("./millrace-data"));
    assert!(dir.path().join("millrace-data/manifest").is_file());

    let mut second = shell(dir.path(), USE_OWN_NODE, work);
    second.env("ADDRESS", address);
    assert_eq!(Outcome::run(second, b"").text(), printed);
}
