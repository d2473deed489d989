//! One piece of damage to one file.

use std::path::PathBuf;

use millrace_storage::disk::BLOCK_BYTES;

use super::format::{self, Kind};
use super::run::Files;
use crate::input::edge;
use crate::protobuf::{self, Change};

pub const EDIT_BYTES: usize = 7;

/// The kinds of edit. The fuzzer never chooses a byte's new value, or it could copy a checksum out
/// of the comparison that fails.
pub const FLIP_IN_PIECE: u8 = 0;
pub const FLIP_ANYWHERE: u8 = 1;
const ZERO_SECTORS: u8 = 2;
const COPY_BLOCK: u8 = 3;
const CUT: u8 = 4;
const DELETE: u8 = 5;
/// These choose values, so they are made only where checksums are repaired.
pub const SET_NUMBER: u8 = 6;
pub const CHANGE_FIELD: u8 = 7;
pub const KINDS: u8 = 8;

const SECTOR_BYTES: usize = 512;

/// Returns the file that it has changed.
pub fn apply(files: &mut Files, edit: [u8; EDIT_BYTES], forges: bool) -> Option<PathBuf> {
    let [kind, file, piece, place, how, shift, distance] = edit;
    let nth = |n: u8| {
        files
            .keys()
            .nth(usize::from(n).checked_rem(files.len())?)
            .cloned()
    };
    let (path, other) = (nth(file)?, nth(how)?);
    let source = files[&other]
        .chunks(BLOCK_BYTES)
        .nth(shift as usize % 8)
        .map(<[u8]>::to_vec);
    let content = files.get_mut(&path)?;
    let anywhere = usize::from(u16::from_be_bytes([piece, place])).checked_rem(content.len())?;
    let pieces = format::pieces(&path, content);
    let piece = (usize::from(piece).checked_rem(pieces.len())).map(|at| &pieces[at]);
    let in_piece = piece.map_or(0, |piece| piece.at) + usize::from(place);
    let number = edge(shift % 96, distance as i8);
    match kind % KINDS {
        FLIP_IN_PIECE => *content.get_mut(in_piece)? ^= how,
        FLIP_ANYWHERE => content[anywhere] ^= how,
        ZERO_SECTORS => {
            let sectors = content
                .chunks_mut(SECTOR_BYTES)
                .skip(anywhere / SECTOR_BYTES);
            sectors
                .take(1 + usize::from(how % 16))
                .for_each(|sector| sector.fill(0));
        }
        COPY_BLOCK => {
            let block = content
                .chunks_mut(BLOCK_BYTES)
                .nth(anywhere / BLOCK_BYTES)?;
            block
                .iter_mut()
                .zip(source?)
                .for_each(|(old, new)| *old = new);
        }
        CUT => content.truncate(anywhere),
        DELETE => return files.remove(&path).map(|_| path),
        SET_NUMBER if forges => {
            let width = [8, 4][usize::from(how % 2)];
            let field = content.get_mut(in_piece..in_piece + width)?;
            field.copy_from_slice(&number.to_le_bytes()[..width]);
        }
        CHANGE_FIELD if forges => {
            let piece =
                piece.filter(|piece| matches!(piece.kind, Kind::Record | Kind::Change(_)))?;
            let (old, change) = (&content[piece.body.clone()], Change::new(how, number));
            let message = protobuf::change(old, place.into(), change)?;
            format::replace(content, piece, &message);
        }
        _ => return None,
    }
    if forges {
        format::repair(&path, content);
    }
    Some(path)
}
