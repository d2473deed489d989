//! The binary's other commands, run to their end.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use super::Broker;

/// `millrace` with the words of `line` as its arguments.
pub fn millrace(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_millrace"));
    command
        .env_clear()
        .args(line.split(' '))
        .stdout(Stdio::null());
    command
}

impl Broker {
    /// A command that talks to this broker.
    pub fn tool(&self, line: &str) -> Command {
        millrace(&format!("{line} --brokers {}", self.address))
    }

    pub fn run(&self, line: &str, input: &[u8]) -> Outcome {
        Outcome::run(self.tool(line), input)
    }
}

pub struct Outcome {
    pub code: Option<i32>,
    stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    pub fn run(mut command: Command, input: &[u8]) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // A command that fails may leave its input unread.
        _ = child.stdin.take().unwrap().write_all(input);
        Self::of(child)
    }

    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_slice(&self.bytes()).unwrap()
    }

    /// It must have exited with 1, after one line that holds all these words.
    #[track_caller]
    pub fn assert_fails(self, words: &[&str]) {
        let line = self.stderr;
        assert_eq!((self.code, line.lines().count()), (Some(1), 1), "{line}");
        for word in words {
            assert!(line.contains(word), "{line:?} lacks {word:?}");
        }
    }
}
