//! Flipping bits in a node's files.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fastrand::Rng;

const BLOCK_BYTES: usize = 4096;

#[repr(align(4096))]
struct Block([u8; BLOCK_BYTES]);

/// Flips a bit in any file under `dir`, and gives the file and the byte. It does nothing if there
/// is no file, or if the node deletes the one that was drawn.
pub fn flip_a_bit(dir: &Path, rng: &mut Rng) -> io::Result<Option<(PathBuf, u64)>> {
    let mut flip = || {
        let mut files = Vec::new();
        list_files(dir, &mut files)?;
        files.sort();
        let Some((path, length)) = rng.choice(files) else {
            return Ok(None);
        };
        let position = rng.u64(..length);
        flip_at(&path, position, rng.u8(..8))?;
        Ok::<_, io::Error>(Some((path, position)))
    };
    match flip() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome,
    }
}

/// With the length of their whole blocks, if they have any.
fn list_files(dir: &Path, files: &mut Vec<(PathBuf, u64)>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let length = metadata.len() - metadata.len() % BLOCK_BYTES as u64;
        if metadata.is_dir() {
            list_files(&entry.path(), files)?;
        } else if length > 0 {
            files.push((entry.path(), length));
        }
    }
    Ok(())
}

/// Directly, since the page cache could write stale neighbours over what the node writes meanwhile.
fn flip_at(path: &Path, position: u64, bit: u8) -> io::Result<()> {
    let mut options = File::options();
    let options = options.read(true).write(true);
    let file = (options.custom_flags(libc::O_DIRECT | libc::O_DSYNC)).open(path)?;
    let (mut block, within) = (Block([0; BLOCK_BYTES]), position % BLOCK_BYTES as u64);
    file.read_exact_at(&mut block.0, position - within)?;
    block.0[within as usize] ^= 1 << bit;
    file.write_all_at(&block.0, position - within)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_bit_flips_where_it_is_said_to() {
        let (dir, mut rng) = (crate::server::new_data_dir().unwrap(), Rng::with_seed(1));
        let file = dir.path().join("inner/file");
        fs::create_dir(dir.path().join("inner")).unwrap();
        fs::write(dir.path().join("lock"), "").unwrap();
        assert_eq!(flip_a_bit(dir.path(), &mut rng).unwrap(), None);

        fs::write(&file, [0; 3 * BLOCK_BYTES]).unwrap();
        let (path, position) = flip_a_bit(dir.path(), &mut rng).unwrap().unwrap();
        let bytes = fs::read(&file).unwrap();
        assert_eq!((path, bytes.len()), (file, 3 * BLOCK_BYTES));
        assert_eq!(bytes.iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
        assert_ne!(bytes[position as usize], 0);
    }
}
