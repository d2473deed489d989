//! The checks of the data directory and the disk under it.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use millrace_bench::limits::{Disk, Error};
use millrace_broker::process::Needs;
use rustix::fs::{Access, statfs, statvfs};

use super::process::max_file_bytes;
use super::{Check, Status, size};

const MEASURING: Duration = Duration::from_secs(1);
/// That of the light workload, at which the disk rests between writes.
const WRITES_PER_SECOND: u32 = 500;
/// What the measurement writes.
const FILE_BYTES: u64 = 16 << 20;

const IN_MEMORY: Option<&str> =
    Some("its data does not outlive a reboot; give --data-dir a directory on a disk");
const COPYING: Option<&str> = Some(
    "it copies on write, so journal writes are slower, and a full disk can end the node; prefer XFS or ext4",
);
const LAYERED: Option<&str> =
    Some("a container's own layer goes with the container; mount a volume at the data directory");
const REMOTE: Option<&str> = Some(
    "whether a write is durable and the lock holds is up to its server; prefer XFS or ext4 on a block device",
);
/// By the numbers in linux/magic.h, each with what speaks against it.
const FILE_SYSTEMS: [(u32, &str, Option<&str>); 15] = [
    (0x5846_5342, "XFS", None),
    (0xef53, "ext4", None),
    (0xf2f5_2010, "F2FS", COPYING),
    (0x0102_1994, "tmpfs", IN_MEMORY),
    (0x8584_58f6, "ramfs", IN_MEMORY),
    (0x9123_683e, "Btrfs", COPYING),
    (0x2fc1_2fc1, "ZFS", COPYING),
    (0xca45_1a4e, "bcachefs", COPYING),
    (0x794c_7630, "overlayfs", LAYERED),
    (0x6969, "NFS", REMOTE),
    (0xff53_4d42, "SMB", REMOTE),
    (0xfe53_4d42, "SMB", REMOTE),
    (0x00c3_6400, "CephFS", REMOTE),
    (0x0102_1997, "9p", REMOTE),
    (0x6573_5546, "FUSE", REMOTE),
];

pub(super) fn check(data_dir: &Path, needs: &Needs, p99: Duration) -> Vec<Check> {
    // A node makes its directory, in the nearest one that exists.
    let dir = data_dir
        .ancestors()
        .find(|dir| dir.exists())
        .unwrap_or(data_dir);
    let access = access(data_dir, dir);
    let disk = (access.status != Status::Failure).then(|| Disk::open(dir));
    let (direct, latency) = match &disk {
        Some(Ok(disk)) => (
            Check::ok("direct_io", "files open with O_DIRECT"),
            latency(disk, needs, p99),
        ),
        None => ["direct_io", "disk_latency"]
            .map(|name| Check::skipped(name, "it needs a directory to write in"))
            .into(),
        Some(Err(Error::InMemory(_))) => ["direct_io", "disk_latency"]
            .map(|name| Check::skipped(name, "there is no disk"))
            .into(),
        Some(Err(error)) => (
            Check::ok("direct_io", error.to_string())
                .fail_if(true, "give --data-dir a directory on XFS or ext4"),
            Check::skipped("disk_latency", "it needs O_DIRECT"),
        ),
    };
    vec![
        access,
        file_system(dir),
        direct,
        free_space(dir, needs),
        latency,
    ]
}

