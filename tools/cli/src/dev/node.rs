//! One `millrace start` as a child process, with its log passed on under its name.

use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal,
};

use crate::remote::note;

/// A node that has been paused must not hold up the others' supervision for long.
const HTTP_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Node {
    pub id: u16,
    pub kafka: SocketAddr,
    pub http: SocketAddr,
    dir: PathBuf,
    flags: Vec<String>,
    /// With the thread that reads its log.
    running: Option<(Child, JoinHandle<()>)>,
    /// Whether it has been, since its last start.
    pub is_ready: bool,
    pub restart_at: Option<Instant>,
}

impl Node {
    pub fn new(
        id: u16,
        dir: PathBuf,
        (kafka, http): (SocketAddr, SocketAddr),
        flags: Vec<String>,
    ) -> Self {
        Self {
            id,
            kafka,
            http,
            dir,
            flags,
            running: None,
            is_ready: false,
            restart_at: None,
        }
    }

    /// Only for the main thread: the kernel kills the child when the thread that started it ends.
    pub fn start(&mut self) -> Result<()> {
        let mut command = Command::new(env::current_exe()?);
        command
            .arg("start")
            .args(&self.flags)
            .arg("--data-dir")
            .arg(&self.dir);
        command.args([
            format!("--listen={}", self.kafka),
            format!("--http={}", self.http),
        ]);
        // They are meant for some other node.
        let names = env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.to_string_lossy().starts_with("MILLRACE_")) {
            command.env_remove(name);
        }
        // In the terminal's group it would get Ctrl-C twice, and so not stop cleanly.
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stderr(Stdio::piped());
        let parent = getpid();
        let end_with_parent = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            match getppid() == Some(parent) {
                true => Ok(()),
                false => Err(io::ErrorKind::Interrupted.into()),
            }
        };
        // SAFETY: the closure makes system calls only, and allocates nothing.
        unsafe { command.pre_exec(end_with_parent) };
        let mut child = command.spawn().context("cannot start a node")?;

        let (id, log) = (self.id, child.stderr.take().expect("it is piped"));
        let reader = thread::spawn(move || {
            for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
                note(&format!("node {id} | {}", String::from_utf8_lossy(&line)));
            }
        });
        (self.running, self.is_ready) = (Some((child, reader)), false);
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.running.as_ref().map(|(child, _)| child.id())
    }

    pub fn signal(&self, signal: Signal) {
        if let Some((child, _)) = &self.running {
            // It has not been waited for, so the id is still its own. It may have been paused.
            for signal in [signal, Signal::CONT] {
                _ = kill_process(Pid::from_child(child), signal);
            }
        }
    }

    /// How it ended, once, after the last of its log.
    pub fn poll_exit(&mut self) -> Result<Option<ExitStatus>> {
        let Some((child, _)) = &mut self.running else {
            return Ok(None);
        };
        let status = child.try_wait()?;
        if let Some((_, reader)) = self.running.take_if(|_| status.is_some()) {
            _ = reader.join();
        }
        Ok(status)
    }

    /// Its process id, once, when it has become ready.
    pub fn poll_ready(&mut self) -> Option<u32> {
        let pid = self.pid().filter(|_| !self.is_ready)?;
        self.is_ready = self.ask_if_ready().unwrap_or(false);
        self.is_ready.then_some(pid)
    }

    fn ask_if_ready(&self) -> io::Result<bool> {
        let mut stream = TcpStream::connect_timeout(&self.http, HTTP_TIMEOUT)?;
        stream.set_read_timeout(Some(HTTP_TIMEOUT))?;
        let request = format!("GET /ready HTTP/1.1\r\nHost: {}\r\n\r\n", self.http);
        stream.write_all(request.as_bytes())?;
        let mut start = [0; 12];
        stream.read_exact(&mut start)?;
        Ok(start.ends_with(b" 200"))
    }
}
