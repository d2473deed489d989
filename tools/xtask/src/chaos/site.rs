//! Where the nodes run: their addresses and disks, and the means to cut a link or the power.
//!
//! For that, the calling thread moves into a mount namespace and a network namespace of its own,
//! which its children inherit. Every mount, loop device, link and rule is made there, and has no
//! name outside. So the kernel removes them all when the thread and its children have ended.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::process::{self, POLL_INTERVAL, Process};

/// A node's id, or [`CLIENTS`].
pub type Host = u8;
pub const NODES: [Host; 3] = [1, 2, 3];
pub const CLIENTS: Host = 254;

const TOOL_TIMEOUT: Duration = Duration::from_secs(60);
/// The file is sparse.
const DISK_BYTES: u64 = 8 << 30;
/// The kernel closes a dead process's io_uring, and so its files, a little later.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// A node's ports are these plus ten times its id. They are below the ephemeral range, so that no
/// connection takes one while its node is down.
#[derive(Clone, Copy)]
pub enum Port {
    Kafka = 29002,
    Peer = 29003,
    Http = 29004,
}

pub struct Site {
    dir: PathBuf,
    /// If there is no reason, each node has a network namespace. Otherwise they share loopback.
    pub why_no_links: Option<String>,
    /// If there is no reason, each node has XFS on a loop device. Otherwise it has a directory.
    pub why_no_disks: Option<String>,
}

/// What a fault needs beyond signals and files. Both take root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Links,
    Disks,
}

impl Site {
    /// Makes only what is needed, and as much of that as it can.
    pub fn new(dir: &Path, needs: &[Need]) -> Result<Self> {
        let unneeded = |need| (!needs.contains(&need)).then(|| "no fault needs it".to_owned());
        let mut site = Self {
            dir: dir.to_owned(),
            why_no_links: unneeded(Need::Links),
            why_no_disks: unneeded(Need::Disks),
        };
        if !needs.is_empty() {
            site.equip()?;
        }
        if site.why_no_links.is_some() {
            for id in NODES {
                for port in [Port::Kafka, Port::Peer, Port::Http] {
                    let address = site.address(id, port);
                    TcpListener::bind(address).with_context(|| format!("{address} is taken"))?;
                }
            }
        }
        Ok(site)
    }

    fn equip(&mut self) -> Result<()> {
        let why_not = |outcome: Result<()>| outcome.err().map(|error| format!("{error:#}"));
        if let Some(why) = why_not(self.isolate()) {
            (self.why_no_links, self.why_no_disks) = (Some(why.clone()), Some(why));
            return Ok(());
        }
        self.tool(CLIENTS, "ip link set lo up", &[])?;
        if self.why_no_links.is_none() {
            self.why_no_links = why_not(self.make_links());
        }
        if self.why_no_disks.is_none() {
            self.why_no_disks = why_not(NODES.iter().try_for_each(|&id| self.make_disk(id)));
        }
        Ok(())
    }

