//! An object that is one message: a magic number, the format version, the message and a checksum.

use bytes::{BufMut, Bytes};
use millrace_proto::stored::remote::{Description, Index, Manifest, Segment};
use prost::Message;

use super::RemoteError;

/// It does not follow that of the disk's files, as objects are never written again.
const VERSION: u32 = 1;

pub trait Record: Message + Default {
    const MAGIC: &[u8; 8];

    fn makes_sense(&self) -> bool;
}

impl Record for Description {
    const MAGIC: &[u8; 8] = b"MILLRTOP";

    fn makes_sense(&self) -> bool {
        i32::try_from(self.partitions).is_ok_and(|count| count > 0)
    }
}

impl Record for Manifest {
    const MAGIC: &[u8; 8] = b"MILLRMAN";

    fn makes_sense(&self) -> bool {
        self.is_sound()
    }
}

impl Record for Index {
    const MAGIC: &[u8; 8] = b"MILLRIDX";

    fn makes_sense(&self) -> bool {
        let end = self.chunks.last().map(|last| last.next_offset);
        (self.segment.as_ref()).is_some_and(|own| own.is_sound() && end == Some(own.next_offset))
            && (self.chunks).is_sorted_by(|a, b| a.next_offset < b.next_offset)
    }
}

pub fn seal<R: Record>(record: &R) -> Bytes {
    let mut bytes = Vec::with_capacity(R::MAGIC.len() + 4 + record.encoded_len() + 4);
    bytes.put_slice(R::MAGIC);
    bytes.put_u32_le(VERSION);
    record.encode(&mut bytes).expect("a vector grows");
    bytes.put_u32_le(crc32c::crc32c(&bytes));
    bytes.into()
}

pub fn open<R: Record>(name: &str, bytes: &[u8]) -> Result<R, RemoteError> {
    let damaged = |detail: &str| RemoteError::damaged(name, detail);
    let versioned = bytes.strip_prefix(R::MAGIC);
    let (version, rest) = (versioned.and_then(<[u8]>::split_first_chunk))
        .ok_or_else(|| damaged("its magic number is wrong"))?;
    let is_whole = |crc: &[u8; 4]| crc32c::crc32c(&bytes[..bytes.len() - 4]).to_le_bytes() == *crc;
    let (message, _) = (rest.split_last_chunk().filter(|(_, crc)| is_whole(crc)))
        .ok_or_else(|| damaged("it fails its checksum"))?;
    let version = u32::from_le_bytes(*version);
    // What is damaged may be replaced or deleted, which a later release's object must not be.
    if version != VERSION {
        return Err(RemoteError::Failed(format!(
            "the object {name:?} has format version {version}, and this build reads version {VERSION}"
        )));
    }
    let record = R::decode(message).ok().filter(R::makes_sense);
    record.ok_or_else(|| damaged("no broker could have written what it holds"))
}

/// The index's object, and the segment as a manifest has it.
pub fn seal_index(index: Index, segment: Segment) -> (Bytes, Segment) {
    let sealed = seal(&Index {
        segment: Some(segment.clone()),
        ..index
    });
    let segment = indexed_by(&sealed, segment);
    (sealed, segment)
}

/// Gives back what [`seal_index`] took, with the segment as that returned it, if that is the one meant.
pub fn open_index(
    name: &str,
    bytes: &[u8],
    is_meant: impl FnOnce(&Segment) -> bool,
) -> Result<(Index, Segment), RemoteError> {
    let mut index: Index = open(name, bytes)?;
    let segment = indexed_by(bytes, index.segment.take().expect("it makes sense"));
    match is_meant(&segment) {
        true => Ok((index, segment)),
        false => Err(RemoteError::damaged(name, "it is another segment's")),
    }
}

fn indexed_by(sealed: &[u8], segment: Segment) -> Segment {
    Segment {
        index_crc: u32::from_le_bytes(*sealed.last_chunk().expect("it ends with its checksum")),
        index_bytes: sealed.len() as u32,
        ..segment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_or_flipped_bit_is_refused() {
        let manifest = Manifest {
            log_start: 5,
            ..Manifest::default()
        };
        let sealed = seal(&manifest);
        assert_eq!(&sealed[..14], b"MILLRMAN\x01\0\0\0\x08\x05");
        assert_eq!(open("m", &sealed), Ok(manifest));
        assert!(open::<Index>("m", &sealed).is_err());
        for at in 0..sealed.len() {
            let mut flipped = sealed.to_vec();
            flipped[at] ^= 4;
            let flipped = open::<Manifest>("m", &flipped);
            assert!(matches!(flipped, Err(RemoteError::Damaged { .. })));
            assert!(open::<Manifest>("m", &sealed[..at]).is_err());
        }
    }

    #[test]
    fn a_later_version_is_not_taken_for_damage() {
        let mut later = b"MILLRMAN\x02\0\0\0 and more".to_vec();
        later.put_u32_le(crc32c::crc32c(&later));
        let error = open::<Manifest>("m", &later).unwrap_err();
        assert!(matches!(error, RemoteError::Failed(text) if text.contains("format version 2")));
    }
}
