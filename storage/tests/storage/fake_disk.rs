//! The fake disk must really lose what it may, or the crash tests prove nothing.

use std::collections::BTreeSet;
use std::path::Path;

use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;
use millrace_storage::disk::{BLOCK_BYTES, Disk, FakeDisk, File, Open};

async fn fill(file: &impl File, position: u64, blocks: usize, byte: u8) -> std::io::Result<()> {
    let mut buffer = file.buffer(blocks * BLOCK_BYTES);
    buffer.as_mut().fill(byte);
    file.write(position, buffer).await
}

async fn create(disk: &FakeDisk, path: &Path, byte: u8) -> <FakeDisk as Disk>::File {
    let file = disk.open(path, Open::Create).await.unwrap();
    fill(&file, 0, 1, byte).await.unwrap();
    file
}

/// A disk with the durable file `/a`, which is one block of ones.
fn disk_with_file(seed: u64) -> FakeDisk {
    let disk = FakeDisk::new(seed);
    block_on(create(&disk, "/a".as_ref(), 1));
    block_on(disk.sync_dir("/".as_ref())).unwrap();
    disk
}

/// Cuts the power in the middle of a write of twos over `/a` and one block beyond.
fn interrupted_write(seed: u64) -> FakeDisk {
    let disk = disk_with_file(seed);
    let file = block_on(disk.open("/a".as_ref(), Open::Existing)).unwrap();
    disk.cut_power_after(0);
    let mut pool = LocalPool::new();
    let write = async move {
        let result = fill(&file, 0, 2, 2).await;
        panic!("a write returned {result:?} with the power off");
    };
    pool.spawner().spawn_local(write).unwrap();
    pool.run_until_stalled();
    assert!(disk.is_powered_off());
    disk
}

/// The first byte of each sector of `/a`.
fn sectors(disk: &FakeDisk) -> Vec<u8> {
    let content = disk.content("/a".as_ref());
    content.into_iter().step_by(512).collect()
}

fn after_restart(disk: FakeDisk) -> Vec<u8> {
    disk.restart();
    sectors(&disk)
}

#[test]
fn power_loss_leaves_any_sectors_of_a_write_in_flight() {
    let outcomes: BTreeSet<_> = (0..200).map(interrupted_write).map(after_restart).collect();
    assert!(outcomes.contains(&vec![1; 8]), "nothing");
    assert!(outcomes.contains(&vec![2; 16]), "everything");
    assert!(outcomes.contains(&vec![2; 8]), "not the length");
    assert!(
        outcomes.contains(&[[1; 8], [0; 8]].concat()),
        "only the length"
    );
    assert!(outcomes.iter().any(|o| o[..2] == [1, 2]), "out of order");
}

#[test]
fn a_killed_process_leaves_its_write_visible_but_not_durable() {
    let lost = (0..20).map(interrupted_write).filter(|disk| {
        disk.restart_process();
        assert_eq!(sectors(disk), [2; 16]);
        after_restart(disk.clone()) != [2; 16]
    });
    assert!(lost.count() > 0);
}

#[test]
fn directory_changes_are_durable_only_once_synced() {
    let outcomes = |sync: bool| -> BTreeSet<Vec<String>> {
        let run = async |disk: FakeDisk| {
            create(&disk, "/b".as_ref(), 2).await;
            disk.rename("/a".as_ref(), "/c".as_ref()).await.unwrap();
            if sync {
                disk.sync_dir("/".as_ref()).await.unwrap();
            }
            disk.restart();
            disk.list("/".as_ref()).await.unwrap()
        };
        (0..50)
            .map(|seed| block_on(run(disk_with_file(seed))))
            .collect()
    };
    let unsynced: Vec<_> = outcomes(false).iter().map(|names| names.concat()).collect();
    assert_eq!(unsynced, ["a", "ab", "bc", "c"]);
    assert_eq!(Vec::from_iter(outcomes(true)), [["b", "c"]]);
}

#[test]
fn the_chosen_write_fails() {
    let disk = disk_with_file(0);
    let file = block_on(disk.open("/a".as_ref(), Open::Existing)).unwrap();
    disk.fail_write_after(1);
    let failed = [0; 3].map(|_| block_on(fill(&file, 0, 1, 2)).is_err());
    assert_eq!(failed, [false, true, false]);
    assert_eq!(disk.counts().bytes_written, 4 * BLOCK_BYTES as u64);
    assert_eq!(disk.bytes_stored(), BLOCK_BYTES as u64);
}

#[test]
fn a_full_disk_takes_overwrites_and_no_new_blocks_until_space_returns() {
    const BLOCK: u64 = BLOCK_BYTES as u64;
    let disk = disk_with_file(0);
    let file = block_on(disk.open("/a".as_ref(), Open::Existing)).unwrap();
    let free = || block_on(disk.free_bytes("/".as_ref())).unwrap();
    let write = |at, blocks| block_on(fill(&file, at, blocks, 2)).map_err(|e| e.raw_os_error());
    disk.set_capacity(Some(0));
    assert_eq!((free(), write(0, 1)), (0, Ok(())));
    assert_eq!(write(BLOCK, 1), Err(Some(libc::ENOSPC)));
    disk.set_capacity(Some(3 * BLOCK));
    assert_eq!((free(), write(BLOCK, 1)), (2 * BLOCK, Ok(())));
    assert_eq!(write(2 * BLOCK, 2), Err(Some(libc::ENOSPC)));
    assert!(disk.bytes_stored() <= 3 * BLOCK);
    disk.set_capacity(None);
    assert_eq!(write(2 * BLOCK, 2), Ok(()));
}

#[test]
#[should_panic(expected = "not whole blocks")]
fn unaligned_io_is_a_bug() {
    let file = block_on(create(&FakeDisk::new(0), Path::new("/a"), 1));
    block_on(file.read(512, BLOCK_BYTES)).unwrap();
}
