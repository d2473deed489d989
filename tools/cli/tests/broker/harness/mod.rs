//! What the tests share: a broker process, and clients for it.

mod clients;
mod manual;
mod process;
pub mod records;
pub mod secured;
pub mod settings;
mod terminal;
mod tool;

use std::thread;
use std::time::{Duration, Instant};

pub use clients::{block_on, name, text};
pub use manual::assert_tables;
pub use process::{Broker, Launch, Process, assert_refuses};
pub use terminal::on_terminal;
pub use tool::{Outcome, millrace};

/// The longest that any one thing may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until there is an answer. `what` completes "timed out waiting for".
#[track_caller]
pub fn eventually<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