    fn isolate(&self) -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), "this is not root");
        self.tool(CLIENTS, "ip -Version", &[])?;
        // SAFETY: it takes no pointer, and these flags leave the table of descriptors shared.
        if unsafe { libc::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWNET) } != 0 {
            return Err(io::Error::last_os_error()).context("cannot make namespaces");
        }
        // Otherwise mounts would spread back to the namespace that this one was copied from.
        self.tool(CLIENTS, "mount --make-rprivate /", &[])
    }

    fn make_links(&self) -> Result<()> {
        let ip = |host, words: &str| self.tool(host, &format!("ip {words}"), &[]);
        let raise = |host, link: &str| {
            ip(host, &format!("address add {}/24 dev {link}", linked(host)))?;
            ip(host, &format!("link set {link} up"))
        };
        ip(CLIENTS, "link add hub type bridge")?;
        raise(CLIENTS, "hub")?;
        for id in NODES {
            let namespace = self.namespace(id);
            File::create(&namespace)?;
            let mut unshare = Command::new("unshare");
            self.run(unshare.arg(net_option(&namespace)).arg("true"))?;
            let pair = format!("ip link add to{id} up master hub type veth peer name eth0 netns");
            self.tool(CLIENTS, &pair, &[&namespace])?;
            raise(id, "eth0")?;
            ip(id, "link set lo up")?;
        }
        self.try_a_cut(NODES[0])
    }

    /// Nothing listens yet, so a connection is refused for as long as packets get through.
    fn try_a_cut(&self, id: Host) -> Result<()> {
        let is_reached = |patience| {
            let outcome = TcpStream::connect_timeout(&self.address(id, Port::Kafka), patience);
            outcome.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        ensure!(is_reached(TOOL_TIMEOUT), "the bridge carries no packets");
        self.cut(0, CLIENTS, id)?;
        ensure!(!is_reached(20 * POLL_INTERVAL), "a cut drops no packets");
        self.mend(0, id)
    }

    fn make_disk(&self, id: Host) -> Result<()> {
        File::create(self.image(id))?.set_len(DISK_BYTES)?;
        fs::create_dir(self.mount_point(id))?;
        self.tool(CLIENTS, "mkfs.xfs -q", &[&self.image(id)])?;
        self.mount(id)?;
        let unsynced = self.mount_point(id).join("unsynced");
        fs::write(&unsynced, "lost")?;
        self.cut_power(id)?;
        self.restore_power(id)?;
        let is_lost = fs::read(unsynced).unwrap_or_default() != b"lost";
        ensure!(is_lost, "a power loss keeps what was not synced");
        Ok(())
    }

    pub fn address(&self, id: Host, port: Port) -> SocketAddr {
        // Each run has its own loopback address. A process id has 22 bits at most.
        let ip = match self.why_no_links {
            None => linked(id),
            Some(_) => Ipv4Addr::from_bits(0x7f80_0000 | std::process::id()),
        };
        (ip, port as u16 + 10 * u16::from(id)).into()
    }

    /// Every node's, with commas between.
    pub fn addresses(&self, port: Port) -> String {
        NODES.map(|id| self.address(id, port).to_string()).join(",")
    }

    pub fn data_dir(&self, id: Host) -> PathBuf {
        match self.why_no_disks {
            None => self.mount_point(id).join("data"),
            Some(_) => self.dir.join(format!("data-{id}")),
        }
    }

    /// A command that runs on `host`.
    pub fn command(&self, host: Host, program: &Path) -> Command {
        if host == CLIENTS || self.why_no_links.is_some() {
            return Command::new(program);
        }
        let mut command = Command::new("nsenter");
        command.arg(net_option(&self.namespace(host))).arg(program);
        command
    }

    /// Drops packets as they arrive, so that the sender learns nothing. Each cut has its own
    /// number, so that cuts may overlap.
    pub fn cut(&self, number: u32, from: Host, to: Host) -> Result<()> {
        let (table, from) = (format!("ip cut{number}"), linked(from));
        let rules = format!(
            "nft add table {table} ; add chain {table} arrive {{ type filter hook input priority 0 ; }} ; \
             add rule {table} arrive ip saddr {from} drop"
        );
        self.linked_tool(to, &rules)
    }

    pub fn mend(&self, number: u32, to: Host) -> Result<()> {
        self.linked_tool(to, &format!("nft delete table ip cut{number}"))
    }

    /// The file system stops at once, and writes neither its log nor its dirty pages.
    pub fn cut_power(&self, id: Host) -> Result<()> {
        assert!(self.why_no_disks.is_none(), "the disk is not this run's");
        // With nothing mounted there, it would stop the machine's own file system.
        let device = |path: &Path| fs::metadata(path).map(|found| found.dev());
        let is_mounted = device(&self.mount_point(id))? != device(&self.dir)?;
        ensure!(is_mounted, "node {id}'s disk is not mounted");
        self.tool(CLIENTS, "xfs_io -x -c shutdown", &[&self.mount_point(id)])
    }

    pub fn restore_power(&self, id: Host) -> Result<()> {
        let started = Instant::now();
        while let Err(error) = self.tool(CLIENTS, "umount", &[&self.mount_point(id)]) {
            if started.elapsed() > RELEASE_TIMEOUT {
                return Err(error);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        self.mount(id)
    }

    /// The loop device frees itself when it is unmounted.
    fn mount(&self, id: Host) -> Result<()> {
        let paths: [&Path; 2] = [&self.image(id), &self.mount_point(id)];
        self.tool(CLIENTS, "mount -t xfs -o loop", &paths)
    }

    fn namespace(&self, id: Host) -> PathBuf {
        self.dir.join(format!("net-{id}"))
    }

    fn image(&self, id: Host) -> PathBuf {
        self.dir.join(format!("disk-{id}.img"))
    }

    fn mount_point(&self, id: Host) -> PathBuf {
        self.dir.join(format!("disk-{id}"))
    }

    fn linked_tool(&self, host: Host, words: &str) -> Result<()> {
        assert!(self.why_no_links.is_none(), "the network is not this run's");
        self.tool(host, words, &[])
    }

    fn tool(&self, host: Host, words: &str, paths: &[&Path]) -> Result<()> {
        let (program, arguments) = words.split_once(' ').unwrap_or((words, ""));
        let mut command = self.command(host, program.as_ref());
        self.run(command.args(arguments.split_whitespace()).args(paths))
    }

    /// An error has what the command said.
    fn run(&self, command: &mut Command) -> Result<()> {
        let log = tempfile::NamedTempFile::new_in(&self.dir)?;
        let status = Process::spawn_logged(command, log.path())?.wait(TOOL_TIMEOUT)?;
        let said = || process::tail(log.path(), 3);
        ensure!(status.success(), "{command:?} failed: {}", said());
        Ok(())
    }
}

fn linked(host: Host) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, host)
}

fn net_option(namespace: &Path) -> std::ffi::OsString {
    let mut option = std::ffi::OsString::from("--net=");
    option.push(namespace);
    option
}
