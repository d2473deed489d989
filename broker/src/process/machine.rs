//! What the machine and the process's limits allow.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Machine;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// The cores and memory that this process may use, by its affinity and its cgroup.
pub fn machine() -> Machine {
    let info = rustix::system::sysinfo();
    let installed_bytes = info.totalram * u64::from(info.mem_unit);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit_bytes = cgroup_limit_bytes(Path::new(CGROUP_ROOT), &membership);
    Machine {
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        memory_bytes: limit_bytes.unwrap_or(u64::MAX).min(installed_bytes),
    }
}

/// The lowest limit of the process's cgroup and those above it, in v2 or v1.
fn cgroup_limit_bytes(root: &Path, membership: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (hierarchy, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // With no limit, v2 says "max".
        let read = |group| {
            fs::read_to_string(hierarchy.join(group).join(file))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        Path::new(group).ancestors().filter_map(read).min()
    };
    membership.lines().filter_map(limit).min()
}

/// Each connection is a descriptor, and the usual soft limit is 1,024.
pub(super) fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(cause) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        tracing::warn!(%cause, "cannot raise the limit on open files; raise it with `ulimit -n`");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_cgroup_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "2000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |membership| cgroup_limit_bytes(root.path(), membership);
        assert_eq!(limit("0::/pod/app\n"), Some(2000));
        assert_eq!(limit("5:cpu:/pod\n4:memory:/docker/abc\n"), Some(3000));
        assert_eq!(limit("0::/\n"), None);
    }
}