fn access(data_dir: &Path, dir: &Path) -> Check {
    let (is_new, user) = (dir != data_dir, rustix::process::geteuid().as_raw());
    let failed = |found: String, fix: &str| Check::ok("data_dir", found).fail_if(true, fix);
    if let Err(cause) = tempfile::tempfile_in(dir) {
        let fix = match cause.kind() {
            ErrorKind::PermissionDenied => format!("make user {user} its owner, or give --data-dir another"),
            ErrorKind::ReadOnlyFilesystem => "mount it for writing, add it to systemd's ReadWritePaths, or give --data-dir another".to_owned(),
            _ => "give --data-dir a directory that this user can write to".to_owned(),
        };
        return failed(format!("cannot write in {dir:?}: {}", cause.kind()), &fix);
    }
    if is_new {
        return Check::ok("data_dir", format!("{data_dir:?} can be made"));
    }
    // One run as root leaves files that the node's own user cannot open.
    let mut entries = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_denied =
        |path: &Path| rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK).is_err();
    match entries.find(|path| !path.ends_with("lost+found") && is_denied(path)) {
        Some(path) => failed(
            format!("user {user} cannot write {path:?}"),
            "make that user the owner of all in the directory, with `chown -R`",
        ),
        None => match futures::executor::block_on(crate::inspect::check_home(dir)) {
            Ok(()) => Check::ok("data_dir", format!("{dir:?} is writable")),
            Err(error) => failed(error.to_string(), "a node does not start in it"),
        },
    }
}

fn file_system(dir: &Path) -> Check {
    let magic = statfs(dir).map_or(0, |fs| fs.f_type as u32);
    match FILE_SYSTEMS.iter().find(|(known, ..)| *known == magic) {
        Some((_, name, doubt)) => {
            Check::ok("file_system", *name).warn_if(doubt.is_some(), doubt.unwrap_or_default())
        }
        None => Check::ok("file_system", format!("of the unknown type {magic:#x}"))
            .warn_if(true, "prefer XFS or ext4"),
    }
}

fn free_space(dir: &Path, needs: &Needs) -> Check {
    let Some(space) = statvfs(dir).ok().filter(|space| space.f_blocks > 0) else {
        return Check::skipped("free_space", "the file system does not tell");
    };
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    // Compaction and salvage write a segment again before they delete the old one.
    let ample = needs.reserved_bytes + needs.working_bytes + 2 * needs.segment_bytes;
    Check::ok(
        "free_space",
        format!(
            "{} of {}",
            size(free),
            size(space.f_blocks.saturating_mul(space.f_frsize))
        ),
    )
    .fail_if(
        free < needs.reserved_bytes,
        format!(
            "free some space, as a node refuses writes below {}",
            size(needs.reserved_bytes)
        ),
    )
    .fail_if(
        space.f_files > 0 && space.f_favail == 0,
        "it has no inode left; delete some files",
    )
    .warn_if(
        free < ample,
        format!(
            "have {} free, for the journals, a segment and its compacted copy",
            size(ample)
        ),
    )
}

fn latency(disk: &Disk, needs: &Needs, p99: Duration) -> Check {
    if max_file_bytes() < FILE_BYTES {
        return Check::skipped(
            "disk_latency",
            "it needs a larger file than the limit allows",
        );
    }
    let writes = match disk.overwrites(MEASURING, Some(WRITES_PER_SECOND)) {
        Ok(writes) => writes,
        Err(Error::Full { .. }) => {
            return Check::skipped("disk_latency", "it needs more free space");
        }
        Err(error) => {
            return Check::ok("disk_latency", error.to_string())
                .fail_if(true, "check the disk, and the kernel's log");
        }
    };
    let (latency, ms) = (writes.latency, |us: u64| us as f64 / 1000.0);
    let found = format!(
        "a durable write takes {:.2} ms, p99 {:.2} ms, at most {:.2} ms, in {} writes",
        ms(latency.p50_us),
        ms(latency.p99_us),
        ms(latency.max_us),
        writes.count
    );
    let better =
        "use a local SSD that nothing else keeps busy; `millrace bench disk` measures more";
    Check::ok("disk_latency", found)
        .fail_if(
            Duration::from_micros(latency.max_us) >= needs.stall,
            format!(
                "after {:?} a node counts its disk as stalled; {better}",
                needs.stall
            ),
        )
        .warn_if(
            Duration::from_micros(latency.p99_us) > p99,
            format!("an acknowledgement waits for up to two such writes; {better}"),
        )
}
