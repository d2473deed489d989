//! Recovery from a damaged data directory. An input is a byte of options, and a list of edits.

pub(crate) mod edit;
pub(crate) mod format;
pub(crate) mod images;
mod reading;
mod run;

use std::path::PathBuf;

use fastrand::Rng;
use millrace_proto::{Entry, Term};
use millrace_storage::StorageError;

use self::edit::{CHANGE_FIELD, EDIT_BYTES, FLIP_ANYWHERE, FLIP_IN_PIECE, KINDS};
use self::images::IMAGES;
use self::reading::{Read, read_all};
use self::run::{ROOT, Run, disk_with};
use crate::{Target, meter};

pub const TARGET: Target = Target {
    seeds,
    check: |input| run(input).is_ok_and(|errors| errors.is_empty()),
    reshape,
};

pub(crate) const SEALED: u8 = 1;
/// Checksums are repaired after each edit, as though a faulty release had written the file.
pub(crate) const FORGED: u8 = 2;
const MAX_EDITS: usize = 6;
/// The files are a few hundred KiB in all.
const MAX_BYTES: usize = 8 << 20;

fn seeds() -> Vec<Vec<u8>> {
    // They flip no bit, and only say where to begin.
    let seed = |options| vec![options, FLIP_IN_PIECE, options, 0, 0, 0, 0, 0];
    (0..4).map(seed).collect()
}

fn reshape(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (&options, edits) = input.split_first()?;
    let mut edits = edits.as_chunks::<EDIT_BYTES>().0.to_vec();
    edits.retain(|_| random.bool());
    let kind = match options & FORGED != 0 && random.bool() {
        true => CHANGE_FIELD,
        false => random.u8(..KINDS),
    };
    // The journal and the checkpoint come first, and hold most of the structure.
    let file = if random.bool() {
        random.u8(..7)
    } else {
        random.u8(..)
    };
    let [piece, how, shift] = [(); 3].map(|()| random.u8(..));
    edits.push([
        kind,
        file,
        piece,
        random.u8(..112),
        how,
        shift,
        random.i8(-3..=20) as u8,
    ]);
    Some([&[options][..], edits.as_flattened()].concat())
}

/// Gives the error of recovery, or else those of the reads.
pub(crate) fn run(input: &[u8]) -> Result<Vec<StorageError>, StorageError> {
    let (&options, edits) = input.split_first().unwrap_or((&0, &[]));
    let (is_sealed, is_forged) = (options & SEALED != 0, options & FORGED != 0);
    let mut files = if is_sealed {
        &IMAGES.sealed
    } else {
        &IMAGES.unclean
    }
    .clone();
    let mut journal_edits = Vec::new();
    for &edit in edits.as_chunks::<EDIT_BYTES>().0.iter().take(MAX_EDITS) {
        let is_journal = |path: PathBuf| path.to_string_lossy().contains("journal-");
        if edit::apply(&mut files, edit, is_forged).is_some_and(is_journal) {
            journal_edits.push(edit[0] % KINDS);
        }
    }
    // The journal's end can go unnoticed, but not by one bad byte before the last write.
    let may_lose = !is_sealed && !matches!(journal_edits[..], [] | [FLIP_IN_PIECE | FLIP_ANYWHERE]);
    let disk = disk_with(files);
    meter::within(MAX_BYTES, || {
        let mut run = Run::open(&disk).inspect_err(names_its_file)?;
        let read = run.finish(read_all);
        read.errors.iter().for_each(names_its_file);
        if !is_forged {
            compare(&read, may_lose);
        }
        go_on(&mut run);
        run.seal();
        match Run::open(&disk) {
            Ok(mut again) if read.errors.is_empty() && !is_forged => {
                let later = again.finish(read_all).entries;
                assert!(
                    later.is_superset(&read.entries),
                    "a second start loses entries"
                );
            }
            Ok(_) => {}
            Err(error) => assert!(is_forged && error.is_damage(), "{error}"),
        }
        Ok(read.errors)
    })
}

fn names_its_file(error: &StorageError) {
    assert!(error.to_string().contains(ROOT), "{error}");
}

fn compare(read: &Read, may_lose: bool) {
    let written = if may_lose {
        &IMAGES.history
    } else {
        &IMAGES.entries
    };
    let stranger = read.entries.difference(written).next();
    assert_eq!(stranger, None, "it was never written");
    let is_whole = read.entries.len() == written.len();
    assert!(
        is_whole || may_lose || !read.errors.is_empty(),
        "entries are lost with no error"
    );
}

/// A log that has been recovered whole takes more entries.
fn go_on(run: &mut Run) {
    let damaged = run.store.damaged();
    for id in run
        .store
        .ids()
        .into_iter()
        .filter(|id| !damaged.contains(id))
    {
        let end = run.store.with_log(id, |log| {
            let term = log.terms.last().map_or(Term(1), |start| start.term);
            (log.last_index + 1, term, log.size_bytes())
        });
        // The fake disk has no sparse files, so it cannot write where a forged segment ends.
        if let Some((index, term, ..0x10_0000)) = end {
            let payload = images::data(1, 700);
            run.append(
                id,
                vec![Entry {
                    index,
                    term,
                    payload,
                }],
            );
            run.store.commit(id, index);
        }
    }
    run.finish(async |_| {});
}
