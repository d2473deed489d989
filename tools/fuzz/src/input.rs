//! What the targets' inputs have in common.

use fastrand::Rng;

/// With lengths in its place, every insertion would spoil the parts after it.
const SEPARATOR: &[u8] = b"\xfe~~\xfe";
const MAX_PARTS: usize = 24;

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).position(|here| here == wanted)
}

/// There is at least one.
pub fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = find(input, SEPARATOR).filter(|_| parts.len() + 1 < MAX_PARTS) {
        parts.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

pub fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    parts.join(SEPARATOR)
}

/// Changes one part, or adds a changed copy of it somewhere.
pub fn reshape_part(
    input: &[u8],
    random: &mut Rng,
    change: impl FnOnce(&[u8], &mut Rng) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut parts = Vec::from_iter(parts(input).into_iter().map(<[u8]>::to_vec));
    let at = random.usize(..parts.len());
    let new = change(&parts[at], random)?;
    match random.u8(..3) {
        0 => parts.insert(random.usize(..=parts.len()), new),
        _ => parts[at] = new,
    }
    Some(join(&parts))
}

/// Puts an id that is drawn at run time in place of each stand-in for it.
pub fn with_id(bytes: &[u8], stand_in: &[u8; 16], id: &[u8; 16]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    while let Some(at) = find(&bytes, stand_in) {
        bytes[at..at + 16].copy_from_slice(id);
    }
    bytes
}

/// A number near a power of two, or for a `shift` of 64 or more, near zero.
pub fn edge(shift: u8, distance: i8) -> u64 {
    let power = 1_u64.checked_shl(shift.into()).unwrap_or(0);
    power.wrapping_add_signed(distance.into())
}

pub fn random_edge(random: &mut Rng) -> u64 {
    let shift = [7, 15, 30, 31, 32, 61, 62, 63, 64, 64, 64, random.u8(..64)];
    edge(shift[random.usize(..shift.len())], random.i8(-2..=3))
}
