//! What both disks must do, so that a result on the fake one says something about the real one.

use std::fs;
use std::io;
use std::path::Path;

use futures::future::join_all;
use millrace_shard::env::Env;
use millrace_shard::env::real::RealDisk;
use millrace_storage::disk::{BLOCK_BYTES, Disk, FakeDisk, File, Open};

use crate::real_env::on_a_shard;

const BLOCK: u64 = BLOCK_BYTES as u64;

fn on_real_disk(test: impl AsyncFnOnce(RealDisk, &Path) + Clone + Send + 'static) {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = dir.path().to_owned();
    on_a_shard(move |env, ()| {
        let (test, path) = (test.clone(), path.clone());
        async move { test(env.disk(), &path).await }
    });
}

macro_rules! contract {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            #[test]
            fn real() {
                on_real_disk($name);
            }

            #[test]
            fn fake() {
                for seed in 0..8 {
                    let disk = FakeDisk::new(seed).with_dir("/data");
                    futures::executor::block_on($name(disk, Path::new("/data")));
                }
            }
        }
    )*};
}

contract!(
    reads_give_what_was_written_and_stop_at_the_end,
    a_gap_reads_as_zeros,
    concurrent_writes_all_land,
    create_replaces_the_old_file,
    rename_replaces_and_open_files_follow,
    a_removed_file_stays_readable_while_open,
    directories_are_listed_in_order_and_removed_whole,
    a_file_shrinks_from_its_end,
    errors_have_their_errno,
    opening_races_with_removal,
    a_directory_that_exists_has_free_space,
);

async fn fill(file: &impl File, position: u64, blocks: usize, byte: u8) -> io::Result<()> {
    let mut buffer = file.buffer(blocks * BLOCK_BYTES);
    buffer.as_mut().fill(byte);
    file.write(position, buffer).await
}

async fn create<D: Disk>(disk: &D, path: &Path, byte: u8) -> D::File {
    let file = disk.open(path, Open::Create).await.unwrap();
    fill(&file, 0, 1, byte).await.unwrap();
    file
}

/// The byte that fills each block of the file.
async fn blocks(file: &impl File) -> Vec<u8> {
    let data = file.read(0, 1024 * BLOCK_BYTES).await.unwrap();
    assert_eq!(data.len() as u64, file.size().await.unwrap());
    let byte_of = |block: &[u8]| {
        assert_eq!(block, [block[0]; BLOCK_BYTES]);
        block[0]
    };
    data.chunks(BLOCK_BYTES).map(byte_of).collect()
}

async fn blocks_at(disk: &impl Disk, path: &Path) -> Vec<u8> {
    blocks(&disk.open(path, Open::Existing).await.unwrap()).await
}

async fn reads_give_what_was_written_and_stop_at_the_end(disk: impl Disk, dir: &Path) {
    let file = create(&disk, &dir.join("a"), 1).await;
    fill(&file, BLOCK, 2, 2).await.unwrap();
    fill(&file, BLOCK, 1, 3).await.unwrap();
    assert_eq!(blocks_at(&disk, &dir.join("a")).await, [1, 3, 2]);
    let last = file.read(2 * BLOCK, 4 * BLOCK_BYTES).await.unwrap();
    assert_eq!(last[..], [2; BLOCK_BYTES]);
    assert!(file.read(3 * BLOCK, BLOCK_BYTES).await.unwrap().is_empty());
    assert!(file.read(9 * BLOCK, BLOCK_BYTES).await.unwrap().is_empty());
}

async fn a_gap_reads_as_zeros(disk: impl Disk, dir: &Path) {
    let file = create(&disk, &dir.join("a"), 1).await;
    fill(&file, 3 * BLOCK, 1, 2).await.unwrap();
    assert_eq!(blocks(&file).await, [1, 0, 0, 2]);
}

async fn concurrent_writes_all_land(disk: impl Disk, dir: &Path) {
    let file = create(&disk, &dir.join("a"), 9).await;
    let writes = (0..200).map(|n| fill(&file, u64::from(n) * BLOCK, 1, n));
    assert!(join_all(writes).await.iter().all(Result::is_ok));
    assert_eq!(blocks(&file).await, Vec::from_iter(0..200));
}

async fn create_replaces_the_old_file(disk: impl Disk, dir: &Path) {
    let old = create(&disk, &dir.join("a"), 1).await;
    let new = disk.open(&dir.join("a"), Open::Create).await.unwrap();
    assert_eq!(blocks(&new).await, []);
    assert_eq!(blocks(&old).await, [1]);
}

async fn rename_replaces_and_open_files_follow(disk: impl Disk, dir: &Path) {
    let file = create(&disk, &dir.join("a"), 1).await;
    create(&disk, &dir.join("b"), 2).await;
    disk.rename(&dir.join("a"), &dir.join("b")).await.unwrap();
    disk.sync_dir(dir).await.unwrap();
    fill(&file, BLOCK, 1, 3).await.unwrap();
    assert_eq!(disk.list(dir).await.unwrap(), ["b"]);
    assert_eq!(blocks_at(&disk, &dir.join("b")).await, [1, 3]);
}

