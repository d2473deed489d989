//! A command on a real pseudo-terminal.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

fn open(path: &str) -> File {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    options.open(path).unwrap()
}

/// Runs it to its end with `typed` as the keys pressed. Gives its exit status and the screen's bytes.
pub fn on_terminal(mut command: Command, typed: &str) -> (i32, String) {
    let (mut master, mut name) = (open("/dev/ptmx"), [0u8; 64]);
    let fd = master.as_raw_fd();
    // SAFETY: the descriptor is open, and the buffer has the length that is given.
    let failed =
        unsafe { libc::unlockpt(fd) | libc::ptsname_r(fd, name.as_mut_ptr().cast(), name.len()) };
    assert_eq!(failed, 0);
    let name = CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap();
    command
        .stdin(open(name))
        .stdout(open(name))
        .stderr(open(name));
    let mut child = command.env("TERM", "xterm").spawn().unwrap();
    drop(command);
    master.write_all(typed.as_bytes()).unwrap();
    let mut screen = Vec::new();
    // It ends with an error once the other side is closed.
    _ = master.read_to_end(&mut screen);
    let screen = String::from_utf8(screen).unwrap().replace("\r\n", "\n");
    (child.wait().unwrap().code().unwrap(), screen)
}
