//! An object that is one message: a magic number, the format version, the message and a checksum.

use bytes::{BufMut, Bytes};
use millrace_proto::stored::remote::{Description, Index, Manifest};
use prost::Message;

use super::RemoteError;
use crate::FORMAT_VERSION;
use crate::record_file::{PREAMBLE_BYTES, put_preamble};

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
        !self.chunks.is_empty() && (self.chunks).is_sorted_by(|a, b| a.next_offset < b.next_offset)
    }
}

pub fn seal<R: Record>(record: &R) -> Bytes {
    let mut bytes = Vec::with_capacity(PREAMBLE_BYTES + record.encoded_len() + 4);
    put_preamble(&mut bytes, R::MAGIC);
    record.encode(&mut bytes).expect("a vector grows");
    bytes.put_u32_le(crc32c::crc32c(&bytes));
    bytes.into()
}

pub fn open<R: Record>(name: &str, bytes: &[u8]) -> Result<R, RemoteError> {
    let damaged = |detail: &str| RemoteError::damaged(name, detail);
    let versioned = bytes.strip_prefix(R::MAGIC);
    let (version, rest) = (versioned.and_then(<[u8]>::split_first_chunk))
        .ok_or_else(|| damaged("its magic number is wrong"))?;
    let version = u32::from_le_bytes(*version);
    if version != FORMAT_VERSION {
        return Err(damaged(&format!(
            "it has format version {version}, and this build reads version {FORMAT_VERSION}"
        )));
    }
    let is_whole = |crc: &[u8; 4]| crc32c::crc32c(&bytes[..bytes.len() - 4]).to_le_bytes() == *crc;
    let (message, _) = (rest.split_last_chunk().filter(|(_, crc)| is_whole(crc)))
        .ok_or_else(|| damaged("it fails its checksum"))?;
    let record = R::decode(message).ok().filter(R::makes_sense);
    record.ok_or_else(|| damaged("no broker could have written what it holds"))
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
            assert!(open::<Manifest>("m", &flipped).is_err());
            assert!(open::<Manifest>("m", &sealed[..at]).is_err());
        }
    }
}