async fn a_removed_file_stays_readable_while_open(disk: impl Disk, dir: &Path) {
    let file = create(&disk, &dir.join("a"), 1).await;
    disk.remove_file(&dir.join("a")).await.unwrap();
    assert!(disk.list(dir).await.unwrap().is_empty());
    assert_eq!(blocks(&file).await, [1]);
}

async fn directories_are_listed_in_order_and_removed_whole(disk: impl Disk, dir: &Path) {
    for name in ["c", "a", "a/inner", "b", "a"] {
        disk.create_dir(&dir.join(name)).await.unwrap();
    }
    create(&disk, &dir.join("a/inner/file"), 1).await;
    assert_eq!(disk.list(dir).await.unwrap(), ["a", "b", "c"]);
    for name in ["a", "a", "a/inner"] {
        disk.remove_dir(&dir.join(name)).await.unwrap();
    }
    assert_eq!(disk.list(dir).await.unwrap(), ["b", "c"]);
}

async fn errors_have_their_errno(disk: impl Disk, dir: &Path) {
    let (absent, below, file) = (dir.join("no"), dir.join("no/no"), dir.join("file"));
    create(&disk, &file, 1).await;
    let cases = [
        (disk.open(&absent, Open::Existing).await.err(), libc::ENOENT),
        (disk.open(&below, Open::Create).await.err(), libc::ENOENT),
        (disk.open(dir, Open::Existing).await.err(), libc::EISDIR),
        (disk.rename(&absent, &file).await.err(), libc::ENOENT),
        (disk.remove_file(&absent).await.err(), libc::ENOENT),
        (disk.create_dir(&below).await.err(), libc::ENOENT),
        (disk.create_dir(&file).await.err(), libc::EEXIST),
        (disk.list(&absent).await.err(), libc::ENOENT),
        (disk.list(&file).await.err(), libc::ENOTDIR),
        (disk.sync_dir(&absent).await.err(), libc::ENOENT),
    ];
    for (case, (error, errno)) in cases.into_iter().enumerate() {
        let found = error.and_then(|error| error.raw_os_error());
        assert_eq!(found, Some(errno), "case {case}");
    }
}

async fn opening_races_with_removal(disk: impl Disk, dir: &Path) {
    let path = dir.join("a");
    for _ in 0..100 {
        disk.open(&path, Open::Create).await.unwrap();
        let open = disk.open(&path, Open::Existing);
        let (opened, removed) = futures::future::join(open, disk.remove_file(&path)).await;
        removed.unwrap();
        match opened {
            Ok(file) => assert_eq!(file.size().await.unwrap(), 0),
            Err(error) => assert_eq!(error.kind(), io::ErrorKind::NotFound),
        }
    }
}

/// No crash of a process can show that these flags are missing, so ask the kernel.
#[test]
fn real_files_are_opened_direct_and_dsync() {
    on_real_disk(async |disk, dir| {
        let path = dir.canonicalize().unwrap().join("a");
        let _created = create(&disk, &path, 1).await;
        let reopened = disk.open(&path, Open::Existing).await.unwrap();
        fill(&reopened, 0, 1, 2).await.unwrap();

        let mut flags = Vec::new();
        for fd in fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap) {
            if fs::read_link(fd.path()).is_ok_and(|target| target == path) {
                let info = Path::new("/proc/self/fdinfo").join(fd.file_name());
                let info = fs::read_to_string(info).unwrap();
                let octal = info.lines().find_map(|line| line.strip_prefix("flags:"));
                flags.push(i32::from_str_radix(octal.unwrap().trim(), 8).unwrap());
            }
        }
        let wanted = libc::O_DIRECT | libc::O_DSYNC;
        let found: Vec<_> = flags.iter().map(|flags| flags & wanted).collect();
        assert_eq!(found, [wanted; 2], "is {dir:?} on tmpfs?");
    });
}

async fn a_directory_that_exists_has_free_space(disk: impl Disk, dir: &Path) {
    assert!(disk.free_bytes(dir).await.unwrap() >= BLOCK);
    let error = disk.free_bytes(&dir.join("none")).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::NotFound);
}

async fn a_file_shrinks_from_its_end(disk: impl Disk, dir: &Path) {
    let path = dir.join("file");
    let file = disk.open(&path, Open::Create).await.unwrap();
    fill(&file, 0, 3, 7).await.unwrap();
    assert_eq!(disk.shrink(&path, 2 * BLOCK).await.unwrap(), BLOCK);
    assert_eq!(
        file.read(0, 3 * BLOCK_BYTES).await.unwrap(),
        vec![7; BLOCK_BYTES]
    );
    assert_eq!(disk.shrink(&path, 2 * BLOCK).await.unwrap(), 0);
    let missing = disk.shrink(&dir.join("missing"), BLOCK).await.unwrap_err();
    assert_eq!(missing.kind(), io::ErrorKind::NotFound);
}
