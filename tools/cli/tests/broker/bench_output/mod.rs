//! What `millrace bench` shows and writes, and its `report` and `disk` commands.

mod disk;
mod recording;
mod report;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::Outcome;

/// A working directory on a disk.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn run(&self, mut command: Command) -> Outcome {
        command.current_dir(&self.0);
        Outcome::run(command, b"")
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
        entries.map(Result::unwrap).map(name).collect()
    }
}
