//! Bits that flip at rest. Each is harmless, repaired, or reported with the name of its file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use futures::executor::block_on;
use millrace_storage::StorageError;
use millrace_storage::disk::{BLOCK_BYTES, Disk};

use crate::harness::workload::{LARGE, MEDIUM, SMALL, Writer};
use crate::harness::{Case, Node, Rig, Step};

/// Logs with closed segments, open ones, and tails in the checkpoint.
pub fn sealed() -> Rig {
    let rig = Rig::new(0);
    rig.fill(1, Writer::new(0).steady(&[LARGE, MEDIUM, SMALL, SMALL], 24));
    rig
}

/// Acknowledged writes in several journal files, and then power loss.
pub fn unclean() -> Rig {
    let mut rig = Rig::new(0);
    rig.limits.journal_files = 16;
    let steps = Writer::new(0).steady(&[SMALL, 2 * MEDIUM, SMALL], 10);
    let work = async move |node: &Node| {
        node.run(&steps).await?;
        // Damage to the very last write looks like a tear. The model never hears that this one
        // was made durable, and so allows its loss.
        node.run(&[Step::Vote(0)]).await?;
        node.unheard_write().await;
        Ok(())
    };
    rig.run(1, work).unwrap().unwrap();
    rig.disk.restart();
    rig
}

pub fn files(rig: &Rig, name_part: &str) -> Vec<PathBuf> {
    let all = rig.disk.files().into_keys();
    let named = |path: &PathBuf| {
        path.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .contains(name_part)
    };
    let found: Vec<_> = all.filter(named).collect();
    assert!(!found.is_empty(), "there is no {name_part}");
    found
}

/// Flips a bit on a new rig. `check` panics if wrong or missing entries pass for the log.
fn flip(make: fn() -> Rig, path: &Path, byte: usize) -> Option<StorageError> {
    let _case = Case(format!("byte {byte} of {path:?}"));
    let rig = make();
    rig.disk.flip_bit(path, byte as u64);
    let error = rig.check(1).err()?;
    assert!(error.to_string().contains(&format!("{path:?}")), "{error}");
    Some(error)
}

/// The first bytes of a file, where its headers are, and a spread of the others that are in use.
/// The last eight are left out: in a file of one record they are an end mark that nothing needs.
fn places(content: &[u8]) -> BTreeSet<usize> {
    let mut used: Vec<_> = (0..content.len())
        .filter(|&byte| content[byte] != 0)
        .collect();
    used.truncate(used.len() - 8);
    let (head, spread) = (
        used.iter().take(60).step_by(3),
        used.iter().step_by(used.len() / 10),
    );
    head.chain(spread).chain(used.last()).copied().collect()
}

#[test]
fn damage_to_the_manifest_a_checkpoint_or_a_segment_is_always_reported() {
    let rig = sealed();
    for name in ["manifest", "checkpoint", "0000000001.segment"] {
        let path = &files(&rig, name)[0];
        for byte in places(&rig.disk.content(path)) {
            assert!(
                flip(sealed, path, byte).is_some(),
                "byte {byte} of {path:?}"
            );
        }
    }
}

#[test]
fn damage_to_a_segment_names_the_offsets() {
    let path = &files(&sealed(), "0000000001.segment")[0];
    let error = flip(sealed, path, 1000).unwrap().to_string();
    assert!(error.contains("offsets 0 to "), "{error}");
}

#[test]
fn damage_inside_the_journal_is_not_taken_for_its_end() {
    let (rig, mut reported) = (unclean(), BTreeSet::new());
    for path in files(&rig, "journal-") {
        let content = rig.disk.content(&path);
        let blocks = (0..content.len()).step_by(BLOCK_BYTES);
        for start in blocks.filter(|&start| content[start..start + 8] != [0; 8]) {
            // In the header of a write, and in its body.
            for byte in [start + 14, start + 40] {
                reported.extend(flip(unclean, &path, byte).map(|_| (path.clone(), start)));
            }
        }
    }
    assert!(reported.len() >= 10, "{reported:?}");
}

/// Nothing points to the file that was being written, so its loss looks like the journal's end.
#[test]
fn a_missing_journal_file_is_reported_if_a_later_one_has_writes() {
    let intact = unclean();
    let mut written = files(&intact, "journal-");
    written.retain(|path| {
        intact.disk.content(path)[2 * BLOCK_BYTES..]
            .iter()
            .any(|&byte| byte != 0)
    });
    written.pop();
    assert!(written.len() >= 2);
    for path in written {
        let rig = unclean();
        block_on(rig.disk.remove_file(&path)).unwrap();
        let outcome = rig.check(1);
        assert!(
            matches!(outcome, Err(StorageError::Damaged { .. })),
            "{path:?}"
        );
    }
}

#[test]
fn a_clean_stop_needs_no_journal() {
    let rig = sealed();
    for path in files(&rig, "journal-") {
        block_on(rig.disk.remove_file(&path)).unwrap();
    }
    rig.check(1).unwrap();
}

#[test]
fn a_bad_or_missing_index_is_rebuilt_once() {
    let rebuilt = |rig: &Rig| rig.check(1).unwrap()[0].indexes_rebuilt;
    let intact = sealed();
    let path = &files(&intact, ".index")[0];
    assert_eq!(rebuilt(&intact), 0);
    for byte in places(&intact.disk.content(path)).into_iter().step_by(3) {
        let rig = sealed();
        rig.disk.flip_bit(path, byte as u64);
        assert_eq!([rebuilt(&rig), rebuilt(&rig)], [1, 0], "byte {byte}");
    }
    block_on(intact.disk.remove_file(path)).unwrap();
    assert_eq!([rebuilt(&intact), rebuilt(&intact)], [1, 0]);
}
